"""The events that deliveries become, and how they are published."""
