"""`hyperlag compare`: which of these designs?"""

from pathlib import Path

import click

from hyperlag.cli import options
from hyperlag.cli.outputs import PAGE, Output, check_outputs
from hyperlag.cli.provenance import provenance
from hyperlag.cli.terminal import output


@click.command("compare")
@options.scenario_argument
@options.variant_options
@click.option("--tune", is_flag=True, help="Tune each variant first, so none loses by a default.")
@options.time_option("checking each variant")
@click.option("--report", type=options.PATH, help="Write the comparison, as one HTML page.")
@options.set_option
@options.check_option
@options.force_option
@options.worker_options
@options.json_option
def command(
    scenario_file: Path,
    variant: tuple[str, ...],
    variants: Path | None,
    tune: bool,
    seconds: float,
    report: Path | None,
    settings: tuple[str, ...],
    check: bool,
    force: bool,
    jobs: int | None,
    cluster: str | None,
    as_json: bool,
) -> int:
    """Check variants of a design side by side, and recommend one."""
    from hyperlag.cli.terminal.comparison import show_comparison
    from hyperlag.model.studies.compare import compare, varied

    if not (variant or variants):
        raise click.UsageError("Nothing to compare: give --variants FILE, or --variant twice.")
    named = options.open_variants(variants, variant)
    scenario = options.open_scenario(scenario_file, settings)
    if report:
        varied(scenario, named, tune)  # so that the guard and the digests know the variants' files
        check_outputs(Output(report, PAGE), force=force)
    inputs = report and provenance()
    workers = options.choose_workers(jobs, cluster)
    with output.progress(f"{len(named)} variants") as progress:
        result = compare(
            scenario, named, tune=tune, seconds=seconds, workers=workers, progress=progress
        )
    if report and inputs:
        from hyperlag.cli.report.comparison import write_comparison

        write_comparison(result, report, inputs)
        output.note(f"wrote {report}")
    output.warn(result.warnings)
    if as_json:
        output.emit_json(result.to_json())
    else:
        show_comparison(result)
    return int(check and result.verdict != "met")
