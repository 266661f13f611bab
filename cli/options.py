"""Options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hyperlag.model.base.errors import InputError

if TYPE_CHECKING:
    from hyperlag.model.scenario.schema import Scenario

PATH = click.Path(path_type=Path)

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object and nothing else."
)
check_option = click.option(
    "--check", is_flag=True, help="Exit with 1 if a deadline or a tolerance fails."
)
force_option = click.option("--force", is_flag=True, help="Overwrite an existing file.")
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


def open_scenario(path: Path, settings: Iterable[str] = ()) -> "Scenario":
    """A scenario file, or a bundled scenario by name, with --set applied."""
    from hyperlag.model.scenario.schema import load_scenario
    from hyperlag.model.scenario.settings import parse_value

    changes = pairs("--set", settings)
    return load_scenario(path, {key: parse_value(v) if v else None for key, v in changes.items()})
