"""Network round trips, by ping."""

import math
import tempfile
from pathlib import Path
from typing import Literal

from pydantic import Field

from hyperlag.calibration.harness.probe import Probe, ProbeReading, Repetition
from hyperlag.calibration.harness.shell import Completed, Shell, Unsupported
from hyperlag.calibration.readers import read_measurements
from hyperlag.model.base.description import Period
from hyperlag.model.base.errors import InputError
from hyperlag.model.measurements.runs import Run

_SHORTEST_INTERVAL_NS = 2_000_000


def read_output(content: bytes) -> Run:
    """A tool's output, through the reader that `import` would use."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "output.txt")
        path.write_bytes(content)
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
        if not _SHORTEST_INTERVAL_NS <= self.interval <= duration_ns:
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
        return result if result.status in (1, 2) else shell.judge(command, result)
