"""Background loads, made by stress-ng."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Literal

from pydantic import Field

from hyperlag.calibration.harness.probe import CoreState, count_or
from hyperlag.calibration.harness.shell import Shell, Unsupported, script
from hyperlag.model.base.description import Description
from hyperlag.model.base.errors import TargetError

Workers = Annotated[int | Literal["each"], count_or("each", 1024)]


class BackgroundLoad(Description):
    """Numbers of stress-ng workers; "each" is one for each core that the load may use."""

    cpu: Workers = 0
    """Workers that compute."""
    memory: Workers = 0
    """Workers that stress memory."""
    io: Workers = 0
    """Workers that do input and output."""
    memory_mib: int = Field(default=64, ge=1, le=2**20)
    """For each memory worker."""
    cores: Literal["all", "others", "same"] = "all"
    """Relative to the core that the probe is pinned to."""

    @property
    def is_idle(self) -> bool:
        return not (self.cpu or self.memory or self.io)

    def arguments(self, cores: Sequence[int]) -> list[str | int]:
        cpu, memory, io = (
            len(cores) if count == "each" else count for count in (self.cpu, self.memory, self.io)
        )
        words: list[str | int] = ["--taskset", ",".join(map(str, cores))]
        if cpu:
            words += ["--cpu", cpu]
        if memory:  # stress-ng divides the bytes among its workers
            words += ["--vm", memory, "--vm-bytes", f"{memory * self.memory_mib}M", "--vm-keep"]
        if io:
            words += ["--iomix", io, "--iomix-bytes", "16M"]
        return words


LOADS = {
    "none": BackgroundLoad(),
    "cpu": BackgroundLoad(cpu="each"),
    "memory": BackgroundLoad(memory="each"),
    "both": BackgroundLoad(cpu="each", memory="each"),
    "io": BackgroundLoad(io=1),
}


def load_cores(
    load: BackgroundLoad, cores: Sequence[int], probe: int | None, shielded: bool
) -> list[int]:
    if load.cores != "all" and probe is None:
        raise Unsupported(f'cores = "{load.cores}" needs a pinned probe; use a tuning with a core')
    if load.cores == "same" and not shielded:
        return [core for core in cores if core == probe]
    chosen = [core for core in cores if core != probe or (load.cores == "all" and not shielded)]
    if not chosen:
        raise Unsupported("the load has no core beside the probe's; use a target with two")
    return chosen


def core_state(load: BackgroundLoad, cores: Sequence[int], probe: int | None) -> CoreState:
    """Whether a load on `cores` keeps the probe's core out of idle."""
    if load.is_idle or (probe is not None and probe not in cores):
        return "halted"
    spinners = sum(len(cores) if count == "each" else count for count in (load.cpu, load.memory))
    return "running" if spinners >= len(cores) else "unknown"


@contextmanager
def running(
    shell: Shell, load: BackgroundLoad, cores: Sequence[int], seconds: float
) -> Iterator[None]:
    """Keep the load up for the block. A run whose load ended early is not a run under load."""
    if not shell.has("stress-ng"):
        raise Unsupported("the load needs stress-ng; install it on the target")
    command = ["stress-ng", *load.arguments(cores), "--timeout", math.ceil(seconds)]
    # It reports on standard output or standard error, depending on its version.
    merged = script('exec "$@" 2>&1', *command, "--temp-path", shell.folder)
    with shell.start(merged, seconds) as process:
        if not process.await_output("dispatching hogs"):
            raise Unsupported(f"stress-ng does not start ({process.end().complaint}); mend that")
        yield
        if not process.running:
            raise TargetError(
                f"{shell.address}: the load ended before the probe ({process.wait().complaint}); "
                "check the target's free memory, then repeat the command to resume"
            )
