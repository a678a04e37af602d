"""The `status` command and its checks. Only `status --probe` reads the signing secret."""
