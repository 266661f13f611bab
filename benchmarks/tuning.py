"""Does `tune` keep its word? Its answers on random systems, held against further phasings.

    python benchmarks/tuning.py [SYSTEMS] [PHASINGS]

The phasings are drawn here, and each is one plain run, so nothing of tune's own search is reused.
"""

import sys
import time
from collections import Counter
from random import Random
from typing import Any

from hyperlag import Scenario, tune
from hyperlag.model.simulation.run import run_once

HOSTS = {
    "credit2": "ultrazed-xen",
    "credit": "ultrazed-xen",
    "rtds": "ultrazed-xen",
    "arinc653": "ultrazed-xen",
    "linux": "zhang-kvm",
    "edf": "ideal",
}


def random_system(number: int) -> Scenario:
    random, scheduler = Random(number), list(HOSTS)[number % len(HOSTS)]
    vms: dict[str, Any] = {"linux": {"tasks": {"build": {"busy": True}}}}
    for name in ("a", "b"):
        period = random.choice([5000, 10_000, 20_000])
        cost, deadline = int(period * random.uniform(0.03, 0.15)), period * random.uniform(0.3, 1)
        task = {
            "period": f"{period}us",
            "deadline": f"{int(deadline)}us",
            "cost": {"distribution": "uniform", "min": f"{cost // 2}us", "max": f"{cost}us"},
        }
        vms[name] = {"tasks": {"loop": task}}
    platform = {"profile": HOSTS[scheduler], "cores": 1}
    return Scenario.from_document(
        {"platform": platform, "hypervisor": {"scheduler": scheduler}, "vms": vms}
    )


def misses(tuned: Scenario, random: Random) -> bool:
    offsets = {f"vms.{vm}.tasks.loop.offset": f"{random.randrange(30_000)}us" for vm in "ab"}
    settings = offsets | {"seed": random.randrange(10**9), "duration": "300ms"}
    return run_once(tuned.with_settings(settings)).verdict == "failed"


def main(systems: int = 18, phasings: int = 200) -> None:
    verdicts, broken = Counter[str](), 0
    for number in range(systems):
        scenario, started, random = random_system(number), time.process_time(), Random(-number)
        result = tune(scenario)
        seconds, failing = time.process_time() - started, None
        if result.scenario is not None:
            failing = sum(misses(result.scenario, random) for _ in range(phasings))
        verdicts[result.verdict] += 1
        broken += bool(failing) and result.verdict == "met"
        print(
            f"{scenario.hypervisor.scheduler:9} {result.verdict:12} by {result.criterion:10} "
            f"{seconds:4.1f} s of CPU, margin {result.margin}, failing phasings: {failing}",
            flush=True,
        )
    print(f"{dict(verdicts)}; of those met, {broken} missed in any of {phasings} phasings")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
