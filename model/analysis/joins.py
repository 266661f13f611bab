"""Chains through a task that waits for several others, where the slowest of those sets the pace.

The n-th job of such a task follows the n-th of every task before it. So all that matters is how
far apart the n-th releases of the timers and devices at the roots can be.
"""

from collections.abc import Callable
from graphlib import TopologicalSorter
from itertools import pairwise

from hyperlag.model.analysis.topology import Topology
from hyperlag.model.scenario.devices import Interrupt
from hyperlag.model.scenario.system import System
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.theory.demand import NoBound


def has_join(system: System, chain: tuple[str, ...]) -> bool:
    return any(len(system.tasks[name].senders) > 1 for name in chain[1:])


def awaited(system: System, chain: tuple[str, ...]) -> list[str]:
    """The chain's last task and all that come before it, senders first."""
    return list(TopologicalSorter(system.before(chain[-1:])).static_order())


def _release_window(topology: Topology, root: ResolvedTask) -> tuple[int, int]:
    """The earliest and the latest that its n-th job is due, less n periods."""
    source = topology.system.lines[root.releaser].given if root.releaser else root.given
    irregular = isinstance(source, Interrupt) and (source.arrival != "periodic" or source.burst > 1)
    if root.period is None or root.given.extra_gap or irregular:
        raise NoBound(f'it waits for "{root.name}", which keeps no fixed phase to the others')
    offset = topology.known_offset(source)
    return (0, root.period + root.jitter) if offset is None else (offset, offset + root.jitter)


def latency(topology: Topology, chain: tuple[str, ...], bound: Callable[[str], int]) -> int:
    """From the first task's release to the last one's end. `bound` counts from a job's arrival."""
    system = topology.system
    head = system.tasks[chain[0]]
    if not has_join(system, chain):
        return head.counted_jitter + sum(map(bound, chain))
    tasks = [system.tasks[name] for name in awaited(system, chain)]
    if early := next((task for task in tasks if task.given.initial and task.releaser), None):
        raise NoBound(f'it waits for "{early.name}", whose initial job puts it out of step')
    roots = [task for task in tasks if not task.senders]
    if len({root.period for root in roots}) > 1:
        raise NoBound("the tasks that it waits for have different periods")
    if len(roots) == 1:
        windows = {roots[0].name: (-head.counted_jitter, 0)}
    else:
        windows = {root.name: _release_window(topology, root) for root in roots}
    earliest: dict[str, int] = {}
    end: dict[str, int] = {}
    for task in tasks:
        if task.senders:
            earliest[task.name] = max(earliest[sender] for sender in task.senders)
            due = max(end[sender] for sender in task.senders)
        else:
            earliest[task.name], due = windows[task.name]
        end[task.name] = due + bound(task.name)
    # Its own tasks need no allowance for phase, as they follow the first directly.
    elapsed = head.counted_jitter + bound(head.name)
    for before, name in pairwise(chain):
        others = [end[s] - earliest[head.name] for s in system.tasks[name].senders if s != before]
        elapsed = max([elapsed, *others]) + bound(name)
    return elapsed
