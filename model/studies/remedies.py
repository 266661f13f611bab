"""What would change a verdict that is not met. Every setting that it names has been tried."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from hyperlag.model.analysis.run import proved
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import write_duration
from hyperlag.model.base.workers import HERE, Workers
from hyperlag.model.platform.profile import STAGES, Profile
from hyperlag.model.scenario.requirements import Assessment, Requirement
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.scenario.workload import task_key
from hyperlag.model.studies.evidence import Findings, TimeLimit, gather
from hyperlag.model.studies.grid import Settings
from hyperlag.model.studies.tuning.candidates import on_cores_of_their_own
from hyperlag.model.studies.tuning.colouring import colourings
from hyperlag.model.studies.tuning.search import changes_between, tune

_LEAST_SECONDS = 0.2
_MOST_REQUIREMENTS = 8
"""To try settings of their own for. Those that `tune` finds serve all."""
_ROOM = (1.0, 1.25, 2.5)
_SAMPLE_LIMITS = (100, 10, 2)
_Trial = tuple[Scenario | None, Profile, TimeLimit, Workers]


@dataclass(frozen=True)
class Remedy:
    action: str
    settings: Settings


class _TimeIsUpError(Exception):
    pass


def with_remedies(
    findings: Findings, limit: TimeLimit, workers: Workers = HERE
) -> tuple[Assessment, ...]:
    """A change to the design is sought first, and a looser requirement last.

    Workers try changes ahead of their turn; one that is no longer wanted by then is ignored."""
    system = findings.system
    found = {_key(each): each for each in findings.assessments}
    # While something is unknown nothing is met, and only a failure can be mended.
    unmet = [each for each in findings.assessments if not _passes(system, each)]
    passing = found.keys() - set(map(_key, unmet))
    tried: list[Settings] = []

    def is_wanted(remedy: Remedy, meant_for: Sequence[Assessment]) -> bool:
        return remedy.settings not in tried and any(not found[_key(e)].remedy for e in meant_for)

    def has_time() -> bool:
        return limit.left > _LEAST_SECONDS

    def attempt(candidates: Iterable[tuple[Remedy, Sequence[Assessment]]]) -> None:
        sent: deque[tuple[Remedy, Sequence[Assessment]]] = deque()

        def trials() -> Iterator[_Trial]:
            for remedy, meant_for in candidates:
                if is_wanted(remedy, meant_for) and has_time():
                    sent.append((remedy, meant_for))
                    changed = None
                    with suppress(InputError):  # this system does not admit the change
                        changed = system.scenario.with_settings(remedy.settings)
                    yield changed, system.costs.profile, limit.part(0.4), workers

        for mended in workers.map(_passing, trials()):
            remedy, meant_for = sent.popleft()
            if is_wanted(remedy, meant_for):
                tried.append(remedy.settings)
                if passing <= mended.keys():
                    for key in mended.keys() & found.keys() - passing:
                        found[key] = _with_remedy(found[key], remedy, mended[key])
            if not any_open():
                return

    def any_open() -> bool:
        return any(found[_key(each)].remedy is None for each in unmet)

    first = unmet[:_MOST_REQUIREMENTS]
    attempt((remedy, [each]) for each in first for remedy in _sample_limit(system, each))
    attempt((remedy, [each]) for each in first for remedy in _changes(system, each.requirement))
    if any_open() and has_time():
        attempt((remedy, unmet) for remedy in _tuned(system, limit.part(0.4), workers))
    if any_open():
        attempt((remedy, unmet) for remedy in _unshared(system))
    attempt((remedy, [each]) for each in first for remedy in _relaxed(findings, each))
    return tuple(_with_advice(each, len(tried)) for each in found.values())


def _passing(trial: _Trial) -> dict[tuple[str, str], Assessment]:
    scenario, profile, limit, workers = trial
    if scenario is not None:
        with suppress(InputError):
            found = gather(scenario, profile, limit, workers)
            return {_key(each): each for each in found.assessments if _passes(found.system, each)}
    return {}


def _with_remedy(found: Assessment, remedy: Remedy, mended: Assessment) -> Assessment:
    if found.remedy is not None:
        return found
    outcome = "it is met" if mended.verdict == "met" else "no failure is found"
    text = f"{remedy.action}; {outcome} then, by {mended.evidence}"
    return replace(found, remedy=text, remedy_settings=remedy.settings)


def _key(assessment: Assessment) -> tuple[str, str]:
    return assessment.subject, assessment.kind


def _passes(system: System, assessment: Assessment) -> bool:
    unknown = bool(system.unknowns) and assessment.verdict == "inconclusive"
    return unknown or assessment.verdict == "met"


def _with_advice(assessment: Assessment, tried: int) -> Assessment:
    """A reason that is not met ends in what to measure or state, where that is known."""
    if assessment.verdict == "met" or assessment.remedy:
        return assessment
    advice = assessment.reason.partition("; ")[2]
    searched = f"none of the {tried} changes tried meets it; " * bool(tried)
    return replace(assessment, remedy=advice or f"{searched}raise --time, or run `hyperlag tune`")


def _changes(system: System, requirement: Requirement) -> Iterator[Remedy]:
    tasks, vms = system.tasks_of(requirement), system.vms_of(requirement)
    if requirement.kind in ("age", "reaction"):
        if system.scenario.chains[requirement.name].communication == "let":
            change: Settings = {f"chains.{requirement.name}.communication": "implicit"}
            yield Remedy("let each job write as it completes", change)
        periods = {task.name: task.given.period for task in tasks if task.given.period}
        for name in sorted(periods, key=periods.__getitem__, reverse=True)[:2]:
            change = {f"{task_key(name)}.period": write_duration(periods[name] // 2)}
            yield Remedy(f"run {name} twice as often", change)
    elif requirement.table == "tasks":
        yield from _most_urgent(system, tasks[0].name)
    for change in colourings(system, vms):
        yield Remedy("give it cache colours of its own", change)
    hosts = [system.pool_of(vm).scheduler for vm in vms]
    if system.vwfi == "trap" and any(h.dedicated and h.keeps_idle_vcpus(True) for h in hosts):
        yield Remedy("let idle guests keep their cores", {"hypervisor.vwfi": "native"})


def _sample_limit(system: System, assessment: Assessment) -> Iterator[Remedy]:
    """The highest that settles a probability which hangs on the tails of the profile's samples."""
    if (
        assessment.verdict == "inconclusive"
        and assessment.requirement.probability
        and not system.scenario.platform.sample_limit
        and any(system.costs[name].is_open_ended for name in STAGES)
    ):
        for factor in _SAMPLE_LIMITS:
            change: Settings = {"platform.sample_limit": factor}
            changed = resolve(system.scenario.with_settings(change), system.costs.profile)
            if assessment.requirement in proved(changed):
                known = f"no overhead passes {factor} times its largest sample"
                yield Remedy(f"if you know that {known}, state it", change)
                return


def _most_urgent(system: System, name: str) -> Iterator[Remedy]:
    task = system.tasks[name]
    rivals = [t.priority for t in system.tasks.values() if t.vm == task.vm and t is not task]
    if rivals and max(rivals) >= task.priority:
        change: Settings = {f"{task_key(name)}.priority": max(rivals) + 1}
        yield Remedy(f"make {name} the most urgent task of its VM", change)


def _tuned(system: System, limit: TimeLimit, workers: Workers) -> Iterator[Remedy]:
    def stop_in_time(_: float) -> None:
        if not limit.left:
            raise _TimeIsUpError

    settings = None
    with suppress(_TimeIsUpError, InputError):
        seconds = limit.left / 3
        tuning = tune(system.scenario, seconds=seconds, workers=workers, progress=stop_in_time)
        settings = tuning.settings
    if settings:
        yield Remedy("take the settings that `hyperlag tune` finds", settings)


def _unshared(system: System) -> Iterator[Remedy]:
    """Not where it takes further cores, whose pressure on the others nobody has measured."""
    scenario, vcpus = system.scenario, sum(vm.vcpus for vm in system.vms.values())
    shared = not all(pool.scheduler.dedicated for pool in system.pools)
    if shared and (vcpus <= scenario.platform.cores or not system.neighbours.act):
        settings = on_cores_of_their_own(system)
        changes = changes_between(scenario, scenario.with_settings(settings), settings)
        yield Remedy("give each vCPU a core of its own", {c.path: c.after for c in changes})


def _relaxed(findings: Findings, assessment: Assessment) -> Iterator[Remedy]:
    requirement, value = assessment.requirement, assessment.value
    table = task_key(requirement.name) if requirement.table == "tasks" else requirement.subject
    values: Sequence[float] = [_rounded_up(max(value or 0, requirement.limit) * r) for r in _ROOM]
    bound = next(e.value for e in findings.analysis.requirements if e.requirement == requirement)
    if bound and (requirement.probability is None or bound < 0.5):
        top = _rounded_up(bound)
        values = [*(each for each in values if each < top), top]
    if requirement.window is not None:
        least = max(int(value or 0), requirement.window.at_most + 1)
        values = range(least, requirement.window.in_any)[:2]
    for looser in (each for each in values if each > requirement.limit):
        if requirement.window is not None:
            change: Settings = {f"{table}.max_misses.at_most": looser}
        elif requirement.probability is not None:
            change = {f"{table}.max_miss_probability": looser}
        else:
            key = "deadline" if requirement.kind == "deadline" else f"max_{requirement.kind}"
            change = {f"{table}.{key}": write_duration(round(looser))}
        yield Remedy(f"if the design can bear it, allow {requirement.written(looser)}", change)


def _rounded_up(value: float) -> float:
    """To two digits."""
    exponent = math.floor(math.log10(value)) - 1
    return float(f"{math.ceil(value / 10**exponent - 1e-9)}e{exponent}")
