"""The simulator's speed beside SimSo's and that of version 0.1.0. Run it on a quiet machine.

    .venv/bin/python benchmarks/speed.py [--released FOLDER] [--simso-python PYTHON] [PART...]

The first run installs both in build/. SimSo needs Python 3.11 or older. Every job is simulated, in
one aligned run. Exits with 1 if a target is missed, or if a result differs from that of 0.1.0.
"""

import argparse
import json
import os
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import resolve

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build"
RELEASE = "ec6f7e4"
PROFILE = "ultrazed-xen"
REPEATS = 9  # a shared machine's speed drifts, so ratios are taken from alternating runs
ALIGNED = {"phasing": "aligned"}
Document = dict[str, Any]


class Version:
    """A process of one version, which stays up so that imports are paid for once."""

    def __init__(self, folder: Path | None = None) -> None:
        self.process = subprocess.Popen(
            [sys.executable, HERE / "timed_runs.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | ({"PYTHONPATH": str(folder)} if folder else {}),
        )

    def run(self, scenario: Document, engine: str | None = "native") -> tuple[float, Document]:
        """CPU-seconds, building the machine and reading it included, and the result."""
        assert self.process.stdin
        assert self.process.stdout
        order = json.dumps({"scenario": scenario, "engine": engine})
        print(order, file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        return answer["seconds"], answer["result"]

    def job_rate(self, scenario: Document, engine: str = "native") -> float:
        seconds, result = self.run(scenario, engine)
        return float(sum(task["completed"] for task in result["tasks"].values()) / seconds)


def report(what: str, ratios: list[float], target: float | None = None) -> bool:
    digits = 0 if median(ratios) > 20 else 2
    middle, low, high = (f"{each(ratios):,.{digits}f}" for each in (median, min, max))
    met = target is None or median(ratios) >= target
    verdict = "" if target is None else f"; target {target:,}, {'met' if met else 'MISSED'}"
    print(f"{what}: {middle} ({low} to {high}){verdict}", flush=True)
    return met


def install_simso(python: str) -> Path:
    folder = BUILD / "simso"
    if not (folder / "ready").exists():
        subprocess.run([python, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", "simso==0.8.5"], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def install_release() -> Path:
    folder, source = BUILD / RELEASE, f"git+{HERE.parent.as_uri()}@{RELEASE}"
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps"]
        subprocess.run([*pip, "--target", str(folder), source], check=True)
    return folder


def workload(name: str, seconds: int) -> Document:
    return tomllib.loads((HERE / f"workloads/{name}.toml").read_text()) | {
        "duration": f"{seconds}s"
    }


def simso_rate(python: Path, name: str, seconds: int) -> float:
    system = resolve(Scenario.from_document(workload(name, seconds)))
    tasks = [
        [(task.period or 0) // 1000, round(task.work[0].expectation / 1000)]
        for task in system.tasks.values()
    ]
    given = {"cores": system.scenario.platform.cores, "duration_us": seconds * 10**6}
    command = [python, "-W", "ignore", HERE / "simso_jobs.py"]
    text = json.dumps(given | {"tasks": tasks})
    return float(subprocess.check_output(command, input=text, text=True))


def against_simso(today: Version, simso: Path) -> Iterator[bool]:
    for name, their_seconds, our_seconds, target in ("W1", 20, 24000, 1000), ("W2", 4, 3600, 900):
        scenario = workload(name, our_seconds) | ALIGNED
        ratios = [
            today.job_rate(scenario) / simso_rate(simso, name, their_seconds)
            for _ in range(REPEATS)
        ]
        yield report(f"{name}, times SimSo", ratios, target)
    scenario = workload("W1", 600) | ALIGNED
    ratios = [
        today.job_rate(scenario, "simpy") / simso_rate(simso, "W1", 20) for _ in range(REPEATS)
    ]
    yield report("W1 with the SimPy engine, times SimSo", ratios, 45)


def generated(scheduler: str, cores: int, vms: int, tasks: int, **task_keys: str) -> Document:
    """Busy but not overloaded: each VM has a share of 60% of the cores that it can use."""
    load = 0.6 * min(1, cores / vms)
    reservation = {"budget": f"{round(1500 * load)}us", "period": "1ms", "extratime": False}
    periods = [5 + 37 * index % 96 for index in range(tasks * vms)]

    def task(period: int) -> Document:
        return {"period": f"{period}ms", "cost": f"{period * load / tasks:.6f}ms", **task_keys}

    return {
        "platform": {"cores": cores},
        "hypervisor": {"scheduler": scheduler},
        "vms": {
            f"vm{vm}": (reservation if scheduler == "rtds" else {})
            | {"tasks": {f"t{index}": task(ms) for index, ms in enumerate(periods[vm::vms])}}
            for vm in range(vms)
        },
    }


def full_system(scheduler: str, profile: str, seconds: int = 60, **task_keys: str) -> Document:
    devices = {f"d{vm}": {"vm": f"vm{vm}", "rate": "2.5kHz", "handler": "2us"} for vm in range(4)}
    return generated(scheduler, 4, 4, 10, **task_keys) | {
        "duration": f"{seconds}s",
        "platform": {"cores": 4, "profile": profile},
        "interrupts": devices,
    }


def former_profile(folder: Path) -> str:
    """Today's has been fitted anew, and would give other results."""
    return str(folder.resolve() / f"hyperlag/hardware-runs/profiles/{PROFILE}.toml")


def against_release(today: Version, folder: Path) -> Iterator[bool]:
    """Tasks did not slow each other down in 0.1.0, so the same work is with `load = "none"`."""
    released, profile = Version(folder), former_profile(folder)
    for host in ("credit2", "rtds"):
        former, slowed = full_system(host, profile), full_system(host, PROFILE) | ALIGNED
        same = full_system(host, profile, load="none") | ALIGNED
        rounds = [
            (released.run(former), today.run(same, None), today.run(same), today.run(slowed))
            for _ in range(REPEATS // 2 + 1)
        ]
        alone, judged, whole = ([each[0][0] / each[n][0] for each in rounds] for n in (1, 2, 3))
        yield report(f"Full system, {host}, the same run, times 0.1.0", alone, 2)
        report("  with the further runs of a verdict", judged)
        report("  with interference too, and today's profile", whole)


def differences(former: Any, present: Any, path: str) -> Iterator[str]:
    """Fields that were added since are left aside."""
    if isinstance(former, dict) and isinstance(present, dict):
        for key, value in former.items():
            yield from differences(value, present.get(key), f"{path}.{key}")
    elif isinstance(former, list) and isinstance(present, list) and len(former) == len(present):
        for index, pair in enumerate(zip(former, present, strict=True)):
            yield from differences(*pair, f"{path}.{index}")
    elif former != present and not path.endswith("miss_ratio_interval"):  # not the machine's work
        yield path


def identity(today: Version, folder: Path) -> Iterator[bool]:
    released, profile = Version(folder), former_profile(folder)
    cases = {name: (workload(name, 100),) * 2 for name in ("W1", "W2")}
    for host in ("rtds", "null", "fp"):  # the rules of credit and credit2 have changed since
        cases[host] = full_system(host, profile, 2), full_system(host, profile, 2, load="none")
    for name, (then, now) in cases.items():
        former, present = released.run(then)[1], today.run(now | ALIGNED)[1]
        parts = ("tasks", "vms", "interrupts", "cores")
        found = [path for part in parts for path in differences(former[part], present[part], part)]
        print(f"Results of {name}: {f'DIFFER in {found[:3]}' if found else 'as in 0.1.0'}")
        yield not found


def memory() -> Iterator[bool]:
    program = (
        "import json, resource, sys; from hyperlag import Scenario, simulate;"
        "simulate(Scenario.from_document(json.loads(sys.argv[1])));"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    pairs = {
        "W1": (workload("W1", 3600), workload("W1", 36000)),
        "the full system": (
            full_system("credit2", PROFILE, 20),
            full_system("credit2", PROFILE, 200),
        ),
    }
    for name, scenarios in pairs.items():
        short, long = (
            int(subprocess.check_output([sys.executable, "-c", program, json.dumps(s | ALIGNED)]))
            for s in scenarios
        )
        print(f"Ten times the duration of {name}: {long / short:.3f} times the peak memory")
        yield long < 1.1 * short


def scaling(today: Version) -> Iterator[bool]:
    growths = [
        ("tasks", "null", (1, 1, 10), (1, 1, 100)),
        *(("VMs", host, (4, 8, 5), (4, 80, 5)) for host in ("credit2", "rtds")),
        *(("cores", host, (4, 8, 5), (40, 80, 5)) for host in ("credit2", "rtds")),
    ]
    for what, host, *sizes in growths:
        small, large = (
            generated(host, cores, vms, tasks) | ALIGNED | {"duration": f"{24000 // vms // tasks}s"}
            for cores, vms, tasks in sizes
        )
        ratios = [today.job_rate(small) / today.job_rate(large) for _ in range(REPEATS)]
        yield report(f"Ten times the {what}, {host}, times the cost of a job", ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description="The simulator's speed, results and memory.")
    usual = ["simso", "release", "identity", "memory"]
    parser.add_argument("parts", nargs="*", default=usual, help=f"{', '.join(usual)}; or scaling")
    parser.add_argument("--released", type=Path, help="a folder that holds the package of 0.1.0")
    parser.add_argument("--simso-python", default=sys.executable)
    arguments = parser.parse_args()
    today = Version()
    parts = {
        "simso": lambda: against_simso(today, install_simso(arguments.simso_python)),
        "release": lambda: against_release(today, arguments.released or install_release()),
        "identity": lambda: identity(today, arguments.released or install_release()),
        "memory": memory,
        "scaling": lambda: scaling(today),
    }
    sys.exit(False in [met for name in arguments.parts for met in parts[name]()])


if __name__ == "__main__":
    main()
