"""A stand-in for Votinova, and the commands that use it."""
