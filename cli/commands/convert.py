"""`hyperlag convert`: another tool's configuration, or a trace, as a scenario."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Literal

import click

from hyperlag.cli.options import PATH, force_option, json_option, parse_settings, set_option
from hyperlag.cli.outputs import Output, check_outputs, unchanged
from hyperlag.cli.terminal.output import emit_json, progress, say
from hyperlag.cli.terminal.traced import show_threads

_CONVERTED = rb"\A# Written by `hyperlag convert`"


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=PATH)
@click.option("-o", "--output", type=PATH, metavar="SCENARIO", help="Default: print it.")
@click.option("--profile", help="The board's costs: a bundled name or a file.")
@click.option("--cores", type=click.IntRange(1, 1024), help="The host's number of cores.")
@click.option("--into", multiple=True, metavar="VM", help="The VM that runs each file of tasks.")
@click.option("--unit", help="Of a table's bare numbers or of ticks: us, cycles@200MHz, ...")
@click.option(
    "--decimal",
    type=click.Choice(["point", "comma"]),
    help="A table's decimal mark, where numbers like 1,234 leave it open.",
)
@click.option(
    "--most-urgent",
    type=click.Choice(["highest", "lowest"]),
    help="Which priority number of a table or model is the most urgent.",
)
@click.option(
    "--sheet", "sheets", multiple=True, metavar="NAME", help="A workbook's sheet to read."
)
@click.option(
    "-D", "--define", "defines", multiple=True, metavar="NAME[=VALUE]", help="A macro of the build."
)
@click.option(
    "--thread",
    "threads",
    multiple=True,
    metavar="NAME|ID",
    help="Of a trace: make tasks of these threads, and pool the rest. A name may hold *.",
)
@set_option
@force_option
@json_option
def command(
    files: tuple[Path, ...],
    output: Path | None,
    profile: str | None,
    cores: int | None,
    into: tuple[str, ...],
    unit: str | None,
    decimal: Literal["point", "comma"] | None,
    most_urgent: Literal["highest", "lowest"] | None,
    sheets: tuple[str, ...],
    defines: tuple[str, ...],
    threads: tuple[str, ...],
    settings: tuple[str, ...],
    force: bool,
    as_json: bool,
) -> None:
    """Build a scenario from configurations, tasks or a trace.

    Takes xl configurations, what `xl sched-credit`, `sched-credit2`, `sched-rtds`, `vcpu-list`,
    `list`, `cpupool-list` and `info` print, libvirt XML, Jailhouse cells, Bao's config.c, Xen's
    dom0less device trees, and ACRN scenarios.

    Tasks come from a table in CSV or XLSX, an Amalthea model, or periodic rt-app JSON.

    A scheduler trace is the text of ftrace, `trace-cmd report` or `perf sched script`.
    """
    import os

    from hyperlag.calibration.traced.conversion import convert_trace, is_trace
    from hyperlag.model.base.errors import InputError
    from hyperlag.model.base.files import write_file
    from hyperlag.model.base.serialization import plain
    from hyperlag.model.converters.convert import convert
    from hyperlag.model.converters.draft import Hints
    from hyperlag.model.measurements.tables.cells import parse_unit
    from hyperlag.model.platform.profile import load_profile

    folder = output.absolute().parent if output else Path.cwd()
    changes = parse_settings(settings)
    if profile:
        is_file = Path(profile).is_file()
        changes["platform.profile"] = os.path.relpath(profile, folder) if is_file else profile
    scale = parse_unit(unit) if unit else None
    if trace := next(filter(is_trace, files), None):
        if len(files) > 1 or into:
            raise InputError(f"{trace}: a trace describes a whole system; convert it by itself")
        check_outputs(Output(output, _CONVERTED), force=force)  # before the long read
        with progress(f"Reading {trace.name}") as report:
            result, compared = convert_trace(
                trace,
                threads,
                tick=scale,
                folder=folder,
                cores=cores,
                settings=changes,
                progress=report,
            )
    elif threads:
        raise InputError("--thread chooses among the threads of a trace; give one, or drop it")
    else:
        hints = Hints(
            unit=scale, decimal=decimal, urgent=most_urgent, sheets=sheets, defines=defines
        )
        result = convert(
            files, folder=folder, cores=cores, into=into, settings=changes, hints=hints
        )
        compared = {}
    if output:
        load_profile(result.scenario.platform.profile)  # its files are inputs too
        # Repeating the command loses nothing, as long as nobody has edited its result.
        check_outputs(Output(output, unchanged(result.text.encode())), force=force)
        write_file(output, result.text)
    if as_json:
        emit_json(
            {
                "output": output and str(output),
                "formats": result.formats,
                "scenario": result.scenario.to_document(),
                "filled_in": result.filled_in,
                "ignored": result.ignored,
            }
            | ({"threads": plain(compared)} if trace else {})
        )
    elif output is None:
        say(result.text.rstrip())
        with redirect_stdout(sys.stderr):
            show_threads(compared)
    else:
        scenario = result.scenario
        say(f"Wrote {output}: {', '.join(scenario.vms)} under {scenario.hypervisor.scheduler}.")
        for title, notes in (("Filled in", result.filled_in), ("Ignored", result.ignored)):
            say("".join([f"\n{title}:" if notes else "", *(f"\n  - {line}" for line in notes)]))
        show_threads(compared)
