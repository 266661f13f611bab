"""From cases to verdicts: each suite's aims, and the whole validation as data."""

from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median
from typing import Any

from hyperlag.validation.cases import Aim, Case, Criteria, Findings, Group, Verdict
from hyperlag.validation.samples import distance
from hyperlag.validation.wording import percent, quantity, tolerance


@dataclass(frozen=True)
class Score:
    """Some cases, summed up."""

    cases: tuple[Case, ...]

    def count(self, verdict: Verdict) -> int:
        return sum(case.verdict == verdict for case in self.cases)

    @property
    def judged(self) -> int:
        return len(self.cases) - self.count("info")

    @property
    def mean_error(self) -> float | None:
        return _mean_size([case.error for case in self.cases if case.measured])

    @property
    def baseline_error(self) -> float | None:
        return _mean_size([case.baseline_error for case in self.cases if case.measured])

    @property
    def mean_difference(self) -> float | None:
        return _mean_size([_difference(case.predicted, case) for case in self.cases])

    @property
    def baseline_difference(self) -> float | None:
        return _mean_size([_difference(case.baseline, case) for case in self.cases])

    @property
    def baseline_is_better(self) -> bool:
        own, rival = self.mean_error, self.baseline_error
        return own is not None and rival is not None and rival < own

    @property
    def coverage(self) -> tuple[int, int, float] | None:
        """How many intervals hold their measurement, of how many, and their median width
        over the measurement."""
        spans = [(*c.interval, c.measured) for c in self.cases if c.interval and c.measured]
        if not spans:
            return None
        held = sum(low <= measured <= high for low, high, measured in spans)
        return held, len(spans), median((high - low) / measured for low, high, measured in spans)


def _difference(value: float | None, case: Case) -> float | None:
    return None if value is None else value - case.measured


def _mean_size(values: list[float | None]) -> float | None:
    """None if any is missing: a mean over the rest would flatter the model."""
    sizes = [abs(value) for value in values if value is not None]
    return fmean(sizes) if sizes and len(sizes) == len(values) else None


@dataclass(frozen=True)
class AimResult:
    title: str
    reached: str
    wanted: str
    met: bool


def judge_aim(aim: Aim, tally: Score) -> AimResult:
    if aim.mean_error is not None:
        error = tally.mean_error
        met = error is not None and error <= aim.mean_error
        wanted = f"at most {percent(aim.mean_error)}"
        return AimResult(aim.title, f"mean error {percent(error, 2)}", wanted, met)
    if aim.mean_difference is not None:
        gap = tally.mean_difference
        met = gap is not None and gap <= aim.mean_difference
        unit = tally.cases[0].group.unit if tally.cases else "count"
        wanted = f"at most {quantity(aim.mean_difference, unit)}"
        return AimResult(aim.title, f"mean error {quantity(gap, unit, 2)}", wanted, met)
    passed = tally.count("pass")
    met = passed >= max(1, tally.judged if aim.passes is None else aim.passes)
    wanted = "all" if aim.passes is None else f"at least {aim.passes}"
    return AimResult(aim.title, f"{passed} of {tally.judged} pass", wanted, met)


@dataclass(frozen=True)
class SuiteResult:
    name: str
    criteria: Criteria
    findings: Findings
    seeds: tuple[int, ...]

    @cached_property
    def tally(self) -> Score:
        return Score(self.findings.cases)

    @cached_property
    def groups(self) -> dict[Group, Score]:
        members: dict[Group, list[Case]] = {group: [] for group in self.criteria.groups.values()}
        for case in self.findings.cases:
            members.setdefault(case.group, []).append(case)
        return {group: Score(tuple(cases)) for group, cases in members.items() if cases}

    def cases_of(self, *keys: str) -> tuple[Case, ...]:
        groups = [self.criteria.groups[key] for key in keys]
        return tuple(case for case in self.findings.cases if case.group in groups)

    @cached_property
    def aims(self) -> tuple[AimResult, ...]:
        aims = self.criteria.aims if self.findings.cases else ()
        if not aims and self.tally.judged:
            every = Aim(title="Every case within its tolerance", groups=tuple(self.criteria.groups))
            return (judge_aim(every, self.tally),)
        return tuple(judge_aim(aim, Score(self.cases_of(*aim.groups))) for aim in aims)

    @property
    def verdict(self) -> Verdict:
        """By its aims. An aim on a mean error can be met while single cases fail."""
        if not self.aims:
            return "info"
        return "pass" if all(aim.met for aim in self.aims) else "fail"

    @property
    def summary(self) -> str:
        met = sum(aim.met for aim in self.aims)
        if not self.aims:
            return "not judged"
        if met == len(self.aims):
            return "aims met" if met > 1 else "aim met"
        return f"{met} of {len(self.aims)} aims met" if len(self.aims) > 1 else "aim missed"

    @property
    def evidence(self) -> str:
        """Where the data comes from, and how independent it is of the model."""
        cases = self.findings.cases
        if not cases:
            return "no data"
        origins = ", ".join(sorted({case.origin for case in cases}))
        seen = sum(not case.held_out for case in cases)
        if seen == len(cases):
            return f"{origins}; in-sample"
        words = f"{origins}; held out" + ("" if self.criteria.blind else ", not blind")
        return f"{words}; {seen} in-sample" if seen else words

    @property
    def failures(self) -> dict[str, list[Case]]:
        """The failed cases, by their likely cause."""
        by_cause: dict[str, list[Case]] = {}
        for case in self.findings.cases:
            if case.verdict == "fail":
                by_cause.setdefault(likely_cause(case), []).append(case)
        return by_cause


def likely_cause(case: Case) -> str:
    if case.predicted is None:
        return "The simulation gave no sample: the task never completed a job."
    return case.cause or case.group.cause or "The cause is not known."


@dataclass(frozen=True)
class Validation:
    suites: tuple[SuiteResult, ...]
    settings: dict[str, object]
    """What was changed in every scenario."""

    @property
    def passes(self) -> bool:
        """No case is outside its tolerance, and no aim is missed."""
        return not any(suite.verdict == "fail" or suite.failures for suite in self.suites)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": "hyperlag-validation",
            "version": 1,
            "passes": self.passes,
            "settings": {path: str(value) for path, value in self.settings.items()},
            "suites": {suite.name: _suite_json(suite) for suite in self.suites},
            "cases": [_case_json(s.name, case) for s in self.suites for case in s.findings.cases],
        }


def _suite_json(suite: SuiteResult) -> dict[str, Any]:
    return {
        "verdict": suite.verdict,
        "blind": suite.criteria.blind,
        "aims": [vars(aim) for aim in suite.aims],
        "groups": {group.title: _tally_json(tally) for group, tally in suite.groups.items()},
        "distribution_distances": {
            pair.title: distance(pair.predicted, pair.measured)
            for pair in suite.findings.distributions
            if pair.measured
        },
        "notes": list(suite.findings.notes),
        "seeds": list(suite.seeds),
    }


def _tally_json(tally: Score) -> dict[str, Any]:
    held, intervals, width = tally.coverage or (0, 0, None)
    return {
        "cases": len(tally.cases),
        "passed": tally.count("pass"),
        "failed": tally.count("fail"),
        "mean_error": tally.mean_error,
        "baseline_mean_error": tally.baseline_error,
        "intervals": intervals,
        "intervals_covering": held,
        "median_interval_width": width,
    }


def _case_json(suite: str, case: Case) -> dict[str, Any]:
    return {
        "suite": suite,
        "name": case.name,
        "group": case.group.title,
        "unit": case.group.unit,
        "predicted": case.predicted,
        "interval": case.interval and list(case.interval),
        "measured": case.measured,
        "measured_range": case.measured_range and list(case.measured_range),
        "samples": case.samples,
        "error": case.error,
        "baseline": case.baseline,
        "baseline_error": case.baseline_error,
        "tolerance": tolerance(case.group),
        "verdict": case.verdict,
        "origin": case.origin,
        "held_out": case.held_out,
        "fitted_on": list(case.fitted_on),
        "likely_cause": likely_cause(case) if case.verdict == "fail" else None,
        "labels": case.labels,
    }
