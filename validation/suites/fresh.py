"""Calibrate on a real machine, predict task sets, then run them."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

from hyperlag.calibration.harness.taskset import missed_jobs
from hyperlag.model.base.files import bundled
from hyperlag.model.base.units import format_duration
from hyperlag.model.measurements.runs import Run
from hyperlag.model.simulation.results import Histogram
from hyperlag.validation.cases import Case, Distributions, Findings
from hyperlag.validation.context import Context
from hyperlag.validation.suites.fresh_campaign import Campaign, record, replay
from hyperlag.validation.suites.fresh_predictions import CONTROL, Prediction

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
