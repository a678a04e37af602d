"""Builds a consumer's zip: its packages, and then the folder that becomes the asset."""
