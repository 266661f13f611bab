"""The summary that simulated and measured times share."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from hyperlag.model.base.distributions import Floats, Histogram

PERCENTILES = {
    "p25": 0.25,
    "p50": 0.5,
    "p75": 0.75,
    "p90": 0.9,
    "p95": 0.95,
    "p99": 0.99,
    "p999": 0.999,
}
_STEPS = 256
_USUAL_COUNT = 10_000  # for a summary that states none


@dataclass(frozen=True)
class Stats:
    """Nanoseconds. A field is None where there is no sample or the source lacks it.

    A percentile p is the least sample that at least p of all samples do not exceed.
    """

    count: int | None = 0
    min: int | None = None
    mean: float | None = None
    p25: int | None = None
    p50: int | None = None
    p75: int | None = None
    p90: int | None = None
    p95: int | None = None
    p99: int | None = None
    p999: int | None = None
    max: int | None = None
    std: float | None = None

    def to_json(self) -> dict[str, int | float | None]:
        return asdict(self)


def through_quantiles(
    probabilities: Sequence[float], times: Sequence[float], count: int | None, mean: float | None
) -> Histogram:
    """Values and probabilities for `count` samples of which only some quantiles are known.

    The largest sample is kept as it is. Between two quantiles the others follow a power curve,
    bent as far as it takes to give `mean`: a straight line to a lone spike would put far too many
    samples near it.
    """
    top = 1 / (count or _USUAL_COUNT)
    if top == 1:
        return Histogram((times[-1],), (1,))
    widths = np.diff(np.minimum(probabilities, 1 - top))
    # Steps shrink towards the upper end, where the curve is steep.
    edges = 1 - np.linspace(1, 0, _STEPS + 1) ** 3
    weights = np.append(np.outer(widths, np.diff(edges)), top)
    lows, rises, middles = np.array(times[:-1]), np.diff(times), (edges[1:] + edges[:-1]) / 2

    def curve(bend: float) -> Floats:
        return np.append(lows[:, None] + np.outer(rises, middles ** np.exp(bend)), times[-1])

    least, most = (0.0, 0.0) if mean is None else (-12.0, 16.0)
    while mean is not None and most - least > 1e-9:
        bend = (least + most) / 2
        least, most = (bend, most) if curve(bend) @ weights > mean else (least, bend)
    return Histogram.of(np.rint(curve(least)), weights)
