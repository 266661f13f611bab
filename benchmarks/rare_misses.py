"""Importance sampling against plain simulation, on random scenarios under every scheduler.

Each scenario's deadline is set where a plain run has a chosen miss ratio. That run's ratio is
uncertain too, so the two are held against each other within their joint 95% interval. The limit
is set where the plain run shows, at 99.9%, that it is not kept, so that any `met` is wrong.

Usage: python benchmarks/rare_misses.py [SCENARIOS [SECONDS_OF_PLAIN_SIMULATION_EACH [FIRST]]]
"""

import math
import sys
import time
from dataclasses import dataclass, replace
from random import Random
from statistics import median
from typing import Any

import numpy as np
from scipy import stats

from hyperlag.model.machine.outcomes import Focus
from hyperlag.model.machine.timers import NEVER
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import resolve
from hyperlag.model.simulation.build import Build
from hyperlag.model.simulation.rare.estimate import estimate_misses
from hyperlag.model.simulation.rare.windows import subject_in
from hyperlag.model.studies.estimates import assess_estimate

RIVALS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "null": ({}, {}),
    "fp": ({"priority": 1}, {"priority": 2}),
    "edf": ({"budget": "600us", "period": "1ms"}, {"budget": "600us", "period": "2ms"}),
    "credit": ({}, {}),
    "credit2": ({}, {}),
    "rtds": ({"budget": "1200us", "period": "2ms"}, {"budget": "1ms", "period": "4ms"}),
    "arinc653": ({}, {}),
    "hellfire": ({"budget": "1ms", "period": "2ms"}, {}),
    "linux": ({"class": "fifo", "priority": 50}, {"class": "fifo", "priority": 60}),
}
"""The host's settings for the VM under study and for its neighbour."""
RATIOS = (1e-4, 1e-4, 3e-5, 1e-4, 1e-5, 1e-4, 3e-5, 3e-6)
FEWEST_MISSES = 4
SECONDS_TO_ESTIMATE = 30


def cost(random: Random, mean: float, bounded: bool = True) -> dict[str, Any]:
    def us(factor: float) -> str:
        return f"{round(1000 * mean * factor)}ns"

    kinds: list[dict[str, Any]] = [
        {"distribution": "normal", "mean": us(1), "std": us(0.25)},
        {"distribution": "lognormal", "mean": us(1), "std": us(random.choice([0.3, 0.8]))},
        {"distribution": "exponential", "mean": us(1)},
        {"distribution": "uniform", "min": us(0.2), "max": us(1.8)},
        {"distribution": "table", "values": [us(1), us(4)], "probabilities": [0.998, 0.002]},
    ]
    return random.choice(kinds if bounded else kinds[:3])


def random_document(number: int) -> dict[str, Any]:
    random, host = Random(number), list(RIVALS)[number % len(RIVALS)]
    required = {"deadline": "1ms", "max_miss_probability": 1e-4}
    target = {"cost": cost(random, random.uniform(40, 120), bounded=False), "priority": 1}
    tasks: dict[str, Any] = {"target": target}
    platform: dict[str, Any] = {"profile": "ideal", "cores": 2 if host == "null" else 1}
    lines: dict[str, Any] = {}
    kind = random.choice(["timer", "timer", "jitter", "poisson", "chain", "interrupt"])
    if kind in ("poisson", "interrupt"):
        lines["line"] = {"period": "1ms", "vm": "vm", "releases": "target"}
        lines["line"] |= {"arrival": "poisson", "min_gap": "300us"} if kind == "poisson" else {}
    elif kind == "chain":
        tasks["head"] = {"period": "1ms", "cost": cost(random, 30), "priority": 3}
        tasks["head"]["releases"] = "target"
    else:
        target["period"] = "1ms"
        target |= {"jitter": "200us", "deadline_from": "nominal"} if kind == "jitter" else {}
    (lines["line"] if kind == "interrupt" else target).update(required)
    if kind == "interrupt" or random.random() < 0.25:
        platform["costs"] = {"host_isr": cost(random, 8, bounded=False)}
    if random.random() < 0.4:
        period = random.choice([2, 3, 5])
        tasks["rival"] = {"period": f"{period}ms", "cost": cost(random, 80), "priority": 2}
    if random.random() < 0.35:
        every = random.choice(["20ms", "500ms"])
        platform["stalls"] = {"firmware": {"every": every, "length": cost(random, 150)}}
    if random.random() < 0.25:
        lines["noise"] = {"arrival": "poisson", "period": "2ms", "core": 0}
        lines["noise"]["handler"] = cost(random, 40)
    load = {"period": f"{random.choice([2, 4, 5])}ms", "cost": cost(random, 120)}
    load["offset"] = f"{random.choice([0, 900, 1950])}us"
    hypervisor: dict[str, Any] = {"scheduler": host}
    if host == "arinc653":
        hypervisor["slots"] = [{"vm": "vm", "length": "700us"}, {"vm": "other", "length": "300us"}]
    hypervisor |= {"quantum": "500us"} if host == "hellfire" else {}
    own, other = RIVALS[host]
    return {
        "seed": number,
        "phasing": "aligned",
        "duration": "100h",
        "platform": platform,
        "hypervisor": hypervisor,
        "vms": {"vm": own | {"tasks": tasks}, "other": other | {"tasks": {"load": load}}},
        "interrupts": lines,
    }


@dataclass(frozen=True)
class Comparison:
    ratio: float
    bursts: float
    """How many independent misses those of the plain run are worth."""
    estimate: float
    converged: bool
    agrees: bool
    contains: bool
    wrongly_met: bool
    seconds: float
    speed_up: float


def compare(number: int, seconds: float) -> Comparison:
    scenario = Scenario.from_document(random_document(number))
    system = resolve(scenario)
    requirement = next(each for each in system.requirements if each.probability)
    build, focus, now, began = Build(system), Focus(0, NEVER), 0, time.process_time()
    outcomes = subject_in(build, requirement).outcomes
    assert outcomes is not None
    outcomes.focus = focus
    while (plain_seconds := time.process_time() - began) < seconds:
        now = build.machine.run(now, 100_000)
    responses = np.array(focus.responses)
    wanted = RATIOS[number // len(RIVALS) % len(RATIOS)] * len(responses)
    deadline = int(np.sort(responses)[-1 - max(round(wanted), FEWEST_MISSES)])
    late = np.flatnonzero(responses > deadline)
    sizes = np.bincount(np.cumsum(np.diff(late, prepend=0) > 50))
    ratio, bursts = len(late) / len(responses), float(sizes.sum() ** 2 / (sizes**2).sum())

    limit = ratio * stats.gamma.ppf(0.001, bursts) / bursts
    requirement = replace(requirement, time_ns=deadline, probability=limit)
    began = time.process_time()
    found = estimate_misses(system, requirement, SECONDS_TO_ESTIMATE, explain=False)
    assert found is not None
    spent, interval = time.process_time() - began, found.probability
    if not (interval.converged and interval.low):
        is_met = assess_estimate(requirement, found).verdict == "met"
        return Comparison(ratio, bursts, interval.estimate, False, False, False, is_met, spent, 0)
    below, above = (abs(math.log(end / interval.estimate)) for end in (interval.low, interval.high))
    least, most = np.log(stats.gamma.ppf([0.025, 0.975], bursts) / bursts)
    apart = math.log(ratio / interval.estimate)
    error = math.log(interval.high / interval.low) / 2 / 1.96
    return Comparison(
        ratio,
        bursts,
        interval.estimate,
        interval.converged,
        -math.hypot(below, most) <= apart <= math.hypot(above, least),
        interval.low <= ratio <= interval.high,
        assess_estimate(requirement, found).verdict == "met",
        spent,
        # A plain run's variance falls in proportion to its time.
        plain_seconds * ratio / interval.estimate / bursts / error**2 / spent,
    )


def main(count: int, seconds: float, first: int) -> None:
    found = []
    for number in range(first, first + count):
        found.append(compare(number, seconds))
        print(number, list(RIVALS)[number % len(RIVALS)], found[-1], file=sys.stderr, flush=True)
    print("| Plain ratio | Scenarios | Converged | Agree | Contain | Wrongly met | Speed-up |")
    for low, high in ((5e-5, 1), (1.5e-5, 5e-5), (0, 1.5e-5), (0, 1)):
        if rows := [each for each in found if low < each.ratio <= high]:
            ratios = sorted(each.ratio for each in rows)
            flags = ("converged", "agrees", "contains", "wrongly_met")
            counts = " | ".join(str(sum(getattr(each, flag) for each in rows)) for flag in flags)
            speed_up = median(each.speed_up for each in rows)
            print(
                f"| {ratios[0]:.0e} to {ratios[-1]:.0e} | {len(rows)} | {counts} | {speed_up:.1f} |"
            )
    expected = sum(each.bursts * each.estimate / each.ratio for each in found)
    seen = sum(each.bursts for each in found)
    print(f"Estimated over counted misses: {expected / seen:.3f} +- {1.96 / math.sqrt(seen):.3f}")
    print(f"Median CPU time of an estimate: {median(each.seconds for each in found):.1f} s")


if __name__ == "__main__":
    given = [*sys.argv[1:], *("100", "1.2", "144")[len(sys.argv) - 1 :]]
    main(int(given[0]), float(given[1]), int(given[2]))
