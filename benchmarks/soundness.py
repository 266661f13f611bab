"""Simulate random scenarios and hold every result against its analytical bound.

    python benchmarks/soundness.py [--scenarios 20000] [--overruns 1000] [--requirements 2000]
        [--first 0] [--jobs 1]

A counterexample is printed as `random_scenario(SEED, HOST)`, whose `to_toml()` gives its file.
Exits with 1 if there is any.
"""

import argparse
import statistics
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.random_requirements import compare_requirements
from support.random_scenarios import HOSTS, compare, compare_misses, random_scenario


def trial(case):
    seed, host, rare_overruns = case
    scenario = random_scenario(seed, host, rare_overruns)
    rows, broken = (compare_misses if rare_overruns else compare)(scenario)
    for text in broken:
        print(f"random_scenario({seed}, {host!r}, {rare_overruns}): {text}", flush=True)
    return host, rows, len(broken)


def campaign(pool, first, count, rare_overruns):
    cases = [(first + n // len(HOSTS), HOSTS[n % len(HOSTS)], rare_overruns) for n in range(count)]
    return list(pool.map(trial, cases, chunksize=20))


def report_bounds(outcomes):
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[outcome[0]].append(outcome)
    print("| Host | Scenarios | Tasks | With a bound | Other bounds | Exceeded | Median ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for host, own in (groups | {"all": outcomes}).items():
        rows = [row for _, found, _ in own for row in found]
        tasks = [(bound, seen) for kind, _, bound, seen in rows if kind == "task"]
        ratios = [bound / seen for bound, seen in tasks if bound and seen]
        others = sum(kind != "task" and bound is not None for kind, _, bound, _ in rows)
        counts = len(own), len(tasks), len(ratios), others, sum(broken for *_, broken in own)
        median = f"{statistics.median(ratios):.2f}" if ratios else "-"
        print(f"| {host} | {' | '.join(f'{count:,}' for count in counts)} | {median} |", flush=True)


def report_misses(outcomes):
    rows = [row for _, found, _ in outcomes for row in found if 0 < row[1] < 1]
    ratios = [bound / seen for _, bound, seen in rows if seen]
    print(
        f"Miss probabilities: {len(outcomes):,} scenarios, {len(rows):,} bounds between 0 and 1, "
        f"{sum(broken for *_, broken in outcomes)} significantly exceeded; median ratio "
        f"{statistics.median(ratios or [0]):.2f} over the {len(ratios):,} tasks that missed."
    )


def report_requirements(pool, first, count):
    """Returns how many ages, reactions and windows exceeded their bounds."""
    seeds = [first + n // len(HOSTS) for n in range(count)]
    hosts = [HOSTS[n % len(HOSTS)] for n in range(count)]
    found = zip(hosts, pool.map(compare_requirements, seeds, hosts, chunksize=20), strict=True)
    rows = [(host, row) for host, own in found for row in own]
    broken = [(host, row) for host, row in rows if row.seen > row.bound]
    for host, row in broken:
        print(f"with_requirements({row.seed}, {host!r}): {row}")
    for kind in ("age", "reaction", "misses"):
        ratios = [row.bound / row.seen for _, row in rows if row.kind == kind and row.seen]
        print(
            f"Bounds on {kind}: {len(ratios):,} with a figure above 0 in {count:,} scenarios, "
            f"{sum(row.kind == kind for _, row in broken)} exceeded; "
            f"median ratio {statistics.median(ratios or [0]):.2f}."
        )
    return len(broken)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scenarios", type=int, default=20_000)
    parser.add_argument("--overruns", type=int, default=1000, help="scenarios with rare long jobs")
    parser.add_argument("--requirements", type=int, default=2000, help="with chains and windows")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs) as pool:
        bounds = campaign(pool, options.first, options.scenarios, False)
        report_bounds(bounds)
        misses = campaign(pool, options.first, options.overruns, True)
        report_misses(misses)
        exceeded = report_requirements(pool, options.first, options.requirements)
    return int(exceeded > 0 or any(broken for *_, broken in bounds + misses))


if __name__ == "__main__":
    sys.exit(main())
