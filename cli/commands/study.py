"""`hyperlag study`: acceptance ratios of random task sets, and sensitivity to costs."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from hyperlag.cli.options import (
    PATH,
    check_option,
    choose_workers,
    force_option,
    json_option,
    open_scenario,
    scenario_argument,
    set_option,
    worker_options,
)
from hyperlag.cli.outputs import (
    ACCEPTANCE_CSV,
    ACCEPTANCE_JSON,
    SENSITIVITY_CSV,
    SENSITIVITY_JSON,
    by_ending,
    check_outputs,
)
from hyperlag.cli.terminal.output import emit_json, progress, say, table
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.serialization import plain

if TYPE_CHECKING:
    from hyperlag.model.studies.sensitivity import SensitivityStudy
    from hyperlag.model.studies.tasksets import Acceptance

_SCHEDULERS = ["null", "fp", "edf", "rtds", "arinc653", "deadline", "credit", "credit2"]
_ENDINGS = (".json", ".csv", ".svg", ".png", ".pdf")


def _check_endings(_: click.Context, __: click.Parameter, paths: Sequence[Path]) -> Sequence[Path]:
    for path in paths:
        if path.suffix.casefold() not in _ENDINGS:
            raise InputError(f"-o {path}: end it with one of {', '.join(_ENDINGS)}")
    return paths


_outputs = click.option(
    "-o",
    "--output",
    "outputs",
    type=PATH,
    multiple=True,
    callback=_check_endings,
    help=f"Write a {', '.join(_ENDINGS)} file; may be repeated.",
)


def _write(
    paths: Sequence[Path],
    document: Mapping[str, object],
    rows: Sequence[Mapping[str, object]],
    plot: Callable[[Path], None],
) -> None:
    from hyperlag.cli.report.spreadsheet import write_csv
    from hyperlag.model.base.files import write_file

    for path in paths:
        if path.suffix.casefold() == ".json":
            write_file(path, json.dumps(document, indent=2))
        elif path.suffix.casefold() == ".csv":
            write_csv(path, list(rows[0]), [list(row.values()) for row in rows])
        else:
            plot(path)


@click.group()
def command() -> None:
    """Acceptance ratios of random task sets, or sensitivity to costs."""


def _time(option: str, text: str) -> int:
    from hyperlag.model.base.units import parse_duration

    try:
        nanoseconds = parse_duration(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None
    if not 10**4 <= nanoseconds <= 10**11:
        raise InputError(f'{option}: "{text}" is out of range; use 10us to 100s')
    return nanoseconds


def _loads(text: str) -> list[float]:
    from hyperlag.model.studies.grid import expand

    try:
        loads = [float(value) for value in expand(text, "--loads")]
    except ValueError:
        loads = []
    if not loads or not all(0 < load <= 1 for load in loads):
        raise InputError(f'--loads "{text}": give parts of one core, like 0.5,0.8 or 0.1..1:0.1')
    return list(dict.fromkeys(loads))


@command.command()
@click.option(
    "--scheduler",
    "schedulers",
    multiple=True,
    type=click.Choice(_SCHEDULERS, case_sensitive=False),
    help="May be repeated. Default: null, fp, rtds and arinc653.",
)
@click.option("--profile", "profiles", multiple=True, help="Also judge with this profile's costs.")
@click.option("--loads", default="0.5..1:0.05", show_default=True, help="Total utilisations.")
@click.option("--sets", type=click.IntRange(1), default=50, show_default=True, help="Per load.")
@click.option("--vms", type=click.IntRange(1, 64), default=2, show_default=True)
@click.option("--tasks", type=click.IntRange(1), default=4, show_default=True, help="Per VM.")
@click.option("--periods", default="10ms..100ms", show_default=True, help="Of the tasks.")
@click.option("--server-period", default="2ms", show_default=True, help="Of budgets and tables.")
@click.option("--guest", type=click.Choice(["fp", "edf"]), default="fp", show_default=True)
@click.option("--by", type=click.Choice(["bound", "simulation"]), default="bound")
@click.option("--seed", type=click.IntRange(0), default=1)
@_outputs
@worker_options
@force_option
@check_option
@json_option
def acceptance(
    schedulers: tuple[str, ...],
    profiles: tuple[str, ...],
    loads: str,
    sets: int,
    vms: int,
    tasks: int,
    periods: str,
    server_period: str,
    guest: Literal["fp", "edf"],
    by: str,
    seed: int,
    outputs: tuple[Path, ...],
    jobs: int | None,
    cluster: str | None,
    force: bool,
    check: bool,
    as_json: bool,
) -> int:
    """The share of random task sets that meet their deadlines, against load."""
    from hyperlag.model.platform.profile import load_profile
    from hyperlag.model.studies import tasksets

    first, _, last = periods.partition("..")
    shortest, longest = sorted(_time("--periods", text) for text in (first, last or first))
    server = _time("--server-period", server_period)
    recipe = tasksets.TaskSetParameters(vms, tasks, (shortest, longest), server, guest)
    loaded = [load_profile(name) for name in dict.fromkeys(("ideal", *profiles))]
    check_outputs(*(by_ending(p, ACCEPTANCE_JSON, ACCEPTANCE_CSV) for p in outputs), force=force)
    with progress("Task sets") as advance:
        result = tasksets.acceptance(
            recipe,
            list(dict.fromkeys(schedulers or ("null", "fp", "rtds", "arinc653"))),
            _loads(loads),
            profiles=loaded,
            sets=sets,
            seed=seed,
            method="analysis" if by == "bound" else "simulation",
            workers=choose_workers(jobs, cluster),
            progress=advance,
        )

    def plot(path: Path) -> None:
        from hyperlag.cli.report.study import plot_acceptance

        plot_acceptance(result, path)

    rows = plain(result.cells)
    document = {"criterion": by, "recipe": plain(recipe), "seed": seed, "acceptance": rows}
    document |= {"verdict": result.verdict, "reason": result.reason}
    _write(outputs, document, rows, plot)
    if as_json:
        emit_json(document)
    else:
        _show_ratios(result.cells, by)
    return int(check and result.verdict != "met")


def _show_ratios(cells: "Sequence[Acceptance]", by: str) -> None:
    columns = dict.fromkeys(f">{cell.scheduler}\n{cell.profile}" for cell in cells)
    ratios: dict[float, list[str]] = {}
    for cell in cells:
        ratios.setdefault(cell.load, []).append(f"{cell.ratio:.2f}")
    table("", [">Load", *columns], [(f"{load:g}", *own) for load, own in ratios.items()])
    say(f"The share of {cells[0].sets} task sets on one core whose verdict by {by} is met.")
    failed, unsettled = sum(c.failed for c in cells), sum(c.inconclusive for c in cells)
    if failed or unsettled:
        say(f"Of the others, {failed:,} failed and {unsettled:,} are inconclusive.")


@command.command()
@scenario_argument
@click.option("--task", metavar="VM.TASK", help="Default: the one with the shortest deadline.")
@click.option(
    "--metric",
    type=click.Choice(["mean", "p50", "p90", "p95", "p99", "p999", "max", "miss_ratio"]),
    default="p99",
    show_default=True,
)
@click.option(
    "--change",
    type=click.IntRange(1, 99),
    default=25,
    show_default=True,
    help="Percent either way, for a cost that has no stated range.",
)
@click.option("-r", "--replications", type=click.IntRange(2, 10_000), default=3, show_default=True)
@set_option
@_outputs
@worker_options
@force_option
@check_option
@json_option
def sensitivity(
    scenario_file: Path,
    task: str | None,
    metric: str,
    change: int,
    replications: int,
    settings: tuple[str, ...],
    outputs: tuple[Path, ...],
    jobs: int | None,
    cluster: str | None,
    force: bool,
    check: bool,
    as_json: bool,
) -> int:
    """Which cost matters most to a task's tail, and so is worth measuring better."""
    from hyperlag.model.studies import sensitivity as study

    scenario = open_scenario(scenario_file, settings)
    check_outputs(*(by_ending(p, SENSITIVITY_JSON, SENSITIVITY_CSV) for p in outputs), force=force)
    with progress("Costs") as advance:
        result = study.sensitivity(
            scenario,
            task,
            metric=metric,
            change=change / 100,
            replications=replications,
            workers=choose_workers(jobs, cluster),
            progress=advance,
        )

    def plot(path: Path) -> None:
        from hyperlag.cli.report.study import plot_sensitivity

        plot_sensitivity(result, path)

    document = plain(result)
    _write(outputs, document, document["effects"], plot)
    if as_json:
        emit_json(document)
    else:
        _show_effects(result)
    return int(check and result.verdict != "met")


def _show_effects(result: "SensitivityStudy") -> None:
    from hyperlag.model.studies.metrics import write_value

    def shown(value: float, digits: int = 4) -> str:
        return write_value(value, result.metric, digits)

    rows = [
        (
            *(effect.cost, effect.basis, effect.varied),
            *(shown(effect.at_low), shown(effect.at_high)),
            f"{shown(effect.swing, 3)} ± {shown(effect.swing_high - effect.swing, 2)}",
            effect.verdict,
        )
        for effect in result.effects
    ]
    say(
        f"The {result.metric} of {result.task} is {shown(result.nominal)} "
        f"(simulated; the mean of {result.replications} runs)."
    )
    table("", ["Cost", "Basis", "Varied", ">At low", ">At high", ">Swing", "Verdict"], rows)
    if clear := next((effect for effect in result.effects if effect.is_clear), None):
        say(f"Measure {clear.cost} first: of the clear effects, it has the largest.")
    else:
        say("No cost has a clear effect; a longer duration or more replications may show one.")
    say(f"Verdict: {result.verdict} - {result.reason}.")
