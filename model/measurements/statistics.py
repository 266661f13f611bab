"""The summary that simulated and measured times share."""

from dataclasses import asdict, dataclass

PERCENTILES = {
    "p25": 0.25,
    "p50": 0.5,
    "p75": 0.75,
    "p90": 0.9,
    "p95": 0.95,
    "p99": 0.99,
    "p999": 0.999,
}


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
