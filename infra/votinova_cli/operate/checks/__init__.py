"""What `status` looks at. Only the probe reads the secret's value."""
