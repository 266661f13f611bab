"""How well, and how fast, `convert` reads scheduler traces.

`recovery FOLDER` traces an rt-app task set, converts each tracer's text alone, and compares periods
and mean costs with those that rt-app was given. It needs root, rt-app, trace-cmd and perf, and
takes half of one core for some seconds. The machine must be quiet, or rt-app's loop changes speed.
The traces stay in the folder.
`size TRACE MEGABYTES...` repeats a trace up to each size, and gives CPU time and peak memory.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from hyperlag.calibration.harness.environment import tracing
from hyperlag.calibration.harness.shell import Shell
from hyperlag.calibration.traced.conversion import convert_trace

SECONDS = 3
THREADS = {  # priority, and period and cost in microseconds
    "servo": (90, 2000, 250),
    "filter": (85, 5000, 500),
    "fusion": (80, 7000, 700),
    "planner": (75, 20000, 1500),
    "logger": (70, 33000, 2000),
    "health": (65, 100000, 3000),
}
EVENTS = [
    "sched/sched_switch",
    "sched/sched_waking",
    "sched/sched_stat_runtime",
    "sched/sched_wakeup_new",
    "irq/irq_handler_entry",
    "irq/irq_handler_exit",
    "irq_vectors/local_timer_entry",
    "irq_vectors/local_timer_exit",
]
TIMED = 1000


def workload(folder: Path, threads: dict[str, tuple[int, int, int]], scale: float) -> str:
    """The command. rt-app's own calibration is in whole nanoseconds, so the runs are scaled."""
    tasks = {
        name: {"policy": "SCHED_FIFO", "priority": priority, "cpus": [os.cpu_count() - 1]}
        | {"run": round(cost * scale), "timer": {"ref": "unique", "period": period}}
        for name, (priority, period, cost) in threads.items()
    }
    options = {"duration": SECONDS, "calibration": 100, "logdir": ".", "log_size": 2}
    (folder / "rt-app.json").write_text(json.dumps({"tasks": tasks, "global": options}))
    return "rt-app rt-app.json"


def run(folder: Path, script: str) -> None:
    """With tracefs mounted for this script alone."""
    mounted = f"mount -t tracefs nodev /sys/kernel/tracing; {script}"
    command = ["unshare", "-m", "--propagation", "private", "sh", "-c", mounted]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=120)


def loop_scale(folder: Path) -> float:
    run(folder, workload(folder, {"timing": (90, 4 * TIMED, TIMED)}, 1))
    return TIMED / np.loadtxt(folder / "rt-app-timing-0.log", usecols=2)[1:-1].mean()


def accounted_cost(text: str, thread: int, period: int, jobs: int) -> float:
    """The kernel's own count of CPU time per period, which `convert` does not read.

    rt-app's loop changes speed with the machine's load, and this tells that from an error of ours.
    """
    pattern = rf" ([0-9.]+): .*sched_(?:waking|stat_runtime):.* pid={thread} (?:runtime=([0-9]+))?"
    events = re.findall(pattern, text)
    # The last two wake-ups belong to its exit.
    *wakeups, last, _ = [place for place, event in enumerate(events) if not event[1]]
    start = float(events[last][0]) - (jobs + 0.1) * period / 1e6
    first = next(place for place in wakeups if float(events[place][0]) >= start)
    elapsed = float(events[last][0]) - float(events[first][0])
    return sum(int(runtime or 0) for _, runtime in events[first:last]) * period / 1e6 / elapsed


def recovery(folder: Path) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    command = workload(folder, THREADS, loop_scale(folder))
    with tracing(Shell(), EVENTS, SECONDS) as trace:
        run(folder, command)
        (folder / "ftrace.txt").write_text(trace.read())
        run(folder, f"trace-cmd extract -B {trace.instance} && trace-cmd report -t >trace-cmd.txt")
    run(folder, f"perf sched record -o perf.data -- {command}")
    run(folder, "perf sched script -i perf.data --ns >perf.txt")
    passed = True
    for tracer in ("ftrace", "trace-cmd", "perf"):
        _, threads = convert_trace(folder / f"{tracer}.txt", [f"{name}*" for name in THREADS])
        text = (folder / f"{tracer}.txt").read_text()
        print(f"{tracer}: errors of period, cost as given, cost as accounted, and mean response")
        for name, (_, period, cost) in THREADS.items():
            found = next(each for key, each in threads.items() if f".{name}" in key)
            accounted = accounted_cost(text, found.thread, period, found.cost_ns.count)
            errors = (
                (found.period_ns or 0) / (1000 * period) - 1,
                found.cost_ns.mean / (1000 * cost) - 1,
                found.cost_ns.mean / accounted - 1,
                (found.predicted_response_ns.mean or 0) / found.traced_response_ns.mean - 1,
            )
            passed &= abs(errors[0]) <= 0.01 and abs(errors[1]) <= 0.05
            print(f"  {name:8}", *(f"{error:+8.2%}" for error in errors))
    print("periods within 1% and mean costs within 5%:", "yes" if passed else "no")
    return passed


def size(trace: Path, megabytes: list[int]) -> bool:
    parts = re.split(r"(?<= )([0-9]+)(?=\.[0-9]{6,9}: )", trace.read_text())
    seconds = [int(part) for part in parts[1::2]]
    passed = True
    for wanted in megabytes:
        with tempfile.TemporaryDirectory() as folder:
            path, shift = Path(folder, "trace.txt"), 0
            with path.open("w") as file:
                while file.tell() < wanted * 10**6:
                    parts[1::2] = [str(second + shift) for second in seconds]
                    file.write("".join(parts))
                    shift += seconds[-1] - seconds[0] + 1
            command = [sys.executable, "-m", "hyperlag.cli", "convert", path, "-o", f"{path}.toml"]
            child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(child.pid, 0)
            cpu, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 10**6
            print(
                f"{path.stat().st_size / 10**6:.0f} MB: {cpu:.1f} s of CPU, {peak:.0f} MB at most"
            )
            passed &= status == 0 and peak < 500
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["recovery", "size"])
    parser.add_argument("path", type=Path)
    parser.add_argument("megabytes", type=int, nargs="*", default=[100, 1000])
    given = parser.parse_args()
    met = recovery(given.path) if given.step == "recovery" else size(given.path, given.megabytes)
    sys.exit(not met)
