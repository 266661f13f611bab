"""Raising a value for as long as some settings meet every requirement, by one criterion."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.workers import HERE, Workers
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.studies.grid import Settings
from hyperlag.model.studies.tuning import criteria
from hyperlag.model.studies.tuning.candidates import admitted
from hyperlag.model.studies.tuning.colouring import colourings
from hyperlag.model.studies.tuning.cpu_limit import CpuLimit
from hyperlag.model.studies.tuning.criteria import CriterionName, SupplyName
from hyperlag.model.studies.tuning.pools import Goal, Parts
from hyperlag.model.studies.tuning.quantities import Quantity
from hyperlag.model.studies.tuning.tuner import Tuner

_COARSE = 1.02
"""Values this close are not told apart by simulation, or by a new search for budgets."""
_DESCENT = (1, 1 / 4, 1 / 64, 1 / 4096)
_OUT_OF_TIME = "the time ran out"


@dataclass(frozen=True)
class Question:
    """What is asked of each value."""

    scenario: Scenario
    by: CriterionName
    cautious: bool
    margin: float
    supply: SupplyName
    keep: frozenset[str]
    seconds: float
    """For one value."""
    limit: CpuLimit
    """For all of them."""
    workers: Workers = HERE
    goal: Goal = "fitting"
    parts: Parts = field(default_factory=dict, compare=False)

    def tuner(self, scenario: Scenario) -> Tuner:
        keep, seconds = set(self.keep), self.seconds
        return Tuner(
            scenario, self.supply, keep, seconds, None, self.goal, self.workers, self.limit
        )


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
    if question.limit.left <= 0:
        return Fit(None, _OUT_OF_TIME, ran_out=True)
    tried, ran_out = 0, False
    try:
        scenario = question.scenario.with_settings(value)
        start = admitted(scenario)
        tuner = question.tuner(scenario.with_settings(start))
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
            tuner = question.tuner(scenario.with_settings(start | colours)) if colours else tuner
            criterion = tuner.criterion(question.by, question.cautious)
            answer = tuner.search(criterion, wanted, question.by != "bound", question.parts)
            tried, ran_out = tried + tuner.tried, ran_out or tuner.ran_out
            if answer:
                settings = start | colours | answer.settings
                return Fit(settings, "", answer.tightest.margin, answer.has_budgets, tried)
        no_room = "the VMs cannot be placed so that each core has room"
        reason = tuner.last_failure or (_OUT_OF_TIME if ran_out else no_room)
    except InputError as error:
        reason = str(error).removeprefix(f"{question.scenario.where}: ")
    return Fit(None, reason, tried=tried, ran_out=ran_out)


@dataclass(eq=False)
class Climb:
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
        self.narrow()

    def narrow(self) -> None:
        """Bisect between the highest value that passed and the next that did not."""
        quantity, by_bound, low = self.quantity, self.question.by == "bound", self.passed[0]
        high = min(step for step in self.fits if step > low)
        while high - low > 1:
            close = quantity.kind != "count" and high <= self._up(low, _COARSE)
            if close and not by_bound:
                return
            middle, search = (low + high) // 2, not (close and self.fits[low].has_budgets)
            low, high = (middle, high) if self.passes(middle, search) else (low, middle)

    def _up(self, step: int, factor: float) -> int:
        return max(self.quantity.scaled(step, factor), step + 1)
