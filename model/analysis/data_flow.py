"""Bounds on the age of data, and on reaction, in a chain of tasks that share values.

Each task may read just before the one ahead of it writes (Davare et al., DAC 2007). The bounds ask
only how far apart a task's releases can be, so they hold at any phasing, and while it drifts.
"""

from itertools import pairwise

from hyperlag.model.analysis.solver import Solution
from hyperlag.model.analysis.windows import longest_gap, may_lose_jobs, window_bound
from hyperlag.model.scenario.devices import Chain
from hyperlag.model.scenario.workload import ResolvedTask
from hyperlag.model.theory.demand import NoBound


def _to_write(solution: Solution, chain: Chain, task: ResolvedTask) -> int:
    """From the release of a job that completes."""
    if (span := solution.bound(task.name)) is None:
        raise NoBound(f'"{task.name}" has no bound')
    if task.deadline and task.given.overrun == "abort":
        span = min(span, task.deadline)
    if task.deadline and chain.communication == "let":
        return max(span + task.counted_jitter, task.deadline)
    return span


def _between_writers(solution: Solution, task: ResolvedTask) -> int:
    """From one release to the next whose job completes."""
    lost, window = 0, task.given.max_misses
    if may_lose_jobs(solution, task):
        lost = window_bound(solution, task, window.in_any, either_way=False) if window else 0
        if window is None or lost == window.in_any:
            raise NoBound(f'any number of jobs of "{task.name}" can be dropped or aborted in a row')
    return (lost + 1) * longest_gap(solution, task)


def _links(solution: Solution, chain: Chain) -> list[tuple[ResolvedTask, ResolvedTask]]:
    """Each writer with its reader, except where the write itself releases the reader."""
    tasks = [solution.guests.system.tasks[name] for name in chain.tasks]
    return [
        (writer, reader)
        for writer, reader in pairwise(tasks)
        if chain.communication == "let"
        or reader.senders != (writer.name,)
        or may_lose_jobs(solution, reader)
    ]


def _work(solution: Solution, chain: Chain) -> int:
    tasks = solution.guests.system.tasks
    return sum(_to_write(solution, chain, tasks[name]) for name in chain.tasks)


def reaction_bound(solution: Solution, name: str) -> int:
    """Forwards from a read: the data waits for each reader's next job."""
    system = solution.guests.system
    chain = system.scenario.chains[name]
    readers = [system.tasks[chain.tasks[0]], *(reader for _, reader in _links(solution, chain))]
    return _work(solution, chain) + sum(_between_writers(solution, task) for task in readers)


def age_bound(solution: Solution, name: str) -> int:
    """Backwards from the last write: a value is read until its writer's next job has written."""
    chain = solution.guests.system.scenario.chains[name]
    writers = [writer for writer, _ in _links(solution, chain)]
    return _work(solution, chain) + sum(_between_writers(solution, task) for task in writers)
