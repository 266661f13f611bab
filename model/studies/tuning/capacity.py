"""How much fits? The largest value of one key for which some settings meet every requirement."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.remembered import reading_once
from hyperlag.model.base.serialization import plain
from hyperlag.model.base.verdicts import Verdict
from hyperlag.model.base.workers import HERE, Workers
from hyperlag.model.scenario.requirements import Assessment, Kind
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.settings import matching_paths
from hyperlag.model.scenario.system import resolve
from hyperlag.model.studies.check import Check, check
from hyperlag.model.studies.grid import Settings
from hyperlag.model.studies.tuning import criteria
from hyperlag.model.studies.tuning.candidates import admitted, needs, pinned
from hyperlag.model.studies.tuning.colouring import colourings
from hyperlag.model.studies.tuning.criteria import CriterionName, SupplyName
from hyperlag.model.studies.tuning.pools import Goal
from hyperlag.model.studies.tuning.quantities import Quantity, quantity_at
from hyperlag.model.studies.tuning.search import MARGIN, Change, changes_between
from hyperlag.model.studies.tuning.tuner import Tuner

Value = int | float | str
_COARSE = 1.02
"""Values this close are not told apart by simulation, or by a new search for budgets."""
_DESCENT = (1, 1 / 4, 1 / 64, 1 / 4096)
_MOST_CHECKS = 3
_STARVED = 0.05


@dataclass(frozen=True)
class Beyond:
    """What gives way first at the next value, under the same settings."""

    value: Value
    verdict: Verdict
    """It can be met, where that rests on less margin or weaker evidence than was asked for."""
    subject: str | None
    """None where the host refuses the value, or the system fails as a whole."""
    kind: Kind | None
    reason: str


@dataclass(frozen=True)
class Capacity:
    scenario: Scenario | None = field(repr=False, metadata={"json": False})
    """None if no value was found."""
    path: str
    value: Value | None
    verdict: Verdict
    """That of `check` on the scenario."""
    reason: str
    beyond: Beyond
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

    @property
    def settings(self) -> Settings:
        return {change.path: change.after for change in self.changes}

    def to_json(self) -> dict[str, object]:
        tuned = self.scenario and self.scenario.to_document()
        return {"found": tuned is not None, "set": self.settings, **plain(self), "scenario": tuned}


@dataclass(frozen=True)
class Question:
    """Can these requirements be met? It is complete in itself, so any process can answer it."""

    scenario: Scenario
    by: CriterionName
    cautious: bool
    margin: float
    supply: SupplyName
    keep: frozenset[str]
    seconds: float
    workers: Workers = HERE
    goal: Goal = "fitting"


@dataclass(frozen=True)
class Fit:
    settings: Settings | None
    reason: str = ""
    """Why there are none."""
    margin: float | None = None
    has_budgets: bool = False
    tried: int = 0
    ran_out: bool = False


def fit(question: Question, value: Settings, former: Fit | None, search: bool = True) -> Fit:
    """Settings that serve with `value`. Those of a `former` value are tried first."""
    tried, ran_out = 0, False
    try:
        scenario = question.scenario.with_settings(value)
        start = admitted(scenario)
        tuner = _tuner(question, scenario.with_settings(start))
        if reason := next(criteria.impossibilities(tuner.system, tuner.needs, 0), None):
            return Fit(None, reason)
        wanted = dict.fromkeys(tuner.system.requirements, question.margin)
        if former and former.settings is not None and question.by == "bound":
            criterion = tuner.criterion("bound", question.cautious)
            slacks = criterion.slacks(scenario.with_settings(former.settings), wanted, tuner.needs)
            if not criteria.failures(slacks, wanted, tuner.needs):
                return replace(former, margin=min(each.margin for each in slacks), tried=1)
        coloured = () if "colouring" in question.keep else colourings(tuner.system, tuner.needs)
        for colours in (Settings(), *coloured) if search else ():
            tuner = _tuner(question, scenario.with_settings(start | colours)) if colours else tuner
            criterion = tuner.criterion(question.by, question.cautious)
            answer = tuner.search(criterion, wanted, prefers_bounds=question.by != "bound")
            tried, ran_out = tried + tuner.tried, ran_out or tuner.ran_out
            if answer:
                settings = start | colours | answer.settings
                return Fit(settings, "", answer.tightest.margin, answer.has_budgets, tried)
        reason = tuner.last_failure or "the VMs cannot be placed so that each core has room"
    except InputError as error:
        reason = str(error).removeprefix(f"{question.scenario.where}: ")
    return Fit(None, reason, tried=tried, ran_out=ran_out)


def _tuner(question: Question, scenario: Scenario) -> Tuner:
    keep = set(question.keep)
    return Tuner(
        scenario, question.supply, keep, question.seconds, None, question.goal, question.workers
    )


@dataclass
class _Climb:
    """Over the values, by one criterion."""

    question: Question
    quantity: Quantity
    tick: Callable[[], None]
    fits: dict[int, Fit] = field(default_factory=dict)

    @property
    def passed(self) -> list[int]:
        """The highest first."""
        return sorted(
            (n for n, each in self.fits.items() if each.settings is not None), reverse=True
        )

    def passes(self, step: int, search: bool = True) -> bool:
        if step not in self.fits:
            self.tick()
            alike = self.passed and not self.quantity.path.casefold().endswith((".count", ".vcpus"))
            former = self.fits[self.passed[0]] if alike else None
            self.fits[step] = fit(self.question, self.quantity.settings(step), former, search)
        return self.fits[step].settings is not None

    def run(self, above: int | None) -> None:
        """From the stated value, or only `above` one that is known to fit."""
        quantity, by_bound = self.quantity, self.question.by == "bound"
        starts = [quantity.scaled(quantity.start, part) for part in _DESCENT[: 3 + by_bound]]
        if above is not None:
            starts = [self._up(above, _COARSE)]
        if (low := next(filter(self.passes, starts), None)) is None:
            return
        factor = 2.0 if above is None else 1.1
        while not any(step > low for step in self.fits):
            low = higher if self.passes(higher := self._up(low, factor)) else low
            factor = min(factor**2, 2 if quantity.kind == "count" else 100)
        high = min(step for step in self.fits if step > low)
        while high - low > 1:
            close = quantity.kind != "count" and high <= self._up(low, _COARSE)
            if close and not by_bound:
                return
            middle, search = (low + high) // 2, not (close and self.fits[low].has_budgets)
            low, high = (middle, high) if self.passes(middle, search) else (low, middle)

    def _up(self, step: int, factor: float) -> int:
        return max(self.quantity.scaled(step, factor), step + 1)


@reading_once()
def maximize(
    scenario: Scenario,
    path: str,
    *,
    by: CriterionName | None = None,
    margin: float | None = None,
    supply: SupplyName = "scheduler",
    keep: Iterable[str] = (),
    seconds: float = 10,
    workers: Workers = HERE,
    progress: Callable[[float], None] | None = None,
) -> Capacity:
    """The largest value at `path`, with the settings that it needs. A `period` is made shorter.

    It goes as far as bounds allow, and then on by simulation. `margin` is the part of each limit to
    leave unused: by default none with a bound, and 0.1 in simulation, which shows no worst case.
    `seconds` is the CPU time for the settings of each value.
    """
    if not (0 <= (margin or 0) < 1 and seconds > 0):
        raise InputError("--margin runs from 0 to below 100%, and --time-limit is above 0")
    quantity, started = quantity_at(scenario, path), time.monotonic()
    first = Question(
        scenario, "bound", True, margin or 0, supply, frozenset(keep), seconds, workers
    )
    stated = scenario.with_settings(quantity.settings(quantity.start))
    tuner = _first_tuner(first, stated, scenario, quantity)

    def tick() -> None:
        if progress:  # the number of values to try is not known
            progress(1 - 1 / (1 + (time.monotonic() - started) / seconds))

    def climb(name: CriterionName, cautious: bool, above: int | None) -> _Climb:
        wanted = MARGIN * (name == "simulation") if margin is None else margin
        found = _Climb(replace(first, by=name, cautious=cautious, margin=wanted), quantity, tick)
        found.run(above)
        climbs.append(found)
        return found

    climbs: list[_Climb] = []
    refuted: dict[int, Check] = {}
    answer, doubts = None, [each.cautious for each in tuner.criteria(by, 0)]
    for cautious in dict.fromkeys(doubts):
        own: list[_Climb] = []
        for name in [by] if by else ("bound", "simulation"):
            own.append(climb(name, cautious, own[0].passed[0] if own and own[0].passed else None))
        if answer := _checked(own, refuted, provable=cautious and not tuner.system.unknowns):
            break
    if answer is None:
        return _nothing(quantity, climbs, refuted)
    best, step, found, checked = answer
    beyond = _beyond(best, step, found, refuted)
    proved = next((c.passed[0] for c in climbs[:1] if c.passed and by != "simulation"), None)
    hoped: list[int] = []
    if best.question.cautious and not all(doubts):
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
        notes=tuple(_notes(climbs, checked)),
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
    document = scenario.as_written()
    for path in matching_paths(document, quantity.path, scenario.where):
        table, *_, key = parts = path.casefold().split(".")
        tuned = ("budget", "period", "deadline", "weight", "cap") if len(parts) == 3 else ()
        if (
            table in ("hypervisor", "pools")
            or key == "priority"
            or (table == "vms" and key in tuned)
        ):
            raise InputError(
                f"--maximize {quantity.path}: `tune` chooses that itself; name a count, a cost or "
                "a rate. Without --maximize, it gives most to the VMs that have no deadline"
            )
    try:
        tuner = _tuner(question, stated.with_settings(admitted(stated)))
    except InputError:
        if quantity.kind != "count":
            raise
        least = scenario.with_settings(quantity.settings(1))
        tuner = _tuner(question, least.with_settings(admitted(least)))
    if not tuner.needs:
        raise InputError(f'{scenario.where}: no task has a deadline; give one a "period"')
    return tuner


def _checked(
    climbs: list[_Climb], refuted: dict[int, Check], provable: bool
) -> tuple[_Climb, int, Fit, Check] | None:
    """The largest value that `check` bears out."""
    for climb in reversed(climbs):
        question = climb.question
        for step in climb.passed[:_MOST_CHECKS]:
            climb.tick()
            value = climb.quantity.settings(step)
            found = _roomiest(climb, step)
            tuned = question.scenario.with_settings(value).with_settings(found.settings or {})
            checked = check(tuned, remedies=False, workers=question.workers)
            if checked.verdict == "met" or not (provable or checked.verdict == "failed"):
                return climb, step, found, checked
            refuted[step] = checked
    return None


def _roomiest(climb: _Climb, step: int) -> Fit:
    """A count seldom fills the cores, so its settings can have a margin that was not asked for."""
    found, question = climb.fits[step], replace(climb.question, goal="fitting cheaply")
    margins = [question.margin] * found.has_budgets
    if (
        climb.quantity.kind == "count"
        and (found.margin or 0) + 1e-9 < MARGIN
        and not question.margin
    ):
        margins.insert(0, MARGIN)
    for margin in margins:
        other = fit(replace(question, margin=margin), climb.quantity.settings(step), None)
        if other.settings is not None:
            return other
    return found


def _beyond(climb: _Climb, step: int, found: Fit, refuted: dict[int, Check]) -> Beyond:
    following = min(n for n in (*climb.fits, *refuted) if n > step)
    value, scenario = climb.quantity.value(following), climb.question.scenario
    try:
        if following not in refuted:
            last = scenario.with_settings(climb.quantity.settings(step))
            larger = scenario.with_settings(climb.quantity.settings(following))
            settings = dict(found.settings or {})
            for name in larger.vms.keys() - last.vms.keys():
                settings |= _like_its_copies(name, last.with_settings(settings), larger, settings)
            refuted[following] = check(larger.with_settings(settings), remedies=False, seconds=10)
    except InputError as error:
        reason = climb.fits[following].reason or str(error)
        return Beyond(value, "failed", None, None, reason)
    return _first_to_fail(value, refuted[following])


def _like_its_copies(name: str, tuned: Scenario, larger: Scenario, settings: Settings) -> Settings:
    """A further copy goes on the emptiest cores, with the settings of a copy that is there."""
    system, vm = resolve(tuned), larger.vms[name]
    loads, needed = Counter[int](), needs(system)
    for other, vcpus in system.vcpus.items():
        load = needed[other].load / len(vcpus) if other in needed else 1
        loads.update({core: load for vcpu in vcpus for core in vcpu.cores})
    stem = name.rstrip("0123456789")
    copies = [other for other in tuned.vms if other.rstrip("0123456789") == stem]
    cores = sorted(vm.cores or system.pool_of(copies[0]).cores, key=loads.__getitem__)[: vm.vcpus]
    model = max(copies, key=lambda other: system.vcpus[other][0].cores == (cores[0],))
    own = {
        path.replace(f"vms.{model}.", f"vms.{name}.", 1): value
        for path, value in settings.items()
        if path.startswith(f"vms.{model}.")
    }
    return own | (pinned(name, cores) if f"vms.{name}.cores" in own and not vm.pinning else {})


def _first_to_fail(value: Value, checked: Check) -> Beyond:
    ranked = sorted(checked.requirements, key=lambda each: each.margin or 0)
    if (first := next((e for e in ranked if e.verdict == checked.verdict), None)) is None:
        return Beyond(value, checked.verdict, None, None, checked.reason)
    reason = first.named_conclusion.reason
    if checked.verdict == "met":
        first = next((each for each in ranked if each.evidence != "bound"), first)
        evidence = "a bound" if first.evidence == "bound" else f"{first.evidence}, without a bound"
        reason = f"{first.subject} keeps only {first.margin or 0:.1%} of its limit, by {evidence}"
    return Beyond(value, checked.verdict, first.subject, first.kind, reason)


def _nothing(quantity: Quantity, climbs: list[_Climb], refuted: dict[int, Check]) -> Capacity:
    last = climbs[-1]
    least = min(last.fits)
    # A bound beyond the deadline shows nothing, and nor does a search that was cut short.
    shown = last.question.by == "simulation" and not last.fits[least].ran_out
    verdict: Verdict = "failed" if shown else "inconclusive"
    beyond = Beyond(quantity.value(least), verdict, None, None, last.fits[least].reason)
    if last.passed:
        beyond = _first_to_fail(quantity.value(min(refuted)), refuted[min(refuted)])
    reason = f"no settings were found even for {beyond.value}: {beyond.reason}"
    tried = sum(each.tried for climb in climbs for each in climb.fits.values())
    return Capacity(None, quantity.path, None, verdict, reason, beyond, tried, (*_notes(climbs),))


def _notes(climbs: list[_Climb], checked: Check | None = None) -> Iterator[str]:
    if any(each.ran_out for climb in climbs for each in climb.fits.values()):
        yield "a search was cut short, so more may fit; raise --time-limit to go on"
    for name, vm in checked.scenario.vms.items() if checked else ():
        share = checked.simulation.vms[name].cpu_share if checked else 0
        if share < _STARVED and any(task.busy for task in vm.tasks.values()):
            yield f"{name} is left {share:.1%} of a core; state the work that it needs as a task"
