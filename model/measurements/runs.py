"""A run: measured times with their origin, conditions and provenance, stored as one JSON file."""

import hashlib
import json
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, model_validator

from hyperlag.model.base.description import Conditions, Description, Origin, check_version
from hyperlag.model.base.distributions import Histogram
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.files import write_file
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.base.tabular import Records, Summary, Tabular
from hyperlag.model.base.units import format_duration
from hyperlag.model.measurements.source import TextSource, open_source
from hyperlag.model.measurements.statistics import COUNT, Stats, through_quantiles
from hyperlag.model.measurements.tables.columns import find_name

RUN_FORMAT, RUN_VERSION = "hyperlag-run", 1

Named = TypeVar("Named")
Quantity = Literal[
    "timer_wakeup",  # a timer's expiry to the task's first instruction, as cyclictest reports it
    "interrupt_latency",  # an interrupt to the start of the guest's handler
    "stages",  # the consecutive costs named in `Series.costs`, together
    "exit_round_trip",  # a trap handled in the hypervisor
    "user_exit_round_trip",
    "exit_handling",  # kvm_exit to kvm_entry: a lower bound on that exit's round trip
    "task_switch",
    "vcpu_switch",
    "gap",  # holes in a spinning thread's own execution, over `Series.duration_ns`
    "scheduling_delay",  # a wake-up to running, other threads' work included
    "time_slice",  # one stretch on a core, which may be only a part of a job
    "maximum_only",  # the largest of latencies whose distribution was not recorded
    "network_round_trip",
    "work",  # the execution time of a job or benchmark
    "response",  # a job's release to its completion
    "frame_time",  # a whole turn of a camera loop, waiting for the camera included
    "frame_capture",
    "frame_processing",
    "frame_drawing",
    "unknown",
]
VcpuState = Literal["running", "halted", "unknown"]


class Series(Description):
    """One thread, column or exit reason. All times are nanoseconds."""

    stats: Stats
    """Count, minimum, mean and maximum are exact, and include overflows."""
    quantity: Quantity = "unknown"
    costs: tuple[str, ...] = ()
    """For `stages`: the profile's costs that lie between the clock's start and its stop."""
    clock_start: str = ""
    clock_stop: str = ""
    vcpu_state: VcpuState = "unknown"
    conditions: Conditions = {}
    """In addition to the run's."""
    interval_ns: int | None = None
    """From one sample to the next, if periodic; it turns a share of samples into a rate."""
    duration_ns: int | None = None
    resolution_ns: float | None = None
    """The step in which the tool reported, if it is known to be coarser than a nanosecond."""
    samples: tuple[int, ...] = Field(default=(), repr=False)
    """In the order taken. For a very long series, only the first ones."""
    values: tuple[int, ...] = Field(default=(), repr=False)
    """With `counts`, a histogram of every sample that did not overflow, in rising order."""
    counts: tuple[int, ...] = Field(default=(), repr=False)
    overflows: int = 0
    """Samples known only to lie between `overflow_from_ns` and the maximum."""
    overflow_from_ns: int | None = None
    quantiles: tuple[tuple[float, int], ...] = ()
    """(probability, time) beyond those in `stats`, where only a summary is kept."""
    skewness: float | None = None
    kurtosis: float | None = None
    """Not excess: a normal distribution has 3."""
    power_watts: float | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.values) != len(self.counts) or min(self.counts, default=1) < 1:
            raise ValueError("values and counts must pair up, with counts above 0; import it again")
        if any(low >= high for low, high in pairwise(self.values)):
            raise ValueError("values must rise; import it again")
        stats = self.stats
        times = (*self.values[:1], *self.values[-1:], self.overflow_from_ns, stats.min, stats.max)
        times += (min(self.samples, default=0), max(self.samples, default=0))
        if any(abs(time) > LONGEST_TIME for time in (*times, stats.mean) if time is not None):
            raise ValueError("holds a time of more than a year; check the unit")
        counts = (stats.count, sum(self.counts), self.overflows)
        if not all(0 <= count <= COUNT for count in counts if count is not None):
            raise ValueError("holds a count beyond 0 to 1e15; check the file")
        return self

    @classmethod
    def from_samples(cls, nanoseconds: ArrayLike, **details: object) -> Self:
        samples = np.rint(np.asarray(nanoseconds)).astype(np.int64)
        values, counts = np.unique(samples, return_counts=True)
        stats = Stats.of(samples)
        content = {"samples": samples.tolist(), "values": values.tolist()}
        return cls.model_validate({"stats": stats, "counts": counts.tolist(), **content, **details})

    def histogram(self) -> Histogram:
        """Every sample, with overflows spread so as to keep the mean. A summary has none."""
        low, stats = self.overflow_from_ns, self.stats
        if not self.overflows or low is None:
            return Histogram(self.values, self.counts)
        if stats.max is None:
            raise InputError(
                "samples lie beyond the last bucket, and nothing says how far; measure again with "
                "wider buckets"
            )
        times, counts = np.array(self.values, dtype=float), np.array(self.counts, dtype=float)
        mean = stats.mean
        if mean is not None:
            mean = (
                mean * (counts.sum() + self.overflows) - (times * counts).sum()
            ) / self.overflows
        tail = through_quantiles([0, 1], [low, max(stats.max, low)], self.overflows, mean)
        shares = np.array(tail.counts) * self.overflows
        return Histogram.of(np.append(times, tail.values), np.append(counts, shares))

    @property
    def digest(self) -> str:
        """Identifies the measurements themselves, whatever their name or labels."""
        # By the figures alone, so that a kept summary has the digest of the raw file.
        figures = [None if x is None else float(x) for x in self.stats.to_json().values()]
        return hashlib.sha256(json.dumps(figures).encode()).hexdigest()[:16]


class Run(Tabular, Description):
    format: Literal["hyperlag-run"] = "hyperlag-run"
    version: Literal[1] = 1
    name: str
    origin: Origin = "measured"
    tool: str = ""
    """The format that it was read from, or the probe that took it."""
    credit: str = ""
    taken: str = ""
    """An ISO 8601 date or time, if known."""
    conditions: Conditions = {}
    provenance: dict[str, str] = {}
    """Free keys; the usual ones are board, cpu, kernel, hypervisor, clock and command."""
    notes: tuple[str, ...] = ()
    """Preflight findings and whatever else a reader should know."""
    skipped: dict[str, int] = {}
    """Lines or samples left out, by reason."""
    events: dict[str, int] = {}
    """For a trace: how often each event came."""
    span_ns: int | None = None
    """For a trace: from its first event to its last."""
    series: dict[str, Series] = Field(min_length=1)

    def pick(self, name: str | None = None) -> tuple[str, Series]:
        """The series of that name, or the only one."""
        return pick(self.series, name, self.name)

    def _tables(self) -> dict[str, Records]:
        rows = {n: {"quantity": s.quantity, "stats_ns": s.stats} for n, s in self.series.items()}
        return {"series": rows}

    def _summary(self) -> Summary:
        rows = [
            {"series": name, "count": each.stats.count}
            | {key: format_duration(getattr(each.stats, key)) for key in ("mean", "p99", "max")}
            for name, each in self.series.items()
        ]
        return Summary(f"{self.name}, {self.origin}", rows)


def pick(named: Mapping[str, Named], name: str | None, where: object) -> tuple[str, Named]:
    """The series of that name, or the only one."""
    if name is None and len(named) > 1:
        raise InputError(f"{where}: holds several series; name the column: {suggest('', named)}")
    found = next(iter(named), None) if name is None else find_name(name, named)
    if found is None:
        raise InputError(f'{where}: no series or column "{name}"; {suggest(name or "", named)}')
    return found, named[found]


def save_run(run: Run, path: Path) -> None:
    head = {"format": run.format, "version": run.version, "origin": run.origin}
    body = run.model_dump(mode="json", exclude_defaults=True)
    write_file(path, json.dumps(head | body, ensure_ascii=False) + "\n")


def load_run(path: str | Path) -> Run:
    with open_source(Path(path)) as source:
        return read_run(source)


def read_run(source: TextSource) -> Run:
    try:
        document = json.loads(source.whole())
    except (ValueError, RecursionError):
        raise source.error("not a whole stored run; make one with `hyperlag import`") from None
    if not isinstance(document, dict) or document.get("format") != RUN_FORMAT:
        raise source.error("not a stored run; make one with `hyperlag import`")
    check_version(document, RUN_VERSION, str(source.path))
    return Run.from_document(document, str(source.path))
