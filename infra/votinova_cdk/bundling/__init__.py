"""Builds a consumer's zip: installs its packages, and assembles the folder for the CDK asset."""
