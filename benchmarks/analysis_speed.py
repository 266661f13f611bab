"""Time the analysis of 100 tasks in 10 VMs, and of searches that have no natural end.

    python benchmarks/analysis_speed.py

Prints CPU seconds, and their ratio to the target of one second. Exits with 1 if one is slower.
"""

import sys
import time
from random import Random

from hyperlag.model.analysis import analyze
from hyperlag.model.scenario.schema import Scenario

TARGET_SECONDS = 1


def hundred_tasks(host, guest, cores):
    random = Random(1)
    share = min(1, cores / 10)
    vms = {}
    for index in range(10):
        periods = [random.randrange(20_000, 500_000) for _ in range(10)]
        tasks = {
            f"t{n}": {"period": f"{period}us", "cost": f"{period * share * 0.045:.0f}us"}
            for n, period in enumerate(periods)
        }
        vms[f"vm{index}"] = {"scheduler": guest, "cores": [index % cores], "tasks": tasks}
        if host == "rtds":
            vms[f"vm{index}"] |= {"budget": f"{share * 4.5}ms", "period": "5ms", "extratime": False}
    platform = {"profile": "ultrazed-xen", "cores": cores}
    return {"platform": platform, "hypervisor": {"scheduler": host}, "vms": vms}


def full_load(guest):
    primes = [1_000_000_007, 998_244_353, 2_147_483_647]
    tasks = {f"t{p}": {"period": f"{3 * p}ns", "cost": f"{p}ns"} for p in primes}
    return {"vms": {"vm": {"scheduler": guest, "tasks": tasks}}}


def main():
    documents = {
        f"100 tasks, {guest} guests, {host} on {cores} cores": hundred_tasks(host, guest, cores)
        for host, cores in (("null", 10), ("rtds", 4))
        for guest in ("fp", "edf")
    }
    documents |= {f"load 1, coprime periods, {guest}": full_load(guest) for guest in ("fp", "edf")}
    slowest = 0
    for name, document in documents.items():
        scenario = Scenario.from_document(document)
        start = time.process_time()
        tasks = analyze(scenario, probabilities=True, sensitivity=True).tasks
        seconds = time.process_time() - start
        bounded = sum(task.bound_ns is not None for task in tasks.values())
        print(
            f"{name}: {bounded} bounds in {seconds:.2f} s, {seconds / TARGET_SECONDS:.0%} of target"
        )
        slowest = max(slowest, seconds)
    return int(slowest > TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
