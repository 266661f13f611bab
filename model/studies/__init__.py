"""Sweeps, searches and generated task sets."""
