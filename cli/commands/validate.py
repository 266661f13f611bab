"""`hyperlag validate`: predicted against measured."""

import os
from collections.abc import Iterator
from pathlib import Path

import click

from hyperlag.cli import options
from hyperlag.cli.outputs import check_outputs, validation_folder
from hyperlag.cli.terminal.validation import FOLDER, deliver, watch
from hyperlag.model.base.errors import InputError


def _ratio(option: str, text: str | None) -> float | None:
    if text is None:
        return None
    number, percent, rest = text.replace(",", ".").partition("%")
    try:
        if percent and not rest.strip() and 0 <= float(number) <= 1000:
            return float(number) / 100
    except ValueError:
        pass
    raise InputError(f'{option} "{text}": write a percentage from 0% to 1000%, like 5%')


def _references(against: tuple[str, ...], further: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """After one --against may come more pairs, or more runs of the same task."""
    subject = ""
    for index, word in enumerate(against + further):
        if index < len(against) or ("=" in word and not os.path.exists(word)):  # noqa: PTH110
            ((subject, reference),) = options.pairs("--against", [word]).items()
            yield subject, reference
        elif len(against) > 1:  # the parser does not say which of them it followed
            raise InputError(f'--against: "{word}" names no task; write it as VM.TASK={word}')
        else:
            yield subject, word


@click.command()
@click.argument("scenario_file", metavar="[SCENARIO]", type=options.PATH, required=False)
@click.argument("further", metavar="", nargs=-1)
@click.option("--suite", "suites", multiple=True, metavar="NAME", help="By default, all of them.")
@click.option(
    "--against",
    multiple=True,
    metavar="VM.TASK=RUN[#SERIES]...",
    help="A stored run or a measurement file to hold that task of SCENARIO against.",
)
@click.option("--unit", help="The unit of a measurement file that states none, like us.")
@click.option("--tolerance", metavar="N%", help="For SCENARIO's mean and quartiles.")
@click.option("--tail-tolerance", metavar="N%", help="For its p90 and beyond, and its miss ratio.")
@click.option("--target", metavar="T", help="Where --suite fresh measures; by default, here.")
@click.option(
    "-o",
    "--output",
    "folder",
    type=options.PATH,
    metavar="DIR",
    help=f"For the report. Default: {FOLDER}; with --json, no report.",
)
@options.set_option
@options.check_option
@options.force_option
@options.json_option
def command(
    scenario_file: Path | None,
    further: tuple[str, ...],
    suites: tuple[str, ...],
    against: tuple[str, ...],
    unit: str | None,
    tolerance: str | None,
    tail_tolerance: str | None,
    target: str | None,
    folder: Path | None,
    settings: tuple[str, ...],
    check: bool,
    force: bool,
    as_json: bool,
) -> int:
    """Hold predictions against measurements, and write a report.

    Alone, it runs the suites minnowboard, ultrazed, sead3, kvm-tuning, xen, imx95,
    imx95-neighbours, zcu104, kv260 and fresh on bundled data; only `--suite fresh` takes new
    measurements. With SCENARIO and --against, it validates your own system.
    """
    folder = folder or (None if as_json else FOLDER)
    outputs = validation_folder(folder) if folder else []
    if scenario_file is None:
        if against or unit or tolerance or tail_tolerance:
            raise InputError("--against, --unit and the tolerances need a SCENARIO; name one")
        from hyperlag.validation.run import validate

        changes = options.parse_settings(settings)
        check_outputs(*outputs, force=force)
        validation = validate(suites, settings=changes, target=target, folder=folder, watch=watch)
    else:
        if suites or target:
            raise InputError(
                f"{scenario_file}: --suite and --target take no SCENARIO; give one or the other, "
                "and repeat --suite for each suite"
            )
        if not against:
            raise InputError(
                f"{scenario_file}: nothing to hold it against; add --against VM.TASK=RUN, "
                "or use --suite NAME for a bundled suite"
            )
        from hyperlag.validation.own import validate_scenario
        from hyperlag.validation.subjects import open_measurements

        centre, tail = _ratio("--tolerance", tolerance), _ratio("--tail-tolerance", tail_tolerance)
        scenario = options.open_scenario(scenario_file, settings)
        measurements = [
            measurement
            for subject, reference in _references(against, further)
            for measurement in open_measurements(subject, reference, unit)
        ]
        check_outputs(*outputs, force=force)
        with watch(str(scenario_file)) as advance:
            validation = validate_scenario(scenario, measurements, centre, tail, advance)
    deliver(validation, folder, as_json)
    return int(check and validation.conclusion.verdict != "met")
