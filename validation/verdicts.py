"""From cases to scores, and to the table of where the model may be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median
from typing import Literal

from pydantic import TypeAdapter

from hyperlag.model.base.description import Origin
from hyperlag.model.base.files import bundled, read_text
from hyperlag.model.base.serialization import plain
from hyperlag.model.base.tabular import Records, Summary, Tabular
from hyperlag.model.base.verdicts import Conclusion, Verdict
from hyperlag.validation.cases import Case, CaseVerdict, Criteria, Group, SuiteFindings
from hyperlag.validation.samples import distance

Rating = Literal["yes", "mostly", "no", "not judged"]
MOSTLY = 0.8
WIDEST_ERROR = 0.25
"""A quantity with no tolerance of its own is not to be trusted if it errs by more."""
CHOICES = bundled("validation", "suites", "choices.json")
"""Written by benchmarks/validation.py, which runs each suite without each choice."""


@dataclass(frozen=True)
class Score:
    """Some cases, summed up. A baseline's figure is None unless every case has a baseline."""

    cases: int
    judged: int
    passed: int
    failed: int
    baseline_passed: int | None
    alike: int
    """Judged cases that give the model and the baseline the same verdict."""
    mean_error: float | None
    """The mean size of the errors, each from the nearer end of its measured range. They are
    relative, unless the group is `by_difference`. None across unlike groups."""
    baseline_mean_error: float | None
    error_range: tuple[float, float] | None
    """The lowest and the highest error. For a time or a miss ratio, low is optimistic."""
    intervals: int
    intervals_covering: int
    median_interval_width: float | None
    """Over the measurement."""


def _errors(cases: Sequence[Case], values: Sequence[float | None]) -> list[float]:
    """None at all if one is missing: a mean over the rest would flatter the model."""
    kinds = {(case.group.unit, case.group.by_difference) for case in cases}
    if len(kinds) != 1 or cases[0].group.unit == "yes/no":
        return []
    errors = []
    for case, value in zip(cases, values, strict=True):
        if value is None:
            return []
        low, high = case.measured_range or (case.measured, case.measured)
        gap = value - min(max(value, low), high)
        if case.group.by_difference:
            errors.append(gap)
        elif case.measured:
            errors.append(gap / abs(case.measured))
    return errors


def score(cases: Sequence[Case]) -> Score:
    judged = [case for case in cases if case.group.is_judged]
    rivals = [case.baseline_verdict for case in judged]
    own = _errors(cases, [case.predicted for case in cases])
    baseline = _errors(cases, [case.baseline for case in cases])
    spans = [(*case.interval, case.measured) for case in cases if case.interval and case.measured]
    return Score(
        cases=len(cases),
        judged=len(judged),
        passed=sum(case.verdict == "pass" for case in judged),
        failed=sum(case.verdict == "fail" for case in judged),
        baseline_passed=rivals.count("pass") if rivals and "info" not in rivals else None,
        alike=sum(case.tells_apart is False for case in judged),
        mean_error=fmean(map(abs, own)) if own else None,
        baseline_mean_error=fmean(map(abs, baseline)) if baseline else None,
        error_range=(min(own), max(own)) if own else None,
        intervals=len(spans),
        intervals_covering=sum(low <= measured <= high for low, high, measured in spans),
        median_interval_width=median((h - low) / m for low, h, m in spans) if spans else None,
    )


@dataclass(frozen=True)
class Trust:
    """How far one quantity on one platform may be trusted."""

    suite: str
    platform: str
    profiles: tuple[str, ...]
    group: Group = field(metadata={"json": False})
    origins: tuple[Origin, ...]
    held_out: bool
    """Every case is."""
    blind: bool
    score: Score

    @property
    def rating(self) -> Rating:
        """Whether predictions lie within the tolerance. In-sample data cannot earn a yes."""
        passed, judged = self.score.passed, self.score.judged
        errors = () if judged or self.group.by_difference else self.score.error_range or ()
        if passed < MOSTLY * judged or any(abs(error) > WIDEST_ERROR for error in errors):
            return "no"
        if not judged or not self.held_out:
            return "not judged"
        return "yes" if passed == judged else "mostly"

    @property
    def beats_baseline(self) -> bool | None:
        """It passes more cases; or, where none is judged, errs less. None with no baseline."""
        own = self.score
        if own.baseline_passed is not None:
            return own.passed > own.baseline_passed
        return None if own.baseline_mean_error is None else not self.baseline_errs_less

    @property
    def baseline_errs_less(self) -> bool:
        own, rival = self.score.mean_error, self.score.baseline_mean_error
        return rival is not None and (own is None or rival <= own)


@dataclass(frozen=True)
class SuiteResult:
    name: str
    criteria: Criteria
    findings: SuiteFindings
    seeds: tuple[int, ...]

    def cases_of(self, *keys: str) -> tuple[Case, ...]:
        groups = [self.criteria.groups[key] for key in keys]
        return tuple(case for case in self.findings.cases if case.group in groups)

    @cached_property
    def score(self) -> Score:
        return score(self.findings.cases)

    @cached_property
    def trust(self) -> tuple[Trust, ...]:
        """A row for every group that has a case; none is left out."""
        return tuple(
            Trust(
                suite=self.name,
                platform=self.criteria.platform,
                profiles=group.profiles or self.criteria.profiles,
                group=group,
                origins=tuple(sorted({case.origin for case in cases})),
                held_out=all(case.held_out for case in cases),
                blind=self.criteria.blind,
                score=score(cases),
            )
            for key, group in self.criteria.groups.items()
            if (cases := self.cases_of(key))
        )

    @cached_property
    def distances(self) -> dict[str, float | None]:
        """Between each simulated distribution and the measured one, by title."""
        pairs = self.findings.distributions
        return {one.title: distance(one.predicted, one.measured) for one in pairs if one.measured}

    @property
    def verdict(self) -> CaseVerdict:
        """One failed case fails the suite."""
        return "fail" if self.score.failed else "pass" if self.score.judged else "info"

    @property
    def failures(self) -> dict[str | None, list[Case]]:
        """The failed cases, by their cause; under None, those for which none was found."""
        by_cause: dict[str | None, list[Case]] = {}
        for case in self.findings.cases:
            if case.verdict == "fail":
                by_cause.setdefault(case.likely_cause, []).append(case)
        return by_cause


@dataclass(frozen=True)
class ModelChoice:
    """Something that was chosen with the judged data in view, and what it is worth there."""

    suite: str
    choice: str
    alternative: str
    compared: str
    """The cases that are scored."""
    with_it: Score
    without_it: Score


@dataclass(frozen=True, repr=False)
class Validation(Tabular):
    suites: tuple[SuiteResult, ...]
    settings: dict[str, object]
    """What was changed in every scenario."""

    @property
    def passes(self) -> bool:
        """No case is outside its tolerance."""
        return not any(suite.verdict == "fail" for suite in self.suites)

    @property
    def conclusion(self) -> Conclusion:
        judged = [c for s in self.suites for c in s.findings.cases if c.group.is_judged]
        if failed := sum(case.verdict == "fail" for case in judged):
            return Conclusion("failed", f"{failed} of {len(judged)} cases are out of tolerance")
        if not any(case.held_out for case in judged):
            reason = "no held-out data was judged; give a run that the model was not fitted on"
            return Conclusion("inconclusive", reason)
        return Conclusion("met", f"all {len(judged)} judged cases are within their tolerances")

    @property
    def verdict(self) -> Verdict:
        return self.conclusion.verdict

    @property
    def reason(self) -> str:
        return self.conclusion.reason

    @property
    def trust(self) -> dict[str, tuple[Trust, ...]]:
        """By platform."""
        return {suite.criteria.platform: suite.trust for suite in self.suites}

    @cached_property
    def choices(self) -> tuple[ModelChoice, ...]:
        """Those that bear on these suites. Their effects were measured on unchanged scenarios."""
        names = {suite.name for suite in self.suites}
        stored = TypeAdapter(list[ModelChoice]).validate_json(read_text(CHOICES))
        return tuple(one for one in stored if one.suite in names)

    def _tables(self) -> dict[str, Records]:
        cases = (c.to_json(suite.name) for suite in self.suites for c in suite.findings.cases)
        trust = (
            {"quantity": row.group.title, "rating": row.rating, **plain(row)}
            for suite in self.suites
            for row in suite.trust
        )
        return {"cases": cases, "trust": trust}

    def _summary(self) -> Summary:
        rows = [
            {"suite": s.name, "judged": s.score.judged, "failed": s.score.failed}
            for s in sorted(self.suites, key=lambda suite: -suite.score.failed)
        ]
        warnings = [text for suite in self.suites for text in suite.findings.warnings]
        return Summary(f"{self.verdict}; {self.reason}", rows, warnings)
