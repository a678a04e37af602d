"""`make bench` compares our receiver with a textbook receiver. See docs/performance.md."""
