"""`replay`, `redrive`, `dismiss`, `release` and `discard`, and how they confirm and report."""
