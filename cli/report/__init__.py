"""All plots and HTML."""
