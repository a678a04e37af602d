"""Code that the CDK construct and the command line share. It imports neither of them."""
