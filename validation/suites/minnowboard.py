"""A camera loop on a MinnowBoard: each resolution from the others, and many from three."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import stdev

import numpy as np

from hyperlag.calibration.fitting.bundled import bundled_run, only, recipe
from hyperlag.calibration.fitting.calibrate import calibrate
from hyperlag.calibration.wcet import expected_maximum
from hyperlag.model.measurements.runs import Run, Series
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.system import System, resolve
from hyperlag.validation.cases import Case, SuiteFindings
from hyperlag.validation.samples import provenance, stated_figure
from hyperlag.validation.suites import Context, bundled_scenario

_PLATFORMS = {"native": "Native", "docker": "Docker", "kvm": "KVM"}
_THREE = ("320x240", "640x480", "1280x720")
_FRAMES = 490
_HELD_RATE = 29.5
_DURATION = 120 * 10**9

Interval = tuple[float, float]
Estimate = tuple[float | None, Interval | None]
_QUANTITIES = {
    "mean": "mean frame time",
    "rate": "frame rate",
    "held": "holds the camera's rate",
    "maximum": f"maximum of {_FRAMES} frames",
    "power": "power",
}


def _pixels(series: Series) -> int:
    return int(series.conditions["pixels"])


def _figures(series: Series) -> dict[str, float]:
    mean = stated_figure(series, "mean")
    assert series.power_watts is not None
    return {
        "mean": mean,
        "rate": 1e9 / mean,
        "held": float(1e9 / mean >= _HELD_RATE),
        "maximum": stated_figure(series, "max"),
        "power": series.power_watts,
    }


def _mean_interval(mean: float, system: System, pixels: int) -> Interval | None:
    """From the nearest fitted resolution. No frame time is below the interval of the camera."""
    cases = system.costs.profile.costs["frame_processing"].all_cases
    nearest = min(cases, key=lambda case: abs(float(case.when.get("pixels", 0)) - pixels))
    if nearest.mean_interval is None:
        return None
    (camera,) = [one for name, one in system.lines.items() if name in system.scenario.cameras]
    work = sum(cost.expectation for cost in system.tasks[str(camera.task)].work)
    floor = camera.period
    assert floor is not None
    capture = system.costs.under("frame_capture", {"pixels": pixels}).expectation
    low, high = (
        max(floor, work * (capture + end) / (capture + nearest.time.expectation))
        for end in nearest.mean_interval
    )
    return mean + low - max(floor, work), mean + high - max(floor, work)


def _maximum(mean: float, system: System, pixels: int) -> Estimate:
    """From the fitted tail itself: its interval would take 50,000 simulated frames to show."""
    cost = system.costs.under("frame_processing", {"pixels": pixels})
    ends = cost.distribution.quantile(np.array([0.025, 0.975]) ** (1 / _FRAMES))
    longest, low, high = (
        mean + cost.scale * float(time) - cost.expectation
        for time in (expected_maximum(cost.distribution, _FRAMES), *ends)
    )
    return longest, (low, high)


@dataclass(frozen=True)
class _Model:
    """A platform's profile, and the series of its own that it was fitted on."""

    platform: str
    fitted: Run
    profile: Profile

    def predict(self, context: Context, resolution: str) -> dict[str, Estimate]:
        width, height = map(int, resolution.split("x"))
        scenario = bundled_scenario(f"minnowboard-{self.platform}")
        ((name, camera),) = scenario.cameras.items()
        cameras = {name: camera.model_copy(update={"width": width, "height": height})}
        scenario = scenario.model_copy(update={"cameras": cameras, "duration": _DURATION})
        result = context.simulate(scenario, self.profile)
        if not (mean := result.cameras[name].frame_time_ns.mean):
            return dict.fromkeys(_QUANTITIES, (None, None))
        system = resolve(context.changed(scenario), self.profile)
        interval = _mean_interval(mean, system, width * height)
        return {
            "mean": (mean, interval),
            "rate": (1e9 / mean, interval and (1e9 / interval[1], 1e9 / interval[0])),
            "held": (float(1e9 / mean >= _HELD_RATE), None),
            "maximum": _maximum(mean, system, width * height),
            "power": self._power(result.power.mean_watts) if result.power else (None, None),
        }

    def _power(self, watts: float) -> Estimate:
        joules = self.profile.power.joules_per_frame if self.profile.power else 0
        figures = map(_figures, self.fitted.series.values())
        margin = 1.96 * stdev(one["power"] - joules * one["rate"] for one in figures)
        return watts, (watts - margin, watts + margin)


def _fit(platform: str, own: Run, native: Run | None) -> _Model:
    setup = recipe(f"minnowboard-{platform}")
    profile = calibrate([own], setup, native=[native] if native else []).profile
    return _Model(platform, own, profile)


def leave_out(context: Context, platform: str, resolution: str) -> Iterator[Case]:
    judged, native = bundled_run(f"minnowboard/{platform}"), bundled_run("minnowboard/native")
    others = [name for name in judged.series if name != resolution]
    needs_native = bool(recipe(f"minnowboard-{platform}").native)
    model = _fit(platform, only(judged, others), only(native, others) if needs_native else None)
    series = judged.series[resolution]
    nearest = min(model.fitted.series.values(), key=lambda s: abs(_pixels(s) - _pixels(series)))
    for key, (predicted, interval) in model.predict(context, resolution).items():
        yield Case(
            group=context.criteria.groups[platform if key == "mean" else key],
            name=f"{_PLATFORMS[platform]} {resolution}: {_QUANTITIES[key]}",
            predicted=predicted,
            interval=interval,
            measured=_figures(series)[key],
            baseline=_figures(nearest)[key],
            labels={"platform": _PLATFORMS[platform], "pixels": _pixels(series)},
            **provenance(judged, series, model.profile),
        )


def from_three(context: Context, platform: str) -> Iterator[Case]:
    judged, native = bundled_run(f"minnowboard/{platform}"), bundled_run("minnowboard/native")
    model = _fit(platform, only(judged, _THREE), native)
    for resolution, series in judged.series.items():
        if resolution not in _THREE:
            predicted, interval = model.predict(context, resolution)["mean"]
            yield Case(
                group=context.criteria.groups[f"{platform}-from-three"],
                name=f"{_PLATFORMS[platform]} {resolution}, fitted on three: mean frame time",
                predicted=predicted,
                interval=interval,
                measured=_figures(series)["mean"],
                baseline=_figures(native.series[resolution])["mean"],
                labels={"platform": _PLATFORMS[platform], "pixels": _pixels(series)},
                **provenance(judged, series, model.profile),
            )


def run(context: Context) -> SuiteFindings:
    folds = [(p, name) for p in _PLATFORMS for name in bundled_run(f"minnowboard/{p}").series]
    cases: list[Case] = []
    for done, (platform, resolution) in enumerate(folds):
        context.progress(0.8 * done / len(folds))
        cases += leave_out(context, platform, resolution)
    for platform in ("docker", "kvm"):
        cases += from_three(context, platform)
    return SuiteFindings(tuple(cases))
