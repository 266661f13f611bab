"""Builds a machine from a scenario and drives it."""
