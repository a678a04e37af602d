"""`deliveries list`, `deliveries show` and `tail`."""
