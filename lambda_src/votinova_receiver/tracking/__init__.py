"""Compares the ledger with consumers' receipts, for the sweeper's audit and for the commands."""
