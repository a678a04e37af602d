"""`make bench`: the deployed asset against a textbook receiver (docs/performance.md)."""
