"""How far a simulated miss ratio can be trusted."""

import math
from collections.abc import Sequence
from statistics import variance

from hyperlag.model.measurements.intervals import wilson_interval

_T_QUANTILE = 2.04  # Student's t at 97.5%, for the 31 degrees of freedom of 32 batches


def miss_ratio_interval(batch_misses: Sequence[int], released: int) -> tuple[float, float]:
    """A 95% Wilson interval on as many independent jobs as would vary like the batches do.

    Misses come in bursts, so jobs are not independent trials. With no miss nothing shows how they
    would cluster, and the upper limit is that of independent jobs.
    """
    missed = sum(batch_misses)
    if not released:
        return 0.0, 1.0
    if not missed:
        return 0.0, -math.expm1(math.log(0.05) / released)
    ratio = missed / released
    independent = released * ratio * (1 - ratio)
    clustering = len(batch_misses) * variance(batch_misses) / independent if independent else 1
    return wilson_interval(ratio, released / max(clustering, 1), _T_QUANTILE)
