"""`hyperlag compare`: which of these designs?"""

from pathlib import Path

import click

from hyperlag.cli import options
from hyperlag.cli.terminal import output


@click.command("compare")
@options.scenario_argument
@options.variant_options
@click.option("--tune", is_flag=True, help="Tune each variant first, so none loses by a default.")
@click.option(
    "--time",
    "seconds",
    type=click.FloatRange(0, min_open=True),
    default=30,
    metavar="SECONDS",
    help="About the longest to spend on checking each variant. Default: 30.",
)
@options.set_option
@options.check_option
@options.worker_options
@options.json_option
def command(
    scenario_file: Path,
    variant: tuple[str, ...],
    variants: Path | None,
    tune: bool,
    seconds: float,
    settings: tuple[str, ...],
    check: bool,
    jobs: int | None,
    cluster: str | None,
    as_json: bool,
) -> int:
    """Check variants of a design side by side, and recommend one."""
    from hyperlag.cli.terminal.comparison import show_comparison
    from hyperlag.model.studies.compare import compare

    if not (variant or variants):
        raise click.UsageError("Nothing to compare: give --variants FILE, or --variant twice.")
    named = options.open_variants(variants, variant)
    scenario = options.open_scenario(scenario_file, settings)
    workers = options.choose_workers(jobs, cluster)
    with output.progress(f"{len(named)} variants") as progress:
        result = compare(
            scenario, named, tune=tune, seconds=seconds, workers=workers, progress=progress
        )
    output.warn(result.warnings)
    if as_json:
        output.emit_json(result.to_json())
    else:
        show_comparison(result)
    return int(check and result.verdict != "met")
