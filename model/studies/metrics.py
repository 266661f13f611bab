"""The figures that studies compare, and their confidence intervals over replications."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

from hyperlag.model.base.units import format_duration
from hyperlag.model.studies.trials import Outcome

Unit = Literal["ns", "ratio", "count", "cores", "Hz", "W", "J", "verdict"]
TIMES = ("mean", "p50", "p90", "p95", "p99", "p999", "max")
UNITS: dict[str, Unit] = {
    **dict.fromkeys((*TIMES, "bound"), "ns"),
    "miss_ratio": "ratio",
    "missed": "count",
    "released": "count",
    "dropped": "count",
    "cpu_share": "cores",
    "frame_rate": "Hz",
    "watts": "W",
    "joules_per_job": "J",
    "schedulable": "verdict",
}
_SECTIONS = {"task": "tasks", "chain": "chains", "interrupt": "interrupts", "camera": "cameras"}
_TIMED = ("response_ns", "latency_ns", "frame_age_ns")


@dataclass(frozen=True)
class Figure:
    kind: str
    """task, chain, interrupt, camera, vm or platform."""
    name: str
    metric: str
    value: float | None
    low: float | None = None
    high: float | None = None
    """With `low`, a 95% interval."""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.kind, self.name, self.metric

    @property
    def label(self) -> str:
        return "analytical bound" if self.metric in ("bound", "schedulable") else "simulated"

    def __str__(self) -> str:
        if self.value is None:
            return "none" if self.metric == "bound" else "-"
        text = write_value(self.value, self.metric)
        if self.low is None or self.high is None or self.low == self.high:
            return text
        if self.metric == "miss_ratio" and not self.value:
            return f"0 (< {write_value(self.high, self.metric)})"
        if self.metric == "miss_ratio":
            return f"{text} ({self.low:.2g} to {self.high:.2g})"
        return f"{text} ± {write_value(self.high - self.value, self.metric, 2)}"


def write_value(value: float, metric: str, digits: int = 4) -> str:
    unit = UNITS[metric]
    if unit == "verdict":
        return "yes" if value else "no"
    if unit == "count":
        return f"{value:.10g}" if digits > 2 else f"{value:.0f}"
    rounded = float(f"{value:.{2 if unit == 'ratio' else digits}g}")
    if unit == "ns":
        return format_duration(rounded)
    return f"{rounded:g}" if unit in ("ratio", "cores") else f"{rounded:g} {unit}"


def _simulated(outcome: Outcome) -> Iterator[Figure]:
    for kind, section in _SECTIONS.items():
        for name, entry in outcome[section].items():
            if entry.get("released") == 0 and entry["deadline_ns"] is None:
                continue  # a busy task shows in its VM's share
            if entry.get("deadline_ns") is not None:
                interval = entry.get("miss_ratio_interval", ())
                yield Figure(kind, name, "miss_ratio", entry["miss_ratio"], *interval)
            counts = ("released", "missed", "frame_rate", "dropped")
            yield from (Figure(kind, name, key, entry[key]) for key in counts if key in entry)
            times = next(entry[key] for key in _TIMED if key in entry)
            yield from (Figure(kind, name, metric, times[metric]) for metric in TIMES)
    for name, vm in outcome["vms"].items():
        yield Figure("vm", name, "cpu_share", vm["cpu_share"])
    if power := outcome["power"]:
        yield Figure("platform", "power", "watts", power["mean_watts"])
        for name, joules in power["joules_per_job"].items():
            yield Figure(
                "task" if name in outcome["tasks"] else "camera", name, "joules_per_job", joules
            )


def bounds(outcome: Outcome) -> Iterator[Figure]:
    for kind in ("task", "chain", "interrupt"):
        for name, entry in outcome[_SECTIONS[kind]].items():
            if kind != "task" or entry["deadline_ns"] is not None:
                yield Figure(kind, name, "bound", entry["bound_ns"])
                if kind != "interrupt":
                    yield Figure(kind, name, "schedulable", int(bool(entry["schedulable"])))


def mean_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The mean of independent values, and Student's 95% interval around it."""
    from scipy.special import stdtrit

    mean = fmean(values)
    half = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return mean, mean - half, mean + half


def summarise(replications: Sequence[Outcome]) -> list[Figure]:
    """Means over the replications; but a maximum is the largest of all, and has no interval."""
    groups: dict[tuple[str, str, str], list[Figure]] = {}
    for outcome in replications:
        for figure in _simulated(outcome):
            groups.setdefault(figure.key, []).append(figure)
    return [_pooled(figures) for figures in groups.values()]


def _pooled(figures: list[Figure]) -> Figure:
    first = figures[0]
    values = [figure.value for figure in figures if figure.value is not None]
    if len(values) < 2 or first.metric == "max":
        return first if len(figures) == 1 else Figure(*first.key, max(values, default=None))
    mean, low, high = mean_interval(values)
    if first.metric == "miss_ratio" and not mean and first.high is not None:
        # Equal zeros have no spread, yet prove nothing: the limit is that of all jobs together.
        high = 1 - (1 - first.high) ** (1 / len(figures))
    return Figure(
        *first.key, mean, max(low, 0), min(high, 1) if first.metric == "miss_ratio" else high
    )
