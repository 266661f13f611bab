"""Scenarios: the file's schema, its loading, and the system that it describes."""
