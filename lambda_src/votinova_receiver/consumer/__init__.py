"""What runs in a user's own function: `once`, `once_per_session`, and what they hand it."""
