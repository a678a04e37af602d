"""Passes events to the user's own handler or URL, for the commands `dev` and `tail`."""
