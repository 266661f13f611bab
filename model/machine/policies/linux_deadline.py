"""SCHED_DEADLINE's hard constant-bandwidth server. A unit's `remaining` may go negative."""

from __future__ import annotations

from mypy_extensions import i64

from hyperlag.model.machine.policies.base import Unit


def next_period(unit: Unit) -> i64:
    """When a throttled thread is replenished."""
    return unit.deadline - unit.relative_deadline + unit.period


def admit_wake_up(unit: Unit, now: i64) -> None:
    """Set the runtime and deadline so that the thread cannot exceed its bandwidth.

    If it must wait for its next period, it is left with no runtime.
    """
    constrained = unit.relative_deadline < unit.period
    if unit.deadline < now:
        if constrained and now < next_period(unit):
            unit.remaining = 0
        else:
            _renew(unit, now)
        return
    # Unbounded integers: both factors can reach 2^32.
    allowance = int(unit.budget) * int(unit.deadline - now)
    if int(unit.remaining) * int(unit.relative_deadline) > allowance:
        if constrained:
            unit.remaining = allowance // int(unit.relative_deadline)
        else:
            _renew(unit, now)


def replenish(unit: Unit, now: i64) -> None:
    """An overrun is repaid out of the following periods."""
    periods = -unit.remaining // unit.budget + 1
    unit.deadline += periods * unit.period
    unit.remaining += periods * unit.budget
    if unit.deadline < now:
        _renew(unit, now)


def _renew(unit: Unit, now: i64) -> None:
    unit.deadline = now + unit.relative_deadline
    unit.remaining = unit.budget
