"""`sessions list` and `sessions show`."""
