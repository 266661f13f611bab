"""Earliest deadline first, for hosts and guests."""

from mypy_extensions import i64

from hyperlag.model.machine.policies.base import Unit
from hyperlag.model.machine.policies.ranked import RankedPolicy
from hyperlag.model.machine.timers import NEVER


class EarliestDeadline(RankedPolicy):
    """Deadlines have no ceiling to rise to, so a unit in any section is not preempted."""

    def rank_of(self, unit: Unit) -> i64:
        return unit.deadline if unit.ceiling == -NEVER else -NEVER
