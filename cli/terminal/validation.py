"""What `validate` and `demo` print and write."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hyperlag.cli import formatting
from hyperlag.cli.formatting import quantity, signed_error
from hyperlag.cli.terminal import output
from hyperlag.model.base.serialization import plain

if TYPE_CHECKING:
    from hyperlag.validation.cases import Case
    from hyperlag.validation.verdicts import SuiteResult, Trust, Validation

FOLDER = Path("hyperlag-report")
_LISTED = 100


@contextmanager
def watch(name: str) -> Iterator[Callable[[float], None]]:
    """A line for each step, which a log keeps too, and a bar on a terminal."""
    output.note(f"validating: {name}")
    with output.progress(name) as advance:
        yield advance


def validation_json(validation: "Validation") -> dict[str, Any]:
    suites = validation.suites
    return {
        "format": "hyperlag-validation",
        "version": 2,
        **plain(validation.conclusion),
        "passes": validation.passes,
        "settings": {path: str(value) for path, value in validation.settings.items()},
        "trust": {name: list(map(_trust_json, rows)) for name, rows in validation.trust.items()},
        "suites": {suite.name: _suite_json(suite) for suite in suites},
        "choices": plain(validation.choices),
        "cases": [_case_json(s.name, case) for s in suites for case in s.findings.cases],
    }


def _trust_json(row: "Trust") -> dict[str, Any]:
    return {
        "quantity": row.group.title,
        "rating": row.rating,
        "tolerance": formatting.tolerance(row.group),
        "error_unit": row.group.unit if row.group.by_difference else "relative",
        "beats_baseline": row.beats_baseline,
        **plain(row),
    }


def _suite_json(suite: "SuiteResult") -> dict[str, Any]:
    findings = suite.findings
    return {
        "verdict": suite.verdict,
        "blind": suite.criteria.blind,
        "score": plain(suite.score),
        "counts": plain(findings.counts),
        "distribution_distances": suite.distances,
        "not_validated": plain(suite.criteria.not_validated),
        "warnings": plain(findings.warnings),
        "notes": plain(findings.notes),
        "seeds": plain(suite.seeds),
    }


def _case_json(suite: str, case: "Case") -> dict[str, Any]:
    return case.to_json(suite) | {"tolerance": formatting.tolerance(case.group)}


def _print_cases(suite: "SuiteResult") -> None:
    rows = [
        (
            case.name,
            quantity(case.predicted, case.group.unit),
            quantity(case.measured, case.group.unit),
            signed_error(case.error),
            signed_error(case.baseline_error),
            case.verdict
            + (", like the baseline" if case.tells_apart is False else "")
            + ("" if case.held_out else " (in-sample)"),
        )
        for case in suite.findings.cases
    ]
    output.table("", ("Case", ">Predicted", ">Measured", ">Error", ">Baseline's", "Verdict"), rows)
    for note in (*suite.findings.notes, *filter(None, suite.failures)):
        output.paragraph(note)


def _print_suite(suite: "SuiteResult") -> None:
    rows = [
        (
            row.group.title,
            formatting.rating(row),
            formatting.error_range(row),
            formatting.passes(row.score),
            formatting.baseline_passes(row.score),
        )
        for row in suite.trust
    ]
    rows += [
        (one.title, "", "", f"{one.passed} of {one.judged}", str(one.baseline_passed))
        for one in suite.findings.counts
    ]
    title = f"{suite.criteria.platform} ({formatting.evidence(suite.trust)})"
    output.table(title, ("Quantity", "Trust it?", ">Errors", ">Pass", ">Baseline"), rows)
    output.warn(suite.findings.warnings)


def _print_summary(validation: "Validation") -> None:
    suites = validation.suites
    if len(suites) == 1 and len(suites[0].findings.cases) <= _LISTED:
        _print_cases(suites[0])
    for suite in suites:
        _print_suite(suite)
    rows = [
        (s.name, s.verdict, s.score.passed, s.score.failed, formatting.baseline_passes(s.score))
        for s in suites
    ]
    output.table("", ("Suite", "Verdict", ">Pass", ">Fail", ">Baseline passes"), rows)
    output.say(f"Verdict: {validation.conclusion.verdict} - {validation.conclusion.reason}.")


def deliver(validation: "Validation", folder: Path | None, as_json: bool) -> None:
    """Write the report, if there is a folder for it, and print the verdicts."""
    document, page = validation_json(validation), None
    if folder is not None:
        from hyperlag.cli.report.validation import write_report

        output.note("drawing the report")
        page = write_report(validation, document, folder)
    if as_json:
        output.emit_json(document | {"report": page and str(page)})
    else:
        _print_summary(validation)
        output.say(f"Report: {page}")
