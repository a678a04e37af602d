"""Runs the receiver's real Lambda handlers on this machine, with moto standing in for AWS."""
