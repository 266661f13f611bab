"""A task that waits for several others: its n-th job is due once each has finished its n-th."""

from __future__ import annotations

from mypy_extensions import i64

from hyperlag.model.machine import jobs
from hyperlag.model.machine.outcomes import JOINED
from hyperlag.model.machine.state import Agenda, JoinInput


def add_result(agenda: Agenda, entry: JoinInput, chain_start: i64) -> i64:
    """An awaited job has finished. Return the number of the job that will use it, or -1."""
    if len(entry.waiting) == entry.capacity:
        for chain in entry.chains:
            chain.lose(chain_start)
        return -1
    task = entry.task
    entry.waiting.append(chain_start)
    number = task.outcomes.released + len(entry.waiting) - 1
    for other in task.inputs:
        if not other.waiting:
            return number
    agenda.joined += 1
    key = JOINED + agenda.joined
    for other in task.inputs:
        start: i64 = other.waiting.pop(0)
        for chain in other.chains:
            chain.pass_join(start, key)
    jobs.arrive(agenda, task, key)
    return number


def hear(agenda: Agenda, entry: JoinInput, number: i64) -> None:
    """The guest has heard of this result. A job may start once it has heard of all of its own."""
    if number > entry.heard:
        entry.heard = number
    latest = entry.heard
    for other in entry.task.inputs:
        if other.heard < latest:
            latest = other.heard
    jobs.release(agenda, entry.task, latest)


def close(agenda: Agenda, entry: JoinInput) -> None:
    """The run is over: a chain can be late while its result still waits for the others."""
    for chain_start in entry.waiting:
        for chain in entry.chains:
            chain.close(chain_start, agenda.now)
