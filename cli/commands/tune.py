"""`hyperlag tune`: the cheapest settings that meet the deadlines."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from hyperlag.cli.options import (
    PATH,
    check_option,
    force_option,
    json_option,
    open_scenario,
    pairs,
    scenario_argument,
    set_option,
)
from hyperlag.cli.outputs import Output, check_outputs
from hyperlag.cli.terminal.output import emit_json, progress, say, table
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import format_duration

if TYPE_CHECKING:
    from hyperlag.model.studies.tuning.search import Tuning

_KNOBS = ["periods", "pinning", "priorities", "weights", "caps", "colouring"]


@click.command()
@scenario_argument
@click.option("-o", "--output", type=PATH, help="Write the tuned scenario, with its comments.")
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
    help="The part of each deadline to leave unused, like 5%. Default: 10%.",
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
    default=10,
    metavar="SECONDS",
    help="Of CPU for each criterion; a search then gives the best so far. Default: 10.",
)
@set_option
@force_option
@check_option
@json_option
def command(
    scenario_file: Path,
    output: Path | None,
    by: Literal["bound", "simulation"] | None,
    miss_ratio: float | None,
    margin: str | None,
    supply: Literal["scheduler", "periodic"],
    keep: tuple[str, ...],
    time_limit: float,
    settings: tuple[str, ...],
    force: bool,
    check: bool,
    as_json: bool,
) -> int:
    """Find settings that meet every deadline and leave most CPU to the rest."""
    from hyperlag.model.base.files import write_file
    from hyperlag.model.studies.editing import rewritten
    from hyperlag.model.studies.grid import read_value
    from hyperlag.model.studies.tuning.search import tune

    scenario = open_scenario(scenario_file, settings)
    check_outputs(Output(output), force=force)
    with progress("Tuning") as advance:
        result = tune(
            scenario,
            by=by,
            miss_ratio=miss_ratio,
            margin=_margin(margin),
            supply=supply,
            keep=keep,
            seconds=time_limit,
            progress=advance,
        )
    written = output if result.scenario else None
    if written and result.scenario:
        stated = {path: read_value(text) for path, text in pairs("--set", settings).items()}
        write_file(written, rewritten(result.scenario, stated, result.settings, written.parent))
    if as_json:
        emit_json(result.to_json() | {"output": written and str(written)})
    else:
        _show(result, written)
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


def _text(value: object) -> str:
    return "-" if value is None else value if isinstance(value, str) else json.dumps(value)


def _show(result: "Tuning", written: Path | None) -> None:
    goal = "every deadline by analytical bound"
    if result.criterion == "simulation":
        target = f"a miss ratio of {result.miss_ratio:g}" if result.miss_ratio else "every deadline"
        goal = f"{target} in simulation, which is no guarantee"
    if result.impossible:
        say("No settings can meet every deadline:")
    elif result.scenario is None:
        say(f"None of {result.tried} settings that were tried meets the deadlines:")
    elif result.changes:
        say(f"These changes meet {goal} ({result.tried} settings tried):")
        rows = [(c.path, _text(c.before), _text(c.after)) for c in result.changes]
        table("", ["Setting", "Was", "Tuned"], rows)
    else:
        say(f"The scenario meets {goal}, and nothing tried leaves much more to the rest.")
    for reason in result.binding:
        say(f"  - {reason}")
    if result.reserved_after is not None:
        was = "" if result.reserved_before is None else f" (was {result.reserved_before:.4g})"
        say(f"Cores reserved for the VMs with deadlines: {result.reserved_after:.4g}{was}.")
    if result.margin is not None:
        say(f"Margin: at least {math.floor(result.margin * 1000 + 1e-6) / 10:g}% of each deadline.")
    _show_confirmation(result)
    for text in result.notes:
        say(f"Note: {text}.")
    say(f"Verdict: {result.verdict}. {result.reason}.")
    if written:
        say(f"Wrote {written}; `hyperlag export` turns it into commands.")


def _show_confirmation(result: "Tuning") -> None:

    if (confirmation := result.confirmation) is None:
        return
    runs = f"{confirmation.phasings:,} phasing{'s' * (confirmation.phasings > 1)}"
    say(f"Simulated with a fresh seed, in {runs}:")
    figures = {figure.key: figure for figure in confirmation.figures}
    timed = [(kind, name) for kind, name, metric in figures if metric == "miss_ratio"]
    rows = [
        (
            key[1],
            *(figures.get((*key, metric), "-") for metric in ("released", "missed", "max")),
            format_duration(figures[*key, "max"].deadline_ns),
        )
        for key in timed
    ]
    table("", ["Task", ">Jobs", ">Missed", ">Longest response", ">Deadline"], rows)
    shares = [f"{f.name} {f.value:.3f}" for f in confirmation.figures if f.kind == "vm"]
    say(f"Cores of guest work: {', '.join(shares)}.")
