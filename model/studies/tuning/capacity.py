"""How much fits? The largest value of one key for which some settings meet every requirement."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.remembered import reading_once
from hyperlag.model.base.tabular import Records, Summary
from hyperlag.model.base.verdicts import Verdict
from hyperlag.model.base.workers import HERE, Workers
from hyperlag.model.scenario.requirements import Assessment, summary_of
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.studies.check import Check, check
from hyperlag.model.studies.tuning.beyond import LimitingFactor, beyond_capacity, first_to_fail
from hyperlag.model.studies.tuning.candidates import admitted
from hyperlag.model.studies.tuning.climb import Climb, Fit, Question, fit
from hyperlag.model.studies.tuning.cpu_limit import CpuLimit
from hyperlag.model.studies.tuning.criteria import CriterionName, SupplyName
from hyperlag.model.studies.tuning.quantities import Quantity, Value, quantity_at
from hyperlag.model.studies.tuning.search import MARGIN, Change, TunedSettings, changes_between
from hyperlag.model.studies.tuning.tuner import Tuner

SECONDS = 75
_FOR_A_VALUE = 2 / 15
_FOR_A_CLIMB = 0.6
"""Of the time that is left. The rest is for the next criterion, and to confirm the answer."""
_MOST_CHECKS = 5
_STARVED = 0.05


@dataclass(frozen=True, repr=False)
class Capacity(TunedSettings):
    scenario: Scenario | None = field(repr=False, metadata={"json": False})
    """None if no value was found."""
    path: str
    value: Value | None
    verdict: Verdict
    """That of `check` on the scenario."""
    reason: str
    beyond: LimitingFactor
    tried: int
    notes: tuple[str, ...]
    criterion: CriterionName | None = None
    margin: float | None = None
    """The least part of any limit that is left, by the criterion."""
    by_bound: Value | None = None
    """The largest value with a bound on every requirement."""
    without_allowances: Value | None = None
    """A larger value that has bounds if assumed costs are right, none exceeds its largest sample,
    and neighbours are typical. It shows what measuring could gain."""
    changes: tuple[Change, ...] = ()
    requirements: tuple[Assessment, ...] = ()

    def _tables(self) -> dict[str, Records]:
        return {"changes": self.changes, "requirements": self.requirements}

    def _summary(self) -> Summary:
        found = f"{self.path} = {self.value}; at {self.beyond.value}, {self.beyond.reason}"
        headline = f"{self.verdict}; {found if self.scenario else self.reason}"
        return summary_of(headline, self.requirements, self.notes)


@reading_once()
def maximize(
    scenario: Scenario,
    path: str,
    *,
    by: CriterionName | None = None,
    margin: float | None = None,
    supply: SupplyName = "scheduler",
    keep: Iterable[str] = (),
    seconds: float = SECONDS,
    workers: Workers = HERE,
    progress: Callable[[float], None] | None = None,
) -> Capacity:
    """The largest value at `path`, with the settings that it needs. A `period` is made shorter.

    It goes as far as bounds allow, and then on by simulation. `margin` is the part of each limit to
    leave unused: by default none with a bound, and 0.1 in simulation, which shows no worst case.
    After `seconds` of CPU time it tries no more settings, and checks the best that it has.
    """
    if not (0 <= (margin or 0) < 1 and seconds > 0):
        raise InputError("--margin runs from 0 to below 100%, and --time-limit is above 0")
    quantity, limit, share = quantity_at(scenario, path), CpuLimit(seconds), _FOR_A_VALUE * seconds
    first = Question(
        scenario, "bound", True, margin or 0, supply, frozenset(keep), share, limit, workers
    )
    stated = scenario.with_settings(quantity.settings(quantity.start))
    tuner = _first_tuner(first, stated, scenario, quantity)

    def tick() -> None:
        if progress:
            progress(min(limit.used / seconds, 1))

    def climb(name: CriterionName, cautious: bool, above: int | None) -> Climb:
        wanted = MARGIN * (name == "simulation") if margin is None else margin
        question = replace(first, by=name, cautious=cautious, margin=wanted)
        found = Climb(replace(question, limit=limit.part(_FOR_A_CLIMB)), quantity, tick)
        found.run(above)
        found.question = question
        climbs.append(found)
        return found

    climbs: list[Climb] = []
    refuted: dict[int, Check] = {}
    answer, cautions = None, [each.cautious for each in tuner.criteria(by, 0)]
    for cautious in dict.fromkeys(cautions):
        own: list[Climb] = []
        for name in [by] if by else ("bound", "simulation"):
            own.append(climb(name, cautious, own[0].passed[0] if own and own[0].passed else None))
        if answer := _checked(own, refuted, provable=cautious and not tuner.system.unknowns):
            break
    if answer is None:
        return _nothing(quantity, climbs, refuted)
    best, step, found, checked = answer
    beyond = beyond_capacity(best, step, found, refuted)
    proved = next((c.passed[0] for c in climbs[:1] if c.passed and by != "simulation"), None)
    hoped: list[int] = []
    if best.question.cautious and not all(cautions):
        hoped = climb("bound", False, step).passed
    settings = quantity.settings(step)
    valued = scenario.with_settings(settings)
    changes = changes_between(valued, checked.scenario, found.settings or {})
    before = quantity.value(quantity.start)
    return Capacity(
        checked.scenario,
        quantity.path,
        quantity.value(step),
        checked.verdict,
        checked.reason,
        beyond,
        tried=sum(each.tried for c in climbs for each in c.fits.values()),
        notes=tuple(_notes(own[own.index(best) :], checked)),
        criterion=best.question.by,
        margin=found.margin,
        by_bound=None if proved is None else quantity.value(proved),
        without_allowances=quantity.value(hoped[0]) if hoped else None,
        changes=(
            *(Change(key, before, None) for key in quantity.replaced),
            Change(quantity.path, before, quantity.value(step)),
            *changes,
        ),
        requirements=checked.requirements,
    )


def _first_tuner(
    question: Question, stated: Scenario, scenario: Scenario, quantity: Quantity
) -> Tuner:
    """A fault of the scenario is raised here, so that it cannot pass for a lack of room."""
    try:
        tuner = question.tuner(stated.with_settings(admitted(stated)))
    except InputError:
        if quantity.kind != "count":
            raise
        least = scenario.with_settings(quantity.settings(1))
        tuner = question.tuner(least.with_settings(admitted(least)))
    if not tuner.needs:
        raise InputError(f'{scenario.where}: no task has a deadline; give one a "period"')
    return tuner


def _checked(
    climbs: list[Climb], refuted: dict[int, Check], provable: bool
) -> tuple[Climb, int, Fit, Check] | None:
    """The largest value that `check` bears out."""
    for climb in reversed(climbs):
        question = climb.question
        for _ in range(_MOST_CHECKS):
            if not climb.passed:
                break
            climb.tick()
            step = climb.passed[0]
            climb.fits[step] = found = _confirmed(climb, step)
            if found.settings is not None:
                valued = question.scenario.with_settings(climb.quantity.settings(step))
                tuned = valued.with_settings(found.settings)
                checked = check(tuned, remedies=False, workers=question.workers)
                if checked.verdict == "met" or not (provable or checked.verdict == "failed"):
                    return climb, step, found, checked
                refuted[step] = checked
                climb.fits[step] = replace(found, settings=None, reason=checked.reason)
            if climb.passed:
                climb.narrow()
    return None


def _confirmed(climb: Climb, step: int) -> Fit:
    """In further phasings, and with the least budgets. A count seldom fills the cores, so its
    settings can also have a margin that was not asked for."""
    found, question = climb.fits[step], replace(climb.question, goal="fitting cheaply")
    simulated = question.by == "simulation"
    margins = [question.margin] * (found.has_budgets or simulated)
    is_tight = not question.margin and (found.margin or 0) + 1e-9 < MARGIN
    if climb.quantity.kind == "count" and is_tight and not simulated:
        margins.insert(0, MARGIN)
    for margin in margins:
        other = fit(replace(question, margin=margin), climb.quantity.settings(step), None)
        if other.settings is not None or simulated:
            return replace(other, tried=found.tried + other.tried)
    return found


def _nothing(quantity: Quantity, climbs: list[Climb], refuted: dict[int, Check]) -> Capacity:
    last = climbs[-1]
    least = min(last.fits)
    # A bound beyond the deadline shows nothing, and nor does a search that was cut short.
    shown = last.question.by == "simulation" and not (last.passed or last.fits[least].ran_out)
    verdict: Verdict = "failed" if shown else "inconclusive"
    beyond = LimitingFactor(quantity.value(least), verdict, None, None, last.fits[least].reason)
    if least in refuted:
        beyond = first_to_fail(beyond.value, refuted[least])
    reason = f"no settings were found even for {beyond.value}: {beyond.reason}"
    tried = sum(each.tried for climb in climbs for each in climb.fits.values())
    return Capacity(None, quantity.path, None, verdict, reason, beyond, tried, (*_notes([last]),))


def _notes(climbs: list[Climb], checked: Check | None = None) -> Iterator[str]:
    limiting = (min(c.fits.keys() - c.passed) for c in climbs)
    if any(climb.fits[step].ran_out for climb, step in zip(climbs, limiting, strict=True)):
        yield "a search was cut short, so more may fit; raise --time-limit to go on"
    for name, vm in checked.scenario.vms.items() if checked else ():
        share = checked.simulation.vms[name].cpu_share if checked else 0
        if share < _STARVED and any(task.busy for task in vm.tasks.values()):
            yield f"{name} is left {share:.1%} of a core; state the work that it needs as a task"
