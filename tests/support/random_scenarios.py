"""Random scenarios that try to break the analysis, and the check that they do not.

Times come from coarse grids, give or take a nanosecond, so that releases, budget ends and slot
boundaries often coincide. Costs mostly sit at their maxima.
"""

from math import log
from random import Random

from scipy.special import rel_entr

from hyperlag.model.analysis import analyze
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import parse_duration
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import resolve
from hyperlag.model.simulation.run import run_once

HOSTS = ("null", "fp", "edf", "rtds", "arinc653", "hellfire", "fifo", "deadline", "pools")
US, MS = 1000, 1_000_000
_OVERHEADS = (
    *("wire", "idle_exit", "vm_exit", "after_exit", "host_isr", "host_scheduling"),
    *("before_entry", "vm_entry", "direct_delivery", "guest_handler", "guest_wakeup"),
    *("task_switch", "vcpu_switch", "scheduler_tick", "kernel_exit", "user_exit"),
    *("irq_thread", "message_copy", "message_copy_per_kib"),
)


def ns(time):
    return f"{int(time)}ns"


def _as_deployed(vm, random):
    """Give a guest affinities, tasks that pace themselves, and mostly Linux's classes."""
    pick = random.choice
    for task in vm["tasks"].values():
        if vm["vcpus"] > 1 and pick([True, True, False]):
            task["vcpus"] = [random.randrange(vm["vcpus"])]
    if linux := random.random() < 0.8:
        vm["scheduler"] = "linux"
        vm["scheduler_settings"] = {
            "kernel": pick(["6.1", "6.12"]),
            "hz": pick([250, 1000]),
            "hrtick": pick([True, False]),
            "rr_timeslice": "1ms",
            "rt_period": "40ms",
            "rt_runtime": pick(["38ms", "30ms", "40ms"]),
            "fair_server_period": "40ms",
            "fair_server_runtime": pick(["2ms", "0ms"]),
        }
    for task in vm["tasks"].values():
        period = parse_duration(task.get("period", "10ms"))
        if linux:
            task["class"] = pick(
                ["fair"] * 4 * ("busy" in task) + ["fifo", "rr", "fair", "deadline"]
            )
            if task.get("priority") == 0:
                task["priority"] = 1
        if task.get("class") == "deadline":
            cost = task.get("cost")
            work = parse_duration(cost) if isinstance(cost, str) else period // 10
            due = period * pick([1, 1, 0.7])
            budget = max(10 * US, min(work * pick([0.5, 1, 1.2, 3]), due // 2))
            task |= {"budget": ns(budget), "budget_period": ns(period), "budget_deadline": ns(due)}
            task.pop("vcpus", None)
        if "period" in task and not task.keys() & {"jitter", "extra_gap"}:
            pace = pick(["sleep", "restart", None, None])
            if pace == "sleep":
                task["sleep"] = task.pop("period")
            elif pace:
                task["overrun"] = pace


def _as_a_tuned_host(document, cores, random):
    """A fair server that acts within the run, isolated cores, and quotas for each vCPU."""
    host = document["hypervisor"]
    host["fair_server_period"] = "20ms"
    host["fair_server_runtime"] = random.choice(["1ms", "4ms", "0ms"])
    if random.random() < 0.25:
        host["isolcpus"] = cores[random.randrange(len(cores)) :]
    for vm in document["vms"].values():
        if vm.get("class") == "fair" and random.random() < 0.3:
            vm |= {"cpus_per_vcpu": 0.4, "quota_period": "10ms"}


class Generator:
    linux_guests = 0.3

    def __init__(self, seed, host, rare_overruns):
        self.rare_overruns = rare_overruns
        self.random, self.host = Random(f"{host}/{seed}"), host
        self.pick = self.random.choice
        self.cores = self.pick([1, 1, 1, 2, 2, 3])
        self.document = {"seed": seed, "vms": {}, "interrupts": {}, "cameras": {}, "chains": {}}

    def chance(self, probability):
        return self.random.random() < probability

    def cost(self, most):
        most = max(2, int(most))
        least = ns(most * self.random.uniform(0, 0.9))
        table = {"values": [least, ns(most)], "probabilities": [0.3, 0.7]}
        if self.rare_overruns and self.chance(0.15):  # a long tail
            values = [least, ns(min(most * self.pick([5, 50, 200]), max(most, 5 * MS)))]
            return {"distribution": "table", "values": values, "probabilities": [0.99, 0.01]}
        uniform = {"distribution": "uniform", "min": least, "max": ns(most)}
        return self.pick([ns(most), ns(most), ns(most), {"distribution": "table"} | table, uniform])

    def instant(self, span):
        grid = self.pick([MS, MS, 250 * US, 10 * US, 1])
        time = self.random.randint(0, span) // grid * grid + self.pick([0, 0, 0, 1, -1])
        return ns(max(0, time) if self.chance(0.75) else 0)

    def platform(self):
        platform = {"cores": self.cores}
        if self.chance(0.7):
            names = [name for name in _OVERHEADS if self.chance(self.pick([0.2, 0.9]))]
            scale = self.pick([1, 1, 5]) * US
            platform["costs"] = {n: self.cost(self.pick([1, 2, 5, 10]) * scale) for n in names}
        if self.chance(0.1):
            stall = {
                "every": ns(self.pick([2, 20]) * MS),
                "length": self.cost(self.pick([20, 200]) * US),
            }
            platform["stalls"] = {"firmware": stall}
        return platform

    def scheduling(self, host):
        if host in ("fifo", "deadline"):
            return {
                "scheduler": "linux",
                "kernel": self.pick(["6.1", "6.12"]),
                "hz": self.pick([250, 1000, 4000]),
                "hrtick": self.chance(0.4),
                "rt_period": "20ms",
                "rt_runtime": self.pick(["19ms", "19ms", "16ms", "20ms"]),
                "rr_timeslice": "2ms",
                "halt_poll": self.pick(["0ns", "200us", "2ms"]),
                "threaded_irqs": self.chance(0.3),
            }
        if host == "hellfire":
            quantum = self.pick(["500us", "1ms"])
            return {"scheduler": host, "quantum": quantum, "fast_delivery": self.chance(0.3)}
        if host == "rtds" and self.chance(0.3):
            return {"scheduler": host, "timer_slop": "0ns"}
        return {"scheduler": host}

    def reservation(self, host, share, common):
        """The VM's host settings."""
        period = common if self.chance(0.5) else self.pick([2, 3, 4, 5, 6, 10]) * MS
        budget = min(period, max(1, round(share * period / (100 * US))) * 100 * US)
        budgeted = {"budget": ns(budget), "period": ns(period)}
        if host in ("fifo", "deadline"):
            chosen = self.pick([host, host, host, "rr", "fair", "fifo", "deadline"])
            vm = {"class": chosen, "kind": self.pick(["vm", "vm", "container"])}
            if chosen == "deadline":
                due = period if self.chance(0.7) else self.random.randint(budget, period)
                return vm | budgeted | {"deadline": ns(due)}
            return vm | ({} if chosen == "fair" else {"priority": self.pick([10, 50, 60, 80])})
        if host == "fp":
            return {"priority": self.pick([1, 2, 3, 4])} | (budgeted if self.chance(0.6) else {})
        if host == "hellfire":
            vm = {"preemptible": self.chance(0.5)}
            whole = {"budget": ns(max(MS, budget // MS * MS)), "period": ns(period)}
            return vm | (whole if self.chance(0.6) else {})
        if host == "rtds":
            return budgeted | {"extratime": self.chance(0.4)}
        return budgeted if host == "edf" else {}

    def task(self, vm, name, load, locks):
        period = self.pick([2, 4, 5, 7, 10, 12, 20, 30]) * MS
        work = max(10 * US, int(load * period) // (grid := self.pick([100 * US, US])) * grid)
        task = {"cost": self.cost(work), "overrun": self.pick(["queue"] * 4 + ["skip", "abort"])}
        if self.rare_overruns and self.chance(0.7):
            rare, longest = self.pick([0.02, 0.1]), ns(self.pick([2 * work, 5 * work, period]))
            costs = {"values": [ns(work // 2), longest], "probabilities": [1 - rare, rare]}
            task["cost"] = {"distribution": "table"} | costs
        if self.chance(0.5) or task["overrun"] == "abort":
            task["deadline"] = ns(period * self.pick([0.3, 0.5, 1, 1, 2]))
        if self.chance(0.6):
            task["priority"] = self.pick([1, 2, 3, 4])
        if self.chance(0.25):
            kind = self.pick(["non_preemptible", "interrupts_off", *["lock"] * locks])
            section = {
                "kind": kind,
                "at": self.pick(["0ns", ns(work // 4)]),
                "length": ns(work // 2),
            }
            task["sections"] = [section | ({"lock": self.pick("ab")} if kind == "lock" else {})]
        if self.chance(0.1):
            task["exits"] = {"kernel": self.pick([1, 3]), "user": self.pick([0, 1])}
        timing = {"period": ns(period), "offset": self.instant(2 * period)}
        if self.chance(0.3):
            timing["jitter"] = ns(period * self.pick([0.1, 0.5, 1.5]))
        senders = [
            (f"{owner}.{other}", given)
            for owner, guest in self.document["vms"].items()
            for other, given in guest["tasks"].items()
            if not given.get("busy")
        ]
        source = self.pick(["timer"] * 5 + ["device", "device", "camera", "task", "task", "loop"])
        if source == "device":
            self.device(f"{vm}_{name}", timing | {"vm": vm, "releases": name})
        elif source == "camera":
            camera = {"vm": vm, "releases": name, "buffers": self.pick([1, 2, 4])}
            camera["capture"] = self.cost(50 * US)
            if self.chance(0.4):
                camera["capture_core"] = self.random.randrange(self.cores)
            self.document["cameras"][f"{vm}_{name}"] = camera | timing
        elif source == "task" and senders:
            sender, given = self.pick(senders)
            given["releases"] = [*given.get("releases", []), f"{vm}.{name}"]
            given["message_bytes"] = self.pick([0, 1500])
            task["cost"] = self.cost(work // 4)
            if not any(sender in chain["tasks"][1:] for chain in self.document["chains"].values()):
                self.document["chains"][f"{vm}_{name}"] = {"tasks": [sender, f"{vm}.{name}"]}
        elif source == "loop" and self.chance(0.25):
            task |= {
                "cost": ns(max(work, MS)),
                "initial": True,
                "releases": [name],
                "priority": self.pick([0, 2]),
            }
            task["offset"] = timing["offset"]
        else:
            task |= timing | ({"extra_gap": self.cost(MS)} if self.chance(0.1) else {})
        return task

    def device(self, name, line):
        if self.chance(0.7):
            line["handler"] = self.cost(self.pick([2, 20, 100]) * US)
        if self.chance(0.3):
            line["thread_priority"] = self.pick([10, 99])
        if self.chance(0.3):
            line["core"] = self.random.randrange(self.cores)
        if "vm" in line:
            line["vcpu"] = self.random.randrange(self.document["vms"][line["vm"]]["vcpus"])
        if self.chance(0.2):
            line |= {"burst": self.pick([2, 3]), "burst_gap": self.pick(["0ns", "10us", "400us"])}
        if self.chance(0.15) and "jitter" not in line:
            line |= {"arrival": "poisson", "min_gap": ns(parse_duration(line["period"]) * 0.8)}
        if self.rare_overruns and self.chance(0.5) and "jitter" not in line:
            line |= {"arrival": "poisson", "min_gap": self.pick(["0ns", "0ns", "100us"])}
        self.document["interrupts"][name] = line

    def vm(self, name, host, cores, share, common):
        vm = self.reservation(host, share * self.random.uniform(0.5, 1.1), common)
        vm |= {"vcpus": 2 if len(cores) > 1 and self.chance(0.3) else 1, "tasks": {}}
        vm["scheduler"] = self.pick(["fp", "fp", "edf"])
        if self.chance(0.5) and vm["vcpus"] == 1:
            vm["cores"] = [self.pick(cores)]
        if self.chance(0.3):
            vm["delivery"] = self.pick(["posted", "direct"])
        if self.chance(0.2):
            vm |= {"tick": self.pick(["1ms", "4ms"]), "tick_handler": self.cost(10 * US)}
        self.document["vms"][name] = vm
        count = self.pick([1, 1, 2, 3, 4])
        load = min(share, 1) * self.pick([0.1, 0.25, 0.4, 0.6, 0.85]) / count
        for index in range(count):
            own = load * self.random.uniform(0.5, 1.3)
            vm["tasks"][f"t{index}"] = self.task(name, f"t{index}", own, vm["vcpus"] == 1)
        if self.chance(0.5 if "budget" in vm else 0.2):
            vm["tasks"]["busy"] = {"busy": True, "offset": self.instant(20 * MS)}
        return vm

    def pool(self, prefix, host, cores):
        count = self.random.randint(1, len(cores)) if host == "null" else self.pick([1, 2, 2, 3])
        share = 1 if host == "null" else min(1, (1 + 0.4 * (len(cores) - 1)) / count)
        if host in ("arinc653", "hellfire"):
            share = 1 / count
        common = self.pick([2, 5, 10]) * MS
        vms = {
            f"{prefix}{i}": self.vm(f"{prefix}{i}", host, cores, share, common)
            for i in range(count)
        }
        settings = self.scheduling(host)
        if host == "arinc653":
            owners = [{"vm": n, "vcpu": i} for n, vm in vms.items() for i in range(vm["vcpus"])]
            owners += self.random.choices([*owners, {}], k=self.pick([0, 1, 3]))
            self.random.shuffle(owners)
            settings["slots"] = [o | {"length": self.pick(["500us", "1ms", "2ms"])} for o in owners]
        return settings, vms

    def add_joins_and_back_ends(self):
        vms, chains = self.document["vms"], self.document["chains"]
        for line in (*self.document["interrupts"].values(), *self.document["cameras"].values()):
            others = [name for name in vms if name != line.get("vm")]
            if "vm" in line and others and "capture_core" not in line and self.chance(0.3):
                via = self.pick(others)
                line |= {"via": via, "via_vcpu": self.random.randrange(vms[via]["vcpus"])}
                line |= {"via_cost": self.cost(50 * US)} if self.chance(0.8) else {}
                line |= {"via_priority": self.pick([1, 3, 9])} if self.chance(0.6) else {}
        tasks = {f"{vm}.{n}": t for vm in vms for n, t in vms[vm]["tasks"].items() if "cost" in t}
        if not self.chance(0.35):
            return
        inputs = self.random.sample(list(tasks), min(len(tasks), self.pick([1, 2, 2, 3])))
        if period := tasks[inputs[0]].get("period"):  # a replica, as only equal periods are bounded
            owner = self.pick(list(vms))
            replica = {
                "period": period,
                "cost": self.cost(100 * US),
                "offset": self.instant(5 * MS),
            }
            vms[owner]["tasks"]["replica"] = replica
            inputs = [*inputs[: self.pick([1, 1, 3])], f"{owner}.replica"]
        owner = self.pick(list(vms))
        vms[owner]["tasks"]["join"] = {"waits_for": inputs, "cost": self.cost(100 * US)}
        for sender in inputs:
            if not any(sender in chain["tasks"][1:] for chain in chains.values()):
                chains[f"join_{len(chains)}"] = {"tasks": [sender, f"{owner}.join"]}

    def build(self):
        document, host = self.document, self.host
        if host == "pools":
            self.cores = max(2, self.cores)
            host, other = self.pick(HOSTS[:-1]), self.pick([*HOSTS[:-1], "credit", "credit2"])
            settings, vms = self.pool("p", other, [self.cores - 1])
            document["pools"] = {"other": settings | {"cores": [self.cores - 1]}}
            for vm in vms.values():
                vm["pool"] = "other"
        cores = list(range(self.cores - ("pools" in document)))
        document["hypervisor"] = self.pool("v", host, cores)[0]
        document["hypervisor"]["vwfi"] = self.pick(["trap"] * 4 + ["native"])
        for index in range(self.pick([0, 0, 1, 2])):
            line = {"period": self.pick(["1ms", "1300us", "3ms"]), "offset": self.instant(5 * MS)}
            owner = self.pick([None, *document["vms"]])
            self.device(f"noise{index}", line | ({"vm": owner} if owner else {}))
        self.add_joins_and_back_ends()
        duration = "3s" if self.rare_overruns else "150ms"
        extras = Random(f"guests/{host}/{document['seed']}")
        for vm in document["vms"].values():
            if extras.random() < self.linux_guests:
                _as_deployed(vm, extras)
        if document["hypervisor"]["scheduler"] == "linux":
            _as_a_tuned_host(document, cores, extras)
        return document | {"platform": self.platform(), "duration": duration}


def random_scenario(seed, host, rare_overruns=False):
    """A valid scenario. Drafts that the host would refuse, like too many vCPUs, are drawn again."""
    for draft in range(1000):
        try:
            generator = Generator(seed * 1000 + draft, host, rare_overruns)
            scenario = Scenario.from_document(generator.build())
            resolve(scenario)
        except InputError:
            continue
        return scenario
    raise AssertionError(f"no valid scenario for {host} from seed {seed}")


def compare(scenario, profile=None):
    """Each bounded quantity, as (kind, name, bound, simulated maximum), and broken verdicts."""
    supply = "workload" if scenario.seed // 1000 % 2 else "scheduler"
    analysis = analyze(scenario, profile, supply=supply, estimates=False)
    result = run_once(scenario, profile)
    rows, broken = [], []
    for name, task in result.tasks.items():
        found = analysis.tasks[name]
        if task.worst_job and not found.busy:
            rows.append(("task", name, found.bound_ns, task.worst_job.response_ns))
        if found.schedulable and task.missed:
            broken.append(f"{name} is called schedulable, and missed {task.missed}")
    for name, chain in result.chains.items():
        rows.append(("chain", name, analysis.chains[name].bound_ns, chain.latency_ns.max))
        if analysis.chains[name].schedulable and chain.missed:
            broken.append(f"{name} is called schedulable, and missed {chain.missed}")
    for name, line in result.interrupts.items():
        rows.append(("interrupt", name, analysis.interrupts[name].bound_ns, line.latency_ns.max))
    rows = [row for row in rows if row[3] is not None]
    broken += [
        f"{kind} {name} took {seen} ns, beyond its bound of {bound}"
        for kind, name, bound, seen in rows
        if bound is not None and seen > bound
    ]
    return rows, broken


def compare_misses(scenario, profile=None):
    """Each task's (name, probability bound, simulated miss ratio), and the significant excesses.

    Misses come in runs, so a whole run counts as one trial. Chernoff's bound then gives a false
    alarm for one task in a million at most.
    """
    analysis, result = analyze(scenario, profile, probabilities=True), run_once(scenario, profile)
    rows, broken = [], []
    for name, task in result.tasks.items():
        bound, ratio = analysis.tasks[name].miss_probability.value, task.miss_ratio
        if bound is None:
            continue
        rows.append((name, bound, ratio))
        if ratio > bound:
            trials = task.released / task.longest_miss_run
            if trials * (rel_entr(ratio, bound) + rel_entr(1 - ratio, 1 - bound)) > log(1e6):
                broken.append(
                    f"{name} missed {ratio:.3g} of its jobs, beyond its bound of {bound:.3g}"
                )
    return rows, broken
