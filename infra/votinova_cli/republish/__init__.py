"""`replay`, `redrive`, `release` and `discard`, and how they confirm and report."""
