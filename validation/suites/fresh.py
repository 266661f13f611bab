"""Calibrate on a real machine, predict task sets, then run them. A campaign's folder holds:

plans/             the two plans and the scenarios; a stored campaign may use the common ones
probes/            the runs that were calibrated from
profile.toml
predictions.json   written before the first workload ran
workloads/         the runs that are judged
"""

import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path
from statistics import median

from hyperlag.calibration.fitting.calibrate import save_profile
from hyperlag.calibration.harness.catalog import open_target
from hyperlag.calibration.harness.plan import Plan, load_plan
from hyperlag.calibration.harness.runner import Runner, schedule
from hyperlag.calibration.harness.taskset import missed_jobs
from hyperlag.model.base.description import check_version
from hyperlag.model.base.distributions import Histogram
from hyperlag.model.base.errors import TargetError
from hyperlag.model.base.files import bundled, read_text, write_file
from hyperlag.model.base.units import format_duration
from hyperlag.model.measurements.runs import Run, load_run
from hyperlag.validation.cases import Case, Distributions, Labels, PassCount, SuiteFindings
from hyperlag.validation.samples import stated_figure
from hyperlag.validation.suites import Context
from hyperlag.validation.suites.fresh_predictions import CONTROL, Prediction, Profiles, fit, predict

VERSION = 1
STORED = bundled("hardware-runs", "fresh")
PLANS = STORED / "plans"
RT_APP = STORED / "rt-app"
_OPTIONAL = ("exit", "frames", "quota", "reserved", "tight")
"""Measurements that a target may lack; the others need only the right to run SCHED_FIFO."""


@dataclass(frozen=True)
class Campaign:
    name: str
    probes: list[Run]
    profiles: Profiles
    predictions: list[Prediction]
    """By the model as it is now."""
    written: list[Prediction]
    """By the model as it was then."""
    written_at: str
    workloads: dict[str, list[Run]]
    """The repeats of each measurement."""
    skipped: dict[str, str]


def calibrate_and_predict(context: Context, plans: Path, folder: Path) -> dict[str, str]:
    """Begin a campaign of these workloads in a new folder. Returns what the target lacks."""
    probes, workloads = load_plan(PLANS / "probes.toml"), load_plan(plans / "workloads.toml")
    if "frames" not in workloads.measurements:
        others = {name: probe for name, probe in probes.measurements.items() if name != "frames"}
        probes = probes.model_copy(update={"measurements": others})
    skipped = _take(context, probes, folder / "probes", lambda done: 0.3 * done)
    shutil.copytree(plans, folder / "plans")
    runs = _load_runs(folder / "probes")
    profiles = fit(runs)
    save_profile(profiles.tasks, folder / "profile.toml")
    _write_down(predict(context, runs, profiles, workloads), folder / "predictions.json")
    return skipped


def run_workloads(context: Context, folder: Path) -> dict[str, str]:
    """Finish a campaign. Until all its runs are taken, it does not count as measured."""
    plan, unfinished = load_plan(folder / "plans" / "workloads.toml"), folder / "unfinished"
    skipped = _take(context, plan, unfinished, lambda done: 0.3 + 0.7 * done)
    unfinished.rename(folder / "workloads")
    return skipped


def is_measured(folder: Path) -> bool:
    return (folder / "workloads").is_dir()


def record(context: Context, folder: Path) -> Campaign:
    """Measure `context.target`, into a new folder."""
    skipped = calibrate_and_predict(context, PLANS, folder) | run_workloads(context, folder)
    return replace(replay(context, folder), skipped=skipped)


def replay(context: Context, folder: Path) -> Campaign:
    """Calibrate and predict anew from a stored campaign, so that the present model is judged."""
    runs = _load_runs(folder / "probes")
    profiles = fit(runs)
    plans = folder / "plans" if (folder / "plans").is_dir() else PLANS
    workloads = load_plan(plans / "workloads.toml")
    return _assemble(folder, runs, profiles, predict(context, runs, profiles, workloads))


def _take(
    context: Context, plan: Plan, folder: Path, progress: Callable[[float], float]
) -> dict[str, str]:
    steps = schedule(plan)

    def check_needs() -> None:
        for configuration, reason in runner.outcome.skipped.items():
            if configuration.partition(".")[0] not in _OPTIONAL:
                raise TargetError(f"the fresh suite needs {configuration}, but {reason}")

    def announce(index: int, step: object) -> None:
        check_needs()
        context.progress(progress(index / len(steps)))

    with closing(open_target(context.target or "local")) as target:
        runner = Runner(plan, target, target.survey(), folder)
        runner.run(steps, announce)
    check_needs()
    return runner.outcome.skipped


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
    written = [Prediction(**entry) for entry in document["predictions"]]
    workloads: dict[str, list[Run]] = {}
    for run in _load_runs(folder / "workloads"):
        workloads.setdefault(run.name.partition(".")[0], []).append(run)
    name = folder.name.removeprefix("fresh-")
    return Campaign(
        name, probes, profiles, predictions, written, document["written"], workloads, {}
    )


_NAMES = {
    "median": "median response",
    "p99": "p99 response",
    "fast_median": "median response",
    "fast_p99": "p99 response",
    "miss_ratio": "miss ratio",
    "rt_app_median": "median response",
    "rt_app_p99": "p99 response",
    "rt_app_miss_ratio": "miss ratio",
    "quota": "miss ratio",
    "frame": "median frame time",
    "frame_ratio": f"median frame time over that at {CONTROL}",
    "frame_drift": "median frame time, calibrated size",
    "above_bound": "jobs above the bound of {limit}",
    "above_calm": "jobs above the stall-free bound of {limit}",
}


def stored_campaigns() -> list[Path]:
    """Every one is judged, however it scored. Their names are dates, so the oldest comes first."""
    begun = (path.parent for path in STORED.rglob("predictions.json"))
    return sorted(filter(is_measured, begun), key=attrgetter("name"))


def run(context: Context) -> SuiteFindings:
    if not context.measure:
        campaigns = [replay(context, folder) for folder in stored_campaigns()]
        return score_campaigns(context, campaigns, "These are all the stored campaigns.")
    name = f"fresh-{datetime.now(UTC):%Y-%m-%d-%H%M%S}"
    if context.folder is None:
        with tempfile.TemporaryDirectory() as scratch:
            campaign = record(context, Path(scratch, name))
        return score_campaigns(
            context, [campaign], "A new campaign; with -o its runs would have been kept."
        )
    campaign = record(context, context.folder / name)
    return score_campaigns(
        context, [campaign], f"A new campaign, kept in {name} beside the report."
    )


def score_campaigns(context: Context, campaigns: Sequence[Campaign], source: str) -> SuiteFindings:
    """The cases are those of the present model. The predictions of the time are counted too."""
    cases, counts, plots, notes = [], [], [], [source]
    for campaign in campaigns:
        now, then = (
            _cases(context, campaign, made) for made in (campaign.predictions, campaign.written)
        )
        cases += now
        for when, own in (("as predicted beforehand", then), ("with the present model", now)):
            verdicts = [(c.verdict, c.baseline_verdict) for c in own if c.group.is_judged]
            passed = (sum(pair[side] == "pass" for pair in verdicts) for side in (0, 1))
            counts.append(PassCount(f"Campaign {campaign.name}, {when}", len(verdicts), *passed))
        plots += [
            Distributions(
                f"{campaign.name} {_subject(one)}",
                one.histogram,
                _pooled(campaign.workloads[one.measurement], one.series),
                marks={"deadline": one.limit_ns} if one.limit_ns else {},
                axis="Response",
            )
            for one in campaign.predictions
            if one.measurement in campaign.workloads and one.histogram and one.histogram.values
        ]
        notes.append(f"Campaign {campaign.name}. {' '.join(_notes(campaign))}")
    return SuiteFindings(tuple(cases), tuple(plots), notes=tuple(notes), counts=tuple(counts))


def _cases(context: Context, campaign: Campaign, predictions: Sequence[Prediction]) -> list[Case]:
    taken = [one for one in predictions if one.measurement in campaign.workloads]
    cases = [_case(context, campaign, one) for one in taken]
    groups = context.criteria.groups
    drift = next((case.error for case in cases if case.group == groups["frame_drift"]), None)
    if drift is None:
        return cases
    cause = (
        f"The machine changed its speed after calibration: the calibrated size {CONTROL}, measured "
        f"again, is off by {drift:+.1%}, and without that change these cases pass."
    )
    return [
        replace(case, cause=cause)
        if case.group == groups["frame"]
        and case.predicted is not None
        and replace(case, predicted=case.predicted / (1 + drift)).verdict == "pass"
        else case
        for case in cases
    ]


def _subject(prediction: Prediction) -> str:
    series = prediction.series.removeprefix("guest.").removesuffix("/time")
    return f"{prediction.measurement} {series}"


def _figure(run: Run, prediction: Prediction) -> float:
    series = run.series[prediction.series]
    if prediction.limit_ns is not None:
        above, jobs = missed_jobs(series, run.skipped, prediction.series, prediction.limit_ns)
        return above / jobs
    if prediction.statistic == "ratio":
        return stated_figure(series, "p50") / stated_figure(run.series[f"{CONTROL}/time"], "p50")
    if not series.values and series.duration_ns:
        return series.duration_ns  # a task that never finished a job took at least the whole run
    return stated_figure(series, prediction.statistic)


def _case(context: Context, campaign: Campaign, prediction: Prediction) -> Case:
    runs = campaign.workloads[prediction.measurement]
    series = [run.series[prediction.series] for run in runs]
    figures = [_figure(run, prediction) for run in runs]
    profiles = campaign.profiles
    frames = prediction.group.startswith("frame")
    sources = ((frames and profiles.frames) or profiles.tasks).fitted_on
    labels: Labels = {
        "campaign": campaign.name,
        "lowest_repeat": min(figures),
        "highest_repeat": max(figures),
    }
    key = attrgetter("measurement", "series", "group")
    written = next((w.predicted for w in campaign.written if key(w) == key(prediction)), None)
    what = _NAMES[prediction.group].format(limit=format_duration(prediction.limit_ns))
    optional = {"written_down": written, "limit_ns": prediction.limit_ns}
    return Case(
        group=context.criteria.groups[prediction.group],
        name=f"{campaign.name} {_subject(prediction)}: {what}",
        predicted=prediction.predicted,
        measured=median(figures),
        baseline=prediction.baseline,
        origin=runs[0].origin,
        fitted_on=tuple(dict.fromkeys(source.name.partition(".")[0] for source in sources)),
        held_out={one.digest for one in series}.isdisjoint(source.digest for source in sources),
        samples=sum(sum(one.counts) for one in series),
        labels=labels | {name: value for name, value in optional.items() if value is not None},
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
    yield from (
        f"{note[0].upper()}{note[1:]}." for note in first.notes if note.startswith("preflight")
    )
    for configuration, reason in campaign.skipped.items():
        yield f"Skipped {configuration}: {reason}."
    bounded = {(p.measurement, p.series) for p in campaign.predictions if p.group == "above_bound"}
    unbounded = [
        _subject(one)
        for one in campaign.predictions
        if one.group in ("median", "fast_median") and (one.measurement, one.series) not in bounded
    ]
    if unbounded:
        yield f"With the measured stalls the analysis finds no bound for {', '.join(unbounded)}."
