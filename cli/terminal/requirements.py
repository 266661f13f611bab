"""Requirements and their verdicts on the terminal, and how a rare miss happens."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hyperlag.cli.formatting import duration, percent, requirement_row, set_options
from hyperlag.cli.terminal.output import paragraph, say, table
from hyperlag.model.scenario.requirements import Assessment

if TYPE_CHECKING:
    from hyperlag.model.simulation.rare.batches import Timeline
    from hyperlag.model.simulation.rare.estimate import RareMisses
    from hyperlag.model.studies.check import Check

_COLUMNS = ["Subject", "Requirement", ">Limit", ">Found", ">Margin", "Evidence", "Verdict"]
_MOST_EXPLAINED = 10
_CHANCES = (1e-3, 1e-6, 1e-9, 1e-12)
_MOST_CAUSES, _MOST_SPANS = 5, 8
_INDEPENDENT = {True: "passed", False: "failed", None: "not tested"}


def show_requirements(assessments: Sequence[Assessment], title: str = "Requirements") -> None:
    if assessments:
        table(title, _COLUMNS, map(requirement_row, assessments))


def show_options(introduction: str, options: Sequence[str]) -> None:
    pairs = (" ".join(options[index : index + 2]) for index in range(0, len(options), 2))
    say(f"{introduction}\n  " + " \\\n  ".join(pairs) + "\n")


def _explain(found: Assessment) -> None:
    remedy = found.remedy and not found.reason.endswith(found.remedy)
    paragraph(
        f"{found.verdict.capitalize()}: {found.named_conclusion.reason}."
        + f"\nRemedy: {found.remedy}." * bool(remedy)
    )
    if found.remedy_settings:
        show_options("To apply it, add:", set_options(found.remedy_settings))
    if found.replay:
        show_options(
            "To replay the failing run, give `hyperlag simulate`:", set_options(found.replay)
        )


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
    paragraph(f"Verdict: {result.verdict} - {result.reason}.")


def show_rare_misses(subject: str, found: "RareMisses") -> None:
    if found.causes:
        rows = [(cause.description, percent(cause.share, 2)) for cause in found.causes]
        table(f"What makes {subject} miss", ["Unusual draws", ">Share"], rows[:_MOST_CAUSES])
    if found.timeline:
        _show_timeline(found.timeline)
    times = [found.curve.time_at(chance) if found.curve else None for chance in _CHANCES]
    if any(times):
        measured = found.measured_down_to or 0
        headings = [
            f">{chance:.0e}{' (extrapolated)' * (chance < measured)}" for chance in _CHANCES
        ]
        table(
            "The response that is exceeded with each probability",
            headings,
            [list(map(duration, times))],
        )
    if found.data_limits:
        columns = ["Cost", ">Samples", ">Largest", "Tail fits", "Independence"]
        limits = [
            (
                limit.cost,
                f"{limit.samples:,}",
                duration(limit.largest_ns),
                "yes" if limit.tail_fits else "no",
                _INDEPENDENT[limit.independent],
            )
            for limit in found.data_limits
        ]
        table("Beyond these samples, the costs are extrapolated", columns, limits)
    notes = ["Draws are taken as independent of each other."]
    if found.settings:
        notes.append(f"The worst phasing found is {' '.join(set_options(found.settings))}")
    paragraph(" ".join(notes))


def _show_timeline(timeline: "Timeline") -> None:
    busy = [span for span in timeline.spans if span.cause not in ("idle", "guest_idle")]
    longest = sorted(busy, key=lambda span: span.start_ns - span.end_ns)[:_MOST_SPANS]
    rows = [
        (
            "-" * (span.start_ns < timeline.due_ns)
            + duration(abs(span.start_ns - timeline.due_ns)),
            duration(span.end_ns - span.start_ns),
            span.core,
            " of ".join(filter(None, (span.cause, span.subject))),
        )
        for span in sorted(longest, key=lambda span: span.start_ns)
    ]
    if rows:
        title = (
            "The longest stretches in one such miss, from when it was due and up to its deadline"
        )
        table(title, [">Start", ">Length", ">Core", "Activity"], rows)
