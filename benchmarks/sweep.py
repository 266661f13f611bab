"""A sweep of 1,000 points of 100,000 jobs each, on two cores and on one.

python benchmarks/sweep.py [--points N] [--jobs N]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# Four tasks that release 1,000 + 500 + 400 + 100 jobs a second.
JOBS_PER_SECOND = 2000
SCENARIO = """
platform.profile = "ultrazed-xen"
hypervisor.scheduler = "rtds"

[vms.control]
budget = "500us"
period = "1ms"
extratime = false
tasks.current = { period = "1ms", cost = { distribution = "uniform", min = "50us", max = "90us" } }
tasks.speed = { period = "2ms", cost = "100us" }
tasks.position = { period = "2.5ms", cost = "100us" }
tasks.log = { period = "10ms", cost = "300us" }

[vms.linux]
budget = "400us"
period = "1ms"
extratime = false
tasks.batch.busy = true
"""


def timed_sweep(scenario: Path, points: int, processes: int) -> tuple[float, bytes]:
    """The whole command, from start-up to its last line of JSON."""
    budgets = f"vms.control.budget=300us..{300_000 + 250 * (points - 1)}ns:250ns"
    words = ["sweep", str(scenario), "--vary", budgets, "--jobs", str(processes), "--json"]
    start = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-m", "hyperlag.cli", *words])
    return time.perf_counter() - start, output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=100_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scenario = Path(folder, "sweep.toml")
        scenario.write_text(f'duration = "{options.jobs / JOBS_PER_SECOND}s"{SCENARIO}')
        two, output = timed_sweep(scenario, options.points, 2)
        one, reference = timed_sweep(scenario, options.points, 1)
    if output != reference:
        sys.exit("the results on one core and on two differ")
    points = json.loads(output)["points"]
    jobs = min(sum(task["released"] for task in point["tasks"].values()) for point in points)
    print(f"{len(points):,} points of {jobs:,} jobs each, with equal results")
    print(f"two cores: {two:.1f} s (the aim is under 120 s for 1,000 points of 100,000 jobs)")
    print(f"one core:  {one:.1f} s, {one / two:.2f} times as long (the aim is at least 1.7)")


if __name__ == "__main__":
    main()
