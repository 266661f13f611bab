"""The chance that some draw which bears on a job exceeds the largest of its n samples.

Each does so with probability 1 / (n + 1), whatever the distribution.
"""

from collections.abc import Callable, Iterable

from hyperlag.model.analysis.solver import Solution
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.platform.profile import COSTS, STAGES
from hyperlag.model.scenario.devices import Interrupt
from hyperlag.model.scenario.system import ResolvedInterrupt
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.theory.crowds import bundled
from hyperlag.model.theory.demand import ONCE, Arrivals, Load, NoBound, attempt, summed


def _chance(costs: Iterable[ResolvedCost | None]) -> float:
    counts = {
        cost.together or cost.name: cost.samples
        for cost in costs
        if cost and cost.samples and cost.is_open_ended
    }
    return sum(1 / (count + 1) for count in counts.values())


def _draws(arrivals: Arrivals | NoBound, line: ResolvedInterrupt | None) -> Arrivals:
    """Of Poisson arrivals it is the mean number that counts."""
    given = line.given if line else None
    if isinstance(given, Interrupt) and given.arrival == "poisson" and given.interval:
        return Arrivals(given.interval, given.interval, given.burst)
    return ONCE if isinstance(arrivals, NoBound) else arrivals


def _of_rivals(solution: Solution, task: ResolvedTask, window: int) -> float:
    guests = solution.guests
    topology, workload, system = guests.topology, guests.workload, guests.system
    chances = guests.once(
        "sampled tasks",
        None,
        lambda: {n: chance for n, t in system.tasks.items() if (chance := _chance(t.work))},
    )
    if not chances:
        return 0
    others = {vcpu.vm for vcpu in topology.vcpus_on(topology.cores[task.vm])} - {task.vm}
    rivals = [*guests.split(task)[0], *(t for vm in sorted(others) for t in topology.tasks_of[vm])]
    # A sender that overruns brings its next messages closer together.
    known = {each.name for each in (task, *rivals)}
    for each in (senders := [task, *rivals]):
        back_ends = [s.sender.name for s in topology.releasing(each.name) if s.sender]
        for sender in sorted({*each.senders, *back_ends} - known):
            known.add(sender)
            senders.append(system.tasks[sender])

    def jobs(rival: ResolvedTask) -> int:
        line, reach = system.lines.get(rival.releaser or ""), solution.bound(rival.name)
        arrivals = _draws(attempt(workload.arrivals, rival), line)
        return arrivals.count(window + (window if reach is None else reach))

    return sum(chances[rival.name] * jobs(rival) for rival in senders[1:] if rival.name in chances)


def _of_interrupts(
    solution: Solution, cores: frozenset[int], bounded: bool
) -> list[tuple[float, Callable[[int], int]]]:
    """Each chance, with the most interrupts in a window that run it."""
    topology, workload = solution.guests.topology, solution.guests.workload
    names = {cost.name for cost in workload.assumptions.consulted}
    if not bounded:  # the search may have given up before it looked these up
        names |= {"idle_exit", "task_switch", *STAGES}
    names = {name for name in names if not name.startswith(("frame_", "back_end"))}
    path = [workload.system.costs[name] for name in COSTS if name in names]
    groups: dict[float, list[Load]] = {}
    for source in dict.fromkeys([*topology.bound_for(cores), *topology.landing_on(cores)]):
        line = source.line
        if chance := _chance([*path, source.handler, line.capture if line else None]):
            arrivals = _draws(attempt(workload.due_times, source), line)
            groups.setdefault(chance, []).append(Load("", arrivals, 1))
    return [(chance, summed(bundled(loads))) for chance, loads in groups.items()]


def beyond_samples(solution: Solution, task: ResolvedTask | None, window: int) -> float:
    """Without a task, for an interrupt on any core."""
    topology = solution.guests.topology
    cores, bounded, of_work = frozenset(range(topology.system.scenario.platform.cores)), True, 0.0
    if task:
        cores, bounded = topology.cores[task.vm], solution.bound(task.name) is not None
        of_work = _chance(task.work) + _of_rivals(solution, task, window)
    interrupts = solution.guests.once(
        "sampled interrupts", (cores, bounded), lambda: _of_interrupts(solution, cores, bounded)
    )
    return (
        of_work
        + sum(chance * count(window) for chance, count in interrupts)
        + sum(_chance([s.length]) * len(cores) * 2 * window / s.every for s in topology.stalls)
    )
