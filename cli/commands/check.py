"""`hyperlag check`: may this be shipped?"""

from pathlib import Path

import click

from hyperlag.cli import options
from hyperlag.cli.outputs import JUNIT, Output, check_outputs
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
@click.option("--junit", type=options.PATH, help="Write JUnit XML, for a CI server.")
@options.force_option
@options.worker_options
@options.json_option
def command(
    scenario_file: Path,
    settings: tuple[str, ...],
    seconds: float,
    junit: Path | None,
    force: bool,
    jobs: int | None,
    cluster: str | None,
    as_json: bool,
) -> int:
    """Judge every requirement on the strongest evidence; exit with 0 only if all are met."""
    from hyperlag.cli.terminal.requirements import show_check
    from hyperlag.model.studies.check import check

    scenario = options.open_scenario(scenario_file, settings)
    check_outputs(Output(junit, JUNIT), force=force)
    workers = options.choose_workers(jobs, cluster)
    with output.progress("Checking") as progress:
        result = check(scenario, seconds=seconds, workers=workers, progress=progress)
    if junit is not None:
        from hyperlag.cli.report.assertions import write_junit

        write_junit(result, junit)
        output.note(f"wrote {junit}")
    output.warn(result.warnings)
    if as_json:
        output.emit_json(result.to_json())
    else:
        show_check(result)
    return int(result.verdict != "met")
