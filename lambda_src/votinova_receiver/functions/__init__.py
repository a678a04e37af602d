"""The Lambda functions: the receiver, and the sweeper, which retries failed publishes."""
