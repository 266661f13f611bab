"""What a short run costs, and what a second core gains.

python benchmarks/workers.py [runs | cores]
"""

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from statistics import median

from hyperlag import load_scenario, simulate
from hyperlag.model.simulation.run import prepare
from hyperlag.model.simulation.search import drawn_phasings

SCENARIOS = ("control-loop", "edf", "study-xen", "linux-deadline", "zcu104-drive")
BUDGETS = " ".join(f"--variant b{n}:vms.control.budget={n}us" for n in range(500, 900, 100))
COMMANDS = (
    "simulate control-loop",
    "check control-loop",
    "simulate control-loop --set duration=30min",
    f"compare control-loop {BUDGETS}",
    "tune control-loop --by simulation --time-limit 600",
)


def cpu_seconds(work: Callable[[], object], times: int) -> float:
    started = time.process_time()
    for _ in range(times):
        work()
    return (time.process_time() - started) / times


def short_runs(name: str) -> None:
    scenario = load_scenario(name)
    maker, lengths = prepare(scenario, None, None, keep_jobs=False)
    phasing, found = drawn_phasings(lengths, 1, lengths.trial)[0], simulate(scenario).phasing
    works = (
        lambda: replace(maker).build(phasing),
        lambda: maker.borrow(phasing),
        lambda: maker.run(phasing),
    )
    rounds = [[cpu_seconds(work, 20) for work in works] for _ in range(5)]
    build, reset, run = map(median, zip(*rounds, strict=True))
    whole = cpu_seconds(lambda: simulate(scenario), 2)
    print(
        f"{name:15} {whole:.2f} s for {found.drawn + found.trials} phasings; a reset takes "
        f"{reset / build:.0%} of a build, and {reset / run:.0%} of a run of {run * 1e3:.1f} ms"
    )


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(command: str, processes: int) -> tuple[float, float, bytes]:
    """The time that passes, the CPU time of all processes, and the output."""
    words = [sys.executable, "-m", "hyperlag.cli", *command.split(), "--json", f"-j{processes}"]
    started, used = time.perf_counter(), children_seconds()
    done = subprocess.run(words, capture_output=True, check=False)
    if done.returncode > 1:
        sys.exit(done.stderr.decode())
    return time.perf_counter() - started, children_seconds() - used, done.stdout


def two_cores(command: str) -> None:
    (one, cpu, expected), (two, both, found) = timed(command, 1), timed(command, 2)
    if found != expected:
        sys.exit(f"{command}: the results on one core and on two differ")
    ratios = f"{one / two:.2f} times as fast for {both / cpu:.2f} times the CPU ({cpu:.1f} s)"
    print(f"{ratios}: {command[:50]}", flush=True)


if __name__ == "__main__":
    parts = sys.argv[1:] or ["runs", "cores"]
    for name in SCENARIOS if "runs" in parts else ():
        short_runs(name)
    for command in COMMANDS if "cores" in parts else ():
        two_cores(command)
