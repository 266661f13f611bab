"""`hyperlag check`: may this be shipped?"""

from pathlib import Path

import click

from hyperlag.cli import options
from hyperlag.cli.terminal import output


@click.command("check")
@options.scenario_argument
@options.set_option
@click.option(
    "--time",
    "seconds",
    type=click.FloatRange(0, min_open=True),
    default=30,
    metavar="SECONDS",
    help="About the longest to spend on evidence and remedies. Default: 30.",
)
@options.json_option
def command(scenario_file: Path, settings: tuple[str, ...], seconds: float, as_json: bool) -> int:
    """Judge every requirement on the strongest evidence; exit with 0 only if all are met."""
    from hyperlag.cli.terminal.requirements import show_check
    from hyperlag.model.studies.check import check

    scenario = options.open_scenario(scenario_file, settings)
    with output.progress("Checking") as progress:
        result = check(scenario, seconds=seconds, progress=progress)
    output.warn(result.warnings)
    if as_json:
        output.emit_json(result.to_json())
    else:
        show_check(result)
    return int(result.verdict != "met")
