"""A board whose pressure curves leave no slack, and random scenarios with loads and colours."""

from random import Random

from support.random_scenarios import random_scenario

from hyperlag import Scenario
from hyperlag.model.platform.profile import Profile


def curve(factors):
    shield = {"basis": "measured", "share": 0.25, "worst": 0.25}
    return {
        "basis": "measured",
        "neighbours": list(range(1, len(factors) + 1)),
        "typical": factors,
        "worst": factors,
        "loads": {"cpu": 0.5},
        "coloured": {"guests": shield | {"share": 0.5, "worst": 0.5}, "both": shield},
    }


BOARD = Profile.from_document(
    {
        "name": "board",
        "interference": {"work": curve([1.2, 1.3, 1.5, 1.6]), "path": curve([2, 3, 5, 6])},
    },
    "board",
)


def random_neighbours(seed, host, rare_overruns=False):
    document, random = random_scenario(seed, host, rare_overruns).to_document(), Random(seed)
    platform, added = document["platform"], random.choice([0, 1, 2])
    if added:  # on cores of their own, so that the rest keeps its placement
        cores = list(range(platform["cores"], platform["cores"] + added))
        platform["cores"] += added
        document.setdefault("pools", {})["beside"] = {"cores": cores}
        for core in cores:
            task = random.choice([{"busy": True}, {"period": "3100us", "cost": "2ms"}])
            document["vms"][f"beside{core}"] = {"pool": "beside", "tasks": {"t": dict(task)}}
    document["hypervisor"]["coloured"] = random.random() < 0.3
    for vm in document["vms"].values():
        vm["coloured"] = random.random() < 0.4
        for task in vm["tasks"].values():
            task["load"] = random.choice([None, "none", "cpu", "memory", "memory", "memory"])
            if random.random() < 0.6:
                factor = random.choice([1, 1.07, 1.5, 2.1])
                task["slowdown"] = {"factor": factor, "neighbours": random.choice([1, 3])}
    return Scenario.from_document(document)
