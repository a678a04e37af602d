"""Rigs and fakes that tests share."""
