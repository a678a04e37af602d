"""The real handlers on this machine, with moto standing in for AWS."""
