"""The simulator's speed beside SimSo's, and how it scales. Run it on a quiet machine.

    .venv/bin/python benchmarks/speed.py [--simso-python python3.11] [PART...]

SimSo needs Python 3.11 or older and an old SimPy, so it gets an environment of its own in build/.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from hyperlag.model.machine import COMPILED
from hyperlag.model.scenario.schema import Scenario, load_scenario
from hyperlag.model.scenario.system import resolve
from hyperlag.model.simulation.run import simulate
from hyperlag.model.simulation.runs import Engine

HERE = Path(__file__).parent
REPEATS = 9  # a shared machine's speed drifts, so ratios are taken from alternating runs


def timed(scenario: Scenario, engine: Engine = "native") -> tuple[int, float]:
    """Completed jobs and CPU-seconds, building the machine and reading the result included."""
    start = time.process_time()
    result = simulate(scenario, engine=engine)
    return sum(task.completed for task in result.tasks.values()), time.process_time() - start


def job_rate(scenario: Scenario, engine: Engine = "native") -> float:
    jobs, seconds = timed(scenario, engine)
    return jobs / seconds


def spread(values: list[float], digits: int = 0) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def install_simso(python: str) -> Path:
    folder = HERE.parent / "build" / "simso"
    if not (folder / "ready").exists():
        subprocess.run([python, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "-q", "simso==0.8.5"], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


def simso_rate(python: Path, scenario: Scenario, seconds: int) -> float:
    tasks = [
        [(task.period or 0) // 1000, round(task.work[0].expectation / 1000)]
        for task in resolve(scenario).tasks.values()
    ]
    workload = {"cores": scenario.platform.cores, "duration_us": seconds * 10**6, "tasks": tasks}
    command = [python, "-W", "ignore", HERE / "simso_jobs.py"]
    return float(subprocess.check_output(command, input=json.dumps(workload), text=True))


def against_simso(python: str) -> None:
    simso = install_simso(python)
    cases: list[tuple[str, Engine, int, int]] = [
        ("W1", "native", 20, 8000),
        ("W2", "native", 4, 1200),
        ("W1", "simpy", 20, 800),
    ]
    for name, engine, their_seconds, our_seconds in cases:
        scenario = load_scenario(HERE / f"workloads/{name}.toml", {"duration": f"{our_seconds}s"})
        pairs = [
            (job_rate(scenario, engine), simso_rate(simso, scenario, their_seconds))
            for _ in range(REPEATS)
        ]
        ours, ratio = median(a for a, _ in pairs), spread([a / b for a, b in pairs])
        print(f"{name}, {engine} engine: {ratio} times SimSo ({ours:,.0f} jobs a CPU-second)")


def generated(scheduler: str, cores: int, vms: int, tasks: int, **top: object) -> Scenario:
    """Busy but not overloaded: each VM has a share of 60% of the cores that it can use."""
    load = 0.6 * min(1, cores / vms)
    reservation = {"budget": f"{round(1500 * load)}us", "period": "1ms", "extratime": False}
    periods = [5 + 37 * index % 96 for index in range(tasks * vms)]
    document = {
        "platform": {"cores": cores},
        "hypervisor": {"scheduler": scheduler},
        "vms": {
            f"vm{vm}": (reservation if scheduler == "rtds" else {})
            | {
                "tasks": {
                    f"t{index}": {"period": f"{ms}ms", "cost": f"{ms * load / tasks:.6f}ms"}
                    for index, ms in enumerate(periods[vm::vms])
                }
            }
            for vm in range(vms)
        },
    }
    return Scenario.from_document(document).with_settings(top)


def realistic() -> None:
    devices = {f"d{vm}": {"vm": f"vm{vm}", "rate": "2.5kHz", "handler": "2us"} for vm in range(4)}
    settings = {"duration": "60s", "interrupts": devices, "platform.profile": "ultrazed-xen"}
    for scheduler in ("credit2", "rtds"):
        scenario = generated(scheduler, 4, 4, 10, **settings)
        speed = spread([60 / timed(scenario)[1] for _ in range(REPEATS)])
        print(f"4 cores, 4 VMs, 40 tasks, 10 kHz, {scheduler}: {speed} simulated seconds a second")


def scaling() -> None:
    growths = [
        ("tasks", "null", (1, 1, 10), (1, 1, 100)),
        *(("VMs", host, (4, 8, 5), (4, 80, 5)) for host in ("credit2", "rtds")),
        *(("cores", host, (4, 8, 5), (40, 80, 5)) for host in ("credit2", "rtds")),
    ]
    for what, scheduler, *sizes in growths:
        small, large = (
            generated(scheduler, cores, vms, tasks, duration=f"{8000 // vms // tasks}s")
            for cores, vms, tasks in sizes
        )
        ratio = spread([job_rate(small) / job_rate(large) for _ in range(REPEATS)], digits=1)
        print(f"Ten times the {what}, {scheduler}: {ratio} times the cost a job")


def memory() -> None:
    program = (
        "import resource, sys; from hyperlag import load_scenario, simulate;"
        "simulate(load_scenario(sys.argv[1], {'duration': sys.argv[2]}));"
        "print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    short, long = (
        int(subprocess.check_output([sys.executable, "-c", program, HERE / "workloads/W1.toml", d]))
        for d in ("1h", "10h")
    )
    print(f"Ten times the duration: {long / short:.3f} times the peak memory")


def main() -> None:
    parser = argparse.ArgumentParser(description="The simulator's speed and scaling.")
    parser.add_argument("parts", nargs="*", help="simso, realistic, scaling, memory (default: all)")
    parser.add_argument("--simso-python", default=sys.executable)
    arguments = parser.parse_args()
    parts = {
        "simso": lambda: against_simso(arguments.simso_python),
        "realistic": realistic,
        "scaling": scaling,
        "memory": memory,
    }
    print(f"The machine is {'compiled' if COMPILED else 'plain Python'}.")
    for name in arguments.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
