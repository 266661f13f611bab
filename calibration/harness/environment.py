"""What holds on a target during a run: loads, settings and tracing. Each ends by itself."""

import math
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from hyperlag.calibration.harness.linux_target import Facts, parse_cores
from hyperlag.calibration.harness.probe import ProbeSettings, Repetition, count_or
from hyperlag.calibration.harness.shell import READY, Command, Shell, Unsupported, explained, script
from hyperlag.model.base.description import Description
from hyperlag.model.base.errors import TargetError
from hyperlag.model.measurements.runs import VcpuState

Workers = Annotated[int | Literal["each"], count_or("each", 1024)]
_NEIGHBOUR_MIB = 64  # for each core; more than a last-level cache holds
_GOVERNORS = "/sys/devices/system/cpu/cpufreq/policy*/scaling_governor"
_INTERRUPTS = "/proc/irq/*/smp_affinity_list"
# Arguments are pairs of a file and its value. A file that already holds the value is left alone.
_WRITE = """
status=0
while [ $# -gt 0 ]; do
    read -r now <"$1"
    [ "$now" = "$2" ] || printf '%s\\n' "$2" >"$1" || status=1
    shift 2
done
"""
# The limit lasts for as long as the file stays open.
_LIMIT_IDLE = f"""
[ -c /dev/cpu_dma_latency ] && exec 4>/dev/cpu_dma_latency && printf 0x%08x "$1" >&4 &&
    echo {READY} && exec sleep "$2"
"""
# Where tracefs is not mounted, each command mounts it in a namespace that ends with the command.
_INSIDE_TRACEFS = """
for root in /sys/kernel/tracing /sys/kernel/debug/tracing; do
    cd "$root/instances" 2>/dev/null && exec "$@"
done
exec unshare -m --propagation private sh -c '
    mount -t tracefs nodev /sys/kernel/tracing && cd /sys/kernel/tracing/instances && exec "$@"
' sh "$@"
"""
_CREATE = """
mkdir "$1" && cd "$1" && echo "$4" >trace_clock && echo "$2" >buffer_size_kb || exit
[ -z "$3" ] || echo "$3" >tracing_cpumask
"""
_REMOVE = 'for try in 1 2 3; do [ ! -d "$1" ] || rmdir "$1" && exit; sleep 1; done; exit 1'
_ENABLE = 'cd "$1" && shift && for e; do echo 1 2>/dev/null >"events/$e/enable" || echo "$e"; done'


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


def core_state(load: BackgroundLoad, cores: Sequence[int], probe: int | None) -> VcpuState:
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


def neighbours(trial: Repetition, count: int, seconds: float) -> AbstractContextManager[None]:
    """Have the cores nearest to the probe's copy memory for the block."""
    if (own := trial.core) is None:
        raise Unsupported("neighbours need a pinned probe; use a tuning with a core")
    others = sorted(set(trial.survey.cores) - {own}, key=lambda core: abs(core - own))
    if count > len(others):
        raise Unsupported(f"the target has {len(others)} cores beside the probe's; load fewer")
    program = trial.programs.install(trial.shell, "neighbours")
    command: Command = [program, READY, math.ceil(seconds), _NEIGHBOUR_MIB, *others[:count]]
    return trial.shell.keep(command, seconds)


@contextmanager
def applied(tuning: ProbeSettings, trial: Repetition, seconds: float) -> Iterator[None]:
    with ExitStack() as stack:
        if tuning.governor is not None:
            with explained("set the governor", "run as root, with a governor that it offers"):
                stack.enter_context(_governor(trial.shell, tuning.governor, seconds))
        if tuning.idle_latency is not None:
            microseconds = min(tuning.idle_latency // 1000, 2**31 - 1)
            limit = script(_LIMIT_IDLE, microseconds, math.ceil(seconds))
            with explained("limit idle states", "run as root, with /dev/cpu_dma_latency"):
                stack.enter_context(trial.shell.keep(limit, seconds))
        if tuning.shield and trial.core is not None:
            others = [core for core in trial.survey.cores if core != trial.core]
            if not others:
                raise Unsupported("a shield needs a second core; use another tuning")
            shield = trial.programs.install(trial.shell, "shield")
            stack.enter_context(trial.shell.keep([shield, trial.core, math.ceil(seconds)], seconds))
            stack.enter_context(_interrupts_off(trial.shell, trial.core, others, seconds))
        yield


def _read(shell: Shell, pattern: str) -> dict[str, str]:
    return dict(Facts.parse(shell.run(script(f"grep -H . {pattern}"), check=False).text).lines)


def _write(values: Mapping[str, str], strict: bool = True) -> list[str | int]:
    words = [word for pair in values.items() for word in pair]
    return script(_WRITE + ('exit "$status"' if strict else ""), *words)


def _governor(shell: Shell, name: str, seconds: float) -> AbstractContextManager[None]:
    if not (before := _read(shell, _GOVERNORS)):
        raise Unsupported("the target has no cpufreq")
    return shell.hold(_write(dict.fromkeys(before, name)), _write(before), seconds)


def _interrupts_off(
    shell: Shell, core: int, others: Sequence[int], seconds: float
) -> AbstractContextManager[None]:
    before = {p: text for p, text in _read(shell, _INTERRUPTS).items() if core in parse_cores(text)}
    wanted = {
        path: ",".join(map(str, sorted(parse_cores(text) - {core}) or others))
        for path, text in before.items()
    }
    # Per-core and kernel-managed interrupts refuse to move, and stay.
    return shell.hold(_write(wanted, strict=False), _write(before), seconds)


def _in_tracefs(text: str, *arguments: str | int) -> Command:
    return script(_INSIDE_TRACEFS, *script(text, *arguments))


def cpu_mask(cores: Sequence[int]) -> str:
    """As the kernel reads it: hexadecimal, in groups of 32 bits."""
    return ",".join(
        f"{sum(1 << (core - low) for core in cores if low <= core < low + 32):x}"
        for low in range(max(cores) // 32 * 32, -1, -32)
    )


@dataclass(frozen=True)
class TraceInstance:
    shell: Shell
    instance: str
    missing: tuple[str, ...]
    """Events that this kernel lacks."""

    def read(self) -> str:
        """Stop tracing, and return the text."""
        read = _in_tracefs('cd "$1" && echo 0 >tracing_on && cat trace', self.instance)
        return self.shell.run(read, seconds=600).text


@contextmanager
def tracing(
    shell: Shell,
    events: Sequence[str],
    seconds: float,
    cores: Sequence[int] | None = None,
    clock: str = "mono",
    buffer_kib: int = 16384,
    filters: Mapping[str, str] | None = None,
) -> Iterator[TraceInstance]:
    """Trace `events`, like "sched/sched_switch", for the block. The buffer is per core."""
    instance = f"hyperlag-{secrets.token_hex(6)}"
    create = _in_tracefs(_CREATE, instance, buffer_kib, cpu_mask(cores) if cores else "", clock)
    with ExitStack() as stack:
        with explained("trace", "run as root, on a kernel with CONFIG_FTRACE"):
            stack.enter_context(shell.hold(create, _in_tracefs(_REMOVE, instance), seconds + 600))
        for event, condition in (filters or {}).items():
            shell.run(_in_tracefs('echo "$3" >"$1/events/$2/filter"', instance, event, condition))
        missing = shell.run(_in_tracefs(_ENABLE, instance, *events)).text.split()
        yield TraceInstance(shell, instance, tuple(missing))
