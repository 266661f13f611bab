"""The AXI bench: programmable logic times the firmware's answer to an interrupt."""

from dataclasses import replace

from pydantic import Field

from hyperlag.calibration.harness.firmware_probes import Interval
from hyperlag.calibration.harness.linux_probes import MOST_SAMPLES, CProbe, Output
from hyperlag.calibration.harness.probe import ProbeReading, Repetition
from hyperlag.calibration.harness.serial_target import SerialTarget
from hyperlag.calibration.harness.shell import Shell, Unsupported, script
from hyperlag.model.base.errors import TargetError
from hyperlag.model.measurements.runs import Series

_LIST_DEVICES = 'for d in /sys/class/uio/uio*; do echo "${d##*/} $(cat "$d/name")"; done'
_CLOCK_TOLERANCE = 0.02
_START_NS = 10 * 10**9
"""For the reader to start on a loaded board."""
_INTERVALS_PER_SAMPLE = 3
"""The reader looks now and then, so it lets some interrupts pass between two samples."""


class AxiLatency(CProbe):
    """A serial:// target's firmware is told to answer. Any other needs --script "bench"."""

    program = "axi_reader"
    sources = ("axi_reader.c", "axi.h", "mmio.h", "probe.h")

    capture: str = Field(default="capture", min_length=1)
    """The name or path of the capture timer's UIO device."""
    pulses: str = Field(default="pulses", min_length=1)
    """The same for the timer that makes the pulses."""
    clock_hz: int = Field(default=100_000_000, ge=10**6, le=10**9)
    """The rate of both timers."""
    interval: Interval = 10**7
    """The time between interrupts."""
    samples: int = Field(default=700, ge=1, le=MOST_SAMPLES)
    """How many interrupts to time."""
    halted: bool = False
    """How the firmware waits. With a script this only declares it: that is "bench 0 1"."""

    @property
    def _duration_ns(self) -> int:
        return _INTERVALS_PER_SAMPLE * self.samples * max(self.interval, 10**6)

    def longest_seconds(self, duration_ns: int, warmup_ns: int) -> float:
        return super().longest_seconds(self._duration_ns, warmup_ns)

    def check(self, duration_ns: int) -> None:
        if self.interval * self.clock_hz < 10 * 10**9:
            raise ValueError("the interval is under ten of the bench's clocks; lengthen it")

    def prepare(self, trial: Repetition) -> None:
        self._devices(trial.shell)
        super().prepare(trial)

    def _devices(self, shell: Shell) -> list[str]:
        listing = shell.run(script(_LIST_DEVICES), check=False).text
        pairs = (line.partition(" ") for line in listing.splitlines())
        paths = {name.partition("@")[0]: f"/dev/{device}" for device, _, name in pairs if name}
        for name in (self.capture, self.pulses):
            if not name.startswith("/") and name not in paths:
                raise Unsupported(
                    f'the target has no UIO device "{name}" (it has {", ".join(paths) or "none"}); '
                    "add bench.dtsi, from `hyperlag firmware`, to its device tree"
                )
        return [paths.get(name, name) for name in (self.capture, self.pulses)]

    def measure(self, trial: Repetition) -> ProbeReading:
        clocks = self.interval * self.clock_hz // 10**9
        arguments: list[int | str] = [*self._devices(trial.shell)]
        arguments += [clocks, self.interval, self.samples]
        output: Output = {}

        def read() -> None:
            output.update(self.execute(replace(trial, duration_ns=self._duration_ns), *arguments))

        if isinstance(trial.target, SerialTarget):
            serving = _START_NS + trial.warmup_ns + self._duration_ns
            trial.target.link.run(f"bench {serving} {int(self.halted)}", 2 * serving / 1e9, read)
        else:
            read()
        self._check_output(output, trial.shell.address)
        series = Series.from_samples(
            output["clocks"] * (1e9 / self.clock_hz),
            quantity="interrupt_latency",
            clock_start="the interrupt line rises in the programmable logic",
            clock_stop="the handler's write reaches the answer GPIO",
            vcpu_state="halted" if self.halted else "running",
            interval_ns=self.interval,
        )
        return ProbeReading(
            {"latency": series},
            provenance={"guest": "bare-metal", "clock": f"AXI timer at {self.clock_hz} Hz"},
            skipped={"the answer was to an earlier interrupt": int(output["unpaired"][0])},
        )

    def _check_output(self, output: Output, where: str) -> None:
        if abs((hz := int(output["hz"][0])) / self.clock_hz - 1) > _CLOCK_TOLERANCE:
            problem = f"the capture timer counts at {hz} Hz, not at {self.clock_hz} Hz"
            remedy = "set clock_hz" if hz else "load the FPGA, and check the timer's address"
        elif len(output["clocks"]) == self.samples:
            return
        elif output["stopped"][0]:
            problem, remedy = "the reader ran out of time", "lighten the load on its core"
        elif output["raised"][0]:
            problem = "the bench's interrupt is not answered"
            remedy = "check the firmware's axi_answer_base, and the wiring of capture input 1"
        else:
            problem = "the bench raises no interrupt"
            remedy = 'start firmware built with --script "bench", and check its AXI settings'
        raise TargetError(f"{where}: {problem}; {remedy}")
