"""What the fresh suite predicts. Nothing here sees a run of a workload."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Literal

import numpy as np

from hyperlag.calibration.fitting.calibrate import calibrate
from hyperlag.calibration.fitting.setup import Setup
from hyperlag.calibration.harness.camera import CameraProbe, frame_size
from hyperlag.calibration.harness.plan import Plan
from hyperlag.calibration.harness.rt_app import RtAppProbe
from hyperlag.calibration.harness.taskset import TaskSetProbe
from hyperlag.model.analysis import analyze
from hyperlag.model.base.distributions import Histogram
from hyperlag.model.base.files import read_toml
from hyperlag.model.converters.convert import convert
from hyperlag.model.measurements.runs import Run
from hyperlag.model.platform.profile import COSTS, IDEAL, Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.simulation.results import Result, TaskResult
from hyperlag.validation.samples import stated_figure
from hyperlag.validation.suites import Context

Statistic = Literal["p50", "p99", "above", "ratio"]

CONTROL = "640x480"
"""A calibrated resolution that runs again among the held-out ones."""

_MILLISECOND = 1_000_000
_RT_APP_DURATION = "20s"
_INTERRUPT_COSTS = [name for name in COSTS if not name.startswith("frame_")]


@dataclass(frozen=True)
class Prediction:
    measurement: str
    series: str
    group: str
    statistic: Statistic
    """A percentile; the share of jobs above `limit_ns`; or the median over the control's."""
    predicted: float | None
    baseline: float | None
    limit_ns: int | None = None
    histogram: Histogram | None = None


@dataclass(frozen=True)
class Profiles:
    """Frames are fitted apart: their times were taken by the clock, and include their stalls."""

    tasks: Profile
    frames: Profile | None


def _has_frames(run: Run) -> bool:
    return any(series.quantity == "frame_time" for series in run.series.values())


def fit(probes: Sequence[Run]) -> Profiles:
    frames = [run for run in probes if _has_frames(run)]
    others = [run for run in probes if not _has_frames(run)]
    return Profiles(
        calibrate(others, Setup(name="fresh")).profile,
        calibrate(frames, Setup(name="fresh-frames")).profile if frames else None,
    )


def predict(
    context: Context, probes: Sequence[Run], profiles: Profiles, workloads: Plan
) -> list[Prediction]:
    sleeps = [float(run.conditions["sleep_us"]) for run in probes if "sleep_us" in run.conditions]
    predictions: list[Prediction] = []
    for name, probe in workloads.measurements.items():
        if isinstance(probe, TaskSetProbe):
            predictions += _task_set(context, name, probe.loaded_scenario, profiles.tasks, sleeps)
        elif isinstance(probe, RtAppProbe):
            scenario = _converted(probe.path, int(probes[0].provenance["cores"]))
            predictions += _rt_app(context, name, scenario, profiles.tasks, sleeps)
        elif isinstance(probe, CameraProbe) and profiles.frames:
            pace = _time_per_pixel(probes)
            predictions += _frames(context, name, probe.resolutions, profiles.frames, pace)
    return predictions


def mean_idle_ns(result: Result) -> float:
    """The mean length of the stretches in which no job is pending."""
    jobs = [task.jobs for task in result.tasks.values() if task.jobs is not None]
    starts = np.concatenate([own.due_ns for own in jobs])
    ends = np.concatenate([own.due_ns + own.response_ns for own in jobs])
    order = np.argsort(starts)
    gaps = starts[order][1:] - np.maximum.accumulate(ends[order])[:-1]
    return float(gaps[gaps > 0].mean()) if (gaps > 0).any() else 0


def _after_idle_time(scenario: Scenario, ideal: Result, sleeps: Sequence[float]) -> Scenario:
    sleep = min(max(mean_idle_ns(ideal) / 1000, min(sleeps)), max(sleeps))
    return scenario.with_settings({"platform.conditions.sleep_us": round(sleep)})


def _converted(path: Path, cores: int) -> Scenario:
    """As `convert` gives it, with the kernel that `kernel.toml` describes."""
    scenario = convert([path], cores=cores).scenario
    kernel = read_toml(path.with_name("kernel.toml"))
    settings: dict[str, object] = {"duration": _RT_APP_DURATION}
    for name, vm in scenario.vms.items():
        settings[f"vms.{name}.scheduler_settings"] = kernel
        # rt-app's loop uses no memory.
        settings |= {f"vms.{name}.tasks.{task}.load": "none" for task in vm.tasks}
    return scenario.with_settings(settings)


def _rt_app(
    context: Context, name: str, scenario: Scenario, profile: Profile, sleeps: Sequence[float]
) -> Iterator[Prediction]:
    # The periods share no large divisor, so a run drifts through the phasings.
    ideal = context.simulate(scenario, IDEAL, keep_jobs=True)
    result = context.simulate(_after_idle_time(scenario, ideal, sleeps), profile)
    for key, task in result.tasks.items():
        thread, free = key.partition(".")[2], ideal.tasks[key]
        if task.completed:
            yield from _responses(name, thread, "rt_app_", task, free)
        if task.deadline_ns:
            ratios = task.miss_ratio, free.miss_ratio
            yield Prediction(name, thread, "rt_app_miss_ratio", "above", *ratios, task.deadline_ns)


def _task_set(
    context: Context, name: str, scenario: Scenario, profile: Profile, sleeps: Sequence[float]
) -> Iterator[Prediction]:
    # The phasing is known: the harness counts every task's releases from one instant.
    ideal = context.simulate(scenario, IDEAL, keep_jobs=True)
    scenario = _after_idle_time(scenario, ideal, sleeps)
    result = context.simulate(scenario, profile)
    (vm,) = scenario.vms.values()
    if vm.budget or vm.cpus:
        for series, task in result.tasks.items():
            group = "miss_ratio" if vm.budget else "quota"
            ratios = task.miss_ratio, ideal.tasks[series].miss_ratio
            yield Prediction(
                name, series, group, "above", *ratios, task.deadline_ns, task.histogram
            )
        return
    fast = any(task.period and task.period < _MILLISECOND for task in vm.tasks.values())
    bounds = analyze(scenario, profile).tasks
    for series, task in result.tasks.items():
        yield from _responses(name, series, "fast_" if fast else "", task, ideal.tasks[series])
        own = bounds[series]
        limits = {"above_bound": own.bound_ns, "above_calm": own.bound_without_stalls_ns}
        for group, limit in limits.items():
            if limit is not None:
                yield Prediction(name, series, group, "above", 0, 0, limit)


def _responses(
    name: str, series: str, family: str, task: TaskResult, ideal: TaskResult
) -> Iterator[Prediction]:
    own, free = task.response_ns, ideal.response_ns
    yield Prediction(
        name, series, f"{family}median", "p50", own.p50, free.p50, None, task.histogram
    )
    yield Prediction(name, series, f"{family}p99", "p99", own.p99, free.p99)


def _time_per_pixel(probes: Sequence[Run]) -> float:
    return median(
        stated_figure(series, "p50") / float(series.conditions["pixels"])
        for run in probes
        for series in run.series.values()
        if series.quantity == "frame_time"
    )


def _frames(
    context: Context, name: str, resolutions: Sequence[str], profile: Profile, pace: float
) -> Iterator[Prediction]:
    """Times, and ratios to the control's time, which a change in the core's speed leaves alone."""
    times = {size: _frame(context, name, size, profile, pace) for size in resolutions}
    control = times.pop(CONTROL)
    yield replace(control, group="frame_drift")
    for time in times.values():
        yield time
        yield replace(
            time,
            group="frame_ratio",
            statistic="ratio",
            predicted=_over(time.predicted, control.predicted),
            baseline=_over(time.baseline, control.baseline),
        )


def _over(part: float | None, whole: float | None) -> float | None:
    return part / whole if part and whole else None


def _frame(
    context: Context, name: str, resolution: str, profile: Profile, pace: float
) -> Prediction:
    width, height = frame_size(resolution)
    proportional = pace * width * height
    # A clip always has a frame ready, like a camera that outruns the loop and raises no interrupt.
    camera = {"vm": "guest", "releases": "track", "width": width, "height": height}
    scenario = Scenario.from_document(
        {
            "duration": f"{1000 * proportional:.0f}ns",
            "platform": {"costs": dict.fromkeys(_INTERRUPT_COSTS, "0ns"), "profile_stalls": False},
            "vms": {"guest": {"tasks": {"track": {}}}},
            "cameras": {"clip": camera | {"period": f"{proportional / 2:.0f}ns"}},
        }
    )
    predicted = context.simulate(scenario, profile).cameras["clip"].frame_time_ns.p50
    return Prediction(name, f"{resolution}/time", "frame", "p50", predicted, proportional)
