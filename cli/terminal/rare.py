"""How a rare miss happens, on the terminal."""

from typing import TYPE_CHECKING

from hyperlag.cli.formatting import duration, percent, set_options
from hyperlag.cli.terminal.output import paragraph, table

if TYPE_CHECKING:
    from hyperlag.model.simulation.rare.batches import Timeline
    from hyperlag.model.simulation.rare.estimate import RareMisses

_CHANCES = (1e-3, 1e-6, 1e-9, 1e-12)
_MOST_CAUSES, _MOST_SPANS = 5, 8
_INDEPENDENT = {True: "passed", False: "failed", None: "not tested"}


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
