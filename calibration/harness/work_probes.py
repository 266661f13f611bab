"""The probes that time work, to learn how much loaded cores slow it."""

import math
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from hyperlag.calibration.harness.linux_probes import CProbe
from hyperlag.calibration.harness.probe import Length, ProbeReading, Repetition
from hyperlag.model.measurements.runs import Series
from hyperlag.model.platform.interference import WORKING_SET


class MemoryProbe(CProbe):
    """The time of 131,072 reads, one from each cache line in turn, in the normal class."""

    program = "memory"
    working_sets_kib: tuple[Annotated[int, Field(ge=1, le=2**20)], ...] = Field(
        default=(16, 64, 128, 256, 512, 1024, 4096, 32768), min_length=1, max_length=64
    )
    """The sizes to read through. They share the duration and the warm-up."""

    def measure(self, trial: Repetition) -> ProbeReading:
        sizes = len(self.working_sets_kib)
        turn = replace(
            trial, duration_ns=trial.duration_ns // sizes, warmup_ns=trial.warmup_ns // sizes
        )
        series = {
            f"linear-{kib}": Series.from_samples(
                self.execute(turn, kib)["samples"], quantity="work", conditions={WORKING_SET: kib}
            )
            for kib in self.working_sets_kib
        }
        # Only the summary is fitted, and the samples would make each run a megabyte.
        dropped = {"samples": (), "values": (), "counts": ()}
        return ProbeReading({name: one.model_copy(update=dropped) for name, one in series.items()})


class CommandProbe(CProbe):
    """The time from a command's start to its exit. It is repeated until the duration is over."""

    program = "repeat"
    command: tuple[str, ...] = Field(min_length=1)
    """The program and its arguments, on the target. It gets no input, and must exit with 0."""
    timeout: Length = 60 * 10**9
    """The longest that it may take once."""

    def longest_seconds(self, duration_ns: int, warmup_ns: int) -> float:
        return (duration_ns + warmup_ns + 2 * self.timeout) / 1e9

    def measure(self, trial: Repetition) -> ProbeReading:
        seconds = math.ceil(self.longest_seconds(trial.duration_ns, trial.warmup_ns))
        series = Series.from_samples(
            self.execute(trial, seconds + 1, *self.command)["samples"],
            quantity="work",
            clock_start="before the fork",
            clock_stop="the command's exit",
        )
        return ProbeReading({"command": series})
