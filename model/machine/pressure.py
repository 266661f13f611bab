"""What the other cores' tasks do to a core: the tables, and the arithmetic of slowed time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from hyperlag.model.machine.timers import NEVER, Flags

SPEED_BITS: Final = 30
FULL_SPEED: Final = 1073741824  # 2 ** SPEED_BITS
WHOLE: Final = 4096  # shares and multiples count in parts of this
WORST_SPREAD: Final = -1
_RECENT: Final = 16


@final
class Pace:
    """How one activity fares beside one mix of neighbours."""

    def __init__(self, speed: i64, added: i64, most: i64, own_share: i64) -> None:
        self.speed: i64 = speed
        self.added: i64 = added  # the mean delay before a stage
        self.most: i64 = most
        self.own_share: i64 = own_share  # of the loss, what would remain with no neighbour
        self.mix: int = -1


@final
class Sensitivity:
    """Paces by mix, each found when it is first needed."""

    def __init__(self, find: Callable[[int], Pace]) -> None:
        self.find: Callable[[int], Pace] = find
        self.paces: dict[int, Pace] = {}
        self.recent: list[Pace | None] = [None] * _RECENT  # by the mix's last bits, to save hashing

    def under(self, mix: int) -> Pace:
        place: i64 = mix & (_RECENT - 1)
        recent = self.recent[place]
        if recent is not None and recent.mix == mix:
            return recent
        return self._look_up(mix, place)

    def _look_up(self, mix: int, place: i64) -> Pace:
        if mix not in self.paces:
            self.paces[mix] = self.find(mix)
        pace = self.recent[place] = self.paces[mix]
        pace.mix = mix
        return pace


@final
class TaskLoad:
    """What a task does to the other cores for as long as it is its core's current one."""

    def __init__(self, key: int, weight: i64, source: i64) -> None:
        self.key: int = key  # a mix is the sum of these, and so counts the cores of each kind
        self.weight: i64 = weight  # its part of the blame
        self.source: i64 = source


@final
class PressureState:
    def __init__(self, cores: i64, sources: list[str]) -> None:
        self.sources: list[str] = sources  # who can be blamed; the first is no VM
        self.loads: list[TaskLoad | None] = [None for _ in range(cores)]
        self.mix: int = 0
        self.weight: i64 = 0
        self.last_source: i64 = 0  # of the load that ended last
        self.changed_cores: Flags = Flags()
        self.unpaced_cores: Flags = Flags()


def time_for(work: i64, carried: i64, speed: i64) -> i64:
    """How long the work takes, of whose first nanosecond `carried` / FULL_SPEED is done."""
    if speed == FULL_SPEED:
        return work
    whole = work // speed
    if whole >= NEVER >> SPEED_BITS:
        return NEVER
    return (whole << SPEED_BITS) - (carried - ((work - whole * speed) << SPEED_BITS)) // speed
