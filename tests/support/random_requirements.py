"""Random scenarios with windows and chains that share data, against their bounds."""

from random import Random
from typing import NamedTuple

from support.random_scenarios import ns, random_scenario

from hyperlag import InputError, Scenario, analyze
from hyperlag.model.base.units import parse_duration
from hyperlag.model.scenario.system import resolve
from hyperlag.model.simulation.run import run_once


class Row(NamedTuple):
    seed: int
    kind: str
    name: str
    bound: int
    seen: int


def _add_burst(vm, random):
    """A rare and urgent job, long enough to make some others miss."""
    periods = [parse_duration(task["period"]) for task in vm["tasks"].values() if "period" in task]
    if periods and vm["scheduler"] == "fp":
        period = min(periods)
        cost = ns(period * random.choice([0.5, 1, 1.7, 2.5]))
        burst = {"period": ns(period * random.choice([8, 15, 25])), "cost": cost, "priority": 9}
        vm["tasks"]["burst"] = burst | {"offset": ns(period * random.choice([0, 2, 3.5]))}


def with_requirements(seed, host):
    scenario, random = random_scenario(seed, host), Random(seed)
    timed = [task.name for task in resolve(scenario).tasks.values() if task.deadline]
    document = scenario.to_document() | {"duration": "400ms"}
    for vm in document["vms"].values() if seed % 3 else ():
        _add_burst(vm, random)
    for vm, name in (each.split(".") for each in timed):
        task = document["vms"][vm]["tasks"][name]
        task["max_misses"] = {"at_most": 1, "in_any": random.choice([3, 10, 10])}
        task["deadline_from"] = random.choice(["nominal", "actual"])
    paths = [random.sample(timed, min(size, len(timed))) for size in (2, 2, 3, 4)]
    paths += [chain["tasks"] for chain in document["chains"].values()]
    for number, path in enumerate(path for path in paths if len(path) > 1 and {*path} <= {*timed}):
        communication = random.choice(["implicit", "implicit", "let"])
        document["chains"][f"data{number}"] = {"tasks": path, "communication": communication}
    return Scenario.from_document(document)


def compare_requirements(seed, host):
    """A row for each age, reaction and window that has both a bound and a simulated figure."""
    scenario = with_requirements(seed, host)
    try:
        analysis, result = analyze(scenario, estimates=False), run_once(scenario)
    except InputError:  # the host refuses the added task
        return []
    rows = [
        Row(seed, "misses", each.name, bound, result.tasks[each.name].worst_window)
        for each, bound in analysis.stated_bounds.items()
        if each.window
    ]
    for name, chain in result.chains.items():
        if chain.age_ns:
            bounds = analysis.chains[name]
            rows.append(Row(seed, "age", name, bounds.age_bound_ns, chain.age_ns.max))
            rows.append(
                Row(seed, "reaction", name, bounds.reaction_bound_ns, chain.reaction_ns.max)
            )
    return [row for row in rows if row.bound is not None and row.seen is not None]
