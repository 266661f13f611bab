"""`hyperlag check`: may this be shipped?"""

from pathlib import Path

import click

from hyperlag.cli import options
from hyperlag.cli.outputs import JUNIT, PAGE, Output, check_outputs
from hyperlag.cli.provenance import provenance
from hyperlag.cli.terminal import output


@click.command("check")
@options.scenario_argument
@options.set_option
@options.time_option("evidence and remedies")
@click.option("--report", type=options.PATH, help="Write the sign-off report, as one HTML page.")
@click.option("--junit", type=options.PATH, help="Write JUnit XML, for a CI server.")
@options.force_option
@options.worker_options
@options.json_option
def command(
    scenario_file: Path,
    settings: tuple[str, ...],
    seconds: float,
    report: Path | None,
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
    check_outputs(Output(report, PAGE), Output(junit, JUNIT), force=force)
    inputs = report and provenance()
    workers = options.choose_workers(jobs, cluster)
    with output.progress("Checking") as progress:
        result = check(scenario, seconds=seconds, workers=workers, progress=progress)
    if junit is not None:
        from hyperlag.cli.report.assertions import write_junit

        write_junit(result, junit)
        output.note(f"wrote {junit}")
    if report and inputs:
        from hyperlag.cli.report.signoff import write_signoff

        write_signoff(result, report, inputs)
        output.note(f"wrote {report}")
    output.warn(result.warnings)
    if as_json:
        output.emit_json(result.to_json())
    else:
        show_check(result)
    return int(result.verdict != "met")
