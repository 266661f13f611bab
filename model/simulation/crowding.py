"""Arrivals that come by chance, brought together at one instant.

Ordinary runs seldom draw that, however many offsets they try, so a verdict that rests on
simulation needs runs that are made to.
"""

import math

import numpy as np

from hyperlag.model.base.distributions import Distribution, Floats
from hyperlag.model.machine.draws import Draws
from hyperlag.model.scenario.devices import Interrupt
from hyperlag.model.scenario.system import System
from hyperlag.model.scenario.workload import task_key
from hyperlag.model.simulation.clocks import awaited_roots, device_key
from hyperlag.model.simulation.streams import ArrivalLaw, Batches, Integers, whole

RISK = 1e-9
"""Random gaps are as short as they are with this probability."""
_CHANCES = np.union1d(np.geomspace(1e-12, 0.01, 100), np.linspace(0, 1, 101))
_RATES = np.geomspace(1e-3, 1e10, 60)


def _shortest_sums(gap: Distribution, counts: Integers) -> Floats:
    """Chernoff's lower bound on the sum of each number of draws."""
    excess = gap.quantile(_CHANCES[:-1]) - gap.minimum
    rates = _RATES / max(gap.expectation - gap.minimum, 1)
    transform = np.exp(-np.outer(rates, excess)) @ np.diff(_CHANCES)
    sums = (math.log(RISK) - np.outer(counts, np.log(np.maximum(transform, 1e-300)))) / rates
    return np.asarray(counts * gap.minimum + np.maximum(sums.max(axis=1), 0))


def crowded_arrivals(law: ArrivalLaw, instant: int) -> tuple[int, Draws]:
    """As `streams.arrivals`. Jitter takes each arrival as near to the instant as it can, and
    random gaps start there."""
    done = last = 0

    def make(count: int) -> Integers:
        nonlocal done, last
        counts = np.arange(done, done := done + max(1, count // law.burst))
        starts = law.offset + law.gap * counts.astype(float)
        if law.extra_gap is not None:
            starts += _shortest_sums(law.extra_gap, counts)
            starts += 0 if law.extra_gap.is_constant else max(instant - law.offset, 0)
        starts += np.clip(instant - starts, 0, law.jitter)
        events = (whole(starts)[:, None] + law.burst_gap * np.arange(law.burst)).ravel()
        times = np.maximum.accumulate(np.append(last, events))
        last = int(times[-1])
        return np.diff(times)

    draws = Draws([], Batches(law, make))
    return draws.next(), draws


def jitters(system: System) -> dict[str, int]:
    """Of each source that chance moves, by the path of its offset."""
    found = {
        f"{task_key(name)}.offset": given.jitter
        for name, task in system.tasks.items()
        if (given := task.given).jitter
        or given.sleep
        or (given.extra_gap and not given.extra_gap.is_constant)
    }
    for name, line in system.lines.items():
        device = line.given
        if device.jitter or (isinstance(device, Interrupt) and device.arrival == "poisson"):
            found[f"{device_key(system, name)}.offset"] = device.jitter
    return found


def aimed_offsets(system: System, movable: dict[str, int | None], instant: int) -> dict[str, int]:
    """`movable` has the periods of the clocks whose offsets are unknown. Those with jitter are
    put where a late release meets the instant, and a task that sleeps wakes there."""
    offsets = {
        key: (instant - jitter) % period
        for key, jitter in jitters(system).items()
        if jitter and (period := movable.get(key))
    }
    sleepers = (f"{task_key(name)}.offset" for name, t in system.tasks.items() if t.given.sleep)
    return offsets | dict.fromkeys(set(sleepers) - awaited_roots(system), instant)
