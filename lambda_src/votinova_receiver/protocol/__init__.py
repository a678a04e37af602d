"""What Votinova sends, and how to read and check it. Nothing here calls AWS."""
