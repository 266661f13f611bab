"""Systems whose miss probability is known exactly, each rare in another way."""

from math import exp, log1p, sqrt

import numpy as np
from scipy import optimize, stats

from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import resolve


def normal(mean, std):
    return {"distribution": "normal", "mean": f"{mean}us", "std": f"{std}us"}


def exponential(mean):
    return {"distribution": "exponential", "mean": f"{mean}us"}


def rarely(usual, long, chance):
    values, probabilities = [f"{usual}us", f"{long}us"], [1 - chance, chance]
    return {"distribution": "table", "values": values, "probabilities": probabilities}


def rivals(count, period, cost, priority=2):
    task = {"period": period, "cost": cost, "priority": priority}
    return {f"rival{index}": task for index in range(count)}


def document(target, others=(), vm=(), platform=(), **rest):
    tasks = {"target": {"priority": 1, "max_miss_probability": 1e-9} | target, **dict(others)}
    vms = {"vm": {"tasks": tasks, **dict(vm)}} | rest.pop("vms", {})
    return {
        "phasing": "aligned",
        "platform": {"profile": "ideal", **dict(platform)},
        "vms": vms,
    } | rest


def prepared(given):
    system = resolve(Scenario.from_document(given))
    return system, next(each for each in system.requirements if each.probability)


def _loss(score):
    return stats.norm.pdf(score) - score * stats.norm.sf(score)


_SHAPE = sqrt(log1p(1))
_LOGNORMAL = {"distribution": "lognormal", "mean": "10us", "std": "10us"}
_OWN, _RIVAL = (stats.lognorm(_SHAPE, scale=mean / sqrt(2)) for mean in (10, 13))
_GRID = np.arange(0.025, 600, 0.05)
_HIDDEN = _OWN.sf(600) + 0.05 * _OWN.pdf(_GRID) @ _RIVAL.sf(600 - _GRID) / 5
_BUSY = optimize.brentq(lambda x: x - exp(-(1 - x) / 0.6), 0, 0.99)
_ABORTED = {"period": "1ms", "cost": "200us", "overrun": "abort"}
_RELEASING = {"arrival": "poisson", "vm": "vm", "releases": "target"}

CASES = {
    # The response of a D/M/1 queue is exponential.
    "backlog": (
        document({"period": "1ms", "cost": exponential(600), "deadline": "15ms"}),
        exp(-(1 - _BUSY) * 15 / 0.6),
    ),
    # So is that of an M/M/1 queue.
    "poisson-released": (
        document(
            {"cost": exponential(300), "deadline": "8ms"},
            interrupts={"line": _RELEASING | {"period": "1ms"}},
        ),
        exp(-(1 / 0.3 - 1) * 8),
    ),
    # The last arrival came less than 150 us before.
    "close-arrivals": (
        document(
            {"cost": "300us", "deadline": "450us"},
            interrupts={"line": _RELEASING | {"period": "100s", "min_gap": "100us"}},
        ),
        50e-6 / 100,
    ),
    # One stall outlasts the slack, from before the release or from within the work.
    "long-stall": (
        document(
            _ABORTED, platform={"stalls": {"smi": {"every": "10s", "length": exponential(100)}}}
        ),
        300e-6 / 10 * exp(-8),
    ),
    # The area, in seconds squared, of the pairs of instants at which two stalls add up.
    "two-stalls": (
        document(
            _ABORTED | {"deadline": "700us"},
            platform={"stalls": {"smi": {"every": "1s", "length": "300us"}}},
        ),
        130_000e-12,
    ),
    "jitter": (
        document(
            {"period": "1ms", "cost": normal(300, 30), "deadline": "650us"}
            | {"jitter": "200us", "deadline_from": "nominal"}
        ),
        30 / 200 * _loss(5),
    ),
    # The sum of two exponential stages.
    "interrupt-latency": (
        {
            "phasing": "aligned",
            "platform": {
                "profile": "ideal",
                "costs": {"host_isr": exponential(2), "vm_entry": exponential(2)},
            },
            "vms": {"vm": {"tasks": {"work": {"cost": "10us"}}}},
            "interrupts": {
                "line": {"period": "1ms", "vm": "vm", "releases": "work"}
                | {"deadline": "45us", "max_miss_probability": 1e-9}
            },
        },
        23.5 * exp(-22.5),
    ),
    # Any three of five rivals overrun together.
    "coincidence": (
        document(
            {"period": "2ms", "cost": "100us", "deadline": "1100us"},
            rivals(5, "2ms", rarely(100, 300, 1e-3)),
        ),
        stats.binom.sf(2, 5, 1e-3),
    ),
    # Each late job also costs the next.
    "skipping": (
        document(
            {"period": "510us", "cost": normal(100, 10), "overrun": "skip"},
            rivals(3, "510us", normal(100, 10)),
        ),
        2 * stats.norm.sf(5.5),
    ),
    # At worst it is released as its slot ends.
    "unknown-phasing": (
        document(
            {"period": "2ms", "cost": _LOGNORMAL, "deadline": "1600us", "overrun": "abort"},
            vms={"other": {"tasks": {"load": {"busy": True}}}},
            hypervisor={
                "scheduler": "arinc653",
                "slots": [{"vm": "vm", "length": "1ms"}, {"vm": "other", "length": "1ms"}],
            },
            phasing="unknown",
        ),
        stats.lognorm.sf(600, _SHAPE, scale=10 / sqrt(2)),
    ),
    # Its response gives no warning until others have spent the budget.
    "spent-budget": (
        document(
            {"period": "1ms", "offset": "900us", "cost": "50us", "deadline": "60us", "priority": 3},
            rivals(4, "1ms", normal(100, 14)),
            vm={"budget": "600us", "period": "1ms", "priority": 1},
            hypervisor={"scheduler": "fp"},
        ),
        stats.norm.sf(150 / 28),
    ),
    # One job in 25 meets the rival, and another task releases it.
    "one-phase": (
        document(
            {"cost": "100us", "deadline": "700us", "overrun": "abort"},
            rivals(1, "25ms", exponential(40))
            | {"head": {"period": "1ms", "cost": "10us", "priority": 3, "releases": "target"}},
        ),
        exp(-15) / 25,
    ),
    # One job in 2,000 meets a slow rival; the others would need a far longer draw.
    "slow-rival": (
        document(
            {"period": "1ms", "cost": exponential(30), "deadline": "700us", "overrun": "abort"},
            rivals(1, "2s", "370us"),
        ),
        exp(-11) / 2000 + exp(-70 / 3),
    ),
    # Its own heavy tail gives warning, and hides that of a rival which few jobs meet.
    "hidden-tail": (
        document(
            {"period": "1ms", "cost": _LOGNORMAL, "deadline": "600us", "overrun": "abort"},
            rivals(1, "5ms", _LOGNORMAL | {"mean": "13us", "std": "13us"}),
        ),
        _HIDDEN,
    ),
    # One job of 50 ms makes 55 late.
    "long-shadow": (document({"period": "1ms", "cost": rarely(100, 50_000, 1e-9)}), 55e-9),
    # A long job is late itself, and makes the next late if their gap is in its lowest tenth.
    "sporadic": (
        document(
            {"period": "500us", "cost": rarely(400, 800, 1e-7), "deadline": "650us"}
            | {"extra_gap": {"distribution": "uniform", "min": "0us", "max": "500us"}}
        ),
        1.1e-7,
    ),
    # Four rivals are all long, or its own cost is, with no warning.
    "two-causes": (
        document(
            {"period": "2ms", "cost": rarely(100, 700, 2e-8), "deadline": "610us"},
            rivals(4, "2ms", normal(100, 10)),
        ),
        2e-8 + stats.norm.sf(5.5),
    ),
}
