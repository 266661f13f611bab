"""Small random scenarios without offsets, whose deadlines lie near their worst responses."""

from random import Random

from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import resolve
from hyperlag.model.simulation.runs import Phasing, RunMaker

HOSTS = ("null", "fp", "edf", "rtds", "credit", "credit2", "arinc653", "hellfire", "linux")


def _reservation(random, host, share):
    period = random.choice([2000, 4000, 5000])
    budget = {"budget": f"{int(period * share * random.uniform(0.6, 0.9))}us"}
    budgeted = budget | {"period": f"{period}us"}
    fifo = {"class": "fifo", "priority": random.randint(1, 99)}
    return random.choice(
        {
            "fp": [{"priority": random.randint(1, 3)} | extra for extra in ({}, budgeted)],
            "edf": [budgeted],
            "rtds": [budgeted | {"extratime": extra} for extra in (False, True)],
            "arinc653": [{"budget": random.choice(["1ms", "2ms"])}],
            "linux": [fifo, fifo, {"class": "deadline"} | budgeted, {}],
        }.get(host, [{}])
    )


def _vm(random, name, host, share, interrupts):
    vm = _reservation(random, host, share) | {"scheduler": random.choice(["fp", "fp", "edf"])}
    tasks = vm["tasks"] = {}
    for index in range(random.randint(2, 3) if host == "null" else random.randint(1, 2)):
        period = random.choice([5000, 7000, 10_000, 10_010, 12_000])
        work = int(period * share * random.uniform(0.05, 0.25))
        uniform = {"distribution": "uniform", "min": f"{work // 2}us", "max": f"{work}us"}
        task = tasks[f"t{index}"] = {"cost": random.choice([f"{work}us"] * 3 + [uniform])}
        task["priority"] = random.randint(1, 3)
        if random.random() < 0.2:
            task["sections"] = [{"at": f"{work // 4}us", "length": f"{work // 4}us"}]
        if random.random() < 0.25:
            line = {"vm": name, "period": f"{period}us", "releases": f"t{index}"}
            interrupts[f"{name}{index}"] = line | {"handler": "20us"}
        else:
            task["period"] = f"{period}us"
    if random.random() < 0.15:
        vm |= {"tick": "4ms", "tick_handler": "50us"}
    return vm


def phased_scenario(seed, host):
    """Each deadline is 1 to 1.6 times the longest response in a few phasings."""
    random = Random(f"{host}/{seed}")
    names, interrupts = ["a"] if host == "null" else ["a", "b"], {}
    vms = {name: _vm(random, name, host, 1 / len(names), interrupts) for name in names}
    if host != "null" and random.random() < 0.4:
        vms["b"] = ({} if host == "linux" else vms["b"]) | {"tasks": {"busy": {"busy": True}}}
        interrupts = {name: line for name, line in interrupts.items() if line["vm"] == "a"}
    settings = {
        "hellfire": {"quantum": "1ms"},
        "credit": {"timeslice": "3ms", "ratelimit": "100us"},
        "linux": {"rt_period": "50ms", "rt_runtime": "48ms", "hz": 1000},
    }
    costs = random.choice([{}, {"vcpu_switch": "10us", "host_isr": "5us"}])
    scenario = Scenario.from_document(
        {
            "duration": "1s",
            "seed": seed,
            "platform": {"profile": "ideal", "costs": costs},
            "hypervisor": {"scheduler": host, **settings.get(host, {})},
            "vms": vms,
            "interrupts": interrupts,
        }
    )
    runs = list(further_phasings(scenario, 8, "deadlines"))
    deadlines = {}
    for subject in runs[0].summaries:
        longest = max(run.summaries[subject].longest for run in runs)
        key = f"vms.{subject.name.replace('.', '.tasks.')}.deadline"
        deadlines[key] = f"{int(longest * random.uniform(1, 1.6))}ns"
    return scenario.with_settings(deadlines)


def further_phasings(scenario, count, stream="further"):
    """Runs of 120 ms with plain random offsets and orders, which owe nothing to the search."""
    random, maker = Random(f"{stream}/{scenario.seed}"), RunMaker(resolve(scenario))
    spans = {f"interrupts.{name}.offset": line.period for name, line in scenario.interrupts.items()}
    for name, vm in scenario.vms.items():
        spans |= {f"vms.{name}.tick_offset": vm.tick} if vm.tick else {}
        for task, given in vm.tasks.items():
            if given.period or given.busy:
                spans[f"vms.{name}.tasks.{task}.offset"] = given.period or 10**7
    for _ in range(count):
        offsets = {key: random.randrange(span) for key, span in spans.items()}
        order = tuple(random.sample(list(scenario.vms), len(scenario.vms)))
        yield maker.run(Phasing(120 * 10**6, random.randrange(2**31), offsets, order))


def reordered(scenario):
    document = scenario.to_document()
    vms = document["vms"].values()
    for table, key in [(document, "vms"), (document, "interrupts"), *((v, "tasks") for v in vms)]:
        table[key] = dict(reversed(table.get(key, {}).items()))
    return Scenario.from_document(document)
