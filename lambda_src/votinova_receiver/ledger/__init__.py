"""The ledger: the DynamoDB table that records each delivery, and the rules for changing it."""
