"""What a simulation's runs allow one to conclude.

One miss anywhere is a failure. The absence of misses is `met` only if the runs were long enough,
and if either a bound proves it or a search under the highest costs finds no miss either.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hyperlag.model.base.units import format_duration as time
from hyperlag.model.base.verdicts import Conclusion, worst
from hyperlag.model.scenario.system import System
from hyperlag.model.simulation import stress
from hyperlag.model.simulation.collect import used_costs
from hyperlag.model.simulation.lengths import Lengths
from hyperlag.model.simulation.runs import FinishedRun, RunMaker, Subject
from hyperlag.model.simulation.search import PhasingSearch

TRIALS = 80
_CLOSE = 0.7
"""A response past this share of its deadline earns a longer search."""


@dataclass(frozen=True)
class SimulatedEvidence:
    maker: RunMaker
    lengths: Lengths
    drawn: Sequence[FinishedRun]
    search: PhasingSearch

    @property
    def system(self) -> System:
        return self.maker.system


def conclude(evidence: SimulatedEvidence) -> Conclusion:
    """May search further, and so add to `evidence.search`."""
    system, search = evidence.system, evidence.search
    timed = [subject for subject in search.worst if subject.deadline]
    proved = bool(timed) and not search.failures and _is_proved(evidence.maker)
    if timed and not proved and search.movable:
        _search_thoroughly(search)
    if search.failures:
        return Conclusion("failed", _failure(evidence) + _assumed_pressure(evidence))
    if not timed:
        return worst([])
    gap = next(_gaps(evidence, timed), None)
    if gap is None and not proved:
        gap = next(_gaps_without_bound(evidence), None)
    if gap is not None:
        return Conclusion("inconclusive", gap)
    runs = len(evidence.drawn) + search.tried
    seen = "no deadline was missed" + f" in {runs} phasings" * (runs > 1)
    if proved:
        return Conclusion("met", f"{seen}, and the analytical bounds show that none can be")
    if any(stress.varies(cost) or stress.is_uncertain(cost) for cost in stress.costs_of(system)):
        seen += ", nor with the costs at their highest"
    if system.neighbours.act:
        seen += ", nor with interference at its worst"
    return Conclusion("met", f"{seen}; this rests on simulation, not on a bound")


def _is_proved(maker: RunMaker) -> bool:
    from hyperlag.model.analysis import analyze

    system = maker.system
    if maker.policies or system.unknowns:
        return False
    return analyze(system.scenario, system.costs.profile, estimates=False).verdict == "met"


def _search_thoroughly(search: PhasingSearch) -> None:
    trials = search.lengths.trials(TRIALS)
    search.explore(trials, until_failure=True)
    if search.closest > _CLOSE:
        search.explore(2 * trials, until_failure=True)


def _failure(evidence: SimulatedEvidence) -> str:
    search, drawn = evidence.search, evidence.drawn
    if not any(run.showings[subject].missed for subject, run in search.worst.items()):
        name, lost = next(iter(search.failures[0].lost.items()))
        return f"{lost:,} interrupts of {name} were lost"
    subject = search.ranked[0]
    hit = sum(run.showings[subject].missed > 0 for run in drawn)
    if not hit:
        return f"{subject} misses in a phasing that the search found"
    if len(drawn) > 1:
        return f"{subject} misses in {hit} of {len(drawn)} drawn phasings"
    showing = drawn[0].showings[subject]
    return f"{subject} missed {showing.missed:,} of {showing.started:,} deadlines"


def _assumed_pressure(evidence: SimulatedEvidence) -> str:
    """A failure that assumed interference may have caused says how to find out."""
    system, search = evidence.system, evidence.search
    for subject in search.ranked[:1] if system.neighbours.assumptions else ():
        if subject.kind == "tasks" and subject.deadline:
            job = search.worst[subject].build.tasks[subject.name].outcomes.worst
            if 0 < job.response - subject.deadline <= job.waits.interference:
                return f", through interference; {system.neighbours.advice([subject.name])}"
    return ""


def _gaps(evidence: SimulatedEvidence, timed: Sequence[Subject]) -> Iterator[str]:
    """What no bound makes up for."""
    yield from evidence.system.unknowns
    length = evidence.drawn[0].phasing.duration
    for subject in timed:
        if not any(run.showings[subject].completed for run in evidence.drawn):
            yield f"{subject} completed no job in {time(length)}; run for longer"


def _gaps_without_bound(evidence: SimulatedEvidence) -> Iterator[str]:
    lengths, drawn, maker = evidence.lengths, evidence.drawn, evidence.maker
    yield from _overloads(evidence)
    if (length := drawn[0].phasing.duration) < lengths.sufficient:
        yield (
            f"a run of {time(length)} is too short for the periods and deadlines; set duration "
            f"to at least {time(lengths.sufficient)}"
        )
    yield from _lack_of_room(evidence.system, evidence.search, "")
    if length * len(drawn) < lengths.for_stalls:
        yield (
            "the run is too short to show the rarest stalls; set duration to at least "
            f"{time(lengths.for_stalls)}"
        )
    if lengths.timing.unknown and not maker.repeatable:
        yield (
            'only the aligned phasing was run; state each offset, set phasing = "aligned", or let '
            "simulate() cover the phasings, with classes in place of policy objects"
        )
    yield from _under_stress(evidence)


def _overloads(evidence: SimulatedEvidence) -> Iterator[str]:
    """Queues that grow so slowly that no deadline has passed yet."""
    system, drawn = evidence.system, evidence.drawn
    demands = dict.fromkeys(sorted(system.vms), 0.0)
    for task in system.tasks.values():
        if task.period and task.deadline and task.given.extra_gap is None:
            demands[task.vm] += sum(cost.expectation for cost in task.work) / task.period
    groups = [[vm] for vm in demands]
    groups += [sorted({vcpu.vm for vcpu in pool.vcpus}) for pool in system.pools]
    for vms in groups:
        vcpus = [vcpu for vm in vms for vcpu in system.vcpus[vm]]
        cores = min(len(vcpus), len({core for vcpu in vcpus for core in vcpu.cores}))
        if (demand := sum(demands[vm] for vm in vms)) > cores * (1 + 1e-9):
            yield f"the tasks of {', '.join(vms)} need {demand:.6g} cores and have {cores}"
    for subject in evidence.search.worst:
        period = system.tasks[subject.name].period if subject.kind == "tasks" else None
        if subject.deadline and period:
            late = sum(_peaks_at_end(run, subject, period) for run in drawn)
            if 2 * late > len(drawn):
                yield (
                    f"the jobs of {subject} queue up, and the queue was still growing at the end; "
                    "run for longer"
                )


def _peaks_at_end(run: FinishedRun, subject: Subject, period: int) -> bool:
    showing = run.showings[subject]
    if showing.due is None or showing.longest <= period:
        return False
    return showing.due + showing.longest + 2 * period > 0.9 * run.phasing.duration


def _members(system: System, subject: Subject) -> Sequence[str]:
    return [subject.name] if subject.kind == "tasks" else system.scenario.chains[subject.name].tasks


def _lack_of_room(system: System, search: PhasingSearch, when: str) -> Iterator[str]:
    """The worst response seen must leave room for the longest stall, and for uncounted jitter."""
    stalls = [(stall, stress.largest(stall.length)) for stall in system.costs.stalls]
    for subject, run in search.worst.items():
        if subject.deadline is None:
            continue
        members = [system.tasks[name] for name in _members(system, subject)]
        room = subject.deadline - run.showings[subject].longest
        if (jitter := members[0].unstated_jitter) > room:
            yield (
                f"{subject} is late{when} if its jitter of {time(jitter)} counts; "
                f"set deadline_from for {members[0].name}"
            )
        cores = {core for task in members for vcpu in system.vcpus[task.vm] for core in vcpu.cores}
        for stall, longest in stalls:
            if longest + jitter > room and cores.intersection(stall.cores or cores):
                yield (
                    f"{subject} has {time(room)} to spare{when}, and the {stall.length.name} "
                    f"may last {time(longest)}"
                )


def _under_stress(evidence: SimulatedEvidence) -> Iterator[str]:
    """Search again with the highest costs; where known clocks drift, with their offsets too."""
    system, lengths = evidence.system, evidence.lengths
    costs = list(stress.costs_of(system))
    uncertain, varying = any(map(stress.is_uncertain, costs)), any(map(stress.varies, costs))
    if not (uncertain or varying or lengths.drifts or system.neighbours.act):
        return
    if not evidence.maker.repeatable:
        yield "the run cannot be repeated with higher costs, or for as long as its periods need"
        return
    maker = replace(evidence.maker, system=stress.with_highest_costs(system), keep_jobs=False)
    movable = lengths.timing.clocks if lengths.drifts else evidence.search.movable
    search = PhasingSearch(maker, lengths, movable, ())
    # Long enough for a slow overload to show, and no longer than a share of the runs so far.
    for run in list(dict.fromkeys([evidence.drawn[0], *evidence.search.worst.values()]))[:4]:
        length = min(run.phasing.duration, max(lengths.sufficient, lengths.duration // 8))
        search.attempt(replace(run.phasing, duration=length))
    if movable or varying or system.neighbours.act:
        _search_thoroughly(search)
    if not search.failures:
        yield from _lack_of_room(system, search, " under the highest costs")
        return
    run, subject = search.failures[0], search.ranked[0]
    what = "interrupts are lost" if run.lost else f"{subject} misses"
    high = replace(maker, system=stress.with_assumed_costs_high(system))
    typical = replace(maker, system=replace(maker.system, neighbours=system.neighbours))
    if lengths.drifts and evidence.maker.run(run.phasing).failed:
        yield (
            f"{what} in a phasing that periods which never quite repeat may drift into; "
            "leave the offsets out to see it"
        )
    elif system.neighbours.act and not typical.run(run.phasing).failed:
        advice = system.neighbours.advice(_members(system, subject))
        yield f"{what} with interference at its worst; {advice}"
    elif uncertain and high.run(run.phasing).failed:
        used = (
            cost.name for cost in used_costs(evidence.drawn[0].build) if stress.is_uncertain(cost)
        )
        names = ", ".join(dict.fromkeys(used))
        yield f"{what} with assumed costs at the top of their ranges; measure them ({names})"
    else:
        yield (
            f"{what} with the costs at their highest, which no run happened to draw; leave more "
            "room, or state a max for each cost that has none"
        )
