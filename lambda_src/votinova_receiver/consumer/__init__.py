"""The code that runs in a user's Lambda function: the decorators that skip duplicate events."""
