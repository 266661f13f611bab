"""A scenario from a scheduler trace: what ran, how it was released, and how well that fits."""
