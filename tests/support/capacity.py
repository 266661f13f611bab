"""Small random systems, and an exhaustive search for settings with which a value fits.

Pinned VMs under fixed priorities are judged by the textbook's response-time analysis, which is
exact for them and shares nothing with hyperlag. Unpinned VMs and budgets are judged by `analyze`.
"""

from functools import cache
from itertools import permutations, product
from random import Random

from hyperlag import Scenario, analyze
from hyperlag.model.base.errors import InputError
from hyperlag.model.studies.tuning.capacity import maximize

PATHS = ("vms.a.count", "vms.a.tasks.t0.cost", "vms.a.count", "vms.a.tasks.t0.rate")
SERVER_PERIOD_US = 200


def _tasks(random, load, implicit=False):
    tasks, count = {}, random.choice([1, 1, 2])
    for number in range(count):
        period = random.choice([1000, 1500, 2000, 2500, 4000, 5000, 10_000])
        cost = round(period * load / count)
        tasks[f"t{number}"] = {"period": f"{period}us", "cost": f"{cost}us"}
        if random.random() < 0.5 and not (implicit and number == 0):
            tasks[f"t{number}"]["deadline"] = f"{round(period * random.uniform(0.6, 1))}us"
    return {"tasks": tasks}


def random_question(number):
    """A scenario, the path to maximize, and further arguments."""
    random, path = Random(number), PATHS[number % 4]
    platform = {"profile": "ideal", "cores": random.choice([2, 2, 3])}
    if number % 10 == 8:
        server = {"budget": "10us", "period": f"{SERVER_PERIOD_US}us"}
        vms = {"a": _tasks(random, random.uniform(0.15, 0.45)) | server}
        document = {
            "duration": "1s",
            "platform": platform,
            "hypervisor": {"scheduler": "edf"},
            "vms": vms,
        }
        return Scenario.from_document(document), PATHS[0], {"by": "bound", "keep": ["periods"]}
    others = random.randint(1, 3) + (not path.endswith("count")) * (platform["cores"] - 1)
    vms = {"a": _tasks(random, random.uniform(0.2, 0.45), path.endswith("rate"))}
    vms |= {name: _tasks(random, random.uniform(0.15, 0.5)) for name in "bcdef"[:others]}
    document = {
        "duration": "1s",
        "platform": platform,
        "hypervisor": {"scheduler": "fp"},
        "vms": vms,
    }
    return Scenario.from_document(document), path, {}


def _in_time(tasks):
    """Tasks as (period, cost, deadline), the most urgent first."""
    for index, (_, cost, deadline) in enumerate(tasks):
        time = 0
        while time < (later := cost + sum(-(-max(time, 1) // p) * c for p, c, _ in tasks[:index])):
            if (time := later) > deadline:
                return False
    return True


@cache
def _share_a_core(vms):
    return any(
        _in_time([task for tasks in guests for task in tasks])
        for order in set(permutations(vms))
        for guests in product(*map(permutations, order))
    )


def _met(scenario, settings):
    try:
        return analyze(scenario.with_settings(settings), estimates=False).verdict == "met"
    except InputError:
        return False


def fits(scenario):
    """With any pinning, or none; and with any priorities, or any budget common to a core."""
    cores, names = range(scenario.platform.cores), list(scenario.vms)
    vms = [
        tuple((t.period, t.cost.maximum, t.deadline or t.period) for t in vm.tasks.values())
        for vm in scenario.vms.values()
    ]
    if sum(cost / period for vm in vms for period, cost, _ in vm) > len(cores) + 1e-9:
        return False
    if scenario.hypervisor.scheduler == "edf":
        fullest = {"platform.cores": 1, "vms.a.count": -(-len(names) // len(cores))}
        budgets = [{"vms.a.budget": f"{us}us"} for us in range(10, SERVER_PERIOD_US + 1)]
        return any(_met(scenario, own | each) for own in (fullest, {}) for each in budgets)
    for placement in product(cores, repeat=len(vms)):
        groups = [[vm for vm, on in zip(vms, placement, strict=True) if on == c] for c in cores]
        if max(map(len, groups)) < 8 and all(_share_a_core(tuple(sorted(g))) for g in groups):
            return True
    orders = {tuple(vms[n] for n in order): order for order in permutations(range(len(vms)))}
    return any(
        _met(scenario, {f"vms.{names[n]}.priority": -rank for rank, n in enumerate(order)})
        for order in orders.values()
    )


def against_exhaustive(number):
    """Whether the capacity found is "equal", "below" or "above", with the answer."""
    scenario, path, arguments = random_question(number)
    found = maximize(scenario, path, **arguments)
    if found.value is not None and not fits(scenario.with_settings({found.path: found.value})):
        return "above", found
    more = fits(scenario.with_settings({found.path: found.beyond.value}))
    return "below" if more else "equal", found
