"""What runs in a user's own function: `Event` and `once`."""
