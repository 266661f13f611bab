"""`hyperlag export`: a scenario's scheduling settings as lines to apply."""

from pathlib import Path

import click

from hyperlag.cli.options import (
    PATH,
    force_option,
    json_option,
    open_scenario,
    scenario_argument,
    set_option,
)
from hyperlag.cli.outputs import Output, check_outputs, unchanged
from hyperlag.cli.terminal.output import emit_json, say, warn
from hyperlag.model.base.serialization import plain


@click.command()
@scenario_argument
@click.option(
    "--to",
    "tool",
    type=click.Choice(["xl", "chrt", "libvirt", "jailhouse", "bao"], case_sensitive=False),
    help="Default: that of the scheduler or of the profile's hypervisor; chrt for Linux.",
)
@click.option("-o", "--output", type=PATH, help="Default: print the lines.")
@set_option
@force_option
@json_option
def command(
    scenario_file: Path,
    tool: str | None,
    output: Path | None,
    settings: tuple[str, ...],
    force: bool,
    as_json: bool,
) -> None:
    """Print a scenario's settings for Xen, Linux, libvirt, Jailhouse or Bao."""
    from hyperlag.model.base.files import write_file
    from hyperlag.model.converters.export import export

    result = export(open_scenario(scenario_file, settings), tool)
    text = "\n".join(result.lines)
    if output:
        check_outputs(Output(output, unchanged(f"{text}\n".encode())), force=force)
        write_file(output, text + "\n")
    if as_json:
        emit_json(plain(result))
        return
    say(f"Wrote {output}, which ends with what was not exported." if output else text)
    warn(result.warnings)
