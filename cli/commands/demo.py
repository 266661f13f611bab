"""`hyperlag demo`: the whole loop on the bundled board data."""

from pathlib import Path

import click

from hyperlag.cli import options
from hyperlag.cli.outputs import check_outputs, validation_folder
from hyperlag.cli.terminal.validation import FOLDER, deliver, watch


@click.command()
@click.option(
    "-o",
    "--output",
    "folder",
    type=options.PATH,
    default=FOLDER,
    show_default=True,
    metavar="DIR",
    help="For report.html and its data.",
)
@options.force_option
@options.json_option
def command(folder: Path, force: bool, as_json: bool) -> None:
    """Calibrate from the bundled board runs, predict, validate, and write report.html."""
    from hyperlag.validation.run import validate

    check_outputs(*validation_folder(folder), force=force)
    deliver(validate(folder=folder, watch=watch), folder, as_json)
