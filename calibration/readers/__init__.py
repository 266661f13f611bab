"""One reader per measurement format."""
