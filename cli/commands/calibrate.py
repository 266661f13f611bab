"""`hyperlag calibrate`: fit a profile to runs or measurement files."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hyperlag.cli.options import PATH, force_option, json_option, pairs, read_file, reading_options
from hyperlag.cli.outputs import PICTURE, Output, check_outputs
from hyperlag.cli.terminal.output import emit_json, say, table, warn
from hyperlag.cli.terminal.runs import warnings_of
from hyperlag.model.base.description import parse_condition
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import format_duration

if TYPE_CHECKING:
    from hyperlag.calibration.fitting.calibrate import Calibration
    from hyperlag.calibration.fitting.setup import Setup
    from hyperlag.model.measurements.runs import Run

_FIGURES = {"mean": "Mean", "p50": "Median", "p90": "90%", "p99": "99%", "max": "Max"}
_ALLOWED_FOR = ("warm-up", "expired while an earlier wake-up was late")


def _choice(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)


@click.command("calibrate")
@click.argument("sources", metavar="RUN_OR_FILE...", nargs=-1)
@click.option(
    "-o", "--output", type=PATH, required=True, metavar="PROFILE", help="The TOML file to write."
)
@click.option(
    "--native",
    multiple=True,
    metavar="RUN_OR_FILE",
    help="The same machine without virtualisation, to compare with.",
)
@click.option("--recipe", metavar="NAME", help="Start from a bundled profile's runs and settings.")
@click.option("--name", help="The profile's name. [default: the output's]")
@click.option("--description", help="One line on the platform.")
@click.option(
    "--kind",
    type=_choice("vm", "container", "process"),
    help="What was measured. [default: vm if the runs show a hypervisor, else process]",
)
@click.option(
    "--interval", metavar="TIME", help="Between samples, if the files do not say. [default: 1ms]"
)
@click.option("--vwfi", type=_choice("trap", "native"), help="native: an idle guest kept its core.")
@click.option("--delivery", type=_choice("reinject", "posted", "direct"), help="The default mode.")
@click.option("--default", "defaults", multiple=True, metavar="NAME=VALUE", help="Of a condition.")
@click.option(
    "--loads",
    "load_conditions",
    multiple=True,
    metavar="CONDITION=CORES",
    help="The condition's words are kinds of load, each on so many other cores.",
)
@click.option("--assume", multiple=True, metavar="COST=TIME", help="For a cost that no run fixes.")
@click.option("--pool", multiple=True, metavar="CONDITION", help="Mix the runs that differ in it.")
@click.option("--pool-unlike", is_flag=True, help="Pool runs of different boards or kernels too.")
@click.option("--smooth", is_flag=True, help="Write fitted log-normal modes, not the histogram.")
@click.option(
    "--quantity",
    type=_choice("timer_wakeup", "interrupt_latency", "exit_round_trip", "frame_time", "work"),
    help="What the files timed, if they do not say.",
)
@click.option("--vcpu-state", type=_choice("running", "halted"), help="When each interrupt came.")
@reading_options
@click.option("--plot", type=PATH, metavar="PICTURE", help="Draw the fit, as .svg, .png or .pdf.")
@force_option
@json_option
def command(
    sources: tuple[str, ...],
    output: Path,
    native: tuple[str, ...],
    recipe: str | None,
    plot: Path | None,
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Fit a profile to measurements.

    Give stored runs, folders of them, any file that `inspect` reads, or bundled runs by a name or
    pattern like 'ultrazed/xen-*'.
    """
    from hyperlag.calibration.fitting import bundled
    from hyperlag.calibration.fitting.calibrate import calibrate, save_profile

    if not sources and recipe is None:
        raise InputError("nothing to calibrate from; give runs or files, or --recipe NAME")
    if plot:
        from hyperlag.cli.report.style import figure_format

        figure_format(plot)
    outputs = Output(output), Output(plot, PICTURE)
    check_outputs(*outputs, force=force, inputs=map(Path, (*sources, *native)))
    start = bundled.recipe(recipe) if recipe else bundled.Recipe(name=output.stem or "calibrated")
    setup = _setup(start, options)
    runs, references = _open(sources, options), _open(native, options)
    check_outputs(*outputs, force=force)  # now the runs inside folders are known too
    result = calibrate(
        bundled.bundled_runs(*start.runs) + runs,
        setup,
        native=bundled.bundled_runs(*start.native) + references,
        board=bundled.bundled_runs(*start.board),
    )
    own = [run for run in runs + references if run.name not in bundled.bundled_run_files()]
    warnings = [*_notes(own), *result.warnings]
    document = {"output": str(output), **result.to_json(), "warnings": warnings}
    save_profile(result.profile, output)
    if plot:
        from hyperlag.cli.report.calibration import plot_calibration

        plot_calibration(result, plot)
    if as_json:
        emit_json(document)
    else:
        _show(result)
        say(f"Wrote {output}" + (f" and {plot}" if plot else ""))
    warn(warnings)


def _setup(start: "Setup", options: dict[str, Any]) -> "Setup":
    """Takes its own options out of `options`; the rest are for the readers."""
    from hyperlag.calibration.fitting.assumptions import stated
    from hyperlag.calibration.fitting.setup import Setup

    assume = {
        name.casefold(): stated(time, f'--assume "{name}"')
        for name, time in pairs("--assume", options.pop("assume")).items()
    }
    given = {name: options.pop(name) for name in Setup.model_fields if name in options}
    given["conditions"] = start.conditions | pairs("--default", options.pop("defaults"))
    given["assume"] = start.assume | assume
    stated_loads = pairs("--loads", options.pop("load_conditions")).items()
    loads = [
        {"name": name.casefold(), "neighbours": parse_condition(n)} for name, n in stated_loads
    ]
    given["loads"] = [*start.loads, *loads]
    kept = {name: getattr(start, name) for name in Setup.model_fields}
    changed = {name: value for name, value in given.items() if value}
    return Setup.from_document(kept | changed, "calibrate")


def _open(sources: Iterable[str], options: dict[str, Any]) -> list["Run"]:
    from hyperlag.calibration.fitting.bundled import bundled_runs, names_bundled_runs

    runs: list[tuple[str, Run]] = []
    for source in sources:
        path = Path(source)
        if path.is_dir():
            if not (files := sorted(path.glob("*.json"))):
                raise InputError(f"{path}: holds no runs (*.json); name the files instead")
            runs += [(str(file), read_file(file, **options)) for file in files]
        elif not path.exists() and names_bundled_runs(source):
            runs += [(run.name, run) for run in bundled_runs(source)]
        else:
            runs.append((source, read_file(path, **options)))
    # Files of one name from several folders could not be told apart in a warning.
    names = Counter(run.name for _, run in runs)
    return [
        run.model_copy(update={"name": f"{Path(source).parent.name}/{run.name}".lstrip("/")})
        if names[run.name] > 1 and source != run.name
        else run
        for source, run in runs
    ]


def _notes(runs: Sequence["Run"]) -> list[str]:
    """What the readers and the harness remarked, each remark once."""
    names: dict[str, list[str]] = {}
    for run in runs:
        skipped = {reason: n for reason, n in run.skipped.items() if reason not in _ALLOWED_FOR}
        for warning in warnings_of(run.model_copy(update={"skipped": skipped})):
            names.setdefault(warning, []).append(run.name)
    return [
        f"{first}{f' and {len(more)} more' if more else ''}: {warning}"
        for warning, (first, *more) in names.items()
    ]


def _span(ends: tuple[float, float] | None) -> str:
    return " to ".join(map(format_duration, ends)) if ends else ""


def _show(result: "Calibration") -> None:
    from hyperlag.calibration.fitting.evidence import describe

    under = describe(result.profile.conditions)
    table(
        f"Costs of {result.profile.name}" + (f" at {under}" if under else ""),
        ["Cost", "Basis", ">Mean", ">Max", "95% interval on the mean, or assumed range"],
        [
            (name, c.basis, *map(format_duration, (c.mean_ns, c.max_ns)), _span(c.interval_ns))
            for name, c in result.costs.items()
        ],
    )
    _show_stalls(result)
    _show_fits(result)
    modes = [
        f"{name} has {len(own)} modes: "
        + ", ".join(f"{format_duration(mode.median_ns)} ({mode.share:.0%})" for mode in own)
        for name, own in result.modes.items()
    ]
    for title, lines in (("Findings", [*result.findings, *modes]), ("Next", result.advice)):
        if lines:
            say("\n- ".join([f"{title}:", *lines]) + "\n")


def _show_stalls(result: "Calibration") -> None:
    rows = []
    for name, stall in result.stalls.items():
        times = map(format_duration, (stall.mean_ns, stall.max_ns, stall.every_ns))
        rows.append(
            (name, stall.basis, *times, _span(stall.every_interval_ns), f"{stall.share:.4%}")
        )
    if rows:
        table(
            "Stalls, which do not grow with the interrupt rate",
            ["Kind", "Basis", ">Mean", ">Max", ">Every", "95% interval", ">Share of time"],
            rows,
        )


def _show_fits(result: "Calibration") -> None:
    rows, measurements = [], [fit.measurement for fit in result.fits]
    for fit in result.fits:
        figures = [fit.figures.get(name) for name in _FIGURES]
        cells = [f"{format_duration(f.measured_ns)} {f.error:+z.1%}" if f else "-" for f in figures]
        name, count = fit.measurement.label_beside(measurements), fit.measurement.samples
        rows.append((name, f"{count:,}" if count else "-", *cells))
    if rows:
        table(
            "Fit, in-sample: each measured figure and the profile's error",
            ["Measurement", ">Samples", *(f">{name}" for name in _FIGURES.values())],
            rows,
        )
