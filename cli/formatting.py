"""Figures as a reader sees them, on a page or a terminal."""

from typing import TYPE_CHECKING

from hyperlag.model.base.units import format_duration

if TYPE_CHECKING:
    from hyperlag.validation.cases import Group, Unit


def duration(nanoseconds: float | None) -> str:
    return format_duration(nanoseconds).replace(" us", " µs")


def percent(ratio: float | None, digits: int = 3) -> str:
    """To significant digits, so that a rare miss never reads as none."""
    if ratio is None:
        return "-"
    return f"{ratio:.0%}" if abs(ratio) >= 0.995 else f"{100 * ratio:.{digits}g}%"


def signed_error(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:+.1%}".replace("-0.0%", "+0.0%")


def quantity(value: float | None, unit: "Unit", digits: int = 3) -> str:
    if value is None or unit == "ns":
        return duration(value)
    if unit == "ratio":
        return percent(value, digits)
    if unit == "yes/no":
        return "yes" if value else "no"
    if unit == "count":
        return f"{value:,.0f}"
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
