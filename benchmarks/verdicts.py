"""How often `simulate` says "met" wrongly, and how often its 95% intervals hold the truth.

    python benchmarks/verdicts.py [--met 24] [--seeds 100] [--first 0] [--hosts HOST...]

A scenario that fails after all is printed as `phased_scenario(SEED, HOST)`.
"""

import argparse
import itertools
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.phased import HOSTS, further_phasings, phased_scenario

from hyperlag import parse_scenario, simulate
from hyperlag.model.simulation.run import run_once

FURTHER = 200
COLUMNS = ("tried", "failed", "inconclusive", "met", "met by a bound", "failed later")
STALLS = """
    platform.stalls.smi = { every = "20s", length = "200ms" }
    vms.a.tasks.t = { period = "20ms", cost = "2ms" }
"""
RIVAL = 'vms.a.tasks.rival = { period = "100ms", cost = "1us" }'
QUEUE = """
    [vms.a.tasks.t]
    period = "10ms"
    deadline = "250ms"
    cost = { distribution = "exponential", mean = "9.2ms" }
"""
SLOTS = """
    hypervisor.scheduler = "arinc653"
    vms.a = { budget = "50ms", tasks.t = { period = "100ms", cost = "1ms", deadline = "49ms" } }
    vms.b = { budget = "50ms", tasks.build.busy = true }
"""
# Each with the durations to try, and its true miss ratio; None takes that from one very long run.
BURSTY = {
    "a stall of 200 ms every 20 s": (STALLS, ("10s", "200s"), None),
    # A D/M/1 queue: exp(-25 x / 0.92), where x = 1 - exp(-x / 0.92).
    "a queue at load 0.92": (QUEUE, ("100s", "500s"), 0.014572),
    "the stall, in drawn phasings": (STALLS + RIVAL, ("200s",), None),
    # Late if due from 49 to 52 ms into the frame.
    "3% of phasings miss every job": (SLOTS, ("10s",), 0.03),
}


def false_yeses(hosts, wanted, first):
    print(f"| Host | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    total = Counter()
    for host in hosts:
        counts = Counter()
        for seed in itertools.count(first):
            scenario = phased_scenario(seed, host)
            result = simulate(scenario)
            counts.update(["tried", result.verdict])
            if result.meets_deadlines:
                counts["met by a bound"] += "bounds show" in result.reason
                if any(run.failed for run in further_phasings(scenario, FURTHER)):
                    counts["failed later"] += 1
                    print(f"phased_scenario({seed}, {host!r})", file=sys.stderr, flush=True)
            if counts["met"] == wanted:
                break
        print(f"| {host} | {' | '.join(str(counts[key]) for key in COLUMNS)} |", flush=True)
        total.update(counts)
    print(f"| all | {' | '.join(str(total[key]) for key in COLUMNS)} |\n")


def coverage(seeds):
    print("| Case | Duration | True ratio | Held | Withheld | Wrong |\n|---|--:|--:|--:|--:|--:|")
    for name, (text, durations, truth) in BURSTY.items():
        scenario = parse_scenario(text)
        if truth is None:
            long = scenario.with_settings({"duration": "20000s", "seed": 0})
            truth = run_once(long).tasks["a.t"].miss_ratio
        for duration in durations:
            runs = (
                simulate(scenario.with_settings({"duration": duration, "seed": seed}))
                for seed in range(1, seeds + 1)
            )
            intervals = [run.tasks["a.t"].miss_ratio_interval for run in runs]
            withheld = intervals.count(None)
            held = sum(low <= truth <= high for low, high in filter(None, intervals))
            counts = f"{held} | {withheld} | {seeds - held - withheld}"
            print(f"| {name} | {duration} | {truth:.2%} | {counts} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--met", type=int, default=24, help="met scenarios for each scheduler")
    parser.add_argument("--seeds", type=int, default=100, help="for each interval")
    parser.add_argument("--first", type=int, default=0, help="the first scenario's seed")
    parser.add_argument("--hosts", nargs="+", choices=HOSTS, default=HOSTS)
    options = parser.parse_args()
    if options.met:
        false_yeses(options.hosts, options.met, options.first)
    if options.seeds:
        coverage(options.seeds)


if __name__ == "__main__":
    main()
