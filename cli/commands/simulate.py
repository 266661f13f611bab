"""`hyperlag simulate`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from hyperlag.cli import options
from hyperlag.cli.outputs import PAGE, TRACE, Output, check_outputs
from hyperlag.cli.terminal import output
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import parse_duration

if TYPE_CHECKING:
    from hyperlag.model.scenario.schema import Scenario
    from hyperlag.model.simulation.results import Result


def _window(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    start, _, end = text.partition("..")
    try:
        return parse_duration(start), parse_duration(end)
    except ValueError:
        raise InputError(f'--window "{text}": write two times, like 1.2s..1.25s') from None


def _write_views(
    scenario: "Scenario",
    result: "Result",
    report: Path | None,
    trace: Path | None,
    window: tuple[int, int] | None,
) -> None:
    if trace is not None:
        from hyperlag.cli.report.perfetto import write_trace

        write_trace(scenario, result, trace, window)
        output.note(f"wrote {trace}; open it at ui.perfetto.dev")
    if report is not None:
        from hyperlag.cli.report.simulation import write_simulation_page

        write_simulation_page(scenario, result, report)
        output.note(f"wrote {report}")


@click.command("simulate")
@options.scenario_argument
@options.set_option
@click.option(
    "--engine",
    type=click.Choice(["native", "simpy"], case_sensitive=False),
    default="native",
    help="Both give the same result; native, the default, is faster.",
)
@click.option("--report", type=options.PATH, help="Write an HTML page on the worst job.")
@click.option("--trace", type=options.PATH, help="Write a trace for Perfetto.")
@click.option("--window", metavar="START..END", help="What to trace; default: the worst job.")
@click.option(
    "--search-phasing", is_flag=True, help="Search for longer, and move the stated offsets too."
)
@click.option(
    "--uncertainty",
    type=click.IntRange(5, 10_000),
    metavar="RUNS",
    help="Repeat with profiles drawn from the costs' intervals and ranges.",
)
@options.worker_options
@options.check_option
@options.force_option
@options.json_option
def command(
    scenario_file: Path,
    settings: tuple[str, ...],
    engine: Literal["native", "simpy"],
    report: Path | None,
    trace: Path | None,
    window: str | None,
    search_phasing: bool,
    uncertainty: int | None,
    jobs: int | None,
    cluster: str | None,
    check: bool,
    force: bool,
    as_json: bool,
) -> int:
    """Simulate a scenario: a verdict, response times, and why the worst job was late."""
    from hyperlag.model.analysis.run import stated_bounds
    from hyperlag.model.base.serialization import plain
    from hyperlag.model.platform.profile import load_profile
    from hyperlag.model.simulation.run import cover_phasings, prepare

    if window is not None and trace is None:
        raise InputError("--window says what to trace; add --trace FILE")
    traced = _window(window)
    scenario = options.open_scenario(scenario_file, settings)
    profile = load_profile(scenario.platform.profile)
    check_outputs(Output(report, PAGE), Output(trace, TRACE), force=force)
    workers = options.choose_workers(jobs, cluster)
    maker, lengths = prepare(scenario, profile, None, keep_jobs=False)
    with output.progress("Simulating") as progress:
        result = cover_phasings(
            replace(maker, workers=workers), lengths, engine, None, search_phasing, progress
        )
    bounds = stated_bounds(maker.system)
    spreads = None
    if uncertainty:
        from hyperlag.model.studies.uncertainty import propagate

        with output.progress("Varying the profile") as progress:
            varied = propagate(scenario, uncertainty, profile, progress, workers)
        result, spreads = result.in_view_of(varied.conclusion), varied.tasks
    _write_views(scenario, result, report, trace, traced)

    if as_json:
        document = result.to_json()
        document["bounds_ns"] = {
            kind: {name: getattr(bounds, kind).get(name) for name in document[kind]}
            for kind in ("tasks", "interrupts", "chains")
        }
        document |= {"uncertainty": plain(spreads)} if spreads else {}
        output.emit_json(document)
    else:
        from hyperlag.cli.terminal import simulation

        simulation.show(result, bounds)
        if spreads:
            simulation.show_spreads(spreads)
        simulation.show_verdict(result)
    output.warn(result.warnings)
    return int(check and not result.meets_deadlines)
