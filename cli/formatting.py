"""Figures as a reader sees them, on a page or a terminal."""

import json
import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from hyperlag.model.base.units import format_duration

if TYPE_CHECKING:
    from hyperlag.model.scenario.requirements import Assessment, Requirement
    from hyperlag.validation.cases import Group, Unit
    from hyperlag.validation.verdicts import Score, Trust


def duration(nanoseconds: float | None) -> str:
    return format_duration(nanoseconds).replace(" us", " µs")


def micro(text: str) -> str:
    """A sentence's microseconds as a page spells them."""
    return re.sub(r"(?<=[0-9]) us\b", " µs", text)


def percent(ratio: float | None, digits: int = 3) -> str:
    """To significant digits, so that a rare miss never reads as none."""
    if ratio is None:
        return "-"
    return f"{ratio:.0%}" if abs(ratio) >= 0.995 else f"{100 * ratio:.{digits}g}%"


def margin(ratio: float | None) -> str:
    """Rounded down, so that it never flatters. Far beyond a limit, as a multiple of that."""
    if ratio is None:
        return "-"
    return f"{1 - ratio:.0f}x over" if ratio < -1 else f"{math.floor(ratio * 1000 + 1e-9) / 10:g}%"


def sentence(reason: str) -> str:
    """A capital only for our own first words, as a user's name keeps its case."""
    ours = reason.startswith(("the ", "no ", "every ", "it ", "its ", "a ", "none ", "tuning "))
    return f"{reason[0].upper() + reason[1:] if ours else reason}."


def set_options(settings: Mapping[str, object]) -> list[str]:
    """As a shell takes them."""

    def typed(value: object) -> str:
        if value is None:
            return ""
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return [f"--set {shlex.quote(f'{key}={typed(value)}')}" for key, value in settings.items()]


def requirement_title(requirement: "Requirement") -> str:
    limit = duration(requirement.time_ns)
    noun = {"tasks": "Task", "interrupts": "Interrupt", "chains": "Chain"}[requirement.table]
    promise = f"never takes over {limit}"
    if requirement.window:
        promise = f"misses {limit} at most {requirement.written(requirement.limit)} times"
    elif requirement.probability:
        promise = f"misses {limit} with a probability of at most {requirement.limit:g}"
    elif requirement.kind == "age":
        promise = f"uses no data older than {limit}"
    elif requirement.kind == "reaction":
        promise = f"reacts within {limit}"
    return f"{noun} {requirement.name} {promise}"


def common_title(assessments: "Iterable[Assessment]") -> str:
    """Of one requirement in several designs, which may differ in its limit."""
    first, *others = dict.fromkeys(each.requirement for each in assessments)
    return (
        f"{first.subject}: {first.kind.replace('_', ' ')}" if others else requirement_title(first)
    )


def requirement_row(found: "Assessment") -> list[str]:
    """Subject, kind, limit, value, margin, evidence and verdict."""
    requirement, value, room = found.requirement, found.value, "-"
    if value is not None and requirement.window:
        room = f"{found.limit - value:.0f}"
    elif value and requirement.probability:
        factor = max(found.limit / value, value / found.limit)
        times = f"{float(f'{factor:.2g}'):g}x" if factor < 1000 else ">1000x"
        room = "-" if factor == 1 else f"{times} {'under' if value < found.limit else 'over'}"
    elif not requirement.probability:
        room = margin(found.margin)
    return [
        found.subject,
        found.kind.replace("_", " "),
        requirement.written(found.limit),
        "-" if value is None else requirement.written(value),
        room,
        found.evidence,
        found.verdict,
    ]


def signed_error(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:+.1%}".replace("-0.0%", "+0.0%")


def quantity(value: float | None, unit: "Unit", digits: int = 3) -> str:
    if value is None or unit == "ns":
        return duration(value)
    if unit == "ratio":
        return percent(value, digits)
    if unit == "yes/no":
        return "yes" if value else "no"
    return f"{value:.{digits}g} {'W' if unit == 'watts' else unit}"


def tolerance(group: "Group") -> str:
    if not group.is_judged:
        return "not judged"
    parts = [percent(group.relative)] if group.relative else []
    if group.absolute:
        parts.append(quantity(group.absolute, group.unit).replace("%", " points"))
    words = " + ".join(parts) or "exact"
    words += " beyond the interval" if group.from_interval else ""
    return f"{words}, and better than the baseline" if group.beats_baseline else words


def error_size(error: float | None, group: "Group") -> str:
    """An error of a score: relative, or else in the group's unit."""
    if not group.by_difference:
        return percent(error, 2)
    return quantity(error, group.unit, 2).replace("%", " points")


def error_range(row: "Trust") -> str:
    if row.score.error_range is None:
        return "-"
    ends = dict.fromkeys(
        ("+" if end > 0 else "") + error_size(end, row.group) for end in row.score.error_range
    )
    return " to ".join(ends).replace(" points to", " to")


def rating(row: "Trust") -> str:
    if row.rating == "not judged":
        return row.rating if row.held_out else "not judged: in-sample"
    if not row.group.is_judged:
        return "no: far off"
    limit = tolerance(row.group).removesuffix(", and better than the baseline")
    if limit == "exact":
        return row.rating
    return f"not to {limit}" if row.rating == "no" else f"{row.rating}, to {limit}"


def passes(score: "Score") -> str:
    return f"{score.passed} of {score.judged}" if score.judged else "-"


def baseline_passes(score: "Score") -> str:
    return "-" if score.baseline_passed is None else str(score.baseline_passed)


def evidence(rows: "Sequence[Trust]") -> str:
    """Where a suite's data comes from, and how independent it is of the model."""
    if not rows:
        return "no data"
    origins = ", ".join(sorted({origin for row in rows for origin in row.origins}))
    if not any(row.held_out for row in rows):
        return f"{origins}; in-sample"
    return f"{origins}; held out" + ("" if rows[0].blind else ", not blind")
