"""Code that both the construct and the command line need. It imports neither of them."""
