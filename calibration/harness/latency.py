"""The small Linux probes: timer wake-up, exit round trip, context switch and gaps."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hyperlag.calibration.harness.preflight import NO_HYPERVISOR
from hyperlag.calibration.harness.probe import CoreState, Probe, ProbeReading, Repetition
from hyperlag.calibration.harness.shell import Unsupported
from hyperlag.model.base.description import Period
from hyperlag.model.base.errors import TargetError
from hyperlag.model.measurements.runs import Series

MOST_SAMPLES = 5_000_000
_SHORTEST_INTERVAL_NS = 20_000

Output = dict[str, NDArray[np.int64]]


def parse_output(text: str) -> Output:
    """What a C probe prints: lines of a name and integers."""
    lines = (line.partition(" ") for line in text.splitlines())
    try:
        return {name: np.array(rest.split(), dtype=np.int64) for name, _, rest in lines}
    except ValueError:
        raise TargetError(
            "a probe's output is garbled; check the link, then repeat the command to resume"
        ) from None


class CProbe(Probe):
    """A probe that is one program of calibration/probes."""

    program: ClassVar[str]
    sources: ClassVar[tuple[str, ...]] = ()

    def prepare(self, trial: Repetition) -> None:
        trial.programs.install(trial.shell, self.program, self.sources)

    def execute(self, trial: Repetition, *arguments: int | str) -> Output:
        command: list[str | int] = [
            trial.programs.install(trial.shell, self.program, self.sources),
            *trial.scheduling,
            trial.warmup_ns,
            trial.duration_ns,
            *arguments,
        ]
        seconds = self.longest_seconds(trial.duration_ns, trial.warmup_ns)
        return parse_output(trial.shell.probe(command, seconds).text)


class TimerProbe(CProbe):
    """What cyclictest measures."""

    program = "wakeup"
    interval: Period = 1_000_000
    """The time between wake-ups."""
    busy: bool = False
    """Keep the core out of idle with a thread of the lowest class."""

    def check(self, duration_ns: int) -> None:
        if not _SHORTEST_INTERVAL_NS <= self.interval <= duration_ns:
            raise ValueError("the interval must lie between 20us and the duration; change it")
        if duration_ns // self.interval > MOST_SAMPLES:
            raise ValueError(
                f"a run would pass the limit of {MOST_SAMPLES} samples; "
                "shorten the duration and raise the repeats"
            )

    def wake(self, trial: Repetition) -> Output:
        if self.busy and trial.core is None:
            raise Unsupported("busy = true needs a pinned probe; use a tuning with a core")
        return self.execute(trial, self.interval, int(self.busy))

    def state(self, trial: Repetition) -> CoreState:
        return "running" if self.busy else trial.core_state

    def measure(self, trial: Repetition) -> ProbeReading:
        output = self.wake(trial)
        series = Series.from_samples(
            output["samples"],
            quantity="timer_wakeup",
            clock_start="the timer's expiry",
            clock_stop="the thread's return from clock_nanosleep",
            vcpu_state=self.state(trial),
            interval_ns=self.interval,
            duration_ns=trial.duration_ns,
        )
        skipped = {
            "warm-up": int(output["warmup"][0]),
            "expired while an earlier wake-up was late": int(output["overrun"][0]),
        }
        return ProbeReading({"wakeup": series}, skipped=skipped)


class Bursts(CProbe):
    samples: int = Field(default=10_000, ge=1, le=MOST_SAMPLES)
    """Spread over the duration."""

    def timed(self, trial: Repetition) -> NDArray[np.int64]:
        """The samples, less the cost of reading the clock."""
        output = self.execute(trial, self.samples)
        return np.maximum(output["samples"] - int(output["clock"][0]), 0)


class Exit(Bursts):
    """The round trip of a VM exit and entry, caused by CPUID. It needs an x86 guest."""

    program = "trap"

    def measure(self, trial: Repetition) -> ProbeReading:
        if trial.survey.provenance.get("hypervisor") == NO_HYPERVISOR:
            raise Unsupported("there is no hypervisor to exit to; run this probe inside a guest")
        series = Series.from_samples(
            self.timed(trial),
            quantity="exit_round_trip",
            clock_start="before CPUID",
            clock_stop="after CPUID",
            vcpu_state="running",
        )
        return ProbeReading({"cpuid": series})


class Switch(Bursts):
    """A task switch: half a semaphore round trip between two threads on one core."""

    program = "switch"

    def measure(self, trial: Repetition) -> ProbeReading:
        series = Series.from_samples(
            self.timed(trial) / 2,
            quantity="task_switch",
            clock_start="one thread posts a semaphore",
            clock_stop="it has the other thread's answer; halved",
            vcpu_state="running",
        )
        return ProbeReading({"switch": series})


class Gaps(CProbe):
    """Holes of more than about 2 µs in a spinning thread's execution."""

    program = "gaps"

    def measure(self, trial: Repetition) -> ProbeReading:
        most = min(MOST_SAMPLES, trial.duration_ns // 10_000 + 1000)
        output = self.execute(trial, most)
        series = Series.from_samples(
            output["samples"],
            quantity="gap",
            clock_start="a spinning thread's last reading of the clock",
            clock_stop="its next reading",
            vcpu_state="running",
            duration_ns=int(output["watched"][0]),
        )
        return ProbeReading(
            {"gaps": series}, provenance={"shortest_gap": f"{output['threshold'][0]}ns"}
        )
