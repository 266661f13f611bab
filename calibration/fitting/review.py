"""What a fitted profile says, how closely it returns its runs, and what to measure next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from hyperlag.calibration.fitting import paths
from hyperlag.calibration.fitting.cases import nearest
from hyperlag.calibration.fitting.curve import Curve
from hyperlag.calibration.fitting.evidence import END_TO_END, Measurement
from hyperlag.calibration.fitting.single_costs import cost_measured_by, costs_under
from hyperlag.calibration.fitting.stalls import Stalls
from hyperlag.model.base.description import Conditions
from hyperlag.model.base.distributions import Floats
from hyperlag.model.measurements.runs import Quantity
from hyperlag.model.platform.costs import Costs
from hyperlag.model.platform.profile import Basis, Profile

_GRID = np.concatenate([np.linspace(0, 0.99, 991), 1 - np.geomspace(1e-2, 1e-9, 281)[1:], [1]])
_FIGURES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}
_ENOUGH_FOR_A_TAIL = 10_000
_FOR_COSTS = {
    "host_isr": "Measure the timer wake-up latency (cyclictest -h, or the timer_wakeup probe): "
    "the whole interrupt path is assumed.",
    "after_exit": "Measure the wake-up beside a busy task (vcpu_state running): busy and idle "
    "cores wake at different speeds, and the busy path is assumed.",
    "host_scheduling": "Measure the wake-up of a halted vCPU (vcpu_state halted): its scheduling "
    "stage is assumed.",
    "guest_wakeup": "Measure from the timer to the task, as cyclictest does: the guest's own "
    "handler and wake-up are assumed.",
    "task_switch": "Measure a task switch (the task_switch probe), if a VM runs several tasks.",
    "vcpu_switch": "Measure a wake-up beside another busy vCPU, if VMs are to share a core.",
}


@dataclass(frozen=True)
class CostOverview:
    basis: Basis
    reason: str
    mean_ns: float
    max_ns: int | None
    interval_ns: tuple[float, float] | None
    """95% on the mean, or the range of an assumed cost."""


@dataclass(frozen=True)
class StallOverview:
    basis: Basis
    every_ns: int
    every_interval_ns: tuple[float, float] | None
    """95%, from the number seen."""
    mean_ns: float
    max_ns: int | None
    share: float
    seen: int | None


def cost_overview(profile: Profile) -> dict[str, CostOverview]:
    costs, overview = costs_under(profile, {}), {}
    for name, entry in profile.costs.items():
        cost = costs[name]
        source = profile.totals[entry.of] if entry.of else entry
        dearest_first = sorted(source.all_cases, key=lambda case: -case.time.expectation)
        ends = nearest(dearest_first, profile.conditions).mean_interval
        interval = entry.range or (ends and (ends[0] * cost.scale, ends[1] * cost.scale))
        overview[name] = CostOverview(
            entry.basis, entry.reason, cost.expectation, cost.maximum, interval
        )
    return overview


def _poisson_interval(every: int, seen: int | None) -> tuple[float, float] | None:
    from scipy.special import gammaincinv

    if not seen:
        return None
    most, fewest = float(gammaincinv(seen + 1, 0.975)), float(gammaincinv(seen, 0.025))
    return every * seen / most, every * seen / fewest


def stall_overview(profile: Profile) -> dict[str, StallOverview]:
    return {
        stall.length.name.removeprefix("stall "): StallOverview(
            stall.length.basis,
            stall.every,
            _poisson_interval(stall.every, stall.length.samples),
            stall.length.expectation,
            stall.length.maximum,
            stall.length.expectation / stall.every,
            stall.length.samples,
        )
        for stall in costs_under(profile, {}).stalls
    }


@dataclass(frozen=True)
class FittedStatistic:
    measured_ns: float
    fitted_ns: float
    error: float


@dataclass(frozen=True)
class MeasurementFit:
    """In-sample, and computed rather than simulated. Only figures that the source has."""

    name: str
    quantity: Quantity
    conditions: Conditions
    samples: int | None
    figures: dict[str, FittedStatistic]
    measurement: Measurement = field(metadata={"json": False})
    fitted: Curve = field(metadata={"json": False})


def assess(measurements: Sequence[Measurement], profile: Profile) -> list[MeasurementFit]:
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
            elif measurement.quantity in END_TO_END:
                curve = _with_stalls(curve, costs, measurement)
            fits.append(_fit(measurement, curve))
    return fits


def _costs_in(measurement: Measurement, profile: Profile) -> tuple[str, ...]:
    if name := cost_measured_by(measurement):
        return (name,)
    if measurement.quantity in END_TO_END or measurement.quantity == "stages":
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
    lengths = [Curve.through(_GRID, one.length.distribution.quantile(_GRID)) for one in stalls]
    longest = max(length.maximum for length in lengths)
    waits = np.append(0, np.geomspace(min(100, longest), longest, 400))
    later = np.zeros(len(waits))
    for stall, length in zip(stalls, lengths, strict=True):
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


def _fit(measurement: Measurement, fitted: Curve) -> MeasurementFit:
    measured, stats = measurement.curve, [part.series.stats for part in measurement.parts]
    pairs: dict[str, tuple[float | Floats, float | Floats]] = {
        "mean": (measured.mean, fitted.mean),
        **{n: (measured.quantile(share), fitted.quantile(share)) for n, share in _FIGURES.items()},
        # At equal counts: the median of the largest of as many draws.
        "max": (measured.maximum, fitted.quantile(0.5 ** (1 / measurement.count))),
    }
    figures = {
        name: FittedStatistic(float(seen), float(own), float(own / seen - 1) if seen else 0)
        for name, (seen, own) in pairs.items()
        if (name in _FIGURES and not measurement.is_summary)
        or all(getattr(one, name) is not None for one in stats)
    }
    label, conditions = measurement.label, measurement.conditions
    return MeasurementFit(
        label, measurement.quantity, conditions, measurement.samples, figures, measurement, fitted
    )


def advise(measurements: Sequence[Measurement], profile: Profile) -> list[str]:
    missing = [name for name in _FOR_COSTS if profile.costs[name].basis == "assumed"]
    if "host_isr" in missing:
        missing = ["host_isr"]
    irrelevant = {"after_exit", "vcpu_switch"} if profile.kind != "vm" else set()
    irrelevant |= {"host_scheduling", "vcpu_switch"} if profile.vwfi == "native" else set()
    for_costs = [_FOR_COSTS[name] for name in missing if name not in irrelevant]
    return [*_on_samples(measurements), *for_costs, *_on_coverage(measurements, profile)]


def _on_samples(measurements: Sequence[Measurement]) -> Iterator[str]:
    timed = [m for m in measurements if m.quantity in (*END_TO_END, "frame_time")]
    latencies = [m for m in timed if m.quantity != "frame_time"]
    if any(measurement.is_summary for measurement in timed):
        yield "Record a histogram or raw samples: a summary leaves the shape of the tail open."
    if latencies and (fewest := min(m.count for m in latencies)) < _ENOUGH_FOR_A_TAIL:
        yield f"Run longer: {fewest} samples show nothing rarer than about 1 in {fewest}."
    if any(part.series.overflows for m in timed for part in m.parts):
        yield "Widen the histogram (cyclictest -h): some samples overflowed it."


def _on_coverage(measurements: Sequence[Measurement], profile: Profile) -> Iterator[str]:
    latencies = [m for m in measurements if m.quantity in END_TO_END]
    if not latencies:
        return
    if not any(m.quantity == "gap" for m in measurements):
        yield "Watch for gaps with a spinning thread (the gap probe): it measures stalls directly."
    if all(len({part.run_number for part in m.parts}) == 1 for m in latencies):
        yield "Repeat each run: the intervals now allow only for the noise within one."
    if profile.interference.path is None:
        yield "Measure beside loaded cores (the plan `pressure`): their effect is assumed."
    for name in sorted({n for m in latencies for n in m.conditions}):
        values = {v for m in latencies if not isinstance(v := m.conditions.get(name, ""), str)}
        if len(values) == 2 and max(values) - min(values) != 1:
            yield f"Measure near {name} = {sum(values) / 2:g}: two values cannot show the bend."
    if profile.kind == "vm" and not any(m.quantity == "stages" for m in measurements):
        yield "Trace the host, if you need the stages one by one: only their sum is measured."
