"""Hands events to the user's own code or URL, for `dev` and `tail`."""
