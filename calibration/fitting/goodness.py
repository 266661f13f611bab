"""How closely a profile, read as a scenario reads it, returns what it was fitted on."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from hyperlag.calibration.fitting import paths
from hyperlag.calibration.fitting.curve import Curve
from hyperlag.calibration.fitting.evidence import Measurement
from hyperlag.calibration.fitting.single_costs import cost_measured_by, costs_under
from hyperlag.calibration.fitting.stalls import Stalls
from hyperlag.model.platform.costs import Costs
from hyperlag.model.platform.profile import Profile

_GRID = np.concatenate([np.linspace(0, 0.99, 991), 1 - np.geomspace(1e-2, 1e-9, 281)[1:], [1]])
_FIGURES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}


@dataclass(frozen=True)
class FittedStatistic:
    measured_ns: float
    fitted_ns: float

    @property
    def error(self) -> float:
        return self.fitted_ns / self.measured_ns - 1 if self.measured_ns else 0


@dataclass(frozen=True)
class Fit:
    """In-sample, and computed rather than simulated. Only figures that the source has."""

    measurement: Measurement
    fitted: Curve
    figures: dict[str, FittedStatistic]

    def to_json(self) -> dict[str, object]:
        measurement = self.measurement
        return {
            "name": measurement.label,
            "quantity": measurement.quantity,
            "conditions": measurement.conditions,
            "samples": measurement.samples,
            "figures": {n: asdict(f) | {"error": f.error} for n, f in self.figures.items()},
        }


def assess(measurements: Sequence[Measurement], profile: Profile) -> list[Fit]:
    fits = []
    for measurement in measurements:
        if names := _costs_in(measurement, profile):
            costs = costs_under(profile, measurement.conditions)
            parts = [costs[name] for name in names]
            values = np.sum([part.scale * part.distribution.quantile(_GRID) for part in parts], 0)
            curve = Curve.through(_GRID, values)
            if paths.pays_task_switch(measurement) and "task_switch" not in names:
                curve = curve.shifted(costs["task_switch"].expectation)
            if measurement.quantity == "frame_time":
                wait = costs["frame_interval"].expectation - curve.mean
                curve = curve.shifted(max(wait, 0))
            elif measurement.quantity in paths.END_TO_END:
                curve = _with_stalls(curve, costs, measurement)
            fits.append(Fit(measurement, curve, _figures(measurement, curve)))
    return fits


def _costs_in(measurement: Measurement, profile: Profile) -> tuple[str, ...]:
    if name := cost_measured_by(measurement):
        return (name,)
    if measurement.quantity in paths.END_TO_END or measurement.quantity == "stages":
        others = [name for name in measurement.subject if name == "vcpu_switch"]
        return (*paths.costs_on_path(measurement, profile.kind, profile.vwfi), *others)
    frames = {
        "frame_time": ("frame_capture", "frame_processing"),
        "frame_capture": ("frame_capture",),
        "frame_processing": ("frame_processing",),
    }
    return tuple(name for name in frames.get(measurement.quantity, ()) if name in profile.costs)


def _with_stalls(curve: Curve, costs: Costs, measurement: Measurement) -> Curve:
    """Adds the wake-ups that land in a stall and wait for its end, as the tool records them."""
    running = measurement.state == "running"
    stalls = [stall for stall in costs.stalls if not (running and stall.idle_only)]
    if not stalls:
        return curve
    longest = max(stall.length.maximum or 0 for stall in stalls)
    waits = np.append(0, np.geomspace(min(100, longest), longest, 400))
    later = np.zeros(len(waits))
    for stall in stalls:
        length = Curve.through(_GRID, stall.length.distribution.quantile(_GRID))
        own = Stalls({}, 1 / stall.every, length)
        later += own.share_recorded(waits, curve.median, measurement)
    later = np.minimum.accumulate(later)
    later /= max(later[0], 1)
    times = np.union1d(curve.values, waits + curve.median)
    stalled = np.interp(times - curve.median, waits, later)
    beyond = stalled + (1 - later[0]) * (1 - curve.share_up_to(times))
    below = stalled + (1 - later[0]) * (1 - curve.share_below(times))
    shares = np.maximum.accumulate(1 - np.column_stack([below, beyond]).ravel())
    return Curve.through(shares, np.repeat(times, 2))


def _figures(measurement: Measurement, fitted: Curve) -> dict[str, FittedStatistic]:
    measured, stats = measurement.curve, [part.series.stats for part in measurement.parts]
    figures = {}
    if all(one.mean is not None for one in stats):
        figures["mean"] = FittedStatistic(measured.mean, fitted.mean)
    for name, share in _FIGURES.items():
        if not measurement.is_summary or all(getattr(one, name) is not None for one in stats):
            figures[name] = FittedStatistic(
                float(measured.quantile(share)), float(fitted.quantile(share))
            )
    if all(one.max is not None for one in stats):
        # At equal counts: the median of the largest of as many draws.
        largest = float(fitted.quantile(0.5 ** (1 / measurement.count)))
        figures["max"] = FittedStatistic(measured.maximum, largest)
    return figures
