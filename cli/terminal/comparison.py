"""A comparison of variants on the terminal."""

from typing import TYPE_CHECKING

from hyperlag.cli.formatting import margin, requirement_row, sentence, set_options
from hyperlag.cli.terminal.output import paragraph, table
from hyperlag.cli.terminal.requirements import show_options

if TYPE_CHECKING:
    from hyperlag.model.studies.compare import Comparison

_MOST_REQUIREMENTS = 12


def _show_requirements(result: "Comparison") -> None:
    by_requirement = result.by_requirement()
    rows = []
    for own in list(by_requirement.values())[:_MOST_REQUIREMENTS]:
        for place, (name, found) in enumerate(own.items()):
            subject, kind, *figures = requirement_row(found)
            rows.append(["" if place else subject, "" if place else kind, name, *figures])
    columns = ["Subject", "Requirement", "Variant", ">Limit", ">Found", ">Margin", "Evidence"]
    table("", [*columns, "Verdict"], rows)
    if len(by_requirement) > _MOST_REQUIREMENTS:
        paragraph(f"--json and --report give all {len(by_requirement)} requirements.")


def show_comparison(result: "Comparison") -> None:
    _show_requirements(result)
    for name, each in result.variants.items():
        if each.check.verdict != "met":
            paragraph(f'{each.check.verdict.capitalize()} for "{name}": {each.check.reason}.')
        for found in [found for found in each.check.requirements if found.remedy_settings][:1]:
            paragraph(f"Remedy for {found.subject}: {found.remedy}.")
            show_options("To apply it to this variant:", set_options(found.remedy_settings or {}))
        if each.tuning_note:
            paragraph(f'For "{name}", {each.tuning_note}.')
        elif each.tuned:
            show_options(f'Tuning changed "{name}":', set_options(each.tuned))
    rows = [
        (
            name,
            each.profile.name,
            each.check.verdict,
            margin(each.least_margin),
            f"{each.cpu.left_over:.2f} of {each.cpu.cores}",
            f"{each.cpu.overhead:.3f}",
        )
        for name, each in result.variants.items()
    ]
    columns = [">Least margin", ">Cores left over", ">Cores of overhead"]
    table("", ["Variant", "Profile", "Verdict", *columns], rows)
    for caution in result.cautions:
        paragraph(sentence(caution))
    paragraph(f"Recommended: {result.recommended or 'none'}. {sentence(result.reason)}")
