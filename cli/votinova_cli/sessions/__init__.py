"""The commands `sessions list` and `sessions show`."""
