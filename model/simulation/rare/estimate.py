"""The probability that a job misses, in the worst phasing found, and how such a miss happens."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from hyperlag.model.base.distributions import constant
from hyperlag.model.platform.costs import ResolvedCost
from hyperlag.model.scenario.requirements import ProbabilityInterval, Requirement
from hyperlag.model.scenario.system import System
from hyperlag.model.simulation import stress
from hyperlag.model.simulation.clocks import Clock, timing_of
from hyperlag.model.simulation.lengths import Lengths
from hyperlag.model.simulation.rare.batches import Timeline, run_batch
from hyperlag.model.simulation.rare.data_limits import DataLimit, readings_of
from hyperlag.model.simulation.rare.explanation import (
    LOWEST_SHOWN,
    ExceedanceCurve,
    MissCause,
    causes_of,
    curve_of,
)
from hyperlag.model.simulation.rare.sampler import MARKOV_FACTOR, Mapper, Sampler
from hyperlag.model.simulation.rare.windows import WindowPlan, plan_window
from hyperlag.model.simulation.runs import Phasing, RunMaker, Subject
from hyperlag.model.simulation.search import PhasingSearch, drawn_phasings

NO_MISS_FOUND = "no draws were found that make it miss, but that proves nothing"
_TRIALS = 32
_SEARCHED_QUANTILES = (0.5, 0.999, 1 - 1e-7)
_OUTCLASSED = 10
_CURVE_ROUNDS = 14


@dataclass(frozen=True)
class RareMisses:
    probability: ProbabilityInterval
    """Its interval covers the sampling, the extrapolated tails, and the ranges of assumed costs."""
    caveat: str | None
    """Why it has not converged, and what would help."""
    windows: int
    """How many were simulated."""
    settings: Mapping[str, object]
    """The worst phasing found, as for --set. Empty if the scenario leaves none open."""
    causes: tuple[MissCause, ...] = ()
    curve: ExceedanceCurve | None = None
    measured_down_to: float | None = None
    """Below this probability the curve rests on extrapolated tails."""
    data_limits: tuple[DataLimit, ...] = ()
    rests_on_assumptions: bool = False
    """Whether the upper limit is for a worse system than the one stated."""
    timeline: Timeline | None = field(default=None, metadata={"json": False})


def _at_quantile(probability: float, cost: ResolvedCost) -> ResolvedCost:
    return replace(cost, distribution=constant(float(cost.distribution.quantile(probability))))


def _movable(plan: WindowPlan) -> tuple[Clock, ...]:
    """The clocks whose phase is not stated, and those that drift through every phase."""
    timing, step = timing_of(plan.system), plan.counted.step
    drifting = [c for c in timing.clocks if c.period and c.period % step and step % c.period]
    return tuple(dict.fromkeys([*timing.unknown, *drifting * (not plan.foci.repeats)]))


def _other_phasings(plan: WindowPlan) -> Iterator[Phasing]:
    """Those with the longest response, at usual and at high costs; and a drawn one."""
    system, movable = plan.system, _movable(plan)
    if not movable:
        return
    timing = replace(timing_of(system), unknown=movable)
    for quantile in _SEARCHED_QUANTILES:
        raised = stress.with_each_cost(system, partial(_at_quantile, quantile))
        maker = RunMaker(replace(raised, requirements=(plan.requirement,)))
        search = PhasingSearch(maker, Lengths(raised, timing), movable, ())
        search.explore(search.lengths.trials(_TRIALS))
        yield replace(search.worst[Subject.of(plan.requirement)].phasing, duration=0, seed=0)
    yield _drawn_phasing(plan)


def _drawn_phasing(plan: WindowPlan) -> Phasing:
    timing = replace(timing_of(plan.system), unknown=_movable(plan))
    return replace(drawn_phasings(Lengths(plan.system, timing), 1, 0)[0], seed=0)


@dataclass
class _Estimation:
    requirement: Requirement
    until: float
    tick: Callable[[], None]
    mapper: Mapper
    samplers: list[Sampler] = field(default_factory=list)

    def out_of_time(self) -> bool:
        self.tick()
        return time.monotonic() > self.until

    def begin(
        self, system: System, phasing: Phasing, like: Sampler | None = None
    ) -> Sampler | None:
        """None if no job arrives, or if nothing is left to chance."""
        plan = plan_window(system, self.requirement, phasing)
        if plan is None:
            return None
        sampler = Sampler(plan, (system.scenario.seed % 2**64, len(self.samplers)), self.mapper)
        if like is not None:
            sampler.learn_from(like)
        self.samplers.append(sampler)
        return sampler if sampler.sources else None

    def settle(self, sampler: Sampler, rival: float = 0) -> bool:
        """Sample until it converges. False if it is clearly below `rival`."""
        while not (sampler.converged or sampler.is_hopeless or self.out_of_time()):
            found = sampler.advance(self.out_of_time)
            if found and len(sampler.tallies) > 1 and found.most_likely * _OUTCLASSED < rival:
                return False
        return True

    def worst(self, system: System) -> list[Sampler]:
        """One for each phasing that is not clearly better than another, the worst first."""
        aligned = self.begin(system, Phasing(0, 0))
        if aligned is None:
            return []
        self.settle(aligned)
        tried, kept = [aligned.plan.phasing], [aligned]
        for phasing in _other_phasings(aligned.plan) if aligned.is_affordable else ():
            if phasing not in tried and (sampler := self.begin(system, phasing, kept[0])):
                tried.append(phasing)
                negligible = min(LOWEST_SHOWN, self.requirement.limit / 100) * kept[0].is_capped
                if self.settle(sampler, max(kept[0].interval.low, negligible)):
                    kept = sorted([*kept, sampler], key=lambda each: -each.interval.estimate)
                    if self.out_of_time() and not sampler.converged:
                        break
        rival = kept[0].interval.low / _OUTCLASSED
        return [each for each in kept if not each.is_stuck and each.interval.high >= rival] or kept

    def again(self, system: System, known: Sampler, phasing: Phasing | None = None) -> Sampler:
        """Another reading of the measurements, or another phasing."""
        if system is not known.plan.system or phasing is not None:
            known = self.begin(system, phasing or known.plan.phasing, known) or known
        self.settle(known)
        return known

    def lower_limit(self, system: System, best: Sampler) -> float:
        """Drifting clocks leave their worst phasing, so there a drawn one must show it."""
        if best.plan.foci.repeats:
            return self.again(system, best).interval.low
        return self.again(system, best, _drawn_phasing(best.plan)).interval.low / MARKOV_FACTOR

    def sharpen(self, sampler: Sampler) -> None:
        """For as long as the limit lies within the interval."""
        while not (sampler.is_hopeless or self.out_of_time()):
            if not sampler.interval.low <= self.requirement.limit < sampler.interval.high:
                return
            sampler.advance(self.out_of_time)

    def explain(self, sampler: Sampler, found: RareMisses) -> RareMisses:
        if not sampler.converged:
            return found
        last = sampler.rounds[-1]
        if not sampler.is_capped:
            timeline = run_batch(replace(sampler.order(0), starts=8, traced=True)).timeline
            found = replace(found, causes=causes_of(sampler), timeline=timeline)
        anchor = last.plan.threshold, min(last.probability, 1)
        most_events = max(4 * last.plan.events, 500)
        for _ in range(_CURVE_ROUNDS):
            if last.most_likely < LOWEST_SHOWN or self.out_of_time() or last.is_all_dropped:
                break
            if last.level >= last.plan.threshold:
                sampler.aim_at(2 * last.plan.threshold)
            if sampler.plan.events > most_events:
                break
            last = sampler.advance(self.out_of_time) or last
        return replace(found, curve=curve_of(sampler.tallies, anchor))


def _caveat(samplers: list[Sampler], limits: tuple[DataLimit, ...]) -> str | None:
    for limit in limits:
        if limit.finding:
            return f"draws are taken as independent, but in {limit.cost} {limit.finding}"
    for sampler in samplers:
        if sampler.is_stuck:
            return NO_MISS_FOUND
        if not sampler.is_affordable:
            return "too many events bear on one job; leave out what cannot delay it"
        if not sampler.converged:
            return "the estimate has not converged; raise --time"
    return None


def estimate_misses(
    system: System,
    requirement: Requirement,
    seconds: float,
    *,
    explain: bool = True,
    tick: Callable[[], None] = lambda: None,
    mapper: Mapper = map,
) -> RareMisses | None:
    """None if there is nothing to estimate: no job arrives, or nothing is left to chance.

    `seconds` can only end the sampling early. Otherwise the result depends on the scenario's seed
    alone, whichever `mapper` runs the batches. `tick` is called now and then.
    """
    estimation = _Estimation(requirement, time.monotonic() + seconds, tick, mapper)
    readings = readings_of(system, requirement)
    # The upper limit comes first, since it alone can meet the requirement.
    highs = estimation.worst(readings.high)
    if not highs:
        return None
    is_met = all(each.interval.high <= requirement.limit for each in highs)
    bests = [estimation.again(readings.best, each) for each in (highs[:1] if is_met else highs)]
    best = max(bests, key=lambda each: each.interval.estimate)
    low = 0 if best.is_capped else estimation.lower_limit(readings.low, best)
    for high in highs if low <= requirement.limit else ():
        estimation.sharpen(high)
    caveat = _caveat(highs, readings.limits)
    estimate = best.interval.estimate
    interval = ProbabilityInterval(
        estimate,
        min(low, estimate),
        max(estimate, *(each.interval.high for each in highs)),
        converged=caveat is None,
    )
    settings = best.plan.phasing.settings if _movable(best.plan) else {}
    found = RareMisses(
        interval,
        caveat,
        sum(each.windows for each in estimation.samplers),
        {key: value for key, value in settings.items() if key not in ("duration", "seed")},
        measured_down_to=max((1 / limit.samples for limit in readings.limits), default=None),
        data_limits=readings.limits,
        rests_on_assumptions=readings.high is not readings.best,
    )
    return estimation.explain(best, found) if explain else found
