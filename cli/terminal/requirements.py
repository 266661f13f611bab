"""Requirements and their verdicts on the terminal."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from hyperlag.cli.formatting import requirement_row, set_options
from hyperlag.cli.terminal.output import paragraph, say, table
from hyperlag.cli.terminal.rare import show_rare_misses
from hyperlag.model.scenario.requirements import Assessment

if TYPE_CHECKING:
    from hyperlag.model.studies.check import Check

_COLUMNS = ["Subject", "Requirement", ">Limit", ">Found", ">Margin", "Evidence", "Verdict"]
_MOST_EXPLAINED = 10


def show_requirements(assessments: Sequence[Assessment], title: str = "Requirements") -> None:
    if assessments:
        table(title, _COLUMNS, map(requirement_row, assessments))


def show_settings(introduction: str, settings: Mapping[str, object]) -> None:
    options = set_options(settings)
    pairs = (" ".join(options[index : index + 2]) for index in range(0, len(options), 2))
    say(f"{introduction}\n  " + " \\\n  ".join(pairs) + "\n")


def _explain(found: Assessment) -> None:
    remedy = found.remedy and not found.reason.endswith(found.remedy)
    paragraph(
        f"{found.verdict.capitalize()}: {found.named_conclusion.reason}."
        + f"\nRemedy: {found.remedy}." * bool(remedy)
    )
    if found.remedy_settings:
        show_settings("To apply it, add:", found.remedy_settings)
    if found.replay:
        show_settings("To replay the failing run, give `hyperlag simulate`:", found.replay)


def show_check(result: "Check") -> None:
    show_requirements(result.requirements, f"Requirements, on the profile {result.profile}")
    notable = [each for each in result.requirements if each.verdict != "met"]
    notable.sort(key=lambda each: each.verdict != "failed")
    notable += [e for e in result.requirements if e.verdict == "met" and e.miss_probability]
    for each in notable[:_MOST_EXPLAINED]:
        _explain(each)
        subject = getattr(result, each.requirement.table, {}).get(each.requirement.name)
        if each.kind == "miss_probability" and subject and subject.rare_misses:
            show_rare_misses(each.subject, subject.rare_misses)
    if len(notable) > _MOST_EXPLAINED:
        paragraph(f"--json explains the other {len(notable) - _MOST_EXPLAINED}.")
    notes = list(result.assumptions)
    if result.assumed_costs:
        costs = ", ".join(result.assumed_costs)
        notes.append(f"These costs are assumed, and count at the top of their ranges: {costs}.")
    paragraph(f"Assumptions: {' '.join(notes)}")
    paragraph(f"Verdict: {result.verdict}. {result.reason}.")
