"""`hyperlag inspect`: recognise a measurement file and summarise it."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from hyperlag.cli.options import PATH, json_option
from hyperlag.cli.terminal.output import emit_json, progress, say, table, warn

if TYPE_CHECKING:
    from hyperlag.model.measurements.runs import Run

Function = TypeVar("Function", bound=Callable[..., object])

_READING_OPTIONS = (
    click.option(
        "--unit",
        metavar="UNIT",
        help="For a file that states none: ns, us, ms, s, a tick like 10ns, or cycles@1.2GHz.",
    ),
    click.option("--column", metavar="NAME", help="Keep only this column, thread or exit reason."),
    click.option(
        "--by",
        multiple=True,
        metavar="COLUMN",
        help='Group the rows of a table by this column; "none" pools them all.',
    ),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"], case_sensitive=False),
        help="The decimal mark, where numbers like 1,234 leave it open.",
    ),
    click.option(
        "--thread",
        "threads",
        type=int,
        multiple=True,
        metavar="ID",
        help="In a trace, follow only this vCPU thread or task.",
    ),
)


def reading_options(function: Function) -> Function:
    """The options of every command that reads a measurement file; `read_file` takes them."""
    for option in reversed(_READING_OPTIONS):
        function = option(function)
    return function


def read_file(path: Path, by: tuple[str, ...], **options: Any) -> "Run":
    from hyperlag.calibration.readers import read_measurements

    groups = [name for name in by if name.casefold() != "none"] if by else None
    with progress(f"Reading {path.name}") as advance:
        return read_measurements(path, by=groups, progress=advance, **options)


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


@click.command("inspect")
@click.argument("file", type=PATH)
@reading_options
@json_option
def command(file: Path, as_json: bool, **options: Any) -> None:
    """Recognise a measurement file and summarise it."""
    run = read_file(file, **options)
    if as_json:
        emit_json(describe(run))
    else:
        show(run)
