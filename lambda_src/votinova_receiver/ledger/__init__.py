"""The table that records each delivery: its stored format, and every rule about it."""
