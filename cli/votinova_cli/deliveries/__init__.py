"""The `deliveries` commands."""
