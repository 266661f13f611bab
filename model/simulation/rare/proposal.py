"""The mixture of densities that windows are drawn from, and how it learns where the misses are.

A component changes each source's density, by zone, at the focus and in a random span of the
window's past and of its future. Some components are fitted to the longest responses so far (the
cross-entropy method). The others are defensive: they throw draws far out at random, and so find
causes that give no warning. A window's weight is always taken against the whole mixture.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from hyperlag.model.base.distributions import Floats
from hyperlag.model.simulation.rare.densities import BINS, PLAIN_TILTS
from hyperlag.model.simulation.rare.sources import RandomSource
from hyperlag.model.simulation.rare.windows import (
    FUTURE_PARTS,
    PARTS,
    PAST_PARTS,
    ZONES,
    WindowPlan,
)

Counts = sparse.csr_array
"""A row for each part of each window, and a column for each zone, source and bin. A Poisson source
has its arrivals in bin 0, and those that its true rate would give in bin 1."""


def _spans(parts: int, width: int) -> Floats:
    """Rows of parts, counted from the focus: the nearest 0, 1, 2..., and then a few further off."""
    apart = np.arange(parts) - np.arange(1, parts - width + 1)[:, None]
    return np.vstack([np.tri(parts + 1, parts, -1), (apart >= 0) & (apart < width)])


PAST_SPANS, FUTURE_SPANS = _spans(PAST_PARTS, 2)[:, ::-1], _spans(FUTURE_PARTS, 1)
_ANY_START = 1 / np.append(np.arange(3, PAST_PARTS + 4), np.full(PAST_PARTS - 2, 40))
_ANY_START /= _ANY_START.sum()
_ANY_END = np.full(len(FUTURE_SPANS), 1 / len(FUTURE_SPANS))
_MOST_FITTED = 10
_SIGNIFICANT = 3.5
"""The gain in log-likelihood for which a source leaves its true density."""
_DISTINCT = 1.5
"""The mean gain in log-likelihood, over its own windows, for which a component stays."""
_TRUSTED_WEIGHTS = 25
_MOST_LEADS, _UNEXPLAINED = 4, 4


@dataclass(frozen=True, eq=False)
class Component:
    logs: Floats
    """By zone, source and bin: what one count adds to the log of its density over the true one."""
    starts: Floats
    """The chance that it acts on each of `PAST_SPANS`."""
    ends: Floats
    """Likewise for `FUTURE_SPANS`."""
    share: float = 1
    age: int = 0
    """How many rounds it has been fitted in."""


def log_sum(logs: Floats, axis: int) -> Floats:
    top = logs.max(axis=axis, keepdims=True)
    return np.asarray(np.log(np.exp(logs - top).sum(axis=axis)) + top.squeeze(axis))


def effective_count(weights: Floats) -> float:
    """How many samples of equal weight these are worth."""
    return float(1 / np.sum((weights / weights.sum()) ** 2)) if weights.any() else 0.0


class Likelihoods:
    """Of windows under components, over those under the true law."""

    def __init__(self, counts: Counts, components: Sequence[Component]) -> None:
        table = np.array([each.logs.ravel() for each in components]).T
        by_part = (counts @ table).reshape(-1, PARTS, len(components))
        sides = (
            (PAST_SPANS @ by_part[:, :PAST_PARTS], [each.starts for each in components]),
            (FUTURE_SPANS @ by_part[:, PAST_PARTS + 1 :], [each.ends for each in components]),
        )
        self._counts = counts
        self.logs: Floats = by_part[:, PAST_PARTS].copy()
        """By window and component."""
        self._reaches = []
        for reach, chances in sides:
            reach += np.log(np.maximum(chances, 1e-300)).T
            total = log_sum(reach, 1)
            self.logs += total
            self._reaches.append((reach, total))
        self.shared = self.logs + np.log([each.share for each in components])
        self.mixed = log_sum(self.shared, 1)

    def reaches(self, index: int) -> list[Floats]:
        """For each window, the chances of each start and of each end, if this component made it."""
        return [np.exp(reach[..., index] - total[:, None, index]) for reach, total in self._reaches]

    def by_source(self, index: int, logs: Floats) -> Floats:
        """The sum of `logs` by window and source, over the parts on which this component acts."""
        sources = np.arange(logs.size) // BINS % logs.shape[1]
        table = sparse.csr_array((logs.ravel(), (np.arange(logs.size), sources)))
        by_part = (self._counts @ table).toarray().reshape(len(self.logs), PARTS, -1)
        return np.asarray(np.einsum("wps,wp->ws", by_part, acted_on(*self.reaches(index))))


def _at_rate(multiple: float) -> Floats:
    return np.append([np.log(multiple), 1 - multiple], np.zeros(BINS - 2))


def _padded(logs: Floats) -> Floats:
    return np.append(logs, np.zeros(BINS - len(logs)))


def first_component(plan: WindowPlan, sources: Sequence[RandomSource]) -> Component:
    """The true law, except that jobs which seldom arrive are made to."""
    logs, counted = np.zeros((3, len(sources), BINS)), plan.counted
    for index, source in enumerate(sources):
        if source.name == counted.clock:
            logs[1, index] = _at_rate(max(1 / (source.rate * counted.width), 1))
            if not counted.is_direct:
                logs[0, index] = _at_rate(max(1 / (source.rate * plan.past), 1))
    return Component(logs, _ANY_START, _ANY_END)


class DefensiveMixture:
    """Makes the defensive components. Some are chosen at random, anew for each batch."""

    def __init__(
        self,
        first: Component,
        sources: Sequence[RandomSource],
        usual: Floats,
        random: np.random.Generator,
    ) -> None:
        """`usual` is the mean number of each source's draws in each part of a window."""
        self.first, self.sources, self.usual, self.random = first, sources, usual, random

    def components(self, fitted: Sequence[Component], share: float) -> list[Component]:
        first, random = self.first, self.random
        everywhere = self._spanning(first, PAST_PARTS, FUTURE_PARTS)
        poisson = [index for index, source in enumerate(self.sources) if source.densities is None]
        groups = [
            [
                self._with_jumps(everywhere, 1),
                self._with_jumps(everywhere, 1.5),
                self._with_jumps(everywhere, 3),
            ],
            [self._tilted(chosen) for chosen in (1, 1, 0.5, 0)],
            [each for index in random.permutation(poisson)[:3] for each in self._bursts(index)],
            [each for known in fitted[:3] if known.age for each in self._neighbours(known)],
            [self._weaker(known, 0.8) for known in fitted[:3] if known.age],
        ]
        weights = [
            weight * bool(group) for weight, group in zip((3, 1.5, 1.5, 3, 3), groups, strict=True)
        ]
        return [
            replace(each, share=share * weight / sum(weights) / len(group))
            for weight, group in zip(weights, groups, strict=True)
            for each in group
        ]

    @staticmethod
    def _spanning(component: Component, start: int, end: int) -> Component:
        starts, ends = np.eye(len(PAST_SPANS))[start], np.eye(len(FUTURE_SPANS))[end]
        return replace(component, logs=component.logs.copy(), starts=starts, ends=ends)

    def _anywhere(self) -> Component:
        start = self.random.choice(len(PAST_SPANS), p=_ANY_START)
        end = (
            FUTURE_PARTS if self.random.random() < 0.4 else self.random.integers(len(FUTURE_SPANS))
        )
        return self._spanning(self.first, start, int(end))

    def _draws(self, component: Component) -> Floats:
        """The usual number that it acts on, by zone and source."""
        acting = acted_on(component.starts, component.ends)
        return np.asarray((np.eye(3)[ZONES].T * acting) @ self.usual.T)

    def _with_jumps(self, component: Component, jumps: float) -> Component:
        """About so many far draws or further arrivals in a window, of any source alike."""
        draws, logs = self._draws(component), component.logs.copy()
        zones = np.maximum((draws > 0).sum(axis=0), 1)
        for zone, index in np.argwhere(draws > 0):
            each, densities = (
                jumps / len(self.sources) / zones[index],
                self.sources[index].densities,
            )
            if densities is None:
                logs[zone, index] = _at_rate(
                    np.exp(logs[zone, index, 0]) + each / draws[zone, index]
                )
            else:
                chance = min(each / max(draws[zone, index], 1), 0.5)
                usual = np.exp(logs[zone, index, : len(densities.edges)])
                logs[zone, index] = _padded(np.log((1 - chance) * usual + chance * densities.far))
        return replace(component, logs=logs)

    def _tilted(self, chance: float) -> Component:
        """Each source with this chance, and at least one, draws long throughout."""
        component, random = self._anywhere(), self.random
        draws = self._draws(component).sum(axis=0)
        chosen = random.random(len(draws)) < chance
        chosen[random.integers(len(draws))] = True
        divergence = random.uniform(5, 28) / chosen.sum()
        for index in np.flatnonzero(chosen & (draws > 0)).tolist():
            if densities := self.sources[index].densities:
                tilt = densities.tilt(divergence / max(draws[index], 1), int(random.integers(4)))
                component.logs[:, index] = _padded(tilt)
            else:
                self._quicken(
                    component, index, np.sqrt(2 * divergence * draws[index]) + divergence / 4
                )
        return component

    def _quicken(self, component: Component, index: int, arrivals: float) -> None:
        more = arrivals / max(self._draws(component)[:, index].sum(), 1e-30)
        for logs in component.logs[:, index]:
            logs[:] = _at_rate(np.exp(logs[0]) + more)

    def _bursts(self, index: int) -> Iterator[Component]:
        """One arrival with long draws; and many arrivals."""
        single, many = self._anywhere(), self._anywhere()
        self._quicken(single, index, 1.5)
        draws = self._draws(single)[:, index].sum() + 1.5
        for follower, source in enumerate(self.sources):
            if source.densities and source.clock == self.sources[index].name:
                chance = 0.7 / draws
                single.logs[:, follower] = _padded(
                    np.log(1 - chance + chance * source.densities.far)
                )
        usual = self._draws(many)[:, index].sum()
        self._quicken(many, index, self.random.uniform(0.3, 1) * (7 * np.sqrt(usual) + 6))
        yield from (single, many)

    def _weaker(self, known: Component, power: float) -> Component:
        """The same cause at a slower pace, and so over a longer time."""
        logs = power * known.logs
        for index, source in enumerate(self.sources):
            if source.densities:
                own = logs[:, index, : len(source.densities.edges)]
                own[:] = source.densities.normalised(own)
            else:
                logs[:, index] = [_at_rate(np.exp(each)) for each in logs[:, index, 0]]
        starts, ends = _longer(known.starts, PAST_PARTS), _longer(known.ends, FUTURE_PARTS)
        return replace(known, logs=logs, starts=starts, ends=ends)

    def _neighbours(self, known: Component) -> Iterator[Component]:
        """A known cause with help, at full and half strength; and striking an earlier job."""
        spread = replace(known, ends=(known.ends + _ANY_END) / 2)
        yield self._with_jumps(spread, 1)
        yield self._with_jumps(self._weaker(known, 0.5), 1)
        draws, (_, at, after) = self._draws(known), known.logs
        earlier = np.where((draws[1] > draws[2] / 4)[:, None] & at.any(axis=1)[:, None], at, after)
        for later in (self.first.logs, known.logs):
            yield replace(
                spread, logs=np.array([earlier, *later[1:]]), starts=_longer(_ANY_START, PAST_PARTS)
            )


def _longer(chances: Floats, parts: int) -> Floats:
    """A span that reaches the focus becomes any that is at least as long."""
    near = np.cumsum(chances[: parts + 1])
    return np.append(near * near[-1] / near.sum(), chances[parts + 1 :])


def acted_on(starts: Floats, ends: Floats) -> Floats:
    """The chance for each part."""
    before = starts @ PAST_SPANS
    return np.concatenate([before, np.ones_like(before[..., :1]), ends @ FUTURE_SPANS], axis=-1)


def _trusted(weights: Floats, members: int) -> Floats:
    """Cut down to size, so that a few heavy windows cannot decide a fit."""
    most = np.sort(weights)[-max(min(_TRUSTED_WEIGHTS, members // 3), 1)]
    return np.asarray(np.minimum(weights, most) / np.minimum(weights, most).sum())


def _fitted(
    old: Component,
    sources: Sequence[RandomSource],
    counts: Counts,
    weights: Floats,
    reaches: Sequence[Floats],
) -> Component:
    """For each zone and source, the likeliest density, if it is clearly likelier than the true."""
    acting = weights[:, None] * acted_on(*reaches)
    seen = (acting.ravel() @ counts).reshape(old.logs.shape)
    least, logs = _SIGNIFICANT / effective_count(weights), np.zeros(old.logs.shape)
    for index, source in enumerate(sources):
        if source.densities is None:
            arrivals, expected = seen[:, index, 0], seen[:, index, 1]
            # Never far below the true rate, where one arrival would weigh too much.
            rates = np.maximum(arrivals / np.maximum(expected, 1e-30), 0.3)
            best = np.array([_at_rate(rate) for rate in rates])
        else:
            choices = source.densities.choices
            gains = seen[:, index, : choices.shape[1]] @ choices.T
            # The others are narrower, and too narrow a density leaves a few misses very heavy.
            gains[:, PLAIN_TILTS:] -= 0.3 + least / 2
            best = np.array([_padded(each) for each in choices[gains.argmax(axis=1)]])
        # What was found before needs less evidence to stay.
        needed = np.where(old.logs[:, index].any(axis=1), least / 2, least)
        logs[:, index] = best * ((best * seen[:, index]).sum(axis=1) > needed)[:, None]
    starts, ends = (0.85 * weights @ reach + 0.15 / reach.shape[1] for reach in reaches)
    return replace(old, logs=logs, starts=starts, ends=ends)


def _improved(
    components: Sequence[Component],
    sources: Sequence[RandomSource],
    counts: Counts,
    weights: Floats,
) -> list[Component]:
    """One step of expectation maximisation. Even a minor cause keeps a fair share."""
    found = Likelihoods(counts, components)
    owned = np.exp(found.shared - found.mixed[:, None])
    kept = []
    for index, component in enumerate(components):
        own, members = weights * owned[:, index], int((owned.argmax(axis=1) == index).sum())
        if members and own.sum() > (1e-3 if component.age > 1 else 1e-200):
            new = _fitted(component, sources, counts, _trusted(own, members), found.reaches(index))
            kept.append(replace(new, share=float(own.sum())))
    kept = sorted(kept or components, key=lambda each: -each.share)[:_MOST_FITTED]
    total = sum(each.share for each in kept)
    return [replace(each, share=0.7 * each.share / total + 0.3 / len(kept)) for each in kept]


def _distinct(components: Sequence[Component], counts: Counts, weights: Floats) -> list[Component]:
    """Without those whose windows the others explain nearly as well, since each adds noise."""
    found = Likelihoods(counts, components)
    kept = list(range(len(components)))
    for index in reversed(range(1, len(components))):
        others = [each for each in kept if each != index]
        own = found.logs[:, kept].argmax(axis=1) == kept.index(index)
        gains = found.logs[own, index] - found.logs[own][:, others].max(axis=1)
        if not own.any() or _trusted(weights[own], own.sum()) @ gains < _DISTINCT:
            kept = others
    return [components[index] for index in kept]


def _begun_earlier(component: Component) -> Component:
    """A cause that acts from the focus on may well begin before it. Only a trial shows how long."""
    logs = component.logs.copy()
    for zone in (2, 1):
        untouched = ~logs[zone - 1].any(axis=1)
        logs[zone - 1, untouched] = logs[zone, untouched]
    return replace(component, logs=logs)


def _fitted_to_one(sources: Sequence[RandomSource], counts: Counts) -> Component:
    found = Component(np.zeros((3, len(sources), BINS)), _ANY_START, _ANY_END)
    reaches = [_ANY_START[None], _ANY_END[None]]
    for _ in range(2):
        found = _fitted(found, sources, counts, np.ones(1), reaches)
        reaches = Likelihoods(counts, [found]).reaches(0)
    return found


def leads(
    fitted: Sequence[Component], sources: Sequence[RandomSource], counts: Counts, weights: Floats
) -> dict[int, Component]:
    """Components for the misses that no fitted one explains, however little they weigh.

    A defensive draw mostly lies much further out than a miss needs, so its weight says nothing of
    how likely its cause is. The component throws the same draws to every depth.
    """
    explained = Likelihoods(counts, fitted).mixed
    usual, found = weights @ explained, {}
    for _ in range(_MOST_LEADS):
        worst = int(explained.argmin())
        if explained[worst] > usual - _UNEXPLAINED:
            break
        own = counts[worst * PARTS : (worst + 1) * PARTS]
        lead = _fitted_to_one(sources, own)
        draws = (acted_on(lead.starts, lead.ends) @ own).reshape(lead.logs.shape).sum(axis=2)
        for zone, index in np.argwhere(lead.logs.any(axis=2)):
            if densities := sources[index].densities:
                chance = 0.7 / max(draws[zone, index], 1)
                lead.logs[zone, index] = _padded(np.log(1 - chance + chance * densities.far))
        gained = Likelihoods(counts, [lead]).mixed
        if gained[worst] > explained[worst] + _UNEXPLAINED:
            found[worst] = lead
            explained = np.where(gained > explained + _UNEXPLAINED, np.inf, explained)
        explained[worst] = np.inf
    return found


def refit(
    fitted: Sequence[Component],
    defensive: Sequence[Component],
    sources: Sequence[RandomSource],
    counts: Counts,
    weights: Floats,
) -> list[Component]:
    """Fit to windows whose `weights` add up to 1. One that is ill explained founds a component."""
    components = _improved([_begun_earlier(each) for each in fitted], sources, counts, weights)
    founders: set[int] = set()
    for _ in range(3):
        mixed = Likelihoods(counts, components).mixed
        variances = np.log(np.maximum(weights, 1e-300)) - mixed
        worst = int(variances.argmax())
        if worst in founders or variances[worst] - log_sum(variances, 0) < np.log(0.2):
            break
        founders.add(worst)
        own = counts[worst * PARTS : (worst + 1) * PARTS]
        candidates = [_fitted_to_one(sources, own), *defensive]
        likelihoods = Likelihoods(own, candidates).logs[0]
        if likelihoods.max() < mixed[worst] + 2:
            break
        founded = replace(candidates[likelihoods.argmax()], share=0.2, age=0)
        components = _improved([*components, founded], sources, counts, weights)
    for _ in range(2):
        components = _improved(_distinct(components, counts, weights), sources, counts, weights)
    return [replace(each, age=each.age + 1) for each in components]
