"""Imitates Votinova's webhook sender, for the commands `send` and `simulate`."""
