"""Confidence intervals for a share of trials."""

import math

NORMAL_QUANTILE = 1.959963984540054  # at 97.5%, for a two-sided 95% interval


def wilson_interval(
    ratio: float, trials: float, quantile: float = NORMAL_QUANTILE
) -> tuple[float, float]:
    """Wilson's score interval for a ratio seen in so many independent trials.

    Where trials cluster, give the number of independent ones that would vary as much, and
    Student's `quantile` if that number is itself an estimate.
    """
    spread = quantile**2 / trials
    middle = (ratio + spread / 2) / (1 + spread)
    half = math.sqrt(spread * ratio * (1 - ratio) + spread**2 / 4) / (1 + spread)
    # Rounding must not leave the ratio itself outside.
    return min(max(middle - half, 0.0), ratio), max(min(middle + half, 1.0), ratio)
