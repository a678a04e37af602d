"""What takes events from the bus to a user's target."""
