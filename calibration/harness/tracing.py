"""A private ftrace instance, which leaves the system's own tracing alone."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from hyperlag.calibration.harness.shell import Command, Shell, explained, script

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
