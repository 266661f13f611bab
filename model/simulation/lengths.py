"""How long to run, and in how many phasings, within a budget of work."""

from dataclasses import dataclass
from functools import cached_property

from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.scenario.system import System
from hyperlag.model.simulation.clocks import Timing
from hyperlag.model.simulation.size import event_rate

MOST_PHASINGS = 64
FEWEST_PHASINGS = 8
STALLS_TO_SEE = 10
"""A run that expects fewer stalls of a source than this says too little about them."""
_PERIODS_PER_PHASING = 20
_RESPONSES_PER_PHASING = 50

# Work is counted in events, each of which takes a few microseconds.
_EVENTS_PER_PART = 40  # to build a task, a line or a core
_FREE_EVENTS = 60_000
_MOST_UNASKED_EVENTS = 600_000


@dataclass(frozen=True)
class Lengths:
    system: System
    timing: Timing

    @cached_property
    def _rate(self) -> float:
        return max(event_rate(self.system), 1e-7)  # schedulers switch even where nothing recurs

    def events(self, length: int) -> float:
        """The work of one run."""
        system = self.system
        parts = len(system.tasks) + len(system.lines) + system.scenario.platform.cores
        return self._rate * length + _EVENTS_PER_PART * parts

    @property
    def _affordable(self) -> int:
        """The longest that each run may get unless the user asks for more."""
        runs = FEWEST_PHASINGS if self.timing.drawn else 1
        return min(round(_MOST_UNASKED_EVENTS / self._rate / runs), LONGEST_TIME)

    @property
    def drifts(self) -> bool:
        """Whether clocks of known phase take too long to repeat for a run to show it all."""
        return self.timing.hyperperiod > max(self._affordable // 2, self.timing.longest)

    @property
    def sufficient(self) -> int:
        """The shortest run that shows every deadline, and each meeting of the known clocks."""
        timing = self.timing
        slowest = max((cycle.period for cycle in timing.cycles), default=0)
        repeat = 0 if self.drifts else timing.hyperperiod
        return timing.start + max(repeat, timing.longest, slowest) + timing.longest

    @property
    def for_stalls(self) -> int:
        return STALLS_TO_SEE * max((stall.every for stall in self.system.costs.stalls), default=0)

    @cached_property
    def duration(self) -> int:
        """The least that the drawn phasings take together."""
        scenario = self.system.scenario
        if "duration" in scenario.model_fields_set:
            return scenario.duration
        limit = min(round(_MOST_UNASKED_EVENTS / self._rate), LONGEST_TIME)
        wanted = max(self.sufficient, 10 * self.timing.longest, 3 * self.for_stalls)
        return max(scenario.duration, min(wanted, limit))

    def phasings(self, queued: int = 0) -> tuple[int, int]:
        """How many phasings to draw, and the length of each.

        Each starts with empty queues. So if one has shown a response of `queued` among jobs that
        wait for their predecessors, they must be far longer than that.
        """
        timing, duration = self.timing, self.duration
        if not timing.drawn:
            return 1, duration
        budget = max(self._rate * duration, _FREE_EVENTS)
        wanted = max(_PERIODS_PER_PHASING * timing.longest, _RESPONSES_PER_PHASING * queued)
        wanted = min(wanted, round(budget / self._rate / FEWEST_PHASINGS))
        length = max(wanted, self.sufficient, -(-duration // MOST_PHASINGS))
        # Whole cycles, so that no part of one weighs more than another.
        cycle = max([timing.longest, *(cycle.period for cycle in timing.cycles)])
        length = min(-(-length // cycle) * cycle, duration)
        count = min(int(budget / self.events(length)), MOST_PHASINGS)
        return max(count, FEWEST_PHASINGS, -(-duration // length)), length

    @property
    def trial(self) -> int:
        """How long a constructed phasing runs once all its clocks have started."""
        return min(3 * self.timing.longest, self.duration)

    def trials(self, most: int) -> int:
        """As many of `most` constructed phasings as the budget allows."""
        allowed = most * _FREE_EVENTS / 100 / self.events(self.timing.start + self.trial)
        return max(min(most, int(allowed)), 2)
