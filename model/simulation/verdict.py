"""What a simulation's runs allow one to conclude.

One broken requirement anywhere is a failure. The absence of that is `met` only if the runs were
long enough, and if either a bound proves it or a search under the highest costs breaks none either.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hyperlag.model.base.units import format_duration
from hyperlag.model.base.verdicts import Conclusion, Verdict, worst
from hyperlag.model.scenario.requirements import Assessment, Requirement
from hyperlag.model.scenario.system import System
from hyperlag.model.simulation import crowding, stress
from hyperlag.model.simulation.lengths import Lengths
from hyperlag.model.simulation.miss_ratios import count_misses
from hyperlag.model.simulation.runs import FinishedRun, RunMaker, Subject
from hyperlag.model.simulation.search import PhasingSearch

TRIALS = 80
_PERIODS_AT_EXTREMES = 200
_CLOSE = 0.7
"""A response past this share of its deadline earns a longer search."""
UNEXAMINED = "the search ended at the first fault found elsewhere; `hyperlag check` goes on"
OUT_OF_TIME = "the time ran out before the simulation was complete; raise --time"
Gaps = dict[Subject | None, str]
"""Why a verdict cannot be met, for one subject or for all."""


@dataclass(frozen=True)
class SimulatedEvidence:
    maker: RunMaker
    lengths: Lengths
    drawn: Sequence[FinishedRun]
    search: PhasingSearch

    @property
    def system(self) -> System:
        return self.maker.system


def conclude(evidence: SimulatedEvidence) -> tuple[Conclusion, list[Assessment]]:
    """May search further, and so add to `evidence.search`."""
    system, search = evidence.system, evidence.search
    plain = all(each.is_plain for each in system.requirements)  # and so listed nowhere
    found = {} if search.failures and plain else _proved(evidence.maker)
    unproved = [each for each in system.requirements if each not in found]
    if unproved and search.movable:
        _search_thoroughly(search)
    if search.failures:
        found |= _broken(evidence)
        conclusion = Conclusion("failed", _failure(evidence) + _assumed_pressure(evidence))
    else:
        conclusion, found = _unbroken(evidence, found, unproved)
    return conclusion, [
        found.get(each) or _seen(search, each, "inconclusive", UNEXAMINED)
        for each in system.requirements
    ]


def _seen(
    search: PhasingSearch, requirement: Requirement, verdict: Verdict, reason: str
) -> Assessment:
    subject = Subject.of(requirement)
    summary = search.worst[subject].summaries[subject]
    value = summary.worst_window if requirement.window else summary.longest_or_none
    if requirement.probability or (verdict == "failed" and (value or 0) <= requirement.limit):
        value = None  # what fails is a job that was dropped or never finished
    return requirement.assessed(verdict, "simulation", reason, value)


def _broken(evidence: SimulatedEvidence) -> dict[Requirement, Assessment]:
    search, found = evidence.search, {}
    for subject, run in search.worst.items():
        summary = run.summaries[subject]
        for requirement in filter(summary.breaks, summary.requirements):
            reason = _misses(evidence, subject) + _assumed_pressure(evidence, subject)
            failed = _seen(search, requirement, "failed", reason)
            found[requirement] = replace(failed, replay=run.phasing.settings)
    return found


def _unbroken(
    evidence: SimulatedEvidence,
    proved: dict[Requirement, Assessment],
    unproved: Sequence[Requirement],
) -> tuple[Conclusion, dict[Requirement, Assessment]]:
    """No run broke a requirement. That is enough only where the evidence has no gap."""
    system, search, found = evidence.system, evidence.search, dict(proved)
    if not system.requirements:
        return worst([]), {}
    hard = [each for each in unproved if each.probability is None]
    counted = [count_misses(search, evidence.drawn, e) for e in unproved if e.probability]
    gaps = _gaps(evidence)
    if unproved and not gaps:
        gaps = next(filter(None, _gaps_without_bound(evidence, hard)), {})
    if unproved and evidence.maker.out_of_time and not (gaps.keys() - {None} or system.unknowns):
        gaps = {None: OUT_OF_TIME}
    for requirement in hard:
        gap = gaps.get(None) or gaps.get(Subject.of(requirement))
        if gap or not gaps:
            verdict: Verdict = "inconclusive" if gap else "met"
            reason = gap or _grounds(evidence, "it held", proved=False)
            found[requirement] = _seen(search, requirement, verdict, reason)
    for each in counted:
        doubted = each.verdict == "met" and gaps
        reason = gaps.get(None, UNEXAMINED)
        found[each.requirement] = (
            replace(each, verdict="inconclusive", reason=reason) if doubted else each
        )
    plain = all(each.kind == "deadline" for each in system.requirements)
    seen = "no deadline was missed" if plain else "every requirement held"
    grounds = _grounds(evidence, seen, proved=not unproved)
    if not unproved and any(each.evidence != "bound" for each in proved.values()):
        grounds += ", as far as the profile's samples can be extrapolated"
    conclusions = [Conclusion("met", grounds)]
    conclusions += [Conclusion("inconclusive", gap) for gap in gaps.values()]
    conclusions += [each.named_conclusion for each in counted]
    return worst(conclusions), found


def _grounds(evidence: SimulatedEvidence, seen: str, proved: bool) -> str:
    system, runs = evidence.system, len(evidence.drawn) + evidence.search.tried
    seen += f" in {runs} phasings" * (runs > 1)
    missed = seen.startswith("no ")
    if proved:
        return (
            f"{seen}, and the analytical bounds show that {'none can be' if missed else 'it must'}"
        )
    also = "nor" if missed else "also"
    if any(stress.varies(cost) or stress.is_uncertain(cost) for cost in stress.costs_of(system)):
        seen += f", {also} with the costs at their highest"
    if system.neighbours.act:
        seen += f", {also} with interference at its worst"
    return f"{seen}; this rests on simulation, not on a bound"


def _proved(maker: RunMaker) -> dict[Requirement, Assessment]:
    from hyperlag.model.analysis.run import proved

    system = maker.system
    if maker.policies or system.unknowns or not system.requirements:
        return {}
    if maker.bounds is None:
        return proved(system)
    return {each.requirement: each for each in maker.bounds if each.verdict == "met"}


def _search_thoroughly(search: PhasingSearch) -> None:
    trials = search.lengths.trials(TRIALS)
    search.explore(trials, until_failure=True)
    if search.closest > _CLOSE:
        search.explore(2 * trials, until_failure=True)


def _failure(evidence: SimulatedEvidence) -> str:
    search = evidence.search
    if not any(run.summaries[subject].failed for subject, run in search.worst.items()):
        name, lost = next(iter(search.failures[0].lost.items()))
        return f"{lost:,} interrupts of {name} were lost"
    return _misses(evidence, search.ranked[0])


def _misses(evidence: SimulatedEvidence, subject: Subject) -> str:
    drawn, summary = evidence.drawn, evidence.search.worst[subject].summaries[subject]
    what = f"{subject} misses"
    if window := next((each.window for each in summary.requirements if each.window), None):
        what += f" up to {summary.worst_window} of {window.in_any} successive jobs"
        what += ", and too many" * (len(drawn) > 1 or not drawn[0].summaries[subject].failed)
    elif subject.quantity and subject.deadline:
        what = f"{subject} exceeds its limit of {format_duration(subject.deadline)}"
        excess = summary.longest - subject.deadline
        what += f" by up to {format_duration(excess)}" if excess > 0 else ""
    hit = sum(run.summaries[subject].failed for run in drawn)
    if not hit:
        return f"{what} in a phasing that the search found"
    if len(drawn) > 1:
        return f"{what} in {hit} of {len(drawn)} drawn phasings"
    if window or subject.quantity:
        return what
    summary = drawn[0].summaries[subject]
    return f"{subject} missed {summary.missed:,} of {summary.started:,} deadlines"


def _assumed_pressure(evidence: SimulatedEvidence, subject: Subject | None = None) -> str:
    """A failure that assumed interference may have caused says how to find out."""
    system, search = evidence.system, evidence.search
    subject = subject or next(iter(search.ranked), None)
    if system.neighbours.assumptions and subject and subject.kind == "tasks" and subject.deadline:
        job = search.worst[subject].counts.tasks[subject.name].worst_job
        if job and 0 < job.response_ns - subject.deadline <= job.breakdown_ns["interference"]:
            return f", through interference; {system.neighbours.advice([subject.name])}"
    return ""


def _gaps(evidence: SimulatedEvidence) -> Gaps:
    """What no bound makes up for."""
    if unknowns := evidence.system.unknowns:
        return {None: unknowns[0]}
    length = evidence.drawn[0].phasing.duration
    return {
        subject: f"{subject} completed no job in {format_duration(length)}; run for longer"
        for subject in map(Subject.of, evidence.system.requirements)
        if not any(run.summaries[subject].completed for run in evidence.drawn)
    }


def _gaps_without_bound(evidence: SimulatedEvidence, hard: Sequence[Requirement]) -> Iterator[Gaps]:
    """`hard` are the requirements to look at, which a single run can break."""
    lengths, drawn, maker = evidence.lengths, evidence.drawn, evidence.maker
    if maker.out_of_time:
        yield {None: OUT_OF_TIME}
    for overload in _overloads(evidence):
        yield {None: overload}
    if (length := drawn[0].phasing.duration) < lengths.sufficient:
        yield {
            None: f"a run of {format_duration(length)} is too short for the periods and "
            f"deadlines; set duration to at least {format_duration(lengths.sufficient)}"
        }
    yield _lack_of_room(evidence.search, hard, "")
    if sum(run.phasing.duration for run in drawn) < lengths.for_stalls:
        yield {
            None: "the run is too short to show the rarest stalls; set duration to at least "
            f"{format_duration(lengths.for_stalls)}"
        }
    if lengths.timing.unknown and not maker.repeatable:
        yield {
            None: 'only the aligned phasing was run; state each offset, set phasing = "aligned", '
            "or let simulate() cover the phasings, with classes in place of policy objects"
        }
    if hard:
        yield _drifting_joins(evidence.system, hard)
        yield _under_stress(evidence, hard)
        yield _under_crowding(evidence, hard)
        yield _at_extremes(evidence, hard)


def _drifting_joins(system: System, required: Sequence[Requirement]) -> Gaps:
    """A join pairs jobs by their numbers, so those of a faster input wait ever longer."""
    gaps: Gaps = {}
    for requirement in (each for each in required if each.table == "chains" and each.is_plain):
        head, *rest = system.tasks_of(requirement)
        for other in (system.tasks[name] for name in system.before(task.name for task in rest)):
            if head.period and other.period and other.period > head.period:
                gaps[Subject.of(requirement)] = (
                    f"chain {requirement.name} waits for {other.name}, which falls ever further "
                    f"behind {head.name}; give them the same period"
                )
    return gaps


def _overloads(evidence: SimulatedEvidence) -> Iterator[str]:
    """Queues that grow so slowly that no deadline has passed yet."""
    system, drawn = evidence.system, evidence.drawn
    demands = dict.fromkeys(sorted(system.vms), 0.0)
    for task in system.tasks.values():
        sheds = task.given.tolerates_misses and task.given.overrun != "queue"
        if task.period and task.deadline and task.given.extra_gap is None and not sheds:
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
    summary = run.summaries[subject]
    if summary.due is None or summary.longest <= period:
        return False
    return summary.due + summary.longest + 2 * period > 0.9 * run.phasing.duration


def _lack_of_room(search: PhasingSearch, required: Sequence[Requirement], when: str) -> Gaps:
    """The worst response seen must leave room for the longest stall, and for uncounted jitter."""
    system = search.maker.system
    stalls = [(stall, stress.largest(stall.length)) for stall in system.costs.stalls]
    gaps: Gaps = {}
    for requirement in required:
        subject, members = Subject.of(requirement), system.tasks_of(requirement)
        room = requirement.time_ns - search.worst[subject].summaries[subject].longest
        jitter = members[0].unstated_jitter if members and not subject.quantity else 0
        if jitter > max(room, 0):
            gaps[subject] = (
                f"{subject} is late{when} if its jitter of {format_duration(jitter)} counts; "
                f"set deadline_from for {members[0].name}"
            )
        if subject.quantity and search.movable:
            # A chain's worst case needs several worst responses at once, which a search can miss.
            own = (Subject("tasks", task.name, task.deadline) for task in members)
            if room < sum(search.worst[each].summaries[each].longest for each in own):
                gaps[subject] = (
                    f"{subject} has only {format_duration(room)} to spare{when}, and a search can "
                    "overlook that much; leave more room, or state the offsets"
                )
        vcpus = [vcpu for vm in system.vms_of(requirement) for vcpu in system.vcpus[vm]]
        cores = {core for vcpu in vcpus for core in vcpu.cores}
        if not members and (landing := system.lines[subject.name].core) is not None:
            cores.add(landing)
        # A job that a stall delays can miss its reader, and its data then waits a whole period.
        slip = max((task.period or 0 for task in members), default=0) if subject.quantity else 0
        for stall, longest in stalls:
            if longest + jitter + slip > room and cores.intersection(stall.cores or cores):
                spare = f"{format_duration(room)} to spare" if room > 0 else "no time to spare"
                text = f"{subject} has {spare}{when}, and the {stall.length.name} may last "
                gaps.setdefault(subject, text + format_duration(longest))
    return gaps


def _under_stress(evidence: SimulatedEvidence, required: Sequence[Requirement]) -> Gaps:
    """Search again with the highest costs; where known clocks drift, with their offsets too."""
    system, lengths = evidence.system, evidence.lengths
    costs = list(stress.costs_of(system))
    uncertain, varying = any(map(stress.is_uncertain, costs)), any(map(stress.varies, costs))
    if not (uncertain or varying or lengths.drifts or system.neighbours.act):
        return {}
    if not evidence.maker.repeatable:
        reason = "the run cannot be repeated with higher costs, or for as long as its periods need"
        return {None: reason}
    system = replace(system, requirements=tuple(required))
    usual = replace(evidence.maker, system=system, keep_jobs=False)
    maker = replace(usual, system=stress.with_highest_costs(system))
    movable = lengths.timing.clocks if lengths.drifts else evidence.search.movable
    search = PhasingSearch(maker, lengths, movable, ())
    # Long enough for a slow overload to show, and no longer than a share of the runs so far.
    for run in list(dict.fromkeys([evidence.drawn[0], *evidence.search.worst.values()]))[:4]:
        length = min(run.phasing.duration, max(lengths.sufficient, lengths.duration // 8))
        search.attempt(replace(run.phasing, duration=length))
    if movable or varying or system.neighbours.act:
        _search_thoroughly(search)
    if not search.failures:
        return _lack_of_room(search, required, " under the highest costs")
    run, subject = search.failures[0], search.ranked[0]
    broken = run.summaries[subject].requirements
    what = f"{subject} misses" + " too often" * any(each.window for each in broken)
    what = f"{subject} is beyond its limit" if subject.quantity else what
    what = "interrupts are lost" if run.lost else what
    high = replace(maker, system=stress.with_assumed_costs_high(system))
    unpressed = replace(high, system=replace(high.system, neighbours=system.neighbours))
    typical = replace(maker, system=replace(maker.system, neighbours=system.neighbours))
    if lengths.drifts and usual.run(run.phasing).failed:
        reason = (
            "in a phasing that periods which never quite repeat may drift into; "
            "leave the offsets out to see it"
        )
    elif system.neighbours.act and (
        not typical.run(run.phasing).failed
        or (high.run(run.phasing).failed and not unpressed.run(run.phasing).failed)
    ):
        advice = system.neighbours.advice(system.names_of(broken[0]) if broken else [subject.name])
        reason = f"with interference at its worst; {advice}"
    elif uncertain and high.run(run.phasing).failed:
        used = evidence.drawn[0].counts.assumed_costs.values()
        ranged = [cost.name for cost in used if stress.is_uncertain(cost)]
        names = ", ".join(ranged or (cost.name for cost in costs if stress.is_uncertain(cost)))
        reason = f"with assumed costs at the top of their ranges; measure them ({names})"
    else:
        reason = (
            "with the costs at their highest, which no run happened to draw; leave more "
            "room, or state a max for each cost that has none"
        )
    return {subject if broken and not run.lost else None: f"{what} {reason}"}


def _under_crowding(evidence: SimulatedEvidence, required: Sequence[Requirement]) -> Gaps:
    system = replace(evidence.system, requirements=tuple(required))
    if not crowding.jitters(system):
        return {}
    if not evidence.maker.repeatable:
        return {None: "the run cannot be repeated with its random arrivals closer together"}
    maker = replace(evidence.maker, system=stress.with_highest_costs(system), keep_jobs=False)
    for run in evidence.search.crowded(maker, evidence.lengths.trials(TRIALS)):
        if run.failed:
            late = next((each for each, summary in run.summaries.items() if summary.failed), None)
            what = f"{late} misses" if late else "interrupts or jobs are lost"
            return {
                late: f"{what} when random arrivals fall together, which no run happened to draw; "
                "leave more room, or state max_miss_probability to learn how often"
            }
    return {}


def _at_extremes(evidence: SimulatedEvidence, required: Sequence[Requirement]) -> Gaps:
    """The highest costs are not always the worst, so run the worst phasings with both ends."""
    system, lengths = replace(evidence.system, requirements=tuple(required)), evidence.lengths
    work = (cost for task in system.tasks.values() for cost in task.work)
    if not (crowding.jitters(system) or any(map(stress.varies, work))):
        return {}
    maker = replace(evidence.maker, system=stress.with_extremes(system), keep_jobs=False)
    subjects, search = dict.fromkeys(map(Subject.of, required)), evidence.search
    runs = list(dict.fromkeys(search.worst[each] for each in search.ranked if each in subjects))[:4]
    wanted = min(_PERIODS_AT_EXTREMES * lengths.timing.longest, lengths.duration // len(runs))
    for known in runs:
        length = max([0, *known.phasing.offsets.values()]) + max(lengths.sufficient, wanted)
        run = maker.run(replace(known.phasing, duration=length))
        for subject in (each for each in subjects if run.summaries[each].failed):
            what = "is beyond its limit" if subject.quantity else "misses"
            return {
                subject: f"{subject} {what} with costs and random arrivals at both ends of their "
                "ranges, which no run happened to draw; leave more room"
            }
    return {}
