"""The constructs that deliver events from the bus to a user's target."""
