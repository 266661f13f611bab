"""The small Linux probes: timer wake-up, exit, context switch, gaps and ping."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from hyperlag.calibration.harness.environment import tracing
from hyperlag.calibration.harness.linux_target import NO_HYPERVISOR
from hyperlag.calibration.harness.probe import Length, Probe, ProbeReading, Repetition
from hyperlag.calibration.harness.shell import Completed, Shell, Unsupported
from hyperlag.calibration.readers import read_measurements
from hyperlag.model.base.description import Period
from hyperlag.model.base.errors import InputError, TargetError
from hyperlag.model.measurements.runs import Run, Series, VcpuState
from hyperlag.model.platform.interference import WORKING_SET

MOST_SAMPLES = 5_000_000
_SHORTEST_INTERVAL_NS = 20_000

Output = dict[str, NDArray[np.int64]]
_SHORTEST_PING_INTERVAL_NS = 2_000_000
_MOST_WAKEUPS = 20_000  # what the trace buffer holds with room to spare
_LEAST_SHARE = 0.1  # fewer wake-ups in the other state are strays, too few to calibrate from
WAKEUP_EVENTS = (
    "timer/hrtimer_start",
    "timer/hrtimer_expire_entry",
    "irq_vectors/local_timer_entry",  # x86; elsewhere the timer is an ordinary interrupt
    "irq_vectors/local_timer_exit",
    "irq/irq_handler_entry",
    "irq/irq_handler_exit",
    "sched/sched_wakeup",
    "sched/sched_switch",
)
_NOTE = "traced parts have steps of 1 us, and tracing lengthens them: see the traced total"
_OURS_ONLY = {"sched/sched_wakeup": 'comm == "hyperlag-wakeup"'}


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

    def state(self, trial: Repetition) -> VcpuState:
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


@contextmanager
def as_file(content: bytes) -> Iterator[Path]:
    """The readers take files."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "output.txt")
        path.write_bytes(content)
        yield path


def read_output(content: bytes) -> Run:
    """A tool's output, through the reader that `import` would use."""
    with as_file(content) as path:
        return read_measurements(path)


class Ping(Probe):
    """A network round trip."""

    address: str = Field(default="127.0.0.1", pattern=r"^[A-Za-z0-9:][A-Za-z0-9:.%_-]{0,252}$")
    """The address to ping."""
    sender: Literal["target", "here"] = "target"
    """here: this machine pings `address`, which is then the target's own."""
    interval: Period = 20_000_000
    """The time between pings."""
    payload_bytes: int = Field(default=56, ge=16, le=65_507)
    """The size of each ping's data."""

    def check(self, duration_ns: int) -> None:
        if not _SHORTEST_PING_INTERVAL_NS <= self.interval <= duration_ns:
            raise ValueError("the interval must lie between 2ms and the duration; change it")

    def measure(self, trial: Repetition) -> ProbeReading:
        if self.sender == "here" and "address" not in self.model_fields_set:
            raise Unsupported(
                "the target's network address is not known; give it with "
                "--set measurements.NAME.address=ADDRESS"
            )
        if trial.warmup_ns >= self.interval:
            self._ping(trial, trial.warmup_ns)
        result = self._ping(trial, trial.duration_ns)
        try:
            run = read_output(result.output)
        except InputError:
            run = None
        if run is None or not run.series["rtt"].stats.count:
            raise Unsupported(
                f"ping got no reply ({result.complaint}); check the address and the interval"
            )
        timing = {"interval_ns": self.interval, "duration_ns": trial.duration_ns}
        loopback = self.address.startswith("127.") or self.address in ("::1", "localhost")
        notes = ("ping was on loopback, so no network device took part",) if loopback else ()
        return ProbeReading(
            {"rtt": run.series["rtt"].model_copy(update=timing)},
            notes=(*notes, *run.notes),
            skipped=run.skipped,
        )

    def _ping(self, trial: Repetition, length_ns: int) -> Completed:
        shell = Shell() if self.sender == "here" else trial.shell
        if not shell.has("ping"):
            raise Unsupported("it needs ping; install iputils-ping where it is sent from")
        command: list[str | int] = ["ping", "-n", "-c", length_ns // self.interval]
        command += ["-i", f"{self.interval / 1e9:g}", "-s", self.payload_bytes]
        command += ["-w", math.ceil(2 * length_ns / 1e9) + 1, self.address]
        if self.sender == "target" and (trial.priority or trial.core is not None):
            command = [trial.programs.install(shell, "launch"), *trial.scheduling, *command]
        result = shell.run(command, self.longest_seconds(length_ns, 0), check=False)
        # 1 and 2 are ping's own statuses, for lost packets and for a refusal.
        return result if result.status in (1, 2) else shell.check_status(command, result)


class TimerSplit(TimerProbe):
    """The same wake-up in three parts, by tracepoints. It needs root, and takes at most 20,000
    wake-ups a run."""

    def check(self, duration_ns: int) -> None:
        super().check(duration_ns)
        if duration_ns // self.interval > _MOST_WAKEUPS:
            raise ValueError(
                f"a trace holds {_MOST_WAKEUPS} wake-ups; "
                "shorten the duration and raise the repeats"
            )

    def measure(self, trial: Repetition) -> ProbeReading:
        if trial.warmup_ns:
            self.wake(replace(trial, duration_ns=0))
        seconds = self.longest_seconds(trial.duration_ns, 0)
        cores = None if trial.core is None else [trial.core]
        with tracing(trial.shell, WAKEUP_EVENTS, seconds, cores, filters=_OURS_ONLY) as trace:
            output = self.wake(replace(trial, warmup_ns=0))
            run = read_output(trace.read().encode())
        parts = {
            name: series.model_copy(update={"interval_ns": self.interval})
            for name, series in run.series.items()
            if series.quantity in ("stages", "interrupt_latency")
            and sum(series.counts) >= _LEAST_SHARE * len(output["samples"])
        }
        if not parts:
            lacking = ", ".join(trace.missing) or "none"
            raise Unsupported(
                f"the trace shows no timer waking the probe (events lacking: {lacking}); "
                "use a kernel with high-resolution timers, and a tuning with a priority"
            )
        # Of no stated quantity, so that calibration never pools it with untraced wake-ups.
        total = Series.from_samples(
            output["samples"],
            clock_start="the timer's expiry",
            clock_stop="the thread's return, with tracing on",
            interval_ns=self.interval,
        )
        return ProbeReading(parts | {"traced total": total}, notes=(_NOTE,), skipped=run.skipped)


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
