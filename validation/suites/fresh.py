"""Calibrate on a real machine, predict task sets, then run them. A campaign's folder holds:

plans/             the two plans and the scenarios, as they were then
probes/            the runs that were calibrated from
profile.toml
predictions.json   written before the first workload ran
workloads/         the runs that are judged
"""

import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

from hyperlag.calibration.fitting.writing import save_profile
from hyperlag.calibration.harness.catalog import open_target
from hyperlag.calibration.harness.plan import load_plan
from hyperlag.calibration.harness.runner import Outcome, Runner, schedule
from hyperlag.calibration.harness.taskset import missed_jobs
from hyperlag.model.base.description import check_version
from hyperlag.model.base.errors import TargetError
from hyperlag.model.base.files import bundled, read_text, write_file
from hyperlag.model.base.units import format_duration
from hyperlag.model.measurements.runs import Run, load_run
from hyperlag.model.simulation.results import Histogram
from hyperlag.validation.cases import Case, Distributions, Findings
from hyperlag.validation.suites import Context
from hyperlag.validation.suites.fresh_predictions import CONTROL, Prediction, Profiles, fit, predict

VERSION = 1
PLANS = bundled("validation", "suites", "fresh-plans")
_OPTIONAL = ("exit", "frames", "quota", "reserved", "tight")
"""Measurements that a target may lack; the others need only the right to run SCHED_FIFO."""


@dataclass(frozen=True)
class Campaign:
    probes: list[Run]
    profiles: Profiles
    predictions: list[Prediction]
    """By the model as it is now."""
    written: dict[tuple[str, str, str], float | None]
    """As written down at the time, by measurement, series and group."""
    written_at: str
    workloads: dict[str, list[Run]]
    """The repeats of each measurement."""
    skipped: dict[str, str]


def record(context: Context, folder: Path) -> Campaign:
    """Measure `context.target`, into a new folder."""
    probes, workloads = (load_plan(PLANS / f"{name}.toml") for name in ("probes", "workloads"))
    with closing(open_target(context.target or "local")) as target:
        survey = target.survey()
        shutil.copytree(PLANS, folder / "plans")
        runner = Runner(probes, target, survey, folder / "probes")
        first = _take(runner, lambda done: context.progress(0.3 * done))
        runs = _load_runs(runner.folder)
        profiles = fit(runs)
        save_profile(profiles.tasks, folder / "profile.toml")
        predictions = predict(context, runs, profiles, workloads)
        _write_down(predictions, folder / "predictions.json")
        runner = Runner(workloads, target, survey, folder / "workloads", runner.programs)
        second = _take(runner, lambda done: context.progress(0.3 + 0.7 * done))
    campaign = _assemble(folder, runs, profiles, predictions)
    return replace(campaign, skipped=first.skipped | second.skipped)


def replay(context: Context, folder: Path) -> Campaign:
    """Calibrate and predict anew from a stored campaign, so that the present model is judged."""
    runs = _load_runs(folder / "probes")
    profiles = fit(runs)
    workloads = load_plan(folder / "plans" / "workloads.toml")
    return _assemble(folder, runs, profiles, predict(context, runs, profiles, workloads))


def _take(runner: Runner, progress: Callable[[float], None]) -> Outcome:
    steps = schedule(runner.plan)

    def check_needs() -> None:
        for configuration, reason in runner.outcome.skipped.items():
            if configuration.partition(".")[0] not in _OPTIONAL:
                raise TargetError(f"the fresh suite needs {configuration}, but {reason}")

    def announce(index: int, step: object) -> None:
        check_needs()
        progress(index / len(steps))

    runner.run(steps, announce)
    check_needs()
    return runner.outcome


def _write_down(predictions: list[Prediction], path: Path) -> None:
    document = {
        "format": "hyperlag-predictions",
        "version": VERSION,
        "written": datetime.now(UTC).isoformat(timespec="seconds"),
        "predictions": [
            {key: value for key, value in asdict(one).items() if key != "histogram"}
            for one in predictions
        ],
    }
    write_file(path, json.dumps(document, indent=1) + "\n")


def _load_runs(folder: Path) -> list[Run]:
    return [load_run(path) for path in sorted(folder.glob("*.json"))]


def _assemble(
    folder: Path, probes: list[Run], profiles: Profiles, predictions: list[Prediction]
) -> Campaign:
    path = folder / "predictions.json"
    document = json.loads(read_text(path))
    check_version(document, VERSION, str(path))
    written = {
        (entry["measurement"], entry["series"], entry["group"]): entry["predicted"]
        for entry in document["predictions"]
    }
    workloads: dict[str, list[Run]] = {}
    for run in _load_runs(folder / "workloads"):
        workloads.setdefault(run.name.partition(".")[0], []).append(run)
    return Campaign(probes, profiles, predictions, written, document["written"], workloads, {})


STORED = bundled("hardware-runs", "fresh")
_NAMES = {
    "median": "median response",
    "p99": "p99 response",
    "fast_median": "median response",
    "fast_p99": "p99 response",
    "miss_ratio": "miss ratio",
    "quota": "miss ratio",
    "frame": "median frame time",
    "frame_ratio": f"median frame time over that at {CONTROL}",
    "frame_drift": "median frame time, calibrated size",
    "above_bound": "jobs above the bound of {limit}",
    "above_calm": "jobs above the stall-free bound of {limit}",
}


def run(context: Context) -> Findings:
    if not context.measure:
        if not (STORED / "predictions.json").is_file():
            return Findings((), notes=("No campaign is stored; take one with --suite fresh.",))
        return judge(context, replay(context, STORED), "A stored campaign.")
    if context.folder is None:
        with tempfile.TemporaryDirectory() as scratch:
            campaign = record(context, Path(scratch))
        return judge(context, campaign, "A new campaign; with -o its runs would have been kept.")
    name = f"fresh-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    campaign = record(context, context.folder / name)
    return judge(context, campaign, f"A new campaign, kept in {name} beside the report.")


def judge(context: Context, campaign: Campaign, source: str) -> Findings:
    taken = [one for one in campaign.predictions if one.measurement in campaign.workloads]
    return Findings(
        cases=tuple(_case(context, campaign, one) for one in taken),
        distributions=tuple(
            Distributions(
                _subject(one),
                one.histogram,
                _pooled(campaign.workloads[one.measurement], one.series),
                marks={"deadline": one.limit_ns} if one.limit_ns else {},
                axis="Response",
            )
            for one in taken
            if one.histogram and one.histogram.values
        ),
        notes=(source, *_notes(campaign)),
    )


def _subject(prediction: Prediction) -> str:
    series = prediction.series.removeprefix("guest.").removesuffix("/time")
    return f"{prediction.measurement} {series}"


def _figure(run: Run, prediction: Prediction) -> float:
    series = run.series[prediction.series]
    if prediction.statistic == "above":
        above, jobs = missed_jobs(series, run.skipped, prediction.series, prediction.limit_ns or 0)
        return above / jobs
    if prediction.statistic == "ratio":
        return (series.stats.p50 or 0) / (run.series[f"{CONTROL}/time"].stats.p50 or 1)
    # A task that never finished a job took at least the whole run.
    return float(getattr(series.stats, prediction.statistic) or series.duration_ns or 0)


def _case(context: Context, campaign: Campaign, prediction: Prediction) -> Case:
    runs = campaign.workloads[prediction.measurement]
    series = [run.series[prediction.series] for run in runs]
    figures = [_figure(run, prediction) for run in runs]
    profiles = campaign.profiles
    frames = prediction.group.startswith("frame")
    sources = ((frames and profiles.frames) or profiles.tasks).fitted_on
    labels = {"lowest_repeat": min(figures), "highest_repeat": max(figures)}
    written = campaign.written.get((prediction.measurement, prediction.series, prediction.group))
    what = _NAMES[prediction.group].format(limit=format_duration(prediction.limit_ns))
    optional = {"written_down": written, "limit_ns": prediction.limit_ns}
    return Case(
        group=context.criteria.groups[prediction.group],
        name=f"{_subject(prediction)}: {what}",
        predicted=prediction.predicted,
        measured=median(figures),
        baseline=prediction.baseline,
        origin=runs[0].origin,
        fitted_on=tuple(dict.fromkeys(source.name.partition(".")[0] for source in sources)),
        held_out={one.digest for one in series}.isdisjoint(source.digest for source in sources),
        samples=sum(one.stats.count or 0 for one in series),
        labels={**labels, **{key: value for key, value in optional.items() if value is not None}},
    )


def _pooled(runs: list[Run], name: str) -> Histogram:
    counts: Counter[int] = Counter()
    for series in (run.series[name] for run in runs):
        counts.update(dict(zip(series.values, series.counts, strict=True)))
    values = sorted(counts)
    return Histogram(tuple(values), tuple(counts[value] for value in values))


def _notes(campaign: Campaign) -> Iterator[str]:
    first = campaign.probes[0]
    facts = first.provenance
    machine = ", ".join(f"{key} {facts[key]}" for key in ("cores", "kernel", "hypervisor"))
    yield f"Machine: {facts.get('cpu', 'unknown processor')}; {machine}."
    yield f"The predictions were written at {campaign.written_at}, before any workload ran."
    changes = [
        abs(one.predicted - then) / then
        for one in campaign.predictions
        if (then := campaign.written.get((one.measurement, one.series, one.group)))
        and one.predicted is not None
    ]
    if any(changes):
        yield (
            "The cases show what the model predicts now from the same probes, which differs from "
            f"what was written by up to {max(changes):.1%}."
        )
    yield from (note for note in first.notes if note.startswith("preflight"))
    for configuration, reason in campaign.skipped.items():
        yield f"Skipped {configuration}: {reason}."
    bounded = {(p.measurement, p.series) for p in campaign.predictions if p.group == "above_bound"}
    unbounded = [
        _subject(one)
        for one in campaign.predictions
        if one.group.endswith("median") and (one.measurement, one.series) not in bounded
    ]
    if unbounded:
        yield f"With the measured stalls the analysis finds no bound for {', '.join(unbounded)}."
