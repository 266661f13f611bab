"""Costs that one measurement gives by itself, or by one subtraction."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from hyperlag.calibration.fitting import paths
from hyperlag.calibration.fitting.cases import CalibrationPoint, Fitted, filled_in, measured_point
from hyperlag.calibration.fitting.curve import Curve
from hyperlag.calibration.fitting.evidence import END_TO_END, Measurement, Notes, merged
from hyperlag.calibration.fitting.latency import other_costs
from hyperlag.calibration.fitting.setup import Setup
from hyperlag.calibration.fitting.stalls import stall_limit
from hyperlag.model.base.description import Conditions
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.platform.costs import Costs, Platform
from hyperlag.model.platform.profile import COSTS, Basis, Cost, Profile

_BY_QUANTITY = {
    "exit_round_trip": "kernel_exit",
    "user_exit_round_trip": "user_exit",
    "task_switch": "task_switch",
    "vcpu_switch": "vcpu_switch",
}
_EXIT_AND_ENTRY = 800
KEPT = ("network_round_trip",)
"""No cost of the model, but kept among the totals for a scenario's author to use."""


def cost_measured_by(measurement: Measurement) -> str | None:
    if paths.is_direct(measurement):
        return "direct_delivery"
    if measurement.quantity == "stages":
        for name in measurement.subject:
            if name not in COSTS:
                where = measurement.parts[0].label
                raise InputError(f'{where}: costs: unknown cost "{name}"; {suggest(name, COSTS)}')
        alone = len(measurement.subject) == 1 and other_costs(measurement)
        return measurement.subject[0] if alone else None
    return _BY_QUANTITY.get(measurement.quantity)


def single_points(
    measurements: Sequence[Measurement], setup: Setup, notes: Notes
) -> dict[str, list[CalibrationPoint]]:
    groups: dict[str, list[Measurement]] = {}
    for measurement in measurements:
        if name := cost_measured_by(measurement):
            when = {k: v for k, v in measurement.conditions.items() if k != "delivery"}
            groups.setdefault(name, []).append(replace(measurement, conditions=when))
    # Long samples are left to the stalls, which only latencies and gaps can give.
    trim = any(m.quantity in (*END_TO_END, "gap") for m in measurements)
    return {name: _points(name, group, trim, setup, notes) for name, group in groups.items()}


def _points(
    name: str, group: Sequence[Measurement], trim: bool, setup: Setup, notes: Notes
) -> list[CalibrationPoint]:
    pooled = merged(group, setup, notes)
    own = [measured_point(m, stall_limit(m) if trim else math.inf) for m in pooled]
    return filled_in(own, name, notes)


def cost_of(points: Sequence[CalibrationPoint], basis: Basis, reason: str) -> Cost:
    return Cost(basis=basis, reason=reason, cases=tuple(point.case() for point in points))


def fit_single_costs(
    points: Mapping[str, Sequence[CalibrationPoint]],
    measurements: Sequence[Measurement],
    setup: Setup,
    notes: Notes,
) -> Fitted:
    reason = "as measured, less any stalls"
    fitted = Fitted({name: cost_of(own, "measured", reason) for name, own in points.items()})
    handled = [m for m in measurements if m.quantity == "exit_handling"]
    if handled and "kernel_exit" not in points:
        handling = _points("kernel_exit", handled, True, setup, notes)
        fitted.costs["kernel_exit"] = cost_of(
            [replace(point, curve=point.curve.shifted(_EXIT_AND_ENTRY)) for point in handling],
            "inferred",
            "the host's handling of all exits together, and 800 ns assumed for the hardware's part",
        )
    for quantity in KEPT:
        if group := [m for m in measurements if m.quantity == quantity]:
            own = [measured_point(m) for m in merged(group, setup, notes)]
            fitted.totals[quantity] = cost_of(own, "measured", "as measured; no cost draws on it")
    return fitted


def costs_under(profile: Profile, conditions: Conditions) -> Costs:
    """As a scenario reads them. Conditions that the profile does not vary with are left out."""
    costs = [*profile.costs.values(), *profile.totals.values()]
    known = [case.when for cost in costs for case in cost.cases]
    known += [case.when for stall in profile.stalls.values() for case in stall.cases]
    chosen = {
        name: value
        for name, value in conditions.items()
        if any(name in when and (when[name] == value or type(value) is not str) for when in known)
    }
    return Costs(profile, Platform(conditions=chosen), profile.name)


def fit_differences(measurements: Sequence[Measurement], profile: Profile) -> dict[str, Cost]:
    """A stretch that holds one cost beyond the interrupt path, such as a switch of vCPUs."""
    found: dict[str, dict[str, CalibrationPoint]] = {}
    for measurement in measurements:
        if measurement.quantity != "stages" or len(measurement.subject) < 2:
            continue
        if len(extra := other_costs(measurement)) == 1:
            costs = costs_under(profile, measurement.conditions)
            known = sum(costs[n].expectation for n in measurement.subject if n not in extra)
            mean = measurement.curve.up_to(stall_limit(measurement)).mean
            point = CalibrationPoint(
                measurement.conditions, Curve.flat(mean - known), measurement.count
            )
            found.setdefault(extra[0], {}).setdefault(str(point.when), point)
    reason = "the mean of a stretch that holds it, less the other costs in that stretch"
    return {name: cost_of(list(own.values()), "inferred", reason) for name, own in found.items()}
