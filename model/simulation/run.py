"""Simulating a scenario from start to end, in as many phasings as it leaves open."""

import time
from collections.abc import Generator, Sequence
from dataclasses import replace
from itertools import islice

from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.verdicts import Conclusion
from hyperlag.model.base.workers import HERE, Workers
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import resolve
from hyperlag.model.simulation.clocks import Clock, timing_of
from hyperlag.model.simulation.collect import CountedRuns, collect, with_trace
from hyperlag.model.simulation.lengths import Lengths
from hyperlag.model.simulation.results import Phasings, Result, WorstPhasing
from hyperlag.model.simulation.runs import (
    Engine,
    FinishedRun,
    Phasing,
    Policies,
    Progress,
    RunMaker,
    Subject,
    are_reusable,
)
from hyperlag.model.simulation.search import PhasingSearch, drawn_phasings
from hyperlag.model.simulation.size import refuse_endless_run
from hyperlag.model.simulation.verdict import SimulatedEvidence, conclude

ENGINES = ("native", "simpy")
_FIRST_TRIALS = 24
_ASKED_TRIALS = 400
_LISTED = 32
_PILOTS = 4
_DRAWN_SHARE = 0.3
"""Of a limited time. The rest is for the search, which a verdict needs more."""
_SEARCHED_SHARE = 0.01
"""Of the drawn time, what runs that missed nothing may add to the counts."""


def prepare(
    scenario: Scenario, profile: Profile | None, policies: Policies | None, keep_jobs: bool
) -> tuple[RunMaker, Lengths]:
    system, policies = resolve(scenario, profile), policies or {}
    refuse_endless_run(system)
    maker = RunMaker(system, policies, keep_jobs, are_reusable(policies))
    return maker, Lengths(system, timing_of(system))


def simulate(
    scenario: Scenario,
    profile: Profile | None = None,
    *,
    engine: Engine = "native",
    policies: Policies | None = None,
    keep_jobs: bool = False,
    trace: tuple[int, int] | None = None,
    search_phasing: bool = False,
    workers: Workers = HERE,
    progress: Progress | None = None,
) -> Result:
    """Run the scenario, and give a verdict. Both engines agree; the native one is faster.

    Offsets that are left out are drawn, and then searched for the worst phasing. `search_phasing`
    searches for longer, and moves the stated offsets too.

    `profile` stands in for the one that the scenario names. `policies` replaces schedulers with
    your own, by pool ("default", or its name) or by guest ("vms.NAME"). Give a class, or any
    function that makes a policy; a policy object serves for one run only, the aligned one.
    `keep_jobs` keeps every job's times, in memory that grows with the run. `trace` is a window, in
    nanoseconds, in which to record what each core does in the worst phasing. `workers` share long
    phasings, and change no result. `progress` gets the fraction done.
    """
    if engine not in ENGINES:
        raise InputError(f'unknown engine "{engine}"; {suggest(engine, ENGINES)}')
    maker, lengths = prepare(scenario, profile, policies, keep_jobs)
    maker = replace(maker, workers=workers)
    return cover_phasings(maker, lengths, engine, trace, search_phasing, progress)


def cover_phasings(
    maker: RunMaker,
    lengths: Lengths,
    engine: Engine = "native",
    trace: tuple[int, int] | None = None,
    search_phasing: bool = False,
    progress: Progress | None = None,
) -> Result:
    scenario, timing = maker.system.scenario, lengths.timing
    movable = timing.clocks if search_phasing else timing.unknown
    if not (movable and maker.repeatable):
        only = maker.run(Phasing(lengths.duration, scenario.seed), engine, trace, progress)
        return search_and_conclude(maker, lengths, [only], ())
    drawn = _draw(maker, lengths, engine, progress)
    trials = _ASKED_TRIALS if search_phasing else lengths.trials(_FIRST_TRIALS)
    return search_and_conclude(maker, lengths, drawn, movable, trials, trace)


def run_once(
    scenario: Scenario,
    profile: Profile | None = None,
    *,
    keep_jobs: bool = False,
    trace: tuple[int, int] | None = None,
) -> Result:
    """The figures of one run, with 0 for each offset that is left out, and without a verdict."""
    maker, _ = prepare(scenario, profile, None, keep_jobs)
    run = maker.run(Phasing(scenario.duration, scenario.seed), trace=trace)
    conclusion = Conclusion("failed" if run.failed else "inconclusive", "this is a single run")
    return collect(CountedRuns(maker.system, [run]), conclusion, Phasings(1, 0, (), {}, {}))


def _draw(
    maker: RunMaker, lengths: Lengths, engine: Engine, progress: Progress | None
) -> list[FinishedRun]:
    """If the first few runs show queues, start again with fewer and longer ones."""
    now = time.monotonic()
    hurried = replace(maker, until=maker.until and now + _DRAWN_SHARE * (maker.until - now))

    def runs_of(count: int, length: int) -> Generator[FinishedRun, None, None]:
        def may_start(index: int) -> bool:
            enough = index * length >= lengths.for_stalls
            return not (index and (hurried if enough else maker).out_of_time)

        return maker.run_all(drawn_phasings(lengths, count, length), engine, progress, may_start)

    count, length = lengths.phasings()
    rest = runs_of(count, length)
    runs = list(islice(rest, _PILOTS))
    fewer, longer = lengths.phasings(max(run.queued for run in runs))
    if longer > 1.5 * length and not maker.out_of_time:
        rest.close()
        runs, rest = [], runs_of(fewer, longer)
    return [*runs, *rest]


def search_and_conclude(
    maker: RunMaker,
    lengths: Lengths,
    drawn: Sequence[FinishedRun],
    movable: Sequence[Clock],
    trials: int = 0,
    trace: tuple[int, int] | None = None,
) -> Result:
    """Search for worse phasings than those drawn, conclude, and gather the figures."""
    search = PhasingSearch(maker, lengths, movable, drawn)
    search.explore(trials)
    conclusion, assessments = conclude(SimulatedEvidence(maker, lengths, drawn, search))
    counted = CountedRuns(maker.system, drawn, _worth_counting(drawn, search))
    result = collect(counted, conclusion, _phasings(counted, search), assessments)
    if trace is None:
        return result
    worst = [search.worst[subject] for subject in search.ranked if subject.kind == "tasks"]
    phasing = [*worst, *drawn][0].phasing
    traced = replace(phasing, duration=min(trace[1], max(lengths.duration, phasing.duration)))
    return with_trace(result, replace(maker, keep_jobs=False).run(traced, trace=trace).counts)


def _worth_counting(drawn: Sequence[FinishedRun], search: PhasingSearch) -> list[FinishedRun]:
    """Searched runs that show a worst case. Each bends the percentiles a little, so few are kept.

    Beside a single run of the stated offsets, only failures are."""
    spare = _SEARCHED_SHARE * sum(run.phasing.duration for run in drawn) if len(drawn) > 1 else 0
    kept: list[FinishedRun] = []
    windows = [run for each, run in search.worst.items() if run.summaries[each].worst_window]
    for run in [*(search.worst[subject] for subject in search.ranked), *search.failures]:
        if run not in drawn and run not in kept and (run.failed or run in windows or spare > 0):
            kept.append(run)
            spare -= run.phasing.duration
    return kept


def _phasings(counted: CountedRuns, search: PhasingSearch) -> Phasings:
    own = counted.drawn[0] if len(counted.drawn) == 1 else search.aligned
    scenario = counted.system.scenario

    def worst(subject: Subject) -> WorstPhasing:
        run = search.worst[subject]
        summary = run.summaries[subject]
        as_given = run is own and run.phasing == Phasing(scenario.duration, scenario.seed)
        return WorstPhasing(
            own_ns=None if own is None else own.summaries[subject].longest_or_none,
            worst_ns=summary.longest_or_none,
            miss_ratio=summary.miss_ratio,
            settings={} if as_given else run.phasing.settings,
        )

    listed = search.ranked[:_LISTED]
    return Phasings(
        drawn=len(counted.drawn),
        trials=search.tried,
        unknown=tuple(clock.key for clock in search.lengths.timing.unknown),
        tasks={each.name: worst(each) for each in listed if each.kind == "tasks"},
        chains={
            each.name + " reaction" * (each.quantity == "reaction"): worst(each)
            for each in listed
            if each.kind == "chains"
        },
        interrupts={each.name: worst(each) for each in listed if each.kind == "interrupts"},
    )
