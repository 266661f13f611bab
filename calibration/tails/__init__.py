"""What lies beyond the largest sample: probabilistic worst cases and expected maxima."""
