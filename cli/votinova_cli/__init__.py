"""The votinova-receiver command: runs a receiver locally, tests it, and operates it on AWS."""
