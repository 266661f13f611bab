"""`hyperlag inspect`: recognise a measurement file and summarise it."""

from pathlib import Path
from typing import Any

import click

from hyperlag.cli.options import PATH, json_option, read_file, reading_options
from hyperlag.cli.terminal.output import emit_json
from hyperlag.cli.terminal.runs import describe, show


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
