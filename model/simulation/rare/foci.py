"""Which jobs of a long run the windows are laid around.

One job in thousands may be the only one that meets a slow rival. So the jobs are sorted into
classes, in several ways, and each class is visited however small it is.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hyperlag.model.base.distributions import Floats
from hyperlag.model.simulation.clocks import Timing
from hyperlag.model.simulation.rare.densities import Indices
from hyperlag.model.simulation.streams import Integers

_MOST_PHASES, _SLOW_CLOCKS = 32, 3
_DEFENSIVE_SHARE = 0.35


@dataclass(frozen=True)
class Foci:
    """`count` instants, spread evenly over `length` from `first` on."""

    timing: Timing
    first: int
    length: int
    count: int
    keep_phase: bool
    """False if any instant up to the next serves as well."""
    repeats: bool
    """False if the clocks drift, so that this is only a stretch of their hyperperiod."""
    reach: tuple[int, int]
    """How long before and after a focus a release counts as near."""

    @cached_property
    def classes(self) -> list[Indices]:
        """Each focus's class: by the releases near it, by each slow clock's last, and by phase."""
        step, (before, after) = self.length / self.count, self.reach
        instants = self.first + np.rint(step * np.arange(self.count)).astype(np.int64)
        clocks = {(c.period, c.offset) for c in self.timing.clocks if c.period and c.steady}
        slow = sorted((clock for clock in clocks if clock[0] > before + after), reverse=True)
        rarity = np.zeros(self.count)
        ways: list[Floats] = []
        for period, offset in slow:
            age = (instants + after - offset) % period
            rarity += (age <= before + after) * math.log2(period / (before + after))
            if len(ways) < _SLOW_CLOCKS:
                ways.append(np.ceil(np.log(np.maximum(age / (before + after), 1)) / math.log(3)))
        phases = np.arange(self.count) * (self.count <= _MOST_PHASES)
        return [np.unique(way, return_inverse=True)[1] for way in (np.ceil(rarity), *ways, phases)]

    def _spread(self, masses: Floats | None) -> Floats:
        """By focus: its class's part of `masses`, or else a part like every other class's."""
        ways = []
        for classes in self.classes:
            sizes = np.bincount(classes)
            shares = np.ones(len(sizes)) if masses is None else np.bincount(classes, masses)
            ways.append((shares / shares.sum() / sizes)[classes])
        return np.average(ways, axis=0, weights=[2] + [1] * (len(ways) - 1))

    def draw(
        self, seen: tuple[Indices, Floats] | None, count: int, random: np.random.Generator
    ) -> tuple[Indices, Floats]:
        """Foci and their weights. `seen` holds the foci of long responses, with their shares."""
        chances = self._spread(None)
        if seen is not None:
            learnt = self._spread(np.bincount(*seen, self.count).astype(float))
            chances = _DEFENSIVE_SHARE * chances + (1 - _DEFENSIVE_SHARE) * learnt
        # Evenly spaced along the classes, so that none with a fair share is passed over.
        order = np.lexsort((random.random(self.count), *self.classes[::-1]))
        places = (np.arange(count) + random.random()) / count
        chosen = order[
            np.minimum(np.searchsorted(np.cumsum(chances[order]), places), self.count - 1)
        ]
        return chosen, 1 / (self.count * chances[chosen])

    def instants(self, chosen: Indices, past: int, random: np.random.Generator) -> Integers:
        """Late enough for the machine to have settled, and far enough apart to differ."""
        step, count = self.length // self.count, len(chosen)
        if self.keep_phase:
            within = chosen * step
        else:
            within = ((chosen + random.random(count)) * self.length / self.count).astype(np.int64)
        if not self.repeats:
            return self.first + within + max(-((self.first - 2 * past) // step), 0) * step
        cycles = max(count * max(past, step) // self.length, 1)
        settled = -(-settling(self.timing, step, past) // self.length)
        rounds = settled + random.permutation(max(count, cycles))[:count] % cycles
        return self.first + within + rounds * self.length


def settling(timing: Timing, step: int, past: int) -> int:
    return timing.start + min(10 * timing.longest, timing.longest + 1000 * step) + 4 * past
