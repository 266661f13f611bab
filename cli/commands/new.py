"""`hyperlag new`: start from a commented example."""

from pathlib import Path

import click

from hyperlag.cli.options import PATH, force_option, json_option
from hyperlag.cli.outputs import Output, check_outputs
from hyperlag.cli.terminal.output import emit_json, say


@click.command()
@click.argument("file", type=PATH, required=False)
@click.option("-o", "--output", type=PATH, help="The same as FILE.")
@click.option("--from", "name", metavar="NAME", help="A bundled scenario or plan.")
@force_option
@json_option
def command(
    file: Path | None, output: Path | None, name: str | None, force: bool, as_json: bool
) -> None:
    """Start a commented scenario in FILE, from an example."""
    from hyperlag.model.base.files import write_file
    from hyperlag.model.studies.examples import FIRST_SCENARIO, find

    if file and output and not name:
        name = str(file)  # hyperlag new EXAMPLE -o FILE
    path = output or file or Path("scenario.toml")
    example = find(name or FIRST_SCENARIO)
    check_outputs(Output(path), force=force)
    write_file(path, example.text_for(path.absolute().parent))
    if as_json:
        emit_json({"output": str(path), "from": example.name})
        return
    verb = {"scenarios": "check", "plans": "measure"}.get(example.kind, "show")
    say(f"Wrote {path}, from {example.name}. Edit it, then run `hyperlag {verb}` on it.")
