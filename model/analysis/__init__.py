"""Analytical bounds and miss probabilities, independent of the simulator."""
