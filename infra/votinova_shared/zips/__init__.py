"""What goes into a consumer's zip, and whether the zip would start. `dev` uses this too."""
