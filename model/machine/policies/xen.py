"""What Xen's credit, credit2 and RTDS schedulers have in common.

In Xen a wake-up only queues the vCPU and perhaps tickles a core. A vCPU that nobody was tickled
for waits until a core calls the scheduler for a reason of its own.
"""

from __future__ import annotations

from mypy_extensions import i64

from hyperlag.model.machine.arithmetic import larger
from hyperlag.model.machine.policies.base import Policy, Processor, Unit


class XenPolicy(Policy):
    def __init__(self, timer_slop: i64) -> None:
        super().__init__()
        self.timer_slop: i64 = timer_slop

    def run_for(self, processor: Processor, length: i64, now: i64) -> None:
        """Xen never sets the hardware timer for less than the slop, so a short turn overruns."""
        processor.until = now + larger(length, self.timer_slop)

    def take_turn(self, processor: Processor, length: i64, now: i64) -> None:
        """The next turn is timed from a call that came late, so turns drift against any period."""
        self.run_for(processor, length, now)
        processor.until += self.timer_latency


def is_idle(processor: Processor) -> bool:
    """A tickled core stops counting as idle at once, so two wakers do not pick the same one."""
    return processor.unit is None and not processor.tickled


def idle_processor(unit: Unit) -> Processor | None:
    """An idle core that the unit may use; its last, for choice."""
    return unit.last if is_idle(unit.last) else idle_after(unit, unit.last.index)


def idle_after(unit: Unit, index: i64) -> Processor | None:
    """The next idle core that the unit may use, going round from the one of that index."""
    first: Processor | None = None
    for processor in unit.allowed:
        if is_idle(processor):
            if processor.index > index:
                return processor
            if first is None:
                first = processor
    return first


def next_multiple(period: i64, now: i64) -> i64:
    """Strictly after now."""
    return (now // period + 1) * period


def divide_up(dividend: i64, divisor: i64) -> i64:
    return (dividend + divisor - 1) // divisor
