"""`hyperlag tune`: the cheapest settings that meet the deadlines."""

from functools import partial
from pathlib import Path
from typing import Literal

import click

from hyperlag.cli.options import (
    PATH,
    check_option,
    choose_workers,
    force_option,
    json_option,
    open_scenario,
    parse_settings,
    scenario_argument,
    set_option,
    worker_options,
)
from hyperlag.cli.outputs import Output, check_outputs
from hyperlag.cli.terminal.output import emit_json, progress, say
from hyperlag.model.base.errors import InputError

_KNOBS = ["periods", "pinning", "priorities", "weights", "caps", "colouring"]


@click.command()
@scenario_argument
@click.option("-o", "--output", type=PATH, help="Write the tuned scenario, with its comments.")
@click.option(
    "--maximize",
    "--maximise",
    metavar="PATH",
    help="Find the largest value that meets every requirement: a count, a cost or a rate. A period "
    "is made shorter.",
)
@click.option(
    "--by",
    type=click.Choice(["bound", "simulation"], case_sensitive=False),
    help="Default: by bound, and by simulation where the scheduler gives none.",
)
@click.option(
    "--miss-ratio",
    type=click.FloatRange(0, 1, max_open=True),
    help="Allow this ratio of missed deadlines, as simulation shows it.",
)
@click.option(
    "--margin",
    metavar="PERCENT",
    help="The part of each deadline to leave unused, like 5%. Default: 10%; with --maximize, "
    "none where there is a bound.",
)
@click.option(
    "--supply",
    type=click.Choice(["scheduler", "periodic"], case_sensitive=False),
    default="scheduler",
    help="periodic: a budget may come anywhere in its period, whoever the neighbours are.",
)
@click.option("--keep", multiple=True, type=click.Choice(_KNOBS), help="Leave these as they are.")
@click.option(
    "--time-limit",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help="Of CPU; a search then gives the best so far. Default: 10 for each criterion; with "
    "--maximize, 75 in all.",
)
@set_option
@worker_options
@force_option
@check_option
@json_option
def command(
    scenario_file: Path,
    output: Path | None,
    maximize: str | None,
    by: Literal["bound", "simulation"] | None,
    miss_ratio: float | None,
    margin: str | None,
    supply: Literal["scheduler", "periodic"],
    keep: tuple[str, ...],
    time_limit: float | None,
    settings: tuple[str, ...],
    jobs: int | None,
    cluster: str | None,
    force: bool,
    check: bool,
    as_json: bool,
) -> int:
    """Find settings that meet every deadline and leave most CPU, or the most that fits."""
    from hyperlag.cli.terminal.tuning import show
    from hyperlag.model.base.files import write_file
    from hyperlag.model.studies.editing import rewritten
    from hyperlag.model.studies.tuning import capacity
    from hyperlag.model.studies.tuning.search import SECONDS, tune

    scenario = open_scenario(scenario_file, settings)
    check_outputs(Output(output), force=force)
    if maximize is not None and miss_ratio is not None:
        raise InputError(
            "--maximize takes no --miss-ratio; state max_miss_probability on the tasks"
        )
    search = partial(tune, miss_ratio=miss_ratio)
    workers = choose_workers(jobs, cluster)
    with progress("Tuning") as advance:
        result = (search if maximize is None else partial(capacity.maximize, path=maximize))(
            scenario,
            by=by,
            margin=_margin(margin),
            supply=supply,
            keep=keep,
            seconds=time_limit or (SECONDS if maximize is None else capacity.SECONDS),
            workers=workers,
            progress=advance,
        )
    written = output if result.scenario else None
    if written and result.scenario:
        stated = parse_settings(settings)
        write_file(written, rewritten(result.scenario, stated, result.settings, written.parent))
    if as_json:
        emit_json(result.to_json() | {"output": written and str(written)})
    else:
        show(result)
        if written:
            say(f"Wrote {written}; `hyperlag export` turns it into commands.")
    return int(check and result.verdict != "met")


def _margin(text: str | None) -> float | None:
    """10% or 0.1. A bare 10 could be either, so it is out of range."""
    if text is None:
        return None
    number = text.strip().removesuffix("%")
    try:
        part = float(number) / (100 if number != text.strip() else 1)
    except ValueError:
        part = -1
    if not 0 <= part < 1:
        raise InputError(f'--margin "{text}": write a part of the deadline, like 10% or 0.1')
    return part
