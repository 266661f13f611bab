"""Variants of one design, each checked and perhaps tuned first, and which of them to choose."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.remembered import reading_once
from hyperlag.model.base.serialization import plain
from hyperlag.model.base.tabular import Records, Summary, Tabular
from hyperlag.model.base.verdicts import Verdict
from hyperlag.model.base.workers import HERE, Workers
from hyperlag.model.platform.profile import Profile, load_profile
from hyperlag.model.scenario.requirements import Assessment
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import resolve
from hyperlag.model.studies import recommendation
from hyperlag.model.studies.check import SECONDS, check
from hyperlag.model.studies.grid import Settings
from hyperlag.model.studies.tuning import search
from hyperlag.model.studies.tuning.tuner import provisional_budgets
from hyperlag.model.studies.variants import Variant, cpu_use

MOST_VARIANTS = 64
_FOR_TUNING = 1 / 3
"""Of the time, for each search that `tune` makes. By default it then has its own default."""


@dataclass(frozen=True, repr=False)
class Comparison(Tabular):
    verdict: Verdict
    """That of the best variant."""
    reason: str
    recommended: str | None
    """None unless a variant meets every requirement."""
    alike: tuple[tuple[str, ...], ...]
    """The groups of variants that cannot be told apart."""
    cautions: tuple[str, ...]
    """What limits the comparison, such as profiles from different boards."""
    variants: dict[str, Variant]
    scenario: Scenario = field(repr=False, metadata={"json": False})

    @property
    def warnings(self) -> list[str]:
        return [f"{n}: {text}" for n, each in self.variants.items() for text in each.check.warnings]

    def by_requirement(self) -> dict[tuple[str, str], dict[str, Assessment]]:
        """By subject and kind, and then by the variants that have it."""
        found: dict[tuple[str, str], dict[str, Assessment]] = {}
        for name, variant in self.variants.items():
            for key, assessment in variant.assessments.items():
                found.setdefault(key, {})[name] = assessment
        return found

    def to_json(self) -> dict[str, Any]:
        variants = {name: each.to_json() for name, each in self.variants.items()}
        return dict(plain(replace(self, variants={})), variants=variants)

    def _tables(self) -> dict[str, Records]:
        variants = {
            name: {
                "verdict": each.check.verdict,
                "reason": each.check.reason,
                "least_margin": each.least_margin,
                **plain(each),
            }
            for name, each in self.variants.items()
        }
        requirements = (
            {"variant": name, **plain(found)}
            for name, each in self.variants.items()
            for found in each.check.requirements
        )
        return {"variants": variants, "requirements": requirements}

    def _summary(self) -> Summary:
        rows = [
            {
                "variant": name,
                "verdict": each.check.verdict,
                "least margin": None if each.least_margin is None else f"{each.least_margin:.1%}",
                "cores left over": f"{each.cpu.left_over:.2f}",
            }
            for name, each in self.variants.items()
        ]
        return Summary(f"{self.verdict}; {self.reason}", rows, [*self.cautions, *self.warnings])


@dataclass(frozen=True)
class _VariantTrial:
    """It holds its profile and samples, so a worker needs none of the user's files."""

    scenario: Scenario
    profile: Profile
    name: str
    settings: Settings
    seconds: float
    tunes: bool

    def run(self) -> Variant:
        try:
            return self._tuned() if self.tunes else self._checked({})
        except InputError as error:
            raise _in_variant(self.name, error) from None

    def _checked(self, changes: Settings, note: str | None = None) -> Variant:
        scenario = self.scenario.with_settings(changes)
        found = check(scenario, self.profile, seconds=self.seconds, remedies=not self.tunes)
        cpu = cpu_use(resolve(scenario, self.profile), found.simulation)
        return Variant(found, self.profile, self.settings, changes, note, cpu)

    def _tuned(self) -> Variant:
        """Tuning never costs a variant its verdict."""
        each = _FOR_TUNING * self.seconds
        tuning = search.tune(self.scenario, seconds=each, total_seconds=self.seconds)
        if tuning.scenario is None:
            why = next(iter(tuning.binding), tuning.reason)
            changes = provisional_budgets(self.scenario)
            kept = "it is checked with token budgets" if changes else "it is checked as it stands"
            return self._checked(changes, f"tuning found no settings that pass, so {kept}: {why}")
        tuned = self._checked(tuning.settings)
        if tuned.check.verdict != "met" and tuning.changes:
            with suppress(InputError):  # it left its budgets to the search
                given = self._checked({}, "its own settings do better than the tuned ones")
                return given if given.check.verdict == "met" else tuned
        return tuned


def _in_variant(name: str, error: InputError) -> InputError:
    return InputError(f'variant "{name}": {error}')


def varied(
    scenario: Scenario, variants: Mapping[str, Settings], tune: bool = False
) -> list[tuple[Scenario, Profile]]:
    """It reads each variant's files and finds its faults, before any time is spent."""
    if not 2 <= len(variants) <= MOST_VARIANTS:
        raise InputError(
            f"a comparison takes 2 to {MOST_VARIANTS} variants, and has {len(variants)}; give each "
            "a [NAME] with its changes below, or with none for the scenario as it is"
        )
    found = []
    for name, settings in variants.items():
        try:
            own = scenario.with_settings(settings)
            profile = load_profile(own.platform.profile)
            resolve(own.with_settings(provisional_budgets(own)) if tune else own, profile)
        except InputError as error:
            raise _in_variant(name, error) from None
        found.append((own, profile))
    return found


@reading_once()
def compare(
    scenario: Scenario,
    variants: Mapping[str, Settings],
    *,
    tune: bool = False,
    seconds: float = SECONDS,
    workers: Workers = HERE,
    progress: Callable[[float], None] | None = None,
) -> Comparison:
    """Check the scenario under each named set of changes, for about `seconds` at most.

    With `tune`, each gets the settings that `tune` finds for it first, in as much CPU time
    again. `workers` share the variants.
    """
    trials = [
        _VariantTrial(*own, name=name, settings=variants[name], seconds=seconds, tunes=tune)
        for name, own in zip(variants, varied(scenario, variants, tune), strict=True)
    ]
    found: dict[str, Variant] = {}
    for name, variant in zip(variants, workers.map(_VariantTrial.run, trials), strict=True):
        found[name] = variant
        if progress is not None:
            progress(len(found) / len(trials))
    best, reason = recommendation.choose(found, search.MARGIN if tune else None)
    verdict, alike = found[best].check.verdict, recommendation.alike_groups(found)
    cautions = tuple(recommendation.cautions(found, alike))
    recommended = best if verdict == "met" else None
    return Comparison(verdict, reason, recommended, alike, cautions, found, scenario)
