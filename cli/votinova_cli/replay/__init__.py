"""The commands `replay` and `redrive`, which send deliveries again."""
