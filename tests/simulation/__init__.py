"""A seeded fault simulation of the real handlers, on a virtual clock (docs/performance.md)."""
