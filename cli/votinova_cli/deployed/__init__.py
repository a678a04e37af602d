"""A deployed receiver: finding it, its clients, subscriptions and consumers. It prints nothing."""
