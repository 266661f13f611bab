"""A run: measured times with their origin, conditions and provenance, stored as one JSON file."""

import hashlib
import json
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from hyperlag.model.description import Conditions, Description, check_version
from hyperlag.model.errors import InputError
from hyperlag.model.files import read_text, write_file
from hyperlag.model.profile import Origin
from hyperlag.model.statistics import PERCENTILES, Stats

VERSION = 1
FILE_BYTES = 2**29

Quantity = Literal[
    "timer_wakeup",  # a timer's expiry to the task's first instruction, as cyclictest reports it
    "interrupt_latency",  # an interrupt to the start of the guest's handler
    "stages",  # the consecutive costs named in `Series.costs`, together
    "exit_round_trip",  # a trap handled in the hypervisor
    "user_exit_round_trip",
    "task_switch",
    "vcpu_switch",
    "gap",  # holes in a spinning thread's own execution, over `Series.duration_ns`
    "network_round_trip",
    "work",  # the execution time of a job or benchmark
    "response",  # a job's release to its completion
    "frame_time",  # a whole turn of a camera loop, waiting for the camera included
    "frame_capture",
    "frame_processing",
    "frame_drawing",
    "unknown",
]


class Series(Description):
    """One thread, column or exit reason. All times are nanoseconds."""

    stats: Stats
    """Count, minimum, mean and maximum are exact, and include overflows."""
    quantity: Quantity = "unknown"
    costs: tuple[str, ...] = ()
    """For `stages`: the profile's costs that lie between the clock's start and its stop."""
    clock_start: str = ""
    clock_stop: str = ""
    vcpu_state: Literal["running", "halted", "unknown"] = "unknown"
    conditions: Conditions = {}
    """In addition to the run's."""
    interval_ns: int | None = None
    """From one sample to the next, if periodic; it turns a share of samples into a rate."""
    duration_ns: int | None = None
    samples: tuple[int, ...] = ()
    """In the order taken. For a very long series, only the first ones."""
    values: tuple[int, ...] = ()
    """With `counts`, a histogram of every sample that did not overflow, in rising order."""
    counts: tuple[int, ...] = ()
    overflows: int = 0
    """Samples known only to lie between `overflow_from_ns` and the maximum."""
    overflow_from_ns: int | None = None
    quantiles: tuple[tuple[float, int], ...] = ()
    """(probability, time) beyond those in `stats`, where only a summary is kept."""
    skewness: float | None = None
    kurtosis: float | None = None
    """Not excess: a normal distribution has 3."""
    power_watts: float | None = None

    @classmethod
    def from_samples(cls, nanoseconds: ArrayLike, **details: object) -> Self:
        samples = np.rint(np.asarray(nanoseconds)).astype(np.int64)
        values, counts = np.unique(samples, return_counts=True)
        stats = Stats()
        if len(samples):
            levels = np.quantile(samples, list(PERCENTILES.values()), method="inverted_cdf")
            stats = Stats(
                count=len(samples),
                min=int(values[0]),
                mean=float(samples.mean()),
                max=int(values[-1]),
                std=float(samples.std()),
                **dict(zip(PERCENTILES, levels.tolist(), strict=True)),
            )
        content = {"samples": samples.tolist(), "values": values.tolist()}
        return cls.model_validate({"stats": stats, "counts": counts.tolist(), **content, **details})

    @property
    def digest(self) -> str:
        """Identifies the measurements themselves, whatever their name or labels."""
        stats = self.stats
        content = (stats.count, stats.min, stats.max, stats.mean, self.values, self.counts)
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


class Run(Description):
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
    series: dict[str, Series] = Field(min_length=1)


def save_run(run: Run, path: Path) -> None:
    head = {"format": run.format, "version": run.version, "origin": run.origin}
    body = run.model_dump(mode="json", exclude_defaults=True)
    write_file(path, json.dumps(head | body, ensure_ascii=False) + "\n")


def load_run(path: str | Path) -> Run:
    try:
        document = json.loads(read_text(Path(path), FILE_BYTES))
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict) or document.get("format") != "hyperlag-run":
        raise InputError(f"{path}: not a stored run; make one with `hyperlag import`")
    check_version(document, VERSION, str(path))
    return Run.from_document(document, str(path))
