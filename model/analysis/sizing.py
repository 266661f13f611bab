"""The least budget, the cheapest period, and how much longer a task's jobs may get.

Each keeps the margins that a verdict needs.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import replace

from hyperlag.model.analysis.assumptions import STALL_RISK, Assumptions, SupplyModel
from hyperlag.model.analysis.requirements import holds, unmet
from hyperlag.model.analysis.results import SizedReservation
from hyperlag.model.analysis.solver import Solution, solve
from hyperlag.model.analysis.topology import Topology
from hyperlag.model.base.distributions import constant
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System, resolve

RESOLUTION = 1000
_SHORTEST_PERIOD = 10_000
_ROUND_NUMBERS = (10, 20, 30, 50)
_STEPS_PER_PERIOD = 500


def _first(low: int, high: int, step: int, passes: Callable[[int], bool]) -> int | None:
    """The least of `high` and the multiples of `step` from `low` up, for a monotone test."""
    if low > high or not passes(high):
        return None
    candidates = range(-(-low // step) * step, high, step)
    index = bisect_left(candidates, True, key=passes)
    return candidates[index] if index < len(candidates) else high


def takes_budget(system: System, vm: str) -> bool:
    return system.scheduler_of(vm).takes_budget


def _checked(scenario: Scenario, vm: str, profile: Profile | None) -> System:
    system = resolve(scenario, profile)
    if vm not in system.vms:
        raise InputError(f'{scenario.where}: no VM "{vm}"; {suggest(vm, system.vms)}')
    if not takes_budget(system, vm):
        raise InputError(
            f"{scenario.where}: vms.{vm}: {system.scheduler_of(vm).name} scheduling has no budget "
            "to size; choose fp, edf, rtds, hellfire or Linux's deadline class"
        )
    return system


def _serves(solution: Solution, vm: str) -> bool:
    """Whether the VM's tasks and interrupts, and the chains through it, meet their requirements."""
    system = solution.guests.system
    return all(holds(solution, each) for each in system.requirements if vm in system.vms_of(each))


def budget_for(
    system: System,
    vm: str,
    period: int,
    assumptions: Assumptions,
    step: int,
    most: int | None = None,
) -> int | None:
    scheduler = system.scheduler_of(vm)
    if quantum := scheduler.budget_quantum():
        step = quantum
    if (quantum and period % quantum) or period < scheduler.least_period:
        return None

    def suffices(budget: int) -> bool:
        changes = {"budget": budget, "period": period, "deadline": period}
        vms = system.vms | {vm: system.vms[vm].model_copy(update=changes)}
        return _serves(solve(Topology(replace(system, vms=vms)), assumptions.with_margins()), vm)

    most = period if most is None else most // step * step
    return _first(scheduler.least_budget, most, step, suffices)


def _round_periods(system: System, vm: str) -> list[int]:
    """Round numbers, and the tasks' own periods, up to the shortest deadline."""
    tasks = [task for task in system.tasks.values() if task.vm == vm]
    longest = min((task.deadline for task in tasks if task.deadline), default=0)
    if quantum := system.scheduler_of(vm).budget_quantum():
        return [count * quantum for count in range(1, min(longest // quantum, 32) + 1)]
    periods = {number * 10**power for number in _ROUND_NUMBERS for power in range(16)}
    periods |= {task.period for task in tasks if task.period}
    return [p for p in periods if max(_SHORTEST_PERIOD, longest // 200) <= p <= longest]


def period_for(
    system: System, vm: str, assumptions: Assumptions, periods: Iterable[int] | None = None
) -> SizedReservation | None:
    best: SizedReservation | None = None
    # The longest first: of equal bandwidths it switches least, and it prunes the others.
    for period in sorted(_round_periods(system, vm) if periods is None else periods, reverse=True):
        most = None if best is None else (best.budget_ns * period - 1) // best.period_ns
        step = RESOLUTION * max(1, period // (_STEPS_PER_PERIOD * RESOLUTION))
        if budget := budget_for(system, vm, period, assumptions, step, most):
            best = SizedReservation(budget, period)
    return best


def slack_for(
    system: System, name: str, assumptions: Assumptions, step: int = RESOLUTION
) -> int | None:
    assumptions = assumptions.with_margins()
    task, present = system.tasks[name], solve(Topology(system), assumptions)

    before, bound = unmet(present), present.response(name)
    if task.deadline is None or bound is None or not present.meets(name, either_way=True):
        return None

    def breaks(extra: int) -> bool:
        longer = replace(task, work=(*task.work, ResolvedCost("slack", constant(extra))))
        changed = replace(system, tasks=system.tasks | {name: longer})
        return not unmet(solve(Topology(changed), assumptions)) <= before

    first = _first(step, ((task.deadline - bound) // step + 1) * step, step, breaks)
    return 0 if first is None else first - step


def least_budget(
    scenario: Scenario,
    vm: str,
    period_ns: int,
    profile: Profile | None = None,
    *,
    supply: SupplyModel = "periodic",
    resolution: int = RESOLUTION,
) -> int | None:
    """The least multiple of `resolution` with which the VM meets its deadlines, if any does."""
    system = _checked(scenario, vm, profile)
    return budget_for(system, vm, period_ns, Assumptions(supply, STALL_RISK), resolution)
