"""Fixed priorities, for hosts and guests."""

from mypy_extensions import i64

from hyperlag.model.machine.policies.base import Unit
from hyperlag.model.machine.policies.ranked import RankedPolicy


class FixedPriority(RankedPolicy):
    """A unit in a section runs at the section's ceiling, from the moment that it enters."""

    def rank_of(self, unit: Unit) -> i64:
        return -unit.ceiling if unit.ceiling > unit.priority else -unit.priority
