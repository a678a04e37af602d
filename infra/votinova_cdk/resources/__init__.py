"""The receiver's own resources."""
