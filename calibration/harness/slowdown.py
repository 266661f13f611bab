"""How much memory-loaded cores slow a user's own command: a task's `slowdown`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from hyperlag.calibration.harness.plan import Plan
from hyperlag.calibration.harness.runner import Step
from hyperlag.model.measurements.runs import Run


@dataclass(frozen=True)
class MeasuredSlowdown:
    factor: float
    """The mean time beside the neighbours over the mean alone, rounded up, and at least 1."""
    neighbours: int
    alone_ns: float
    loaded_ns: float
    ratios: tuple[float, ...]
    """One for each repeat, as measured."""


def slowdown_plan(
    command: Sequence[str], neighbours: int, settings: Mapping[str, object], where: str
) -> Plan:
    """`settings` holds the probe's own keys, such as its duration."""
    probe = {"probe": "command", "command": command, "tunings": ["pinned"], **settings}
    # However short the warm-up is, the command runs once in it.
    document = {
        "warmup": "1ms",
        "measurements": {"command": probe | {"neighbours": [0, neighbours]}},
    }
    return Plan.from_document(document, where)


def slowdown_in(runs: Mapping[Step, Run], neighbours: int) -> MeasuredSlowdown:
    means = {
        (step.neighbours, step.repeat): fmean(run.series["command"].samples)
        for step, run in runs.items()
    }
    repeats = sorted({repeat for _, repeat in means})
    alone, loaded = ([means[count, n] for n in repeats] for count in (0, neighbours))
    factor = max(math.ceil(100 * fmean(loaded) / fmean(alone)) / 100, 1)
    ratios = tuple(late / early for early, late in zip(alone, loaded, strict=True))
    return MeasuredSlowdown(factor, neighbours, fmean(alone), fmean(loaded), ratios)
