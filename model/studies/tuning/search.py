"""`tune`: the cheapest settings by the most trustworthy criterion that finds any."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.remembered import reading_once
from hyperlag.model.base.serialization import plain
from hyperlag.model.base.tabular import Records, Summary, Tabular
from hyperlag.model.base.verdicts import Verdict
from hyperlag.model.base.workers import HERE, Workers
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import resolve
from hyperlag.model.studies.grid import Settings
from hyperlag.model.studies.tuning import criteria
from hyperlag.model.studies.tuning.candidates import reserved
from hyperlag.model.studies.tuning.colouring import colourings
from hyperlag.model.studies.tuning.cpu_limit import CpuLimit
from hyperlag.model.studies.tuning.criteria import (
    Confirmation,
    CriterionName,
    SupplyName,
)
from hyperlag.model.studies.tuning.tuner import Tuner

MARGIN = 0.1
SECONDS = 10
_MARGIN_STEPS = 4
"""Colouring must gain one such part of the wanted margin to be worth its cost."""


@dataclass(frozen=True)
class Change:
    path: str
    before: object
    after: object
    """None is a key that is left out."""


class TunedSettings(Tabular):
    """What `tune` gives, with or without `--maximize`."""

    scenario: Scenario | None
    changes: tuple[Change, ...]

    @property
    def settings(self) -> Settings:
        return {change.path: change.after for change in self.changes}

    def to_json(self) -> dict[str, object]:
        tuned = self.scenario and self.scenario.to_document()
        return {"found": tuned is not None, "set": self.settings, **plain(self), "scenario": tuned}


@dataclass(frozen=True, repr=False)
class Tuning(TunedSettings):
    scenario: Scenario | None = field(metadata={"json": False})
    """None if no settings were found."""
    verdict: Verdict
    reason: str
    criterion: CriterionName
    miss_ratio: float
    wanted_margin: float
    tried: int
    margin: float | None = None
    """The least part of any deadline that is left, by the criterion."""
    changes: tuple[Change, ...] = ()
    confirmation: Confirmation | None = None
    reserved_before: float | None = None
    reserved_after: float | None = None
    """Cores that budgets set aside for the VMs with deadlines, where they have budgets."""
    binding: tuple[str, ...] = ()
    impossible: bool = False
    """`binding` holds whatever the settings, and not just for those tried."""
    notes: tuple[str, ...] = ()

    def _tables(self) -> dict[str, Records]:
        figures = self.confirmation.figures if self.confirmation else ()
        return {"changes": self.changes, "figures": figures}

    def _summary(self) -> Summary:
        return Summary(f"{self.verdict}; {self.reason}", plain(self.changes), self.notes)


def _value_at(document: Any, path: str) -> object:
    for part in path.split("."):
        document = document.get(part) if isinstance(document, dict) else None
    return document


def _natural_order(path: str) -> str:
    """By table, with ied2 before ied10."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(9), path.rpartition(".")[0])


def changes_between(before: Scenario, after: Scenario, paths: Settings) -> tuple[Change, ...]:
    """Without those that only restate a value or its default."""
    stated, tuned = before.to_document(), after.to_document()
    effective = before.model_dump(mode="json")
    changes = []
    for path in sorted(paths, key=_natural_order):
        old, new = _value_at(stated, path), _value_at(tuned, path)
        if new != old and (new is None or new != _value_at(effective, path)):
            changes.append(Change(path, _value_at(effective, path), new))
    return tuple(_for_all_copies(changes, before))


def _for_all_copies(changes: list[Change], scenario: Scenario) -> Iterator[Change]:
    """A change that is the same for all the copies of a VM, once and under that VM's name."""
    counts = {name: vm.get("count", 0) for name, vm in scenario.as_written()["vms"].items()}
    originals = {f"{name}{n}": name for name, count in counts.items() for n in range(count)}
    groups: dict[str, list[Change]] = {}
    for change in changes:
        table, name, *rest = change.path.split(".")
        shared = [table, originals.get(name, name) if table == "vms" else name, *rest]
        groups.setdefault(".".join(shared), []).append(change)
    for path, group in groups.items():
        alike = all(each.after == group[0].after for each in group)
        whole = alike and len(group) == counts.get(path.split(".")[1])
        yield from [replace(group[0], path=path)] if whole else group


@reading_once()
def tune(
    scenario: Scenario,
    *,
    by: CriterionName | None = None,
    miss_ratio: float | None = None,
    margin: float | None = None,
    supply: SupplyName = "scheduler",
    keep: Iterable[str] = (),
    seconds: float = SECONDS,
    total_seconds: float = math.inf,
    workers: Workers = HERE,
    progress: Callable[[float], None] | None = None,
) -> Tuning:
    """By default by bound, and by simulation where no settings have one.

    `margin` is the part of each deadline to leave unused: 0.1, unless misses are allowed. `seconds`
    is the CPU time for each criterion, and `total_seconds` for all. `workers` share the candidates
    of a slow search.
    """
    if by == "bound" and miss_ratio is not None:
        raise InputError("--miss-ratio is found by simulation; remove it, or remove --by bound")
    prefers_bounds, by = by is None, by if miss_ratio is None else "simulation"
    allowed = 0.0 if miss_ratio is None else miss_ratio
    if not 0 <= allowed < 1 or not seconds > 0:
        raise InputError("--miss-ratio runs from 0 to 1, and --time-limit is above 0; give numbers")
    if margin is None:
        margin = 0.0 if allowed else MARGIN
    if not 0 <= margin < 1 or (margin and allowed):
        raise InputError("--margin runs from 0 to below 100%, and only where no miss is allowed")
    kept, limit = set(keep), CpuLimit(total_seconds)

    def tuner_of(own: Scenario) -> Tuner:
        return Tuner(own, supply, kept, seconds, progress, workers=workers, within=limit)

    def search(tuner: Tuner, fixed: Settings) -> Tuning:
        found = _search(tuner, by, allowed, margin, prefers_bounds)
        if found.scenario is None:
            return found
        return replace(
            found, changes=changes_between(scenario, found.scenario, fixed | found.settings)
        )

    plain = tuner_of(scenario)
    if not plain.needs:
        raise InputError(f'{scenario.where}: no task has a deadline; give one a "period"')
    best = search(plain, {})
    # Colours take cache from every other VM, so they come in only where all else falls short.
    for colouring in () if "colouring" in kept else colourings(plain.system, plain.needs):
        if best.impossible or _merit(best) == (True, True, _MARGIN_STEPS):
            break
        found = search(tuner_of(scenario.with_settings(colouring)), colouring)
        best = replace(max(best, found, key=_merit), tried=best.tried + found.tried)
    return best


def _merit(tuning: Tuning) -> tuple[bool, bool, int]:
    steps = _MARGIN_STEPS
    if tuning.margin is not None and tuning.wanted_margin:
        steps = min(steps, math.floor(steps * tuning.margin / tuning.wanted_margin + 1e-9))
    return tuning.verdict == "met", tuning.scenario is not None, steps


def _search(
    tuner: Tuner, by: CriterionName | None, allowed: float, margin: float, prefers_bounds: bool
) -> Tuning:
    scenario = tuner.scenario
    if binding := tuple(criteria.impossibilities(tuner.system, tuner.needs, allowed)):
        asked = (by or "bound", allowed, margin)
        return Tuning(None, "failed", binding[0], *asked, 0, binding=binding, impossible=True)
    for criterion in tuner.criteria(by, allowed):
        if answer := tuner.best(criterion, margin, prefers_bounds and criterion.name != "bound"):
            break
    common = (criterion.name, allowed, margin, tuner.tried)
    notes = tuple(dict.fromkeys(tuner.notes(answer, margin)))
    if answer is None:
        # A bound beyond the deadline shows nothing, and nor does a search that was cut short.
        shown = criterion.name == "simulation" and not tuner.ran_out
        verdict: Verdict = "failed" if shown else "inconclusive"
        reason, binding = "no settings that were tried pass", tuner.binding[criterion.name]
        return Tuning(None, verdict, reason, *common, binding=binding, notes=notes)
    tuned, conclusion = scenario.with_settings(answer.settings), tuner.conclusion(answer, allowed)
    return Tuning(
        tuned,
        conclusion.verdict,
        conclusion.reason,
        *common,
        margin=None
        if allowed or answer.tightest.subject.tolerates_misses
        else answer.tightest.margin,
        changes=changes_between(scenario, tuned, answer.settings),
        confirmation=answer.confirmation,
        reserved_before=None if tuner.provisional else reserved(tuner.system, tuner.needs),
        reserved_after=reserved(resolve(tuned), tuner.needs),
        notes=notes,
    )
