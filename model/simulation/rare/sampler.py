"""Importance sampling in rounds: each learns from the last, and alone makes its own estimate."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hyperlag.model.base.distributions import Floats
from hyperlag.model.scenario.requirements import ProbabilityInterval
from hyperlag.model.simulation.rare.batches import (
    WINDOWS_PER_START,
    BatchOrder,
    BatchRunner,
    SampledBatch,
    level_of,
    run_batch,
)
from hyperlag.model.simulation.rare.densities import DEEPEST, Indices
from hyperlag.model.simulation.rare.proposal import (
    PAST_SPANS,
    Component,
    Counts,
    effective_count,
    first_component,
    leads,
    refit,
)
from hyperlag.model.simulation.rare.windows import PARTS, PAST_PARTS, WindowPlan

Mapper = Callable[[Callable[[BatchOrder], SampledBatch], list[BatchOrder]], Iterable[SampledBatch]]
"""Like `map`, or an executor's."""

FEWEST_EFFECTIVE = 100
"""An estimate has not converged while its misses are worth fewer samples of equal weight."""
HEAVIEST_SHARE = 0.05
"""Nor while one of them carries more of it."""
MOST_CUT_OFF = 0.04
"""Nor while more of it begins in the oldest stretch of the window."""
MARKOV_FACTOR = 40
"""Whatever its weights, an unbiased estimate is so many times too high once in so many, at most."""
_NEGLIGIBLE = 1e-13
"""Once a response short of the deadline is this rare, that serves as an upper limit."""
_EVENTS_PER_BATCH = 300_000
_MOST_EVENTS_PER_WINDOW, _MOST_EVENTS_PER_RUN = 10_000, 5_000_000
_MOST_BATCHES, _MOST_EXAMPLES, _REMEMBERED = 32, 300, 4
_MOST_LEAD_ROUNDS, _LEADS_SHARE = 3, 0.3
_PATIENCE = 6
"""Rounds in a row without a longer response, after which none is taken to exist."""


class WeightedResponses(NamedTuple):
    """What the curve needs of a round."""

    threshold: int
    responses: Floats
    weights: Floats


class TrainingWindows(NamedTuple):
    """Windows to learn from."""

    plan: WindowPlan
    counts: Counts
    weights: Floats
    foci: Indices


@dataclass(frozen=True, eq=False)
class Round:
    plan: WindowPlan
    batches: list[SampledBatch]

    def joined(self, name: str) -> Floats:
        return np.concatenate([getattr(batch, name) for batch in self.batches])

    @cached_property
    def level(self) -> float:
        is_fitted = self.joined("is_fitted").astype(np.intp)
        return level_of(self.joined("longest"), is_fitted, self.plan.threshold)

    def beyond(self, time: float) -> Floats:
        """Each window's part of the probability of a longer response."""
        parts = [
            batch.weights * np.bincount(batch.windows, batch.responses > time, len(batch.weights))
            for batch in self.batches
        ]
        return np.concatenate(parts) / sum(map(len, parts))

    @cached_property
    def misses(self) -> Floats:
        return self.beyond(self.plan.threshold)

    @cached_property
    def probability(self) -> float:
        return float(self.misses.sum())

    @cached_property
    def error(self) -> float:
        """The relative standard error. Windows that share a start are one trial."""
        starts = self.misses.reshape(-1, WINDOWS_PER_START).sum(axis=1) / self.probability
        return float(starts.std(ddof=1) * math.sqrt(len(starts)))

    @property
    def effective(self) -> float:
        return effective_count(self.misses)

    @property
    def most_likely(self) -> float:
        """The probability beyond the level, or 1 if it is too poorly sampled to tell."""
        parts = self.beyond(self.level)
        return float(parts.sum()) if effective_count(parts) > 5 else 1

    @property
    def is_all_dropped(self) -> bool:
        """Whether no job has finished near the threshold, so that a longer one shows no more."""
        responses = self.joined("responses")
        near = (responses > self.plan.threshold * 0.6) & (responses <= self.plan.threshold)
        return self.level >= self.plan.threshold and not near.any()

    @property
    def is_even(self) -> bool:
        light = self.misses.max() <= HEAVIEST_SHARE * self.probability
        return bool(light and self.effective >= FEWEST_EFFECTIVE and self.error < 0.2)

    @cached_property
    def cut_off(self) -> float:
        """The share of the responses beyond the level that began in the oldest stretch."""
        masses = self.beyond(self.level).reshape(len(self.batches), -1).sum(axis=1)
        shares = [batch.cut_off.sum() for batch in self.batches]
        return float(masses @ shares / masses.sum()) if masses.any() else 0.0

    def examples(self, time: float, random: np.random.Generator) -> TrainingWindows:
        """The windows with a longer response. The fit's own light ones are thinned out."""
        weights = self.beyond(time)
        least = min(_MOST_EXAMPLES / np.count_nonzero(weights), 1)
        chances = np.clip(weights / weights.sum() * _MOST_EXAMPLES, least, 1)
        chances[self.joined("is_fitted") == 0] = 1
        kept = np.flatnonzero((weights > 0) & (random.random(len(weights)) < chances))
        foci = self.joined("foci")[kept].astype(np.intp)
        return TrainingWindows(
            self.plan, self.counts_of(kept), (weights / chances)[kept] * len(weights), foci
        )

    def counts_of(self, windows: Indices) -> Counts:
        rows = (windows[:, None] * PARTS + np.arange(PARTS)).ravel()
        return sparse.vstack([batch.counts for batch in self.batches], format="csr")[rows]


@dataclass
class Sampler:
    """Call `advance` until it has `converged`, or time is up."""

    plan: WindowPlan
    seed: tuple[int, ...]
    mapper: Mapper = map
    rounds: list[Round] = field(default_factory=list)
    """The last two at the threshold."""
    tallies: list[WeightedResponses] = field(default_factory=list)
    fitted: list[Component] = field(default_factory=list)
    windows: int = 0
    stalled: int = 0
    """Rounds since the longest response last grew."""
    _seen: tuple[Indices, Floats] | None = None
    _misses: list[TrainingWindows] = field(default_factory=list)
    _follows_leads: bool = False
    _lead_rounds: int = 0
    _guess: float = 0
    _highest: float = -1
    _batches: int = 1

    def __post_init__(self) -> None:
        self.sources = BatchRunner(self.plan, np.random.default_rng(self.seed)).sources
        self.fitted = [first_component(self.plan, self.sources)]

    def learn_from(self, other: "Sampler") -> None:
        """Start with what it has found, as far as its sources are the same."""
        if other.sources == self.sources:
            self.plan = self.plan.with_past(max(self.plan.past, other.plan.past))
            self.fitted = [replace(c, share=c.share / 2) for c in (*other.fitted, *self.fitted)]

    @property
    def is_capped(self) -> bool:
        """Whether it aims below the deadline, and so gives an upper limit only."""
        return self.plan.threshold < self.plan.requirement.time_ns

    @property
    def is_stuck(self) -> bool:
        return self.stalled >= _PATIENCE

    @property
    def is_affordable(self) -> bool:
        return (
            self.plan.events <= _MOST_EVENTS_PER_WINDOW
            and self.plan.run_events <= _MOST_EVENTS_PER_RUN
        )

    @property
    def is_hopeless(self) -> bool:
        return self.is_stuck or not self.is_affordable

    @property
    def converged(self) -> bool:
        """The last round is even and hardly cut off, and the one before agrees with it."""
        if self._follows_leads or len(self.rounds) < 2 or not (last := self.rounds[1]).is_even:
            return False
        before = self.rounds[0]
        apart = (
            (before.probability - last.probability)
            / math.hypot(before.error * before.probability, last.error * last.probability)
            if before.error or last.error
            else 0
        )
        return (
            apart < 3 and before.probability < 3 * last.probability and last.cut_off <= MOST_CUT_OFF
        )

    @property
    def interval(self) -> ProbabilityInterval:
        """Of a miss. Short of convergence only its lower end holds."""
        if not self.rounds:
            return ProbabilityInterval(self._guess, 0, 1, converged=False)
        last = self.rounds[-1]
        estimate = 0 if self.is_capped else min(last.probability, 1)
        if not self.converged:
            return ProbabilityInterval(estimate, estimate / MARKOV_FACTOR, 1, converged=False)
        # Weights are skewed, so a cause that is seen too seldom is the likelier error.
        low = estimate * math.exp(-2 * last.error)
        high = last.probability * math.exp(2.5 * last.error) * (1 + 2 * last.cut_off) + DEEPEST
        return ProbabilityInterval(estimate, min(low, 1), min(high, 1))

    def order(self, batch: int) -> BatchOrder:
        windows = np.clip(_EVENTS_PER_BATCH / max(self.plan.events, 1), 200, 1000)
        seed = (*self.seed, len(self.tallies), batch)
        share = 0.3 if self.rounds else 0.4
        starts = round(windows / WINDOWS_PER_START)
        return BatchOrder(self.plan, self.fitted, self._seen, share, starts, seed)

    def aim_at(self, threshold: int) -> None:
        plan = replace(self.plan, threshold=threshold)
        self.plan, self.rounds, self._batches = plan.with_past(max(plan.past, threshold)), [], 1
        self._highest, self.stalled = -1, 0

    def advance(self, out_of_time: Callable[[], bool] = lambda: False) -> Round | None:
        """One round. It is given up, and None returned, if time runs out before its end."""
        orders, batches = [self.order(batch) for batch in range(self._batches)], []
        for batch in self.mapper(run_batch, orders):
            batches.append(batch)
            if len(batches) < len(orders) and out_of_time():
                return None
        found = Round(self.plan, batches)
        self.windows += len(found.misses)
        weights = np.concatenate([batch.weights[batch.windows] for batch in batches])
        self.tallies.append(
            WeightedResponses(
                self.plan.threshold, found.joined("responses"), weights / len(found.misses)
            )
        )
        self.stalled = (
            0
            if found.probability or found.joined("longest").max() > self._highest
            else self.stalled + 1
        )
        self._highest = max(self._highest, found.joined("longest").max())
        self._guess = 0 if self.is_capped else min(found.probability, 1)
        arrived = found.level >= self.plan.threshold
        if arrived or (self.rounds and found.probability):
            self.rounds = [*self.rounds[-1:], found]
            if len(self.rounds) > 1:
                growth = np.clip(1.5 * FEWEST_EFFECTIVE / max(found.effective, 1), 1.5, 3)
                self._batches = min(math.ceil(growth * self._batches), _MOST_BATCHES)
        self._learn(found)
        audited = sum(len(batch.cut_off) for batch in batches)
        tolerated = MOST_CUT_OFF if found.effective > FEWEST_EFFECTIVE / 3 else 0.2
        if found.cut_off > tolerated and (audited > 2 or found.is_even):
            self._look_further_back()
        self._cap(found)
        return found

    def _cap(self, found: Round) -> None:
        requirement = self.plan.requirement
        is_negligible = found.most_likely < min(_NEGLIGIBLE, requirement.limit / 100)
        if self.is_capped and found.is_even and found.probability > requirement.limit / 10:
            self.aim_at(requirement.time_ns)  # a likelier cause has come to light
        elif found.level < self.plan.threshold == requirement.time_ns and is_negligible:
            self.aim_at(int(found.level))

    def _learn(self, found: Round) -> None:
        """From the latest rounds' misses, so that no cause is forgotten. Short of the threshold,
        also from the windows beyond the level, and from the top few."""
        random, plan = np.random.default_rng(self.seed), found.plan
        self._misses = [each for each in self._misses[-_REMEMBERED:] if each.plan is plan]
        if found.probability:
            self._misses.append(found.examples(plan.threshold, random))
        groups = [self._misses] if self._misses else []
        own = np.sort(found.joined("longest")[found.joined("is_fitted") > 0])
        for time in np.maximum([found.level, own[-len(own) // 30], own[-1]], found.level):
            if time < plan.threshold and found.beyond(time).any():
                groups.append([found.examples(time, random)])
        if not groups:
            return
        joined = [np.concatenate([each.weights for each in group]) for group in groups]
        weights = np.concatenate([each / each.sum() / len(groups) for each in joined])
        examples = [each for group in groups for each in group]
        counts = sparse.vstack([each.counts for each in examples], format="csr")
        defensive = [each for batch in found.batches[:3] for each in batch.defensive]
        self.fitted = refit(self.fitted, defensive, self.sources, counts, weights)
        self._follows_leads = False
        if self.rounds and self._lead_rounds < _MOST_LEAD_ROUNDS:
            found_leads = leads(self.fitted, self.sources, counts, weights)
            if found_leads:
                self._follows_leads, self._lead_rounds = True, self._lead_rounds + 1
                share = _LEADS_SHARE / len(found_leads)
                self.fitted = [replace(c, share=c.share * (1 - _LEADS_SHARE)) for c in self.fitted]
                self.fitted += [replace(lead, share=share) for lead in found_leads.values()]
                weights[list(found_leads)] += share
        foci, places = np.unique(np.concatenate([e.foci for e in examples]), return_inverse=True)
        # Tempered, since one heavy window says little about its class.
        self._seen = foci, np.bincount(places, weights).astype(float) ** 0.7

    def _look_further_back(self) -> None:
        longer = self.plan.with_past(round(2.5 * self.plan.past))
        if longer.events > _MOST_EVENTS_PER_WINDOW:
            return
        # Each start keeps its age, and the older ones get a share.
        ages, new_ages = (-plan.edges[PAST_PARTS::-1] for plan in (self.plan, longer))
        moved, spans = np.searchsorted(new_ages, ages), len(PAST_SPANS)
        moved = np.append(moved, PAST_PARTS + np.clip(moved[1:-2], 1, PAST_PARTS - 2))
        self.fitted = [
            replace(each, starts=0.7 * np.bincount(moved, each.starts, spans) + 0.3 / spans)
            for each in self.fitted
        ]
        self.plan, self.rounds, self._batches = longer, [], 1
