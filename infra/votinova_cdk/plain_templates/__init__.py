"""The files of a release, for those who deploy without Python (docs/cloudformation.md)."""
