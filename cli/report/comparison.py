"""The page of a comparison: the choice, the variants side by side, and each one's evidence."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from hyperlag.cli.formatting import common_title
from hyperlag.cli.provenance import Provenance
from hyperlag.cli.report import basis
from hyperlag.cli.report.pages import Picture, picture, render_page
from hyperlag.cli.report.signoff import (
    MOST_PLOTS,
    REPLAY_SECONDS,
    CheckedDesign,
    RequirementEvidence,
    checked_design,
    exceedance_overlay,
)
from hyperlag.model.base.files import write_file
from hyperlag.model.studies.compare import Comparison


def _overlays(designs: Mapping[str, CheckedDesign]) -> Iterator[Picture]:
    """Of the requirements that are tightest in any variant."""
    ranked = [(n, name, e) for name, d in designs.items() for n, e in enumerate(d.evidence)]
    by_requirement: dict[tuple[str, str], dict[str, RequirementEvidence | None]] = {}
    for _, name, each in sorted(ranked, key=lambda entry: entry[0]):
        key = each.found.subject, each.found.kind
        by_requirement.setdefault(key, dict.fromkeys(designs))[name] = each
    for evidence in list(by_requirement.values())[:MOST_PLOTS]:
        if figure := exceedance_overlay(evidence):
            title = common_title(each.found for each in evidence.values() if each)
            yield picture(figure, f"Required: {title}")


def write_comparison(result: Comparison, path: Path, provenance: Provenance) -> None:
    seconds = REPLAY_SECONDS / len(result.variants)
    designs = {name: checked_design(each.check, seconds) for name, each in result.variants.items()}
    page = render_page(
        "comparison.html",
        name=Path(result.scenario.where).name,
        result=result,
        designs=designs,
        overlays=list(_overlays(designs)),
        platforms=basis.measurements((name, each.system) for name, each in designs.items()),
        provenance=provenance,
    )
    write_file(path, page)
