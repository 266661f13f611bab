"""A measured run as text and as JSON."""

from typing import TYPE_CHECKING

from hyperlag.cli.terminal.output import say, table, warn

if TYPE_CHECKING:
    from hyperlag.model.measurements.runs import Run


def describe(run: "Run") -> dict[str, object]:
    """A run without its samples."""
    bulk = {"stats", "samples", "values", "counts"}
    series = {
        name: {"stats_ns": one.stats.to_json(), **one.model_dump(mode="json", exclude=bulk)}
        for name, one in run.series.items()
    }
    rest = run.model_dump(mode="json", exclude={"format", "version", "tool", "series"})
    return {"format": run.tool or run.format, "series": series, **rest}


def warnings_of(run: "Run") -> list[str]:
    skipped = ", ".join(f"{reason} ({count:,})" for reason, count in run.skipped.items())
    return [*run.notes, *([f"skipped: {skipped}"] if skipped else [])]


def show(run: "Run") -> None:
    from hyperlag.model.base.units import format_duration

    say(f"{run.name}: {run.tool or run.format}, {run.origin}")
    conditions = ", ".join(f"{key}={value}" for key, value in run.conditions.items())
    events = ", ".join(f"{name} ({count:,})" for name, count in run.events.items())
    for key, text in {"conditions": conditions, **run.provenance, "events": events}.items():
        if text:
            say(f"  {key}: {text}")
    overflowed = any(one.overflows for one in run.series.values())
    rows = []
    for name, one in run.series.items():
        stats = one.stats
        times = map(format_duration, (stats.min, stats.mean, stats.p50, stats.p99, stats.max))
        count = "-" if stats.count is None else f"{stats.count:,}"
        rows.append([name, one.quantity, count, *times, *[f"{one.overflows:,}"] * overflowed])
    figures = (">Count", ">Min", ">Mean", ">Median", ">99%", ">Max", *[">Overflows"] * overflowed)
    table("", ("Series", "Quantity", *figures), rows)
    warn(warnings_of(run))
