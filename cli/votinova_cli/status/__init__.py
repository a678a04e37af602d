"""The `status` command and its checks. Of the checks, only the probe reads the secret's value."""
