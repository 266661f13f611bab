"""What counting misses shows about a limit on their probability.

The limit is for the worst phasing and the long run. So the phasings that fared worst are run again
for longer, with new seeds, and the misses of a system that is still starting are left out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from hyperlag.model.machine.outcomes import BATCHES
from hyperlag.model.scenario.requirements import Assessment, ProbabilityInterval, Requirement
from hyperlag.model.simulation import intervals, stress
from hyperlag.model.simulation.collect import is_bursty
from hyperlag.model.simulation.runs import FinishedRun, Phasing, RunMaker, Subject
from hyperlag.model.simulation.search import PhasingSearch

_WORST_DRAWN = 2
_MISSES_TO_SEE = 400
"""At the limit, so many give an interval of about a tenth either way."""
_FEWEST_EXPECTED = 3
_RARE_LUCK = 0.005
"""Among n jobs, any miss at all has a chance of at most n times the probability, however they
cluster. A probability that leaves less chance than this is rejected."""


def _settled_batches(search: PhasingSearch, run: FinishedRun, subject: Subject) -> Sequence[int]:
    timing = search.lengths.timing
    start = max([timing.start, *run.phasing.offsets.values()]) + 2 * timing.longest
    return run.summaries[subject].batch_misses[start * BATCHES // run.phasing.duration + 1 :]


def _interval(search: PhasingSearch, run: FinishedRun, subject: Subject) -> ProbabilityInterval:
    summary, settled = run.summaries[subject], _settled_batches(search, run, subject)
    low, high = _RARE_LUCK / summary.started if any(settled) else 0.0, 1.0
    independent = run.phasing.duration // BATCHES >= intervals.RESPONSES_PER_TRIAL * run.queued
    if sum(map(bool, settled)) > BATCHES // 2 and not independent:
        low = max(low, summary.miss_ratio / 10)  # a queue that lasts, and misses throughout
    if independent and 2 * len(settled) > BATCHES:
        found = intervals.over_batches(summary.batch_misses, summary.started, is_bursty(run))
        if found is not None:
            enough = sum(map(bool, settled)) >= intervals.FEWEST_BURSTS
            low, high = found[0] if enough else low, found[1]
    return ProbabilityInterval(summary.miss_ratio, low, high)


def _long_phasings(
    search: PhasingSearch, drawn: Sequence[FinishedRun], subject: Subject, limit: float
) -> list[Phasing]:
    lengths = search.lengths
    rate = sum(run.summaries[subject].started / run.phasing.duration for run in drawn) / len(drawn)
    hopeless = rate * lengths.duration * limit < _FEWEST_EXPECTED
    if not rate or (hopeless and not search.worst[subject].summaries[subject].missed):
        return []
    wanted = max(round(_MISSES_TO_SEE / limit / rate), lengths.for_stalls, 100 * lengths.trial)
    ranked = sorted(drawn, key=lambda run: -run.summaries[subject].miss_ratio)
    worst = search.worst[subject]
    runs = [search.most_missed.get(subject, worst), worst, *ranked[:_WORST_DRAWN]]
    return [
        replace(run.phasing, duration=min(wanted, lengths.duration), seed=run.phasing.seed ^ 1)
        for run in dict.fromkeys(runs)
    ]


def _runs(maker: RunMaker, phasings: Sequence[Phasing]) -> Iterator[FinishedRun]:
    return maker.run_all(phasings, may_start=lambda _: not maker.out_of_time)


def count_misses(
    search: PhasingSearch, drawn: Sequence[FinishedRun], requirement: Requirement
) -> Assessment:
    """Met only if it also holds with the assumed costs at the top of their ranges."""
    maker, subject, limit = search.maker, Subject.of(requirement), requirement.limit
    maker = replace(maker, keep_jobs=False)
    jobs = sum(run.summaries[subject].started for run in drawn)
    phasings, runs = [drawn[0].phasing], list(drawn)
    if search.movable:
        phasings = _long_phasings(search, drawn, subject, limit)
        runs = list(_runs(maker, phasings))
    found = {run: _interval(search, run, subject) for run in runs}
    if search.movable and not any(each.low > limit for each in found.values()):
        for run in (run for run in drawn if any(_settled_batches(search, run, subject))):
            found[run] = ProbabilityInterval(
                run.summaries[subject].miss_ratio, _RARE_LUCK / jobs, 1
            )
            if found[run].low <= limit:
                del found[run]
    where = " in the worst phasing found" * bool(search.movable)
    if found and (worst := max(found, key=lambda run: found[run].low)) and found[worst].low > limit:
        failed = requirement.estimated(found[worst], "simulation", f"by counting{where}")
        return replace(failed, replay=worst.phasing.settings)
    widest = max(found.values(), key=lambda each: each.high, default=None)
    if widest is None or widest.high > limit or maker.out_of_time:
        reason = (
            f"{jobs:,} simulated jobs cannot tell whether it misses with a probability "
            f"below {limit:g}; `hyperlag check` estimates rarer misses, given time"
        )
        unsettled = requirement.assessed("inconclusive", "simulation", reason)
        return replace(unsettled, miss_probability=widest)
    counted = requirement.estimated(widest, "simulation", f"by counting{where}")
    gap = next(_gaps(search, maker, phasings, requirement), None)
    return counted if gap is None else replace(counted, verdict="inconclusive", reason=gap)


def _gaps(
    search: PhasingSearch, maker: RunMaker, phasings: Sequence[Phasing], requirement: Requirement
) -> Iterator[str]:
    system, subject, limit = maker.system, Subject.of(requirement), requirement.limit
    costs = list(stress.costs_of(system))
    for cost in costs:
        if cost.is_open_ended and cost.samples and cost.samples * limit < _FEWEST_EXPECTED:
            yield (
                f"the {cost.samples:,} samples of {cost.name} cannot show a probability of "
                f"{limit:g}; measure {_FEWEST_EXPECTED / limit:,.0f} or more"
            )
    if phasings[0].duration < search.lengths.for_stalls:
        yield "the run is too short to show the rarest stalls; set a longer duration"
    for task in system.tasks_of(requirement):
        longest = search.worst[subject].summaries[subject].longest
        if task.unstated_jitter and longest + task.unstated_jitter > requirement.time_ns:
            yield f"{subject} misses more often if its jitter counts; set deadline_from for it"
    if any(map(stress.is_uncertain, costs)) or system.neighbours.act:
        raised = replace(maker, system=stress.with_assumptions_at_worst(system))
        runs = list(_runs(raised, phasings)) if maker.repeatable else []
        if len(runs) < len(phasings) or any(
            _interval(search, r, subject).high > limit for r in runs
        ):
            yield (
                f"{subject} may miss too often with the assumed costs and the interference at "
                "their worst; measure them"
            )
