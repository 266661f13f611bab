"""May this be shipped? The strongest evidence on each requirement that the time allows."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hyperlag.model.analysis import Analysis
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.remembered import reading_once
from hyperlag.model.base.serialization import plain
from hyperlag.model.base.tabular import Records, Summary, Tabular
from hyperlag.model.base.verdicts import Verdict
from hyperlag.model.base.workers import HERE, SECONDS_WORTH_SENDING, Workers
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.requirements import Assessment, ProbabilityInterval, Table, summary_of
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.simulation.results import Result
from hyperlag.model.studies.evidence import TimeLimit, gather

if TYPE_CHECKING:
    from hyperlag.model.simulation.rare.estimate import RareMisses

SECONDS = 30
_FOR_EVIDENCE = 0.8
"""The rest of the time, and what the evidence leaves, goes to remedies."""


@dataclass(frozen=True)
class CheckedSubject:
    miss_probability: ProbabilityInterval
    rare_misses: "RareMisses | None"
    """The estimate by importance sampling, with the causes and the curve."""


@dataclass(frozen=True, repr=False)
class Check(Tabular):
    verdict: Verdict
    reason: str
    profile: str
    requirements: tuple[Assessment, ...]
    tasks: dict[str, CheckedSubject]
    """Those that state `max_miss_probability`."""
    interrupts: dict[str, CheckedSubject]
    assumptions: tuple[str, ...]
    assumed_costs: tuple[str, ...]
    warnings: tuple[str, ...]
    scenario: Scenario = field(repr=False, metadata={"json": False})
    analysis: Analysis = field(repr=False, metadata={"json": False})
    simulation: Result = field(repr=False, metadata={"json": False})

    def to_json(self) -> dict[str, Any]:
        return dict(plain(self))

    def _tables(self) -> dict[str, Records]:
        return {name: getattr(self, name) for name in ("requirements", "tasks", "interrupts")}

    def _summary(self) -> Summary:
        return summary_of(f"{self.verdict}; {self.reason}", self.requirements, self.warnings)


@reading_once()
def check(
    scenario: Scenario,
    profile: Profile | None = None,
    *,
    seconds: float = SECONDS,
    remedies: bool = True,
    workers: Workers = HERE,
    progress: Callable[[float], None] | None = None,
) -> Check:
    """Judge each requirement by bound, by simulation and by estimate, in about `seconds` at most.

    `profile` stands in for the one that the scenario names. With `remedies`, it tries changes for
    whatever is not met. `workers` share long runs, rare events and remedies; they change the result
    only where the time runs out. `progress` gets the fraction of the time that is used.
    """
    if not 0 < seconds < math.inf:
        raise InputError("--time must be above 0; give a number of seconds")
    started = time.monotonic()

    def tick() -> None:
        if progress is not None:
            progress(min((time.monotonic() - started) / seconds, 1))

    limit = TimeLimit(started + seconds, tick)
    share = limit.part(_FOR_EVIDENCE if remedies else 1)
    findings = gather(scenario, profile, share, workers, explain=True)
    found, conclusion, analysis = findings.assessments, findings.conclusion, findings.analysis
    if remedies and conclusion.verdict != "met":
        from hyperlag.model.studies.remedies import with_remedies

        # Each remedy takes about as long to try as the scenario itself has taken.
        is_quick = time.monotonic() - started < SECONDS_WORTH_SENDING
        found = with_remedies(findings, limit, HERE if is_quick else workers)

    def subjects(table: Table) -> dict[str, CheckedSubject]:
        return {
            each.requirement.name: CheckedSubject(
                each.miss_probability, findings.estimates.get(each.requirement)
            )
            for each in found
            if each.miss_probability and each.requirement.table == table
        }

    return Check(
        verdict=conclusion.verdict,
        reason=conclusion.reason,
        profile=analysis.profile,
        requirements=found,
        tasks=subjects("tasks"),
        interrupts=subjects("interrupts"),
        assumptions=analysis.assumptions,
        assumed_costs=analysis.assumed_costs,
        warnings=findings.simulation.warnings,
        scenario=scenario,
        analysis=analysis,
        simulation=findings.simulation,
    )
