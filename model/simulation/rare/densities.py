"""The other laws under which a source's uniform numbers may be drawn.

The unit interval is cut into bins that grow ever narrower towards 1, and a density is constant in
each. Within a bin a number is uniform, so a draw still follows its own quantile function exactly.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from hyperlag.model.base.distributions import Floats

Indices = NDArray[np.intp]

_STEPS_PER_BIN = 25
_TAILS = ndtr(-np.arange(-300, 776) / 100)  # by normal scores, down to 5e-15
BINS = len(_TAILS) // _STEPS_PER_BIN + 1
DEEPEST = 1e-15
"""A uniform number cannot come closer to 1 than about a tenth of this."""
_DIVERGENCES = np.geomspace(0.002, 30, 33)
_CAPS = (0, 5e-3, 2e-4, 3e-6)
"""A heavy tail has no exponential tilt, so a tilt may stop growing at one of these exceedances."""
PLAIN_TILTS = 2 * len(_DIVERGENCES)
"""How many of the `choices` are tilts without a cap. They come first."""
_JUMP_CHANCES = np.array([0.003, 0.01, 0.03, 0.08, 0.2, 0.45, 0.75, 0.95])


@dataclass(frozen=True)
class Densities:
    """Each is given as the logarithm of its ratio to the true density, by bin."""

    edges: tuple[float, ...]
    """The exceedance at the start of each bin. They fall from 1."""
    times: tuple[float, ...]
    """What a draw in each bin adds to the load."""

    @cached_property
    def chances(self) -> Floats:
        return -np.diff(self.edges, append=0)

    @cached_property
    def far(self) -> Floats:
        """The ratio, not its logarithm, of a density that visits every depth of the tail alike."""
        visited = np.array(self.edges) <= max(0.1, self.edges[-1])
        return np.asarray(visited / visited.sum() / self.chances)

    def normalised(self, logs: Floats) -> Floats:
        logs = logs - logs.max(axis=-1, keepdims=True)
        return np.asarray(logs - np.log(np.exp(logs) @ self.chances)[..., None])

    @cached_property
    def _tilts(self) -> Floats:
        """exp(theta * time), by cap and then by Kullback-Leibler divergence. The first fall."""
        times, edges = np.array(self.times), np.array(self.edges)
        capped = [np.minimum(times, times[edges >= cap][-1]) for cap in _CAPS]
        shapes = np.array([-times, *capped])
        shapes = (shapes / np.maximum(np.ptp(shapes, axis=1), 1)[:, None])[:, None]
        low = np.full((len(shapes), len(_DIVERGENCES), 1), -4.0)
        for step in 16 / 2 ** np.arange(1, 13):
            logs = self.normalised(np.exp(low + step) * shapes)
            low += step * ((np.exp(logs) * logs) @ self.chances < _DIVERGENCES)[..., None]
        # A floor keeps one stray draw from ruling a density out.
        return np.maximum(self.normalised(np.exp(low) * shapes), -30)

    def tilt(self, divergence: float, cap: int) -> Floats:
        nearest = np.abs(np.log(_DIVERGENCES / divergence)).argmin()
        return np.asarray(self._tilts[1 + cap % len(_CAPS), nearest])

    @cached_property
    def choices(self) -> Floats:
        """Tilts, for many draws that are all somewhat long; and jumps, for one that is far out."""
        edges = np.array(self.edges)
        beyond = np.exp(self.normalised(2 * np.minimum(np.log(edges[:, None] / edges), 0)))
        chances = _JUMP_CHANCES[:, None, None]
        jumps = np.log(1 - chances + chances * beyond)
        return np.vstack([*self._tilts, *jumps])

    def draw(
        self, logs: Floats, rows: Indices, random: np.random.Generator
    ) -> tuple[Indices, Floats]:
        """A bin and a uniform number under each of these `rows` of `logs`."""
        count = len(self.edges)
        totals = np.cumsum(np.exp(logs[:, :count]) * self.chances, axis=1)
        ladder = totals / totals[:, -1:] + np.arange(len(logs))[:, None]
        found = np.searchsorted(ladder.ravel(), rows + random.random(len(rows)), side="right")
        bins = np.minimum(found - rows * count, count - 1)
        tails = np.array(self.edges)[bins] - self.chances[bins] * random.random(len(rows))
        return bins, 1 - np.maximum(tails, 2.0**-53)


_shared = lru_cache(maxsize=512)(Densities)


def densities_for(time: Callable[[Floats], NDArray[np.number]]) -> Densities:
    """Bins end where `time` of a uniform number rises most, so that a table's rows get one each."""
    rises = np.diff(time(1 - _TAILS)).reshape(-1, _STEPS_PER_BIN)
    stepped = rises.max(axis=1) > rises.sum(axis=1) / 4
    places = np.arange(len(rises)) * _STEPS_PER_BIN + stepped * rises.argmax(axis=1)
    edges = np.append(1, _TAILS[places[rises.any(axis=1)]])
    middles = 1 - (edges + np.append(edges[1:], 0)) / 2
    return _shared(tuple(edges.tolist()), tuple(time(middles).astype(float).tolist()))
