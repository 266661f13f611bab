"""`hyperlag demo`: the whole loop on the bundled board data."""

from pathlib import Path

import click

from hyperlag.cli import options
from hyperlag.cli.commands.validate import FOLDER, check_folder, deliver, watch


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
@options.json_option
def command(folder: Path, as_json: bool) -> None:
    """Calibrate from the bundled board runs, predict, validate, and write report.html."""
    from hyperlag.validation.run import validate

    check_folder(folder)
    deliver(validate(folder=folder, watch=watch), folder, as_json)
