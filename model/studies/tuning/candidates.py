"""The candidates for one pool, those closest to the user's own settings first.

A plan fixes every discrete choice. Its budgets stay open, for the search to size.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import permutations, product

from hyperlag.model.base.units import write_duration
from hyperlag.model.scenario.placement import ResolvedPool
from hyperlag.model.scenario.system import System
from hyperlag.model.studies.grid import Settings
from hyperlag.model.studies.tuning.needs import Need, has_budget

_MICROSECOND, _MILLISECOND = 10**3, 10**6
_SHORTEST_PERIOD = 100 * _MICROSECOND
_FIFO_TOP = 90


@dataclass(frozen=True)
class Candidate:
    settings: Settings = field(default_factory=dict)
    periods: dict[str, int] = field(default_factory=dict)
    """Of each VM whose budget is open."""
    grain: int = _MICROSECOND
    own_cores: int = 0
    """Cores that the VMs without deadlines lose altogether."""

    def __or__(self, other: "Candidate") -> "Candidate":
        return Candidate(
            self.settings | other.settings,
            self.periods | other.periods,
            max(self.grain, other.grain),
            self.own_cores + other.own_cores,
        )


def _each(names: Iterable[str], key: str, value: object) -> Settings:
    return {f"vms.{name}.{key}": value for name in names}


class Planner:
    def __init__(
        self, system: System, pool: ResolvedPool, needs: Mapping[str, Need], keep: set[str]
    ):
        self.system, self.pool, self.keep = system, pool, keep
        members = list(dict.fromkeys(vcpu.vm for vcpu in pool.vcpus))
        self.needs = {name: need for name, need in needs.items() if name in members}
        self.rest = [name for name in members if name not in needs]

    def plans(self) -> Iterator[Candidate]:
        host = {
            "null": self._null,
            "fp": self._fixed_priority,
            "edf": self._servers,
            "rtds": self._rtds,
            "arinc653": self._servers,
            "credit": self._credit,
            "credit2": self._credit,
            "hellfire": self._hellfire,
            "linux": self._linux,
        }[self.pool.settings.scheduler]
        choices = list(host())
        for pinning, guest, choice in product(self._pinnings(), self.guest_priorities(), choices):
            yield pinning | guest | choice

    def _pool(self, **settings: object) -> Candidate:
        return Candidate({f"{self.pool.key}.{key}": value for key, value in settings.items()})

    def guest_priorities(self) -> list[Candidate]:
        """As stated; then deadline-monotonic, in each guest whose priorities are not."""
        settings: Settings = {}
        for vm in self.needs:
            tasks = [task for task in self.system.tasks.values() if task.vm == vm]
            tasks.sort(key=lambda task: (task.deadline is None, task.deadline, -task.priority))
            priorities = [task.priority for task in tasks]
            if self.system.vms[vm].scheduler == "fp" and priorities != sorted(priorities)[::-1]:
                for rank, task in enumerate(tasks):
                    key = f"vms.{task.name.replace('.', '.tasks.')}.priority"
                    settings[key] = len(tasks) - rank
        return (
            [Candidate(), Candidate(settings)]
            if settings and "priorities" not in self.keep
            else [Candidate()]
        )

    def _pinnings(self) -> Iterator[Candidate]:
        """As stated; then each vCPU on one core; then the urgent ones on cores of their own."""
        yield Candidate()
        fixed = self.pool.settings.scheduler in ("null", "arinc653", "hellfire")
        if "pinning" in self.keep or len(self.pool.cores) == 1 or fixed:
            return
        everywhere = dict.fromkeys(reversed(self.pool.cores), 0.0)
        yield Candidate(self._pin(list(self.needs), everywhere) | self._pin(self.rest, everywhere))
        urgent = sum(self.system.vms[name].vcpus for name in self.needs)
        for count in range(1, min(urgent + 1, len(self.pool.cores), 9)) if self.rest else ():
            settings = self._pin(list(self.needs), dict.fromkeys(self.pool.cores[-count:], 0.0))
            settings |= _each(self.rest, "pinning", None)
            settings |= _each(self.rest, "cores", list(self.pool.cores[:-count]))
            yield Candidate(settings, own_cores=count)

    def _pin(self, names: list[str], loads: dict[int, float]) -> Settings:
        """The heaviest first, each to the core with the least load so far."""
        shares = {
            name: self.needs[name].load / self.system.vms[name].vcpus if name in self.needs else 1
            for name in names
        }
        settings: Settings = {}
        for name in sorted(names, key=lambda name: -shares[name]):
            cores = []
            for _ in range(self.system.vms[name].vcpus):
                cores.append(min(loads, key=loads.__getitem__))
                loads[cores[-1]] += shares[name] + 1e-6
            single = len(cores) == 1
            settings[f"vms.{name}.cores"] = cores if single else None
            settings[f"vms.{name}.pinning"] = None if single else [[core] for core in cores]
        return settings

    def _periods(self, names: list[str], grain: int = _MICROSECOND) -> Iterator[dict[str, int]]:
        """The stated periods, then common ones, which keep servers from delaying each other."""
        frame = self.pool.settings.major_frame if self.pool.settings.scheduler == "arinc653" else 0
        stated = {name: frame or self.system.vms[name].period or 0 for name in names}
        if all(stated.values()):
            yield stated
            if "periods" in self.keep:
                return
        deadline = min(need.deadline for need in self.needs.values())
        common = [stated.get(name) or 0 for name in self.needs]
        common += [min(deadline, 10**9) // part // grain * grain for part in (1, 2, 4, 5, 10)]
        for period in dict.fromkeys(common):
            periods = dict.fromkeys(names, period)
            if period >= max(min(_SHORTEST_PERIOD, deadline), 2 * grain) and periods != stated:
                yield periods

    def _null(self) -> Iterator[Candidate]:
        yield Candidate()
        yield Candidate({"hypervisor.vwfi": "native"})

    def _servers(self) -> Iterator[Candidate]:
        return (Candidate(periods=periods) for periods in self._periods([*self.needs, *self.rest]))

    def _rtds(self) -> Iterator[Candidate]:
        # With extratime, a budget would not say what a VM takes; and a neighbour's delays refills.
        options = [list(self.needs)]
        if any(self.system.vms[name].extratime for name in self.rest):
            options.append([*self.needs, *self.rest])
        for names, plan in product(options, self._servers()):
            yield plan | Candidate(_each(names, "extratime", False))

    def _orders(self) -> Iterator[tuple[str, ...]]:
        """Deadline-monotonic, then every other order of a few VMs."""
        if "priorities" not in self.keep:
            yield from permutations(self.needs) if len(self.needs) <= 3 else [tuple(self.needs)]

    def _own_budgets(self, grain: int = _MICROSECOND) -> list[Candidate]:
        names = [name for name in self.needs if has_budget(self.system, name)]
        return (
            [Candidate({}, p, grain) for p in self._periods(names, grain)]
            if names
            else [Candidate()]
        )

    def _fixed_priority(self) -> Iterator[Candidate]:
        floor = max((self.system.vms[name].priority or 0 for name in self.rest), default=0)
        rankings = [
            Candidate(
                {f"vms.{name}.priority": floor + len(order) - n for n, name in enumerate(order)}
            )
            for order in self._orders()
        ]
        return (a | b for a, b in product([Candidate(), *rankings], self._own_budgets()))

    def _credit(self) -> Iterator[Candidate]:
        settings, vms = self.pool.settings, self.system.vms
        heaviest = max(vms[name].weight or 0 for name in [*self.needs, *self.rest])
        weights = [
            Candidate(_each(self.needs, "weight", min(heaviest * n, 65535))) for n in (4, 32)
        ]
        limits = [n * _MICROSECOND for n in (500, 100, 0) if n * _MICROSECOND < settings.ratelimit]
        slices = [n * _MILLISECOND for n in (10, 5, 1) if n * _MILLISECOND < settings.timeslice]
        knobs = [
            [Candidate(), *(self._pool(timeslice=write_duration(length)) for length in slices)],
            [Candidate(), *(self._pool(ratelimit=write_duration(limit)) for limit in limits)],
            [Candidate(), *weights] if "weights" not in self.keep else [Candidate()],
        ][settings.scheduler == "credit2" :]
        choices = [reduce(Candidate.__or__, choice) for choice in product(*knobs)]
        choices.sort(key=lambda plan: len({path.rpartition(".")[2] for path in plan.settings}))
        capped = [[name for name in names if vms[name].cap] for names in (self.needs, self.rest)]
        lifted = [capped[0] + capped[1], capped[0]] if capped[1] else [capped[0]]
        for names, choice in product(lifted if "caps" not in self.keep else [[]], choices):
            yield choice | Candidate(_each(names, "cap", 0))

    def _hellfire(self) -> Iterator[Candidate]:
        settings = self.pool.settings
        shorter = [n * _MILLISECOND for n in (10, 5, 2, 1) if n * _MILLISECOND < settings.quantum]
        urgent = list(self.needs)
        for quantum, flipped in product([settings.quantum, *shorter], (False, True)):
            base = self._pool(
                quantum=write_duration(quantum), fast_delivery=settings.fast_delivery != flipped
            )
            plans = self._own_budgets(quantum)
            if not all(has_budget(self.system, name) for name in urgent):
                plans += [
                    Candidate({}, periods, quantum) for periods in self._periods(urgent, quantum)
                ]
            for plan in plans:
                guarded = _each(plan.periods, "deadline", None)
                if settings.fast_delivery != flipped:
                    guarded |= _each(plan.periods, "preemptible", False)
                yield base | replace(plan, settings=guarded)

    def _linux(self) -> Iterator[Candidate]:
        settings, vms = self.pool.settings, self.system.vms
        budgets = [
            plan | Candidate(_each(plan.periods, "deadline", None)) for plan in self._own_budgets()
        ]
        yield from budgets
        if budgets[0].periods:
            yield from (plan | self._pool(hrtick=True) for plan in budgets)
        unthrottled = self._pool(rt_runtime=write_duration(settings.rt_period))
        floor = max((vms[name].priority or 0 for name in self.rest), default=0)
        top = min(max(_FIFO_TOP, floor + len(self.needs)), 99)
        # As few VMs as will do: a FIFO thread that stays busy starves the host's own.
        counts = dict.fromkeys((1, min(2, len(self.needs)), len(self.needs)))
        orders = dict.fromkeys(order[:count] for count in counts for order in self._orders())
        for host, order in product([Candidate(), unthrottled], orders):
            fifo = _each(order, "class", "fifo")
            for key in ("weight", "nice", "cpus", "quota_period", "budget", "period", "deadline"):
                fifo |= _each(order, key, None)
            fifo |= {f"vms.{name}.priority": max(top - n, 1) for n, name in enumerate(order)}
            yield host | Candidate(fifo)
