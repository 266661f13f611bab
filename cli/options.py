"""Options that several commands share."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from hyperlag.cli.terminal.output import progress
from hyperlag.model.base.errors import InputError

if TYPE_CHECKING:
    from hyperlag.model.base.workers import Workers
    from hyperlag.model.measurements.runs import Run
    from hyperlag.model.scenario.schema import Scenario

Function = TypeVar("Function", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object and nothing else."
)
check_option = click.option(
    "--check", is_flag=True, help="Exit with 1 if a deadline or a tolerance fails."
)
force_option = click.option(
    "--force", is_flag=True, help="Overwrite an existing file, unless it is an input."
)
scenario_argument = click.argument("scenario_file", metavar="SCENARIO", type=PATH)
set_option = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="PATH=VALUE",
    help="Change a key of the scenario, like vms.control.budget=4ms; PATH= removes it.",
)


def pairs(option: str, assignments: Iterable[str]) -> dict[str, str]:
    """Split each NAME=VALUE of a repeated option."""
    split = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not name.strip():
            raise InputError(f'{option} "{assignment}": write it as NAME=VALUE')
        split[name.strip()] = value.strip()
    return split


def parse_settings(settings: Iterable[str]) -> dict[str, object]:
    """The changes that --set asks for, by path."""
    from hyperlag.model.scenario.settings import parse_value

    return {path: parse_value(text) for path, text in pairs("--set", settings).items()}


def open_scenario(path: Path, settings: Iterable[str] = ()) -> "Scenario":
    """A scenario file, or a bundled scenario by name, with --set applied."""
    from hyperlag.model.platform.profile import load_profile
    from hyperlag.model.scenario.schema import load_scenario

    scenario = load_scenario(path, parse_settings(settings))
    load_profile(scenario.platform.profile)  # so that the guard on outputs knows its files
    return scenario


def variant_options(function: Function) -> Function:
    one = click.option(
        "--variant", multiple=True, metavar="NAME:PATH=VALUE,...", help="A named set of changes."
    )
    file = click.option(
        "--variants", type=PATH, metavar="FILE", help="TOML with a table for each variant."
    )
    return one(file(function))


def open_variants(file: Path | None, typed: Sequence[str]) -> dict[str, dict[str, object]]:
    from hyperlag.model.studies.grid import parse_variants, read_variants

    return (read_variants(file) if file else {}) | parse_variants(typed)


def time_option(spent_on: str) -> Callable[[Function], Function]:
    return click.option(
        "--time",
        "seconds",
        type=click.FloatRange(0, min_open=True),
        default=30,
        metavar="SECONDS",
        help=f"About the longest to spend on {spent_on}. Default: 30.",
    )


def worker_options(function: Function) -> Function:
    jobs = click.option(
        "-j", "--jobs", type=click.IntRange(1, 1024), help="Processes. Default: one per core."
    )
    cluster = click.option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler.")
    return jobs(cluster(function))


def choose_workers(jobs: int | None, cluster: str | None) -> "Workers":
    """They end with the command."""
    from hyperlag.model.base.workers import on_cluster, on_cores

    if cluster is None:
        return click.get_current_context().with_resource(on_cores(jobs))
    # Dask logs a traceback for each failure that the command reports in one line.
    logging.disable(logging.ERROR)
    click.get_current_context().call_on_close(lambda: logging.disable(logging.NOTSET))
    return click.get_current_context().with_resource(on_cluster(cluster))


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
        "--counts",
        multiple=True,
        metavar="COLUMN",
        help='The column of a histogram\'s counts; "none" if each row is a sample.',
    ),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"], case_sensitive=False),
        help="The decimal mark, where numbers like 1,234 leave it open.",
    ),
    click.option(
        "--skip-unreadable",
        is_flag=True,
        help="Leave out a table's rows that cannot be read, instead of refusing the file.",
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


def read_file(path: Path, **options: Any) -> "Run":
    from hyperlag.calibration.readers import read_measurements

    for key in ("by", "counts"):
        names = options[key]
        options[key] = [name for name in names if name.casefold() != "none"] if names else None
    with progress(f"Reading {path.name}") as advance:
        return read_measurements(path, progress=advance, **options)
