"""The costs of the interrupt path, from end-to-end latencies, traces, traps and native runs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hyperlag.calibration.fitting import paths
from hyperlag.calibration.fitting.assumptions import DEFAULTS
from hyperlag.calibration.fitting.cases import (
    CalibrationPoint,
    Fitted,
    Knee,
    filled_in,
    in_order,
    measured_point,
    nearest,
)
from hyperlag.calibration.fitting.curve import Curve, rounded_time, smoothed, weighted_sum
from hyperlag.calibration.fitting.decomposition import (
    Block,
    Directness,
    Sum,
    blocks_of,
    split,
    widest_binding,
)
from hyperlag.calibration.fitting.evidence import END_TO_END, Measurement, Notes, merged
from hyperlag.calibration.fitting.setup import Setup
from hyperlag.calibration.fitting.stalls import Stalls, per_event, stall_limit, watched_stalls
from hyperlag.model.base.description import Conditions
from hyperlag.model.base.units import write_duration
from hyperlag.model.platform.profile import Cost, GuestKind, Vwfi

LABEL = "interrupt"
_MISFIT = 0.15
_MOST_OF = 0.9
"""Indirect evidence may claim this much of a measured sum; the other costs keep the rest."""


def fit_path(
    measurements: Sequence[Measurement],
    native: Sequence[Measurement],
    task_switch: Sequence[CalibrationPoint],
    setup: Setup,
    kind: GuestKind,
    vwfi: Vwfi,
    knee: Knee | None,
    notes: Notes,
) -> Fitted:
    sums = _measured_sums(measurements, task_switch, setup, kind, vwfi, knee, notes)
    if not sums:
        return Fitted()
    sums = _without_tracing_cost(sums, notes)
    sums += _traced_totals(sums, notes)
    references = _native_wakeups(native, knee, notes)
    in_guest = _after_handler_start(references, sums, notes)
    tail = _direct_delivery(references, sums) if in_guest and kind == "vm" else None
    sums += in_guest + (_from_traps(measurements, sums) if kind == "vm" else _from_idle(sums))
    blocks = blocks_of(sums)
    cases: dict[Block, list[CalibrationPoint]] = {block: [] for block in blocks}
    for when in _all_conditions(sums):
        points = {one: nearest(one.points, when) for one in sums}
        curves = split({one: point.curve for one, point in points.items()}, blocks)
        _warn_of_misfits(points, curves, notes)
        for block, curve in curves.items():
            narrowest = _narrowest_sum(block, sums)
            source = points[narrowest]
            fixed = sum(
                point.curve.mean
                for one, point in points.items()
                if one.evidence == Directness.BY_CONVENTION
                and set(one.costs) < set(narrowest.costs)
            )
            spread = source.spread_less(fixed) if fixed else source.spread
            cases[block].append(replace(source, when=when, curve=curve, spread=spread))
    fitted = Fitted(assumed={"direct_delivery": tail} if tail else {})
    for block, own in cases.items():
        _enter(fitted, block, own, sums)
    return fitted


def _warn_of_misfits(
    points: Mapping[Sum, CalibrationPoint], blocks: Mapping[Block, Curve], notes: Notes
) -> None:
    """An end-to-end latency that lies within another gives way to it, but not silently."""
    widest = widest_binding(list(points))
    for one, point in points.items():
        if not one.binding or one in widest:
            continue
        inside = [curve for block, curve in blocks.items() if block[0] in one.costs]
        fitted = weighted_sum(inside, [1] * len(inside))
        pairs = zip(fitted.quantile([0.5, 0.99]), point.curve.quantile([0.5, 0.99]), strict=True)
        if any(abs(own - measured) > _MISFIT * measured for own, measured in pairs):
            notes.warn(
                f"{one.name} is off by more than {_MISFIT:.0%}, because the wake-up that holds it "
                "is kept exactly; for interrupts alone, calibrate on that series with --column"
            )


def _measured_sums(
    measurements: Sequence[Measurement],
    task_switch: Sequence[CalibrationPoint],
    setup: Setup,
    kind: GuestKind,
    vwfi: Vwfi,
    knee: Knee | None,
    notes: Notes,
) -> list[Sum]:
    alike: dict[tuple[str, Block, bool], list[Measurement]] = {}
    for measurement in measurements:
        traced = measurement.quantity == "stages" and not other_costs(measurement)
        if traced or (measurement.quantity in END_TO_END and not paths.is_direct(measurement)):
            costs = paths.costs_on_path(measurement, kind, vwfi)
            running = paths.is_running(measurement, kind, vwfi)
            if costs:
                alike.setdefault((measurement.quantity, costs, running), []).append(measurement)
    sums, watched = [], watched_stalls(measurements)
    for (quantity, costs, running), group in alike.items():
        state = "running" if running else "halted"
        name = f"{state}_{'_and_'.join(costs) if quantity == 'stages' else quantity}"
        points = [
            _own_part(m, task_switch, watched, setup, notes) for m in merged(group, setup, notes)
        ]
        points = filled_in(points, name, notes, knee)
        switched = any(map(paths.pays_task_switch, group))
        evidence = Directness.LESS_A_SWITCH if switched else Directness.MEASURED
        sums.append(Sum(name, costs, points, quantity != "stages", evidence, running))
    return sums


def other_costs(measurement: Measurement) -> list[str]:
    """The costs in a traced stretch that are not part of an interrupt's own path."""
    names = [name for name in measurement.subject if name not in paths.WEIGHTS]
    alone = len(names) == len(measurement.subject)
    return [name for name in names if alone or name not in ("task_switch", "wire")]


def _own_part(
    measurement: Measurement,
    task_switch: Sequence[CalibrationPoint],
    watched: Sequence[Stalls],
    setup: Setup,
    notes: Notes,
) -> CalibrationPoint:
    """A latency less what the simulation adds by itself: stalls, and a switch of tasks."""
    point = measured_point(measurement, stall_limit(measurement))
    curve = smoothed(point.curve) if setup.smooth else point.curve
    if measurement.quantity in END_TO_END:
        curve = per_event(curve, measurement, watched)
    if paths.pays_task_switch(measurement):
        switch = nearest(task_switch, point.when).curve.mean
        if switch > curve.median and measurement.quantity != "stages":
            notes.warn(
                f"{measurement.label}: a task switch alone takes longer than this latency, which "
                "includes one; measure both again under the same conditions"
            )
        curve = curve.shifted(-switch)
    return replace(point, curve=curve)


def _without_tracing_cost(sums: list[Sum], notes: Notes) -> list[Sum]:
    """Tracing slows what it traces. Parts that outgrow the untraced total count as its shares."""
    adjusted = {one: one for one in sums}
    for total in widest_binding(sums):
        parts = [
            one
            for one in sums
            if set(one.costs) < set(total.costs) and one.running == total.running
        ]
        for part in parts:
            factors = [_shrinkage(parts, total, point.when) for point in part.points]
            if min(factors) < 0.98:
                points = [
                    replace(point, curve=point.curve.scaled(factor))
                    for point, factor in zip(part.points, factors, strict=True)
                ]
                adjusted[part] = replace(
                    part, points=points, evidence=max(part.evidence, Directness.RESCALED)
                )
                notes.find(f"the traced stages exceed {total.name}, so they count as its shares")
    return list(adjusted.values())


def _disjoint(parts: Sequence[Sum]) -> list[Sum]:
    chosen: list[Sum] = []
    for part in sorted(parts, key=lambda one: -len(one.costs)):
        if not any(set(part.costs) & set(other.costs) for other in chosen):
            chosen.append(part)
    return chosen


def _shrinkage(parts: Sequence[Sum], total: Sum, when: Conditions) -> float:
    parts = _disjoint(parts)
    traced = sum(nearest(part.points, when).curve.median for part in parts)
    room = nearest(total.points, when).curve.median
    if traced <= room:
        return 1
    covered = sum(len(part.costs) for part in parts) == len(total.costs)
    return room * (1 if covered else _MOST_OF) / traced


def _traced_totals(sums: Sequence[Sum], notes: Notes) -> list[Sum]:
    """A stage has one cost in both states, though it is slower after idling. So the halted
    stages' own sum binds, and what they take in addition goes to the halted path alone."""
    halted = _disjoint([one for one in sums if not one.running and not one.binding])
    costs = tuple(name for name in paths.WEIGHTS if any(name in one.costs for one in halted))
    running = {name for one in sums if one.running and not one.binding for name in one.costs}
    if not (shared := [name for name in costs if name in running]):
        return []
    notes.find(
        f"{', '.join(shared)}: traced in both states. The running vCPU's figures are kept, and "
        "what a halted one takes beyond them counts towards its waking"
    )
    if any(one.binding and not one.running for one in sums):
        return []
    points = []
    for when in _all_conditions(halted):
        stages = [nearest(one.points, when) for one in halted]
        curve = weighted_sum([stage.curve for stage in stages], [1] * len(stages))
        points.append(replace(stages[0], when=when, curve=curve))
    return [Sum("the halted stages", costs, points, True, Directness.RESCALED)]


def _from_traps(measurements: Sequence[Measurement], sums: Sequence[Sum]) -> list[Sum]:
    """A trap leaves and enters the guest as an interrupt does, with next to nothing between."""
    costs = (*paths.FROM_GUEST, *paths.INTO_GUEST)
    traps = [m for m in measurements if m.quantity == "exit_round_trip"]
    totals = [one for one in sums if one.binding]
    if not traps or not totals:
        return []
    cheapest = [
        CalibrationPoint(trap.conditions, Curve.flat(trap.curve.median), trap.count)
        for trap in traps
    ]
    points = []
    for when in _all_conditions(sums):
        trap = nearest(cheapest, when)
        room = _MOST_OF * min(nearest(one.points, when).curve.median for one in totals)
        points.append(replace(trap, when=when, curve=Curve.flat(min(trap.curve.median, room))))
    return [Sum("exit_round_trip", costs, points, False, Directness.BY_ANALOGY)]


def _native_wakeups(
    native: Sequence[Measurement], knee: Knee | None, notes: Notes
) -> list[CalibrationPoint]:
    wakeups = [m for m in native if m.quantity == "timer_wakeup"]
    points = [measured_point(m, stall_limit(m)) for m in wakeups if m.state == wakeups[0].state]
    return filled_in(points, "the native wake-up", notes, knee)


def _after_handler_start(
    native: Sequence[CalibrationPoint], sums: Sequence[Sum], notes: Notes
) -> list[Sum]:
    """A wake-up cannot show whether its tail lies before the guest's handler or after it.

    An interrupt's deadline ends at the handler, so the tail is put before it, and the guest's part
    is a constant: the quickest native wake-up, or else a share of the quickest measured one.
    """
    totals = [one for one in sums if one.binding and "guest_wakeup" in one.costs]
    inner = [set(one.costs) for one in sums if one.binding and one not in totals]
    traced = {name for one in sums if not one.binding for name in one.costs}
    costs = tuple(name for name in paths.IN_GUEST if name not in traced)
    if not costs or all(any(own < set(one.costs) for own in inner) for one in totals):
        return []
    share = paths.weight(costs) / max(paths.weight(one.costs) for one in totals)
    points = []
    for when in _all_conditions(sums):
        curves = [nearest(one.points, when).curve for one in totals]
        # Taking off a task switch can leave a minimum of nil, which no guest achieves.
        quickest = min((curve.minimum for curve in curves if curve.minimum), default=0)
        time = share * quickest
        if native and costs == paths.IN_GUEST:
            reference = nearest(native, when).curve
            time = min(reference.minimum, _MOST_OF * quickest)
            if reference.mean > _MOST_OF * min(curve.mean for curve in curves):
                notes.warn("native wake-ups are not clearly faster than virtualised; check both")
        points.append(CalibrationPoint(when, Curve.flat(time)))
    return [Sum("_and_".join(costs), costs, points, False, Directness.BY_CONVENTION)]


def _from_idle(sums: Sequence[Sum]) -> list[Sum]:
    """Outside a VM a busy core skips the way out of idle, so that must not hold the tail."""
    holders = [one for one in sums if set(one.costs) & set(paths.FROM_IDLE)]
    if any(one.running for one in sums) or not holders or not all(one.binding for one in holders):
        return []
    share = paths.weight(paths.FROM_IDLE) / max(paths.weight(one.costs) for one in holders)
    points = []
    for when in _all_conditions(sums):
        quickest = min(nearest(one.points, when).curve.minimum for one in holders)
        points.append(CalibrationPoint(when, Curve.flat(share * quickest)))
    return [Sum("leaving_idle", paths.FROM_IDLE, points, False, Directness.BY_CONVENTION)]


def _direct_delivery(native: Sequence[CalibrationPoint], sums: Sequence[Sum]) -> Cost:
    """The tail that was put before the handler may be the guest's own, which no delivery avoids."""
    own = native or next(one for one in sums if one.binding and "guest_wakeup" in one.costs).points
    time, least, most, _ = DEFAULTS["direct_delivery"]
    curves = [point.curve.shifted(-point.curve.median).shifted(time) for point in own]
    points = [CalibrationPoint(p.when, c, p.samples) for p, c in zip(own, curves, strict=True)]
    ends = least, rounded_time(max(most, 2 * max(curve.mean for curve in curves)))
    whose = "native" if native else "measured"
    return Cost.model_validate(
        {
            "basis": "assumed",
            "reason": f"not measured; {time} ns and the {whose} wake-up's excess over its median",
            "cases": [point.case() for point in points],
            "range": [write_duration(end) for end in ends],
        }
    )


def _all_conditions(sums: Sequence[Sum]) -> list[Conditions]:
    points = [point for one in sums if one.binding for point in one.points]
    for one in sums:
        points += [
            point
            for point in one.points
            if not any(point.when.items() <= other.when.items() for other in points)
        ]
    return list({str(point.when): point.when for point in in_order(points)}.values())


def _narrowest_sum(block: Block, sums: Sequence[Sum]) -> Sum:
    holders = [one for one in sums if block[0] in one.costs]
    return min(holders, key=lambda one: (len(one.costs), not one.running))


def _enter(
    fitted: Fitted, block: Block, points: list[CalibrationPoint], sums: Sequence[Sum]
) -> None:
    narrowest = _narrowest_sum(block, sums)
    intact = narrowest.costs == block and all(
        abs(point.curve.mean - nearest(narrowest.points, point.when).curve.mean)
        <= 0.03 * point.curve.mean
        for point in points
    )
    holders = ", ".join(one.name for one in sums if block[0] in one.costs)
    if intact and narrowest.evidence == Directness.MEASURED:
        measured, reason = True, "as measured, less any stalls"
    else:
        measured, reason = False, f"its part of {holders}, split so that each measured sum holds"
    if narrowest.evidence == Directness.BY_CONVENTION:
        reason = "a constant part of the quickest wake-up; the tail is left to the other costs"
    cases = tuple(point.case() for point in points)
    entry = Cost(
        basis="measured" if measured else "inferred", reason=reason, together=LABEL, cases=cases
    )
    if len(block) == 1:
        fitted.costs[block[0]] = entry
        return
    names = {narrowest.costs: narrowest.name}
    names.setdefault(
        tuple(c for c in narrowest.costs if c not in paths.IN_GUEST), f"{narrowest.name}_to_handler"
    )
    name = names.get(block, "_and_".join(block))
    fitted.totals[name] = entry
    shares = [round(paths.WEIGHTS[cost] / paths.weight(block), 4) for cost in block]
    shares[-1] = round(1 - sum(shares[:-1]), 4)
    for cost, share in zip(block, shares, strict=True):
        reason = "a conventional share: only the sum is known"
        fitted.costs[cost] = Cost(basis="inferred", reason=reason, share=share, of=name)
