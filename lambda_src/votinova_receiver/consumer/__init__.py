"""The code that runs in a user's Lambda function: `once`, `once_per_session` and their types."""
