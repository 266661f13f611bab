"""`hyperlag sweep`: a what-if grid."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hyperlag.cli.options import (
    PATH,
    check_option,
    choose_workers,
    force_option,
    json_option,
    open_scenario,
    open_variants,
    scenario_argument,
    set_option,
    variant_options,
    worker_options,
)
from hyperlag.cli.outputs import (
    SWEEP_CSV,
    SWEEP_JSON,
    Output,
    by_ending,
    check_outputs,
    sweep_folder,
)
from hyperlag.cli.provenance import Provenance, provenance
from hyperlag.cli.terminal.output import emit_json, note, paragraph, progress, say, table, warn

if TYPE_CHECKING:
    from hyperlag.model.studies.metrics import FigureKey
    from hyperlag.model.studies.sweep import Sweep
    from hyperlag.model.studies.trials import Method

_METHODS: "dict[str, tuple[Method, ...]]" = {
    "simulation": ("simulation",),
    "analysis": ("analysis",),
    "both": ("simulation", "analysis"),
}
_FILES = (".json", ".csv", ".html", ".svg", ".png", ".pdf")
_ROWS = 200


@click.command()
@scenario_argument
@click.argument("further", metavar="", nargs=-1)
@click.option(
    "--vary",
    multiple=True,
    metavar="PATH=A,B,C...",
    help="Values of a key. An item may be a range: 1..4, 1ms..5ms:500us, 1ms..32ms:x2.",
)
@variant_options
@click.option(
    "-r", "--replications", type=click.IntRange(1), default=1, help="Seeds at each point."
)
@click.option(
    "--method", type=click.Choice(list(_METHODS), case_sensitive=False), default="simulation"
)
@click.option(
    "--metric",
    "wanted",
    multiple=True,
    metavar="[NAME:]METRIC",
    help="What to show and plot, like p99 or control.loop:miss_ratio.",
)
@click.option(
    "-o",
    "--output",
    type=PATH,
    help=f"A folder for everything, or one {', '.join(_FILES)} file. A repeated command resumes.",
)
@set_option
@worker_options
@check_option
@force_option
@json_option
def command(
    scenario_file: Path,
    further: tuple[str, ...],
    vary: tuple[str, ...],
    variant: tuple[str, ...],
    variants: Path | None,
    replications: int,
    method: str,
    wanted: tuple[str, ...],
    output: Path | None,
    settings: tuple[str, ...],
    jobs: int | None,
    cluster: str | None,
    check: bool,
    force: bool,
    as_json: bool,
) -> int:
    """Simulate or analyze every combination of some settings."""
    from hyperlag.model.studies import grid
    from hyperlag.model.studies.journal import open_journal
    from hyperlag.model.studies.sweep import read_inputs, sweep

    if further and not vary:
        raise click.UsageError(f'"{further[0][:100]}" follows no option; put --vary before it.')
    if not (vary or variant or variants or replications > 1):
        raise click.UsageError("Nothing varies: give --vary, --variant or --replications.")
    _check_metrics(wanted)
    points = grid.grid(grid.parse_axes(vary + further), open_variants(variants, variant))
    scenario, workers = open_scenario(scenario_file, settings), choose_workers(jobs, cluster)
    outputs = _outputs(output) if output else []
    if output:
        read_inputs(scenario, points)
    check_outputs(*outputs, force=force)
    inputs = provenance()
    journal_file = output and _journal_file(output)
    with (
        open_journal(journal_file) if journal_file else nullcontext() as journal,
        progress(f"{len(points)} points") as advance,
    ):
        result = sweep(
            scenario,
            points,
            replications=replications,
            methods=_METHODS[method],
            workers=workers,
            journal=journal,
            progress=advance,
        )
    keys = result.headline(wanted)
    if not keys:
        warn([f"no point has the figure {', '.join(wanted)}, so the usual ones are shown"])
        keys = result.headline()
    if output:
        _write(result, keys, output, inputs)
    if as_json:
        emit_json(result.to_json())
    else:
        _show(result, keys, output)
    failed = [f"{r.point} could not be run: {r.error}" for r in result.results if r.error]
    warn(failed[:20] + ([f"{len(failed) - 20} more could not be run"] if failed[20:] else []))
    return int(check and result.verdict != "met")


def _check_metrics(wanted: Sequence[str]) -> None:
    from hyperlag.model.base.errors import InputError, suggest
    from hyperlag.model.studies.metrics import UNITS

    for metric in (text.rpartition(":")[2] for text in wanted):
        if metric not in UNITS:
            raise InputError(f'--metric: "{metric}" is not known; {suggest(metric, UNITS)}')


def _is_file(output: Path) -> bool:
    return output.suffix.casefold() in _FILES and not output.is_dir()


def _journal_file(output: Path) -> Path:
    return output.with_name(f"{output.name}.journal") if _is_file(output) else output / "journal"


def _outputs(output: Path) -> list[Output]:
    return [by_ending(output, SWEEP_JSON, SWEEP_CSV)] if _is_file(output) else sweep_folder(output)


def _write(result: "Sweep", keys: "list[FigureKey]", output: Path, inputs: Provenance) -> None:
    from hyperlag.cli.report.spreadsheet import write_csv
    from hyperlag.model.base.files import write_file

    for path in filter(None, (each.path for each in _outputs(output))):
        if path.suffix.casefold() == ".json":
            write_file(path, json.dumps(result.to_json()))
        elif path.suffix.casefold() == ".csv":
            write_csv(path, *result.tidy())
        else:
            from hyperlag.cli.report.sweep import write_sweep

            write_sweep(result, keys, path, inputs)
    if _is_file(output):
        _journal_file(output).unlink()


def _show(result: "Sweep", keys: "list[FigureKey]", output: Path | None) -> None:
    """Figures side by side while they fit; else a table for each task, VM or camera."""
    subjects: dict[str, list[FigureKey]] = {}
    for key in keys:
        subjects.setdefault("" if len(keys) <= 6 else f"{key[0]} {key[1]}", []).append(key)
    axes = list(result.coordinates(result.results[0]))
    for title, own in list(subjects.items())[:20]:
        headings = [f">{metric}" if title else f">{name}\n{metric}" for _, name, metric in own]
        rows = [
            [
                *result.coordinates(point).values(),
                *(point.figures.get(key, "-") for key in own),
                "error" if point.error else point.verdict,
            ]
            for point in result.results[:_ROWS]
        ]
        table(title, [*axes, *headings, "Verdict"], rows)
    if len(result.results) > _ROWS or len(subjects) > 20:
        say(f"At most {_ROWS} points and 20 tables are shown; -o and --json give all.")
    paragraph(result.method_note)
    unsettled: dict[str, list[str]] = {}
    for point in result.results:
        if point.verdict == "inconclusive" and not point.error and len(result.results) > 1:
            unsettled.setdefault(point.conclusion.reason, []).append(str(point.point))
    for reason, (first, *others) in list(unsettled.items())[:5]:
        more = f" and {len(others)} more" if others else ""
        say(f"Inconclusive at {first}{more}: {reason}.")
    say(f"Verdict: {result.verdict} - {result.conclusion.reason}.")
    if result.resumed:
        note(f"{result.resumed} runs were taken from the journal.")
    if output:
        say(f"Wrote {output}.")
    warn(result.warnings[:20])
