"""The figures that studies compare, and their confidence intervals over replications."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import Literal

from hyperlag.model.analysis.results import Analysis, ChainBound, TaskBound
from hyperlag.model.base import limits
from hyperlag.model.base.units import format_duration
from hyperlag.model.measurements.statistics import Stats
from hyperlag.model.simulation.intervals import FEWEST_BURSTS, over_phasings
from hyperlag.model.simulation.results import Result

Unit = Literal["ns", "ratio", "count", "cores", "Hz", "W", "J", "verdict"]
TIMES = ("mean", "p50", "p90", "p95", "p99", "p999", "max")
UNITS: dict[str, Unit] = {
    **dict.fromkeys((*TIMES, "bound", "reaction", "reaction_bound"), "ns"),
    "miss_ratio": "ratio",
    "missed": "count",
    "worst_window": "count",
    "released": "count",
    "dropped": "count",
    "cpu_share": "cores",
    "frame_rate": "Hz",
    "watts": "W",
    "joules_per_job": "J",
    "schedulable": "verdict",
}
ANALYTICAL = ("bound", "reaction_bound", "schedulable")
_MAXIMA = ("max", "reaction", "worst_window")
FigureKey = tuple[str, str, str]
"""Kind, name and metric."""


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
    deadline_ns: int | None = None
    """What a time is held against."""

    @property
    def key(self) -> FigureKey:
        return self.kind, self.name, self.metric

    @property
    def label(self) -> str:
        return "analytical bound" if self.metric in ANALYTICAL else "simulated"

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


def _times(kind: str, name: str, stats: Stats, deadline: int | None = None) -> list[Figure]:
    return [Figure(kind, name, key, getattr(stats, key), deadline_ns=deadline) for key in TIMES]


def simulated_figures(result: Result) -> Iterator[Figure]:
    for name, task in result.tasks.items():
        if task.deadline_ns is not None:
            interval = task.miss_ratio_interval or (None, None)
            yield Figure("task", name, "miss_ratio", task.miss_ratio, *interval)
        elif not task.released:
            continue  # a busy task shows in its VM's share
        yield Figure("task", name, "released", task.released)
        yield Figure("task", name, "missed", task.missed)
        if task.worst_window is not None:
            yield Figure("task", name, "worst_window", task.worst_window)
        yield from _times("task", name, task.response_ns, task.deadline_ns)
    for name, chain in result.chains.items():
        if chain.deadline_ns is not None:
            yield Figure("chain", name, "miss_ratio", chain.miss_ratio)
        yield Figure("chain", name, "missed", chain.missed)
        yield from _times("chain", name, chain.latency_ns, chain.deadline_ns)
        if chain.reaction_ns is not None:
            yield Figure("chain", name, "reaction", chain.reaction_ns.max)
    for name, interrupt in result.interrupts.items():
        if interrupt.missed is not None:
            yield Figure("interrupt", name, "missed", interrupt.missed)
        yield from _times("interrupt", name, interrupt.latency_ns, interrupt.deadline_ns)
    for name, camera in result.cameras.items():
        yield Figure("camera", name, "frame_rate", camera.frame_rate)
        yield Figure("camera", name, "dropped", camera.dropped)
        yield from _times("camera", name, camera.frame_age_ns)
    for name, vm in result.vms.items():
        yield Figure("vm", name, "cpu_share", vm.cpu_share)
    if result.power:
        yield Figure("platform", "power", "watts", result.power.mean_watts)
        for name, joules in result.power.joules_per_job.items():
            yield Figure(
                "task" if name in result.tasks else "camera", name, "joules_per_job", joules
            )


def bound_figures(analysis: Analysis) -> Iterator[Figure]:
    tables: dict[str, Mapping[str, TaskBound | ChainBound]] = {
        "task": {name: task for name, task in analysis.tasks.items() if task.deadline_ns},
        "chain": analysis.chains,
    }
    for kind, table in tables.items():
        for name, entry in table.items():
            yield Figure(kind, name, "bound", entry.bound_ns, deadline_ns=entry.deadline_ns)
            yield Figure(kind, name, "schedulable", int(entry.schedulable))
    for name, chain in analysis.chains.items():
        if chain.age_bound_ns or chain.reaction_bound_ns:
            yield Figure("chain", name, "reaction_bound", chain.reaction_bound_ns)
    for name, line in analysis.interrupts.items():
        yield Figure("interrupt", name, "bound", line.bound_ns, deadline_ns=line.deadline_ns)


def mean_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The mean of independent values, and Student's 95% interval around it."""
    from scipy.special import stdtrit

    mean = fmean(values)
    half = float(stdtrit(len(values) - 1, 0.975)) * stdev(values) / math.sqrt(len(values))
    return mean, mean - half, mean + half


def summarise(figures: Iterable[Figure]) -> list[Figure]:
    """Means over the replications; but a maximum is the largest of all, and has no interval."""
    groups: dict[FigureKey, list[Figure]] = {}
    for figure in figures:
        groups.setdefault(figure.key, []).append(figure)
    return [_pooled(group) for group in groups.values()]


def _pooled(figures: list[Figure]) -> Figure:
    first = figures[0]
    values = [figure.value for figure in figures if figure.value is not None]
    if len(values) < 2 or first.metric in _MAXIMA:
        return replace(first, value=max(values, default=None))
    mean, low, high = mean_interval(values)
    if UNITS[first.metric] == "count":  # the runs that sought the worst phasing are in it too
        return replace(first, value=mean)
    if first.metric != "miss_ratio":
        return replace(first, value=mean, low=max(low, 0), high=high)
    interval = _miss_ratio_interval(figures, values) or (None, None)
    return replace(first, value=mean, low=interval[0], high=interval[1])


def _miss_ratio_interval(runs: list[Figure], ratios: list[float]) -> tuple[float, float] | None:
    """A few runs that happen to agree show no precision, so each run's own interval counts too."""
    mean, low, high = mean_interval(ratios)
    lows = [run.low for run in runs if run.low is not None]
    highs = [run.high for run in runs if run.high is not None]
    if len(highs) < len(runs):
        enough = sum(map(bool, ratios)) >= FEWEST_BURSTS
        return over_phasings(ratios, limits.EVENTS, max(ratios)) if enough else None
    if not mean:  # the limit of all their trials together
        return 0.0, 1 - (1 - max(highs)) ** (1 / len(runs))
    # Independent errors add in quadrature, each side apart (Zou and Donner's MOVER).
    low = min(low, mean - math.dist(ratios, lows) / len(runs))
    high = max(high, mean + math.dist(ratios, highs) / len(runs))
    return max(low, 0), min(high, 1)
