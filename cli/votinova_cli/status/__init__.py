"""`status` and its checks. Only the probe reads the secret's value."""
