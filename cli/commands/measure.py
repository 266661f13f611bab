"""`hyperlag measure`: take fresh runs on a target."""

import shlex
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from hyperlag.cli.options import PATH, json_option, pairs, parse_settings
from hyperlag.cli.terminal import output
from hyperlag.cli.terminal.measuring import carry_out, target_options, termination_as_interrupt
from hyperlag.model.base.serialization import plain

if TYPE_CHECKING:
    from hyperlag.calibration.harness.plan import Plan
    from hyperlag.calibration.harness.probe import Finding, Survey
    from hyperlag.calibration.harness.runner import Runner
    from hyperlag.model.base.description import Conditions
    from hyperlag.model.measurements.statistics import Stats


@dataclass(frozen=True)
class PreflightReport:
    origin: str
    provenance: dict[str, str]
    findings: tuple["Finding", ...]

    @classmethod
    def of(cls, survey: "Survey") -> "PreflightReport":
        origin = "emulated" if survey.emulated else "measured"
        return cls(origin, survey.provenance, survey.findings)


@dataclass(frozen=True)
class StoredSeries:
    stats_ns: "Stats"


@dataclass(frozen=True)
class StoredRun:
    path: str
    resumed: bool
    origin: str
    conditions: "Conditions"
    series: dict[str, StoredSeries]


@dataclass(frozen=True)
class MeasurementReport(PreflightReport):
    runs: list[StoredRun]
    skipped: dict[str, str]


@click.command("measure")
@click.argument("plan_name", metavar="PLAN")
@target_options
@click.option("-o", "--output", "folder", type=PATH, metavar="DIR", help="The folder for the runs.")
@click.option("--only", multiple=True, metavar="NAME", help="Take only this measurement.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="PATH=VALUE",
    help="Change a key of the plan, like repeats=5; PATH= removes it.",
)
@click.option(
    "--condition", "conditions", multiple=True, metavar="NAME=VALUE", help="Record it in every run."
)
@click.option("--emulated", is_flag=True, help="Declare that the target is an emulator.")
@click.option("--preflight", "check_only", is_flag=True, help="Check the target; measure nothing.")
@click.option("--force", is_flag=True, help="Measure again instead of resuming.")
@json_option
def command(
    plan_name: str,
    address: str,
    folder: Path | None,
    only: tuple[str, ...],
    settings: tuple[str, ...],
    conditions: tuple[str, ...],
    emulated: bool,
    compiler: str | None,
    ssh_config: Path | None,
    check_only: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Measure a target, and store runs for `calibrate`.

    PLAN is a file, or one of quick, pressure, kvm, minnowboard, ultrazed and sead3. Repeat a
    command that was cut short, and it resumes.
    """
    from hyperlag.calibration.harness.catalog import open_target
    from hyperlag.calibration.harness.runner import Runner, preflight, schedule
    from hyperlag.calibration.harness.shell import Programs

    plan = _open_plan(plan_name, settings, conditions)
    steps = schedule(plan, only)
    if folder is None and not check_only:
        raise click.UsageError("Give -o DIR, the folder for the runs.", click.get_current_context())
    programs = Programs(compiler)
    with termination_as_interrupt(), closing(open_target(address, ssh_config)) as target:
        survey = preflight(plan, target, steps)
        survey = replace(survey, emulated=survey.emulated or emulated)
        if folder is None or check_only:
            _show_survey(survey, as_json)
            return
        output.warn(map(str, survey.findings))
        runner = Runner(plan, target, survey, folder, programs, force)
        carry_out(runner, schedule(plan, only, len(survey.cores)))
    if as_json:
        output.emit_json(plain(_report(runner)))
    else:
        _show_runs(runner)


def _open_plan(name: str, settings: tuple[str, ...], conditions: tuple[str, ...]) -> "Plan":
    from hyperlag.calibration.harness.plan import load_plan
    from hyperlag.model.base.description import parse_condition

    changes = parse_settings(settings)
    for key, value in pairs("--condition", conditions).items():
        changes[f"conditions.{key}"] = parse_condition(value)
    return load_plan(name, changes)


def _show_survey(survey: "Survey", as_json: bool) -> None:
    if as_json:
        output.emit_json(plain(PreflightReport.of(survey)))
        return
    output.table("Target", ["Fact", "Value"], survey.provenance.items())
    if survey.findings:
        rows = [(finding.check, finding.problem, finding.remedy) for finding in survey.findings]
        output.table("What will spoil a measurement", ["Check", "Problem", "Remedy"], rows)
    else:
        output.say("Preflight found nothing that would spoil a measurement.")


def _report(runner: "Runner") -> MeasurementReport:
    outcome, target = runner.outcome, PreflightReport.of(runner.survey)
    runs = [
        StoredRun(
            str(runner.path(step)),
            step in outcome.resumed,
            run.origin,
            run.conditions,
            {name: StoredSeries(series.stats) for name, series in run.series.items()},
        )
        for step, run in outcome.runs.items()
    ]
    return MeasurementReport(
        target.origin, target.provenance, target.findings, runs, outcome.skipped
    )


def _show_runs(runner: "Runner") -> None:
    from hyperlag.model.base.units import format_duration

    runs = runner.outcome.runs
    repeats: dict[tuple[str, str], list[Stats]] = {}
    for step, run in runs.items():
        for name, series in run.series.items():
            repeats.setdefault((step.configuration, name), []).append(series.stats)

    def spread(values: list[int | None]) -> str:
        known = sorted(value for value in values if value is not None)
        return " to ".join(dict.fromkeys(map(format_duration, known[:1] + known[-1:]))) or "-"

    rows = [
        (
            *key,
            sum(stats.count for stats in each if stats.count),
            spread([stats.p50 for stats in each]),
            spread([stats.p99 for stats in each]),
            format_duration(max((stats.max for stats in each if stats.max), default=None)),
        )
        for key, each in repeats.items()
    ]
    origins = " and ".join(sorted({run.origin for run in runs.values()}))
    columns = ["Configuration", "Series", ">Samples", ">Median", ">p99", ">Max"]
    output.table(f"{origins.capitalize()}, with the range over repeats", columns, rows)
    notes = (note for run in runs.values() for note in run.notes if "preflight: " not in note)
    for note in dict.fromkeys(notes):
        output.say(f"note: {note}")
    resumed = len(runner.outcome.resumed)
    earlier = f", {resumed} of them from before" if resumed else ""
    folder = shlex.quote(str(runner.folder))
    output.say(f"Runs in {runner.folder}: {len(runs)}{earlier}.")
    if any(s.quantity != "response" for run in runs.values() for s in run.series.values()):
        output.say(f"Next: hyperlag calibrate {folder} -o profile.toml")
    else:
        output.say("Next: hyperlag validate SCENARIO --against VM.TASK=RUN")
