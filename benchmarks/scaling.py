"""How the CPU time of a whole command grows with ten times the tasks, or the VMs and cores.

    python benchmarks/scaling.py [SYSTEM...]

Every task has a period of its own and no two VMs are alike, so nothing can be saved by symmetry.
The load of a core, and the jobs in the stated duration, stay the same. Exits with 1 if a ratio
misses its target.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from random import Random

from hyperlag.model.scenario.schema import Scenario

TARGETS = {"analyze": 10, "simulate": 4}


def tasks(random, count, load, shortest_us):
    periods = [random.randrange(shortest_us, 10 * shortest_us) for _ in range(count)]
    return {
        f"t{index}": {"period": f"{period}us", "cost": f"{1000 * period * load / count:.0f}ns"}
        for index, period in enumerate(periods)
    }


def one_vm(guest, scale):
    """100 tasks for each unit of scale."""
    vm = {"scheduler": guest, "tasks": tasks(Random(1), 100 * scale, 0.5, 10_000 * scale)}
    return {"duration": "10s", "platform": {"profile": "ultrazed-xen"}, "vms": {"vm": vm}}


def many_vms(host, scale, load="none"):
    """20 VMs of three tasks on 8 cores for each unit of scale, none of them pinned."""
    random, vms = Random(1), {}
    for index in range(20 * scale):
        settings = {
            "rtds": {"budget": f"{random.randrange(900, 1100)}us", "period": "5ms"},
            "edf": {"budget": f"{random.randrange(900, 1100)}us", "period": "5ms"},
            "fp": {"priority": index},
            "linux": {"class": "fifo", "priority": 1 + index % 99},
        }.get(host, {})
        settings |= {"extratime": False} if host == "rtds" else {}
        own = tasks(random, 3, 0.08, 20_000)
        vms[f"vm{index}"] = settings | {"tasks": {n: t | {"load": load} for n, t in own.items()}}
    return {
        "duration": f"{10 // scale}s",
        "platform": {"profile": "ultrazed-xen", "cores": 8 * scale},
        "hypervisor": {"scheduler": host},
        "vms": vms,
    }


SYSTEMS = {
    **{f"tasks-{guest}": partial(one_vm, guest) for guest in ("fp", "edf")},
    **{f"vms-{host}": partial(many_vms, host) for host in ("credit2", "rtds", "fp", "linux")},
    "vms-interfering": partial(many_vms, "rtds", load="memory"),
}


def cpu_seconds(command, file):
    arguments = [sys.executable, "-m", "hyperlag.cli", command, str(file), "--json"]
    before = os.times()
    subprocess.run(arguments, check=True, capture_output=True)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def main():
    missed = False
    print("| System | Command | Small | Ten times | Ratio |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name in sys.argv[1:] or SYSTEMS:
            files = [Path(folder, f"{scale}.toml") for scale in (1, 10)]
            for file in files:
                file.write_text(Scenario.from_document(SYSTEMS[name](int(file.stem))).to_toml())
            for command, target in TARGETS.items():
                small, large = (cpu_seconds(command, file) for file in files)
                print(
                    f"| {name} | {command} | {small:.2f} s | {large:.2f} s | {large / small:.1f} |",
                    flush=True,
                )
                missed |= large > target * small
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
