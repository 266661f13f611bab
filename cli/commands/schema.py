"""`hyperlag schema`: a JSON Schema, for completion and checks in an editor."""

import json
from importlib import import_module
from pathlib import Path

import click

from hyperlag.cli.options import PATH, force_option, json_option
from hyperlag.cli.outputs import SCHEMA, Output, check_outputs
from hyperlag.cli.terminal.output import emit_json, say

_DESCRIPTIONS = {
    "scenario": ("hyperlag.model.scenario.schema", "Scenario"),
    "profile": ("hyperlag.model.platform.profile", "Profile"),
}


@click.command()
@click.argument(
    "kind", type=click.Choice(list(_DESCRIPTIONS), case_sensitive=False), default="scenario"
)
@click.option("-o", "--output", type=PATH, help="Default: print it.")
@force_option
@json_option
def command(kind: str, output: Path | None, force: bool, as_json: bool) -> None:
    """Print the JSON Schema of a scenario or a profile, for editors."""
    from hyperlag.model.base.files import write_file
    from hyperlag.model.studies.examples import json_schema

    check_outputs(Output(output, SCHEMA), force=force)
    module, name = _DESCRIPTIONS[kind]
    schema = json_schema(getattr(import_module(module), name))
    if output:
        write_file(output, json.dumps(schema, indent=2) + "\n")
    if output and not as_json:
        say(f'Wrote {output}. Put "#:schema PATH", with its path, on a {kind}\'s first line.')
    else:
        emit_json(schema)
