"""The system settings that a tuning asks for. The target restores each one by itself."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

from hyperlag.calibration.harness.preflight import Facts, parse_cores
from hyperlag.calibration.harness.probe import ProbeSettings, Repetition
from hyperlag.calibration.harness.shell import READY, Shell, Unsupported, explained, script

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
