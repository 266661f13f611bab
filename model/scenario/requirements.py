"""What a system must achieve, as one list, and how evidence on it becomes a verdict.

The analysis, the simulation and an estimate each assess a requirement by themselves. `decide`
weighs their assessments, and `conclude` gives the system's verdict.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from hyperlag.model.base.tabular import Summary
from hyperlag.model.base.units import format_duration
from hyperlag.model.base.verdicts import Conclusion, Verdict, worst
from hyperlag.model.scenario.guests import MissWindow
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.workload import ResolvedTask

Table = Literal["tasks", "interrupts", "chains"]
Kind = Literal["deadline", "miss_probability", "misses", "age", "reaction"]
Evidence = Literal["bound", "estimate", "simulation"]
_STRONGEST_FIRST: tuple[Evidence, ...] = ("bound", "estimate", "simulation")


@dataclass(frozen=True)
class Requirement:
    table: Table
    name: str
    kind: Kind
    time_ns: int
    """The deadline, or the longest age or reaction."""
    probability: float | None = None
    """For the kind "miss_probability": per job or interrupt, in the long run, at any phasing."""
    window: MissWindow | None = None
    """For the kind "misses"."""

    @property
    def subject(self) -> str:
        return self.name if self.table == "tasks" else f"{self.table}.{self.name}"

    @property
    def tolerates_misses(self) -> bool:
        return self.kind in ("miss_probability", "misses")

    @property
    def is_plain(self) -> bool:
        """That no job of a task, or of a chain of releases, is ever late."""
        return self.kind == "deadline" and self.table != "interrupts"

    @property
    def phrase(self) -> str:
        """Its limit, as the end of a sentence."""
        if self.kind in ("age", "reaction"):
            return f"its {self.kind} may be {self.written(self.limit)}"
        if self.kind == "deadline":
            return f"its deadline is {self.written(self.limit)}"
        allowed = self.written(self.limit)
        return f"{allowed} may miss" if self.window else f"{allowed} is allowed"

    @property
    def limit(self) -> float:
        if self.window is not None:
            return self.window.at_most
        return self.time_ns if self.probability is None else self.probability

    def written(self, value: float) -> str:
        """A value in the unit of its limit."""
        if self.window is not None:
            return f"{value:.0f} in {self.window.in_any}"
        return format_duration(value) if self.probability is None else f"{value:.2g}"

    def assessed(
        self, verdict: Verdict, evidence: Evidence, reason: str, value: float | None = None
    ) -> "Assessment":
        limit = self.limit
        margin = None if value is None or not limit else 1 - value / limit
        return Assessment(
            self, self.subject, self.kind, limit, verdict, evidence, value, margin, reason
        )

    def estimated(self, found: "ProbabilityInterval", evidence: Evidence, how: str) -> "Assessment":
        """A miss probability is met if the whole interval is within its limit, and failed if none
        of it is. `how` names the method."""
        verdict: Verdict = "inconclusive"
        if found.converged and not found.low <= self.limit < found.high:
            verdict = "met" if found.high <= self.limit else "failed"
        reason = f"it misses with a probability of {found} {how}, and {self.phrase}"
        value = found.estimate if verdict == "failed" else found.high
        return replace(self.assessed(verdict, evidence, reason, value), miss_probability=found)


@dataclass(frozen=True)
class ProbabilityInterval:
    """A 95% interval, or a proved bracket, for the worst phasing."""

    estimate: float
    low: float
    high: float
    converged: bool = True
    """False for an estimate that has not settled."""

    def __str__(self) -> str:
        if not self.low:
            return f"at most {self.high:.2g}" if self.high else "0"
        if self.high == 1:
            return f"at least {self.low:.2g}"
        return f"{self.estimate:.2g} ({self.low:.2g} to {self.high:.2g})"


@dataclass(frozen=True)
class Assessment:
    """The verdict on one requirement, with what it rests on."""

    requirement: Requirement = field(repr=False, metadata={"json": False})
    subject: str
    kind: Kind
    limit: float
    """In nanoseconds, or a probability, or a number of misses."""
    verdict: Verdict
    evidence: Evidence
    value: float | None
    """What the evidence holds against the limit, in the same unit."""
    margin: float | None
    """The part of the limit that is left; negative beyond it."""
    reason: str
    miss_probability: ProbabilityInterval | None = None
    replay: Mapping[str, object] | None = None
    """The changes, as for --set, with which `simulate` gives the failing run alone."""
    remedy: str | None = None
    """What would change a verdict other than met. Only `check` gives it."""
    remedy_settings: Mapping[str, object] | None = None
    """The changes, as for --set, under which it was tried and found met."""

    @property
    def conclusion(self) -> Conclusion:
        return Conclusion(self.verdict, self.reason)

    @property
    def named_conclusion(self) -> Conclusion:
        named = self.reason.startswith((f"{self.subject} ", f"the {self.kind} of ", "interrupt "))
        named &= self.evidence == "simulation"
        return Conclusion(self.verdict, self.reason if named else f"{self.subject}: {self.reason}")


def requirements_of(scenario: Scenario, tasks: Mapping[str, ResolvedTask]) -> Iterator[Requirement]:
    """Tasks, then interrupts, then chains, each in the order of their names."""
    for name, task in sorted(tasks.items()):
        given = task.given
        if task.deadline is not None:
            yield from _on_misses(
                Requirement("tasks", name, "deadline", task.deadline),
                given.max_miss_probability,
                given.max_misses,
            )
    for name, line in sorted(scenario.interrupts.items()):
        if line.deadline is not None:
            strict = Requirement("interrupts", name, "deadline", line.deadline)
            yield from _on_misses(strict, line.max_miss_probability, None)
    for name, chain in sorted(scenario.chains.items()):
        limits: dict[Kind, int | None] = {
            "deadline": chain.deadline,
            "age": chain.max_age,
            "reaction": chain.max_reaction,
        }
        yield from (Requirement("chains", name, kind, ns) for kind, ns in limits.items() if ns)


def _on_misses(
    strict: Requirement, probability: float | None, window: MissWindow | None
) -> Iterator[Requirement]:
    if probability is not None:
        yield replace(strict, kind="miss_probability", probability=probability)
    if window is not None:
        yield replace(strict, kind="misses", window=window)
    if probability is None and window is None:
        yield strict


def decide(assessments: Sequence[Assessment], unknowns: Sequence[str] = ()) -> Assessment:
    """Weigh the assessments of one requirement, given in the order that they were made.

    Any failure stands, best of all one that can be replayed. Otherwise the strongest evidence for
    met stands, unless something is unknown. Otherwise the last word is the best informed.
    """
    ranked = sorted(assessments, key=lambda each: _STRONGEST_FIRST.index(each.evidence))
    failed = [each for each in ranked if each.verdict == "failed"]
    met = [each for each in ranked if each.verdict == "met"]
    if failed:
        found = max(failed, key=lambda each: each.replay is not None)
    elif met and unknowns:
        found = replace(met[0], verdict="inconclusive", reason=unknowns[0])
    else:
        found = met[0] if met else assessments[-1]
    return replace(found, miss_probability=_best_interval(ranked, found))


def _best_interval(ranked: Sequence[Assessment], found: Assessment) -> ProbabilityInterval | None:
    """An estimate that has converged, or else the verdict's own; within what a bound allows."""
    intervals = {each.evidence: each.miss_probability for each in ranked if each.miss_probability}
    estimate, proved = intervals.get("estimate"), intervals.get("bound")
    best = estimate if estimate and estimate.converged else found.miss_probability or proved
    if best and found.verdict == "failed" and best.high <= found.limit:
        return found.miss_probability  # the estimate overlooked the failure
    if found.verdict == "met":
        proved = found.miss_probability or proved
    if not (best and proved) or best.high < proved.low:
        return best
    if best.low > proved.high:
        return proved if found.verdict == "met" else best
    low, high = max(best.low, proved.low), min(best.high, proved.high)
    return replace(best, estimate=min(max(best.estimate, low), high), low=low, high=high)


def worst_first(assessments: Sequence[Assessment]) -> list[Assessment]:
    return sorted(assessments, key=lambda e: (e.verdict == "met", e.verdict, e.margin or 0))


def summary_of(
    headline: str, assessments: Sequence[Assessment], warnings: Sequence[str]
) -> Summary:
    rows = [
        {
            "subject": each.subject,
            "kind": each.kind,
            "limit": each.requirement.written(each.limit),
            "value": None if each.value is None else each.requirement.written(each.value),
            "evidence": each.evidence,
            "verdict": each.verdict,
        }
        for each in worst_first(assessments)
    ]
    return Summary(headline, rows, warnings)


def conclude(assessments: Sequence[Assessment]) -> Conclusion:
    """That of the requirement with the worst verdict, and of those with the least margin."""
    ranked = sorted(assessments, key=lambda each: 0 if each.margin is None else each.margin)
    found = worst(each.named_conclusion for each in ranked)
    if found.verdict != "met":
        return found
    counts = Counter(each.evidence for each in assessments)
    grounds = ", ".join(f"{counts[kind]} by {kind}" for kind in _STRONGEST_FIRST if counts[kind])
    return Conclusion("met", f"every requirement is met: {grounds}")
