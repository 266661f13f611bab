"""How the rare miss happens: its causes, and the exceedance curve around it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hyperlag.model.simulation.rare.proposal import Likelihoods, first_component
from hyperlag.model.simulation.rare.sampler import Sampler, WeightedResponses
from hyperlag.model.simulation.rare.sources import RandomSource

LOWEST_SHOWN = 1e-12
_POINTS = 160
_FEWEST_EFFECTIVE = 5
_ALONE = 0.75
"""A source that makes this much of a miss's rarity is its only cause."""
_NAMED = 3
_LEAST_SHARE = 0.005


@dataclass(frozen=True)
class MissCause:
    description: str
    sources: tuple[str, ...]
    """The draws that are unusual in such a miss, the most unusual first."""
    share: float
    """Of all misses."""


@dataclass(frozen=True)
class ExceedanceCurve:
    """The probability that a response is longer than each time. A dropped job exceeds them all."""

    times_ns: tuple[int, ...]
    probabilities: tuple[float, ...]

    def time_at(self, probability: float) -> int | None:
        """The first that is exceeded no more often than this; None if the curve ends before."""
        pairs = zip(self.times_ns, self.probabilities, strict=True)
        return next((time for time, chance in pairs if chance <= probability), None)


def _named(source: RandomSource) -> str:
    if source.densities is None:
        return f"arrivals of {_owner(source.name)}"
    owner, _, label = source.name.rpartition("/")
    words = {"work": "cost", "gap": "gaps", "pressure": "interference"}
    return (
        f"{'length' if label.startswith('stall ') else words.get(label, label)} of {_owner(owner)}"
    )


def _owner(name: str) -> str:
    core, _, stall = name.partition("/stall ")
    return f"stall {stall} on {core}" if stall else name.removeprefix("path/")


def _described(names: Sequence[str]) -> str:
    if len(names) < 2:
        return f"the {names[0]} alone" if names else "ordinary draws"
    listed = [f"the {name}" for name in names[:_NAMED]]
    listed += [f"{len(names) - _NAMED} more"] * (len(names) > _NAMED)
    return f"{', '.join(listed[:-1])} and {listed[-1]} together"


def causes_of(sampler: Sampler) -> tuple[MissCause, ...]:
    """Each miss is put down to the sources whose draws make it rare."""
    last = sampler.rounds[-1]
    late = np.flatnonzero(last.misses)
    shares, counts = last.misses[late] / last.probability, last.counts_of(late)
    found = Likelihoods(counts, sampler.fitted)
    usual = first_component(last.plan, sampler.sources).logs
    named: list[tuple[list[int], float]] = []
    for index, component in enumerate(sampler.fitted):
        own = found.shared.argmax(axis=1) == index
        if not own.any():
            continue
        rarity = np.maximum(found.by_source(index, component.logs - usual)[own], 0)
        alone = rarity.max(axis=1) > np.maximum(_ALONE * rarity.sum(axis=1), 1)
        leaders = np.bincount(rarity.argmax(axis=1)[alone], shares[own][alone])
        named += [([source], share) for source, share in enumerate(leaders) if share]
        if not alone.all():
            means = np.average(rarity[~alone], axis=0, weights=shares[own][~alone] + 1e-300)
            ranked = [int(s) for s in np.argsort(-means) if means[s] > max(means.max() / 8, 0.3)]
            named.append((ranked, shares[own][~alone].sum()))
    merged: dict[tuple[int, ...], float] = {}
    for sources, share in sorted(named, key=lambda each: -each[1]):
        alike = (key for key in merged if 2 * len({*key} & {*sources}) > len({*key, *sources}))
        key = next(alike, tuple(sources))
        merged[key] = merged.get(key, 0) + float(share)
    causes = []
    for key, share in sorted(merged.items(), key=lambda each: -each[1]):
        names = tuple(_named(sampler.sources[source]) for source in key)
        causes.append(MissCause(_described(names), names, share))
    return tuple(cause for cause in causes if cause.share >= _LEAST_SHARE)


def curve_of(tallies: Sequence[WeightedResponses], anchor: tuple[int, float]) -> ExceedanceCurve:
    """At each time, the rounds count by how well they sampled it. It passes through `anchor`."""
    finished = [each.responses[np.isfinite(each.responses)] for each in tallies]
    first = max(min(each.min(initial=anchor[0]) for each in finished) - 1, 1)
    last = max(each.threshold for each in tallies)
    spaced = (np.geomspace if last > 30 * first else np.linspace)(first, last, _POINTS)
    times = np.union1d(np.rint(spaced), [anchor[0]])
    totals, trust = np.zeros(len(times)), np.zeros(len(times))
    for threshold, responses, weights in tallies:
        places = np.searchsorted(times, responses)
        sums, squares = (
            np.cumsum(np.bincount(places, each, len(times) + 1)[:0:-1])[::-1]
            for each in (weights, weights**2)
        )
        effective = sums**2 / np.maximum(squares, 1e-300) * (times <= threshold)
        totals += effective**2 * sums
        trust += effective**2
    known = (trust >= _FEWEST_EFFECTIVE**2) | (times == anchor[0])
    times, chances = times[known], np.minimum(totals / np.maximum(trust, 1), 1)[known]
    chances = np.where(
        times < anchor[0], np.maximum(chances, anchor[1]), np.minimum(chances, anchor[1])
    )
    chances[times == anchor[0]] = anchor[1]
    chances = np.minimum.accumulate(chances)
    shown = np.append(1, chances[:-1]) >= LOWEST_SHOWN
    return ExceedanceCurve(tuple(times[shown].astype(int).tolist()), tuple(chances[shown].tolist()))
