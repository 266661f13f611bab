"""One file per command. None imports another."""
