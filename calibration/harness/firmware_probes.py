"""Probes that the bare-metal firmware runs, over a serial:// target."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, Field

from hyperlag.calibration.harness.linux_probes import Ping
from hyperlag.calibration.harness.probe import Probe, ProbeReading, Repetition
from hyperlag.calibration.harness.serial_link import CAPACITY, ExperimentRecord
from hyperlag.calibration.harness.serial_target import SerialTarget
from hyperlag.calibration.harness.shell import Unsupported
from hyperlag.model.base.description import Period, PositiveDuration
from hyperlag.model.base.errors import TargetError
from hyperlag.model.base.units import write_duration
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.statistics import Integers
from hyperlag.model.platform.profile import STAGES

_LEAST_SHARE = 0.8
_WARMUP_READS = 100
_BYTES_PER_VALUE = 16
_SLOWEST_BYTES_PER_SECOND = 960

_LEAST_REPEATS = 8
_LEAST_COVERAGE = 0.9
_SLACK = 0.02
_MOST_SLACK_NS = 100_000
"""Twice Xen's default timer slop."""
_NEIGHBOURS = 8


def _within_a_second(nanoseconds: int) -> int:
    if not 1000 <= nanoseconds <= 10**9:
        raise ValueError('must lie between 1us and 1s; write a time like "1ms"')
    return nanoseconds


Interval = Annotated[Period, AfterValidator(_within_a_second)]


class Session:
    """One trial's talk with the firmware, and what a reader of the run should know about it."""

    def __init__(self, target: SerialTarget, emulated: bool) -> None:
        self.target = target
        self.notes: list[str] = []
        self.skipped: dict[str, int] = {}
        self._emulated = emulated

    def run(
        self, *commands: str, seconds: float, meanwhile: Callable[[], None] | None = None
    ) -> ExperimentRecord:
        """Run commands that should take `seconds`; all but the last are a warm-up."""
        started = time.monotonic()
        # A guest may get a small share of its core, and an emulator may run far behind.
        result = self.target.link.run(";".join(commands), 20 * seconds, meanwhile)
        counted, waited = result.elapsed / self.target.hz, time.monotonic() - started
        if not self._emulated and counted > 1.02 * waited + 0.05:
            self.notes.append(
                f"the firmware counted {counted:.2f} s within {waited:.2f} s, so its counter is "
                "faster than it believes; correct counter_hz or CNTFRQ_EL0"
            )
        return result

    def nanoseconds(self, result: ExperimentRecord, columns: int = 1) -> NDArray[np.float64]:
        """One row for each column of the result."""
        ticks = np.array(result.values, dtype=np.float64).reshape(-1, columns).T
        return ticks * (1e9 / self.target.hz)


class FirmwareProbe(Probe):
    def longest_seconds(self, duration_ns: int, warmup_ns: int) -> float:
        sending = 2 * CAPACITY * _BYTES_PER_VALUE / _SLOWEST_BYTES_PER_SECOND
        return 20 * super().longest_seconds(duration_ns, warmup_ns) + sending

    def measure(self, trial: Repetition) -> ProbeReading:
        target = trial.target
        if not isinstance(target, SerialTarget):
            raise Unsupported("it needs the firmware; use --target serial:///dev/DEVICE")
        damaged = target.link.damaged
        session = Session(target, trial.survey.emulated)
        series = self.take(session, trial)
        if resent := target.link.damaged - damaged:
            session.notes.append(f"{resent} damaged lines were sent again")
        clock = f"the processor's counter at {target.hz} Hz"
        return ProbeReading(
            series,
            provenance={"guest": "bare-metal", "clock": clock},
            notes=tuple(dict.fromkeys(session.notes)),
            skipped=session.skipped,
        )

    @abstractmethod
    def take(self, session: Session, trial: Repetition) -> dict[str, Series]: ...


def _portions(total: int, most: int) -> Iterator[int]:
    return (min(most, total - done) for done in range(0, total, most))


class FirmwareTrap(FirmwareProbe):
    """A read that the hypervisor must emulate: the GIC's distributor, or MIPS's PRId."""

    samples: int = Field(default=2000, ge=1, le=CAPACITY // 2)
    """How many traps to time."""

    def take(self, session: Session, trial: Repetition) -> dict[str, Series]:
        result = session.run(f"trap {_WARMUP_READS}", f"trap {self.samples}", seconds=1)
        empty, trapped = session.nanoseconds(result, 2)
        # The mean, not the median: it resolves a clock read that is shorter than a tick.
        clock = float(empty[empty <= np.quantile(empty, 0.99)].mean())
        session.notes.append(f"{clock:.0f} ns for reading the counter were taken off each sample")
        native = session.target.hypervisor == "none"
        series = Series.from_samples(
            np.maximum(trapped - clock, 0),
            quantity="exit_round_trip",
            clock_start="before the read" + (", which does not trap here" if native else ""),
            clock_stop="after the read",
            vcpu_state="running",
        )
        return {"trap": series}


class FirmwareLatency(FirmwareProbe):
    """The timer's expiry to the handler's first instruction, spinning and then halted."""

    interval: Interval = 10**6
    """The time between interrupts. It varies by 6%, so as not to lock on to a tick."""
    neighbour: bool = False
    """Declares that another guest spins on this core, so that a wake-up includes a switch."""

    def take(self, session: Session, trial: Repetition) -> dict[str, Series]:
        common = {
            "clock_start": "the timer's expiry",
            "clock_stop": "the handler's first instruction",
            "interval_ns": self.interval,
        }
        if self.neighbour:
            costs = (*STAGES[:4], "vcpu_switch", *STAGES[4:])
            samples = self._sample(session, trial, "halt")
            details = {"quantity": "stages", "costs": costs, "vcpu_state": "halted"}
            return {"beside": Series.from_samples(samples, **details, **common)}
        return {
            name: Series.from_samples(
                self._sample(session, trial, command),
                quantity="interrupt_latency",
                vcpu_state=state,
                **common,
            )
            for name, command, state in (
                ("spinning", "spin", "running"),
                ("halted", "halt", "halted"),
            )
        }

    def _sample(self, session: Session, trial: Repetition, command: str) -> NDArray[np.float64]:
        total = max(trial.duration_ns // self.interval // (1 if self.neighbour else 2), 1)
        warmup = min(trial.warmup_ns // self.interval // 2 + 1, CAPACITY)
        parts = []
        for count in _portions(total, CAPACITY):
            commands = (f"{command} {number} {self.interval}" for number in (warmup, count))
            result = session.run(*commands, seconds=(warmup + count) * self.interval / 1e9)
            parts.append(session.nanoseconds(result)[0])
            if result.dropped:
                reason = "the deadline passed before the timer was set"
                session.skipped[reason] = session.skipped.get(reason, 0) + result.dropped
        samples = np.concatenate(parts)
        if not len(samples):
            raise Unsupported("the timer cannot be set that fast; lengthen the interval")
        return samples


class FirmwareGaps(FirmwareProbe):
    """Time that is taken from a guest that spins alone on its core with interrupts off."""

    threshold: PositiveDuration = 500
    """The shortest gap that counts."""

    def take(self, session: Session, trial: Repetition) -> dict[str, Series]:
        times = (trial.warmup_ns, trial.duration_ns)
        commands = (f"gaps {nanoseconds} {self.threshold}" for nanoseconds in times)
        result = session.run(*commands, seconds=sum(times) / 1e9)
        stretches, gaps = session.nanoseconds(result, 2)
        ends = np.cumsum(stretches + gaps)
        duration = round(ends[-1])
        if (share := stretches.sum() / max(duration, 1)) < _LEAST_SHARE:
            raise Unsupported(
                f"the guest saw itself run only {share:.0%} of the time, so its gaps are not "
                "overhead; give it a core of its own, or raise the threshold above its loop's time"
            )
        if len(result.values) == CAPACITY:
            session.notes.append(f"the firmware's buffer was full after {write_duration(duration)}")
        starts, gaps = (ends - gaps)[gaps > 0].astype(np.int64), gaps[gaps > 0]
        periodic, periods = find_ticks(starts, duration)
        common = {
            "clock_start": "the last counter read before the gap",
            "clock_stop": "the first after it",
            "vcpu_state": "running",
            "duration_ns": duration,
        }
        series = {"gaps": Series.from_samples(gaps[~periodic], quantity="gap", **common)}
        if periods:
            # Hellfire switches at every quantum's end, even back to the same guest.
            cost = "vcpu_switch" if session.target.hypervisor == "hellfire" else "scheduler_tick"
            series["ticks"] = Series.from_samples(
                gaps[periodic], quantity="stages", costs=(cost,), interval_ns=periods[0], **common
            )
        return series


class FirmwareAdpcm(FirmwareProbe):
    """IMA ADPCM encoding and decoding of one block of sound, each timed by the wall clock."""

    cycles: int = Field(default=1000, ge=1, le=CAPACITY // 2)
    """How often to encode and decode the block."""
    block: int = Field(default=8000, ge=1, le=65536)
    """16-bit samples."""
    ping: Ping | None = None
    """Sent meanwhile, for the trial's duration."""

    def check(self, duration_ns: int) -> None:
        if self.ping:
            self.ping.check(duration_ns)

    def longest_seconds(self, duration_ns: int, warmup_ns: int) -> float:
        return super().longest_seconds(duration_ns, warmup_ns) + 20 * self._seconds

    @property
    def _seconds(self) -> float:
        """About 100 instructions a sample, on a 25 MHz core."""
        return (self.cycles + 1) * self.block * 100 / 25e6

    def take(self, session: Session, trial: Repetition) -> dict[str, Series]:
        first = session.run(f"adpcm 1 {self.block}", seconds=1)
        series: dict[str, Series] = {}
        result = session.run(
            f"adpcm {self.cycles} {self.block}",
            seconds=self._seconds,
            meanwhile=lambda: series.update(self._round_trips(session, trial)),
        )
        if series and result.elapsed / session.target.hz < trial.duration_ns / 1e9:
            session.notes.append("the codec finished before the pings; raise its cycles")
        if result.check != first.check:
            raise TargetError(
                f"{session.target.link.where}: the same sound decoded in two ways; check that "
                "nothing else uses the firmware's memory"
            )
        session.notes.append(f"the decoded sound has the CRC-32 {result.check:08x}")
        columns = zip(("encode", "decode"), session.nanoseconds(result, 2), strict=True)
        return series | {
            name: Series.from_samples(
                times,
                quantity="work",
                clock_start="the block's first instruction",
                clock_stop="its last",
            )
            for name, times in columns
        }

    def _round_trips(self, session: Session, trial: Repetition) -> dict[str, Series]:
        if self.ping is None:
            return {}
        try:
            reading = self.ping.measure(trial)
        except Unsupported as error:
            session.notes.append(f"the codec ran without pings: {error}")
            return {}
        session.notes += reading.notes
        session.skipped |= reading.skipped
        return reading.series


def find_ticks(starts: Integers, duration_ns: int) -> tuple[NDArray[np.bool_], list[int]]:
    """Which gaps belong to a train that repeats throughout the window, and each train's period."""
    periodic = np.zeros(len(starts), dtype=bool)
    periods = []
    while len(rest := np.flatnonzero(~periodic)) >= _LEAST_REPEATS:
        train = _longest_train(starts[rest], duration_ns)
        if not train:
            break
        periodic[rest[train]] = True
        periods.append(int(np.median(np.diff(starts[rest[train]]))))
    return periodic, periods


def _longest_train(starts: Integers, duration_ns: int) -> list[int]:
    """Try the spacings among the first few gaps: a train that lasts must begin with them."""
    head = range(min(_NEIGHBOURS, len(starts)))
    trials = sorted(
        (int(starts[second] - starts[first]), first)
        for first in head
        for second in range(first + 1, min(first + 1 + _NEIGHBOURS, len(starts)))
    )
    for period, first in trials:
        expected = duration_ns / max(period, 1)
        if expected >= _LEAST_REPEATS and len(starts) >= _LEAST_COVERAGE * expected:
            earlier = _follow(-starts[first::-1], 0, period)
            train = [first - step for step in earlier[:0:-1]] + _follow(starts, first, period)
            if len(train) >= max(_LEAST_COVERAGE * expected - 1, _LEAST_REPEATS):
                return train
    return []


def _follow(starts: Integers, first: int, period: int) -> list[int]:
    """Each step starts from the last member, since some schedulers re-arm from the present."""
    slack = min(_SLACK * period, _MOST_SLACK_NS)
    train, due, missed = [first], int(starts[first]) + period, 0
    while due - slack <= starts[-1] and missed < _NEIGHBOURS:
        low, high = np.searchsorted(starts, (due - slack, due + slack + 1))
        if low < high:
            train.append(int(low + np.argmin(abs(starts[low:high] - due))))
            due, missed = int(starts[train[-1]]), 0
        else:
            missed += 1
        due += period
    return train
