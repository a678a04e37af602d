"""Finds a deployed receiver, and works with its ledger, subscriptions and consumers.

Nothing in this package prints.
"""
