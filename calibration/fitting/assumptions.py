"""What stands in for a cost that no measurement fixes. None of it lies within a measured sum."""

from collections.abc import Mapping, Sequence

from hyperlag.calibration.fitting import paths
from hyperlag.calibration.fitting.cases import Fitted
from hyperlag.calibration.fitting.curve import rounded_time
from hyperlag.calibration.fitting.evidence import Measurement
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.base.units import parse_duration, write_duration
from hyperlag.model.platform.profile import Cost, GuestKind, Vwfi

_TYPICAL = "not measured; the order of magnitude on a core of 1 to 2 GHz"
DEFAULTS = {
    "wire": (0, 0, 1000, "not measured apart; a latency timed at the device already holds it"),
    "idle_exit": (0, 0, 10_000, "not measured; nil unless the core enters a deep idle state"),
    "vm_exit": (400, 100, 2000, _TYPICAL),
    "after_exit": (600, 100, 3000, _TYPICAL),
    "host_isr": (1000, 200, 10_000, _TYPICAL),
    "host_scheduling": (3000, 1000, 20_000, _TYPICAL),
    "before_entry": (600, 100, 3000, _TYPICAL),
    "vm_entry": (400, 100, 2000, _TYPICAL),
    "direct_delivery": (250, 100, 2000, _TYPICAL),
    "guest_handler": (1000, 100, 10_000, _TYPICAL),
    "guest_wakeup": (2000, 100, 20_000, _TYPICAL),
    "task_switch": (1000, 100, 10_000, _TYPICAL),
    "vcpu_switch": (5000, 1000, 30_000, _TYPICAL),
    "scheduler_tick": (2000, 500, 15_000, _TYPICAL),
    "kernel_exit": (2000, 500, 6000, _TYPICAL),
    "user_exit": (8000, 3000, 40_000, _TYPICAL),
    "irq_thread": (3000, 1000, 20_000, _TYPICAL),
    "message_copy": (2000, 500, 20_000, _TYPICAL),
    "message_copy_per_kib": (500, 50, 5000, _TYPICAL),
}


def assumed(time: float, least: float, most: float, reason: str) -> Cost:
    value, *ends = (write_duration(rounded_time(number)) for number in (time, least, most))
    return Cost.model_validate({"basis": "assumed", "reason": reason, "time": value, "range": ends})


def stated(time: str, where: str) -> Cost:
    """A person's own figure, taken to be good to a factor of two."""
    try:
        nanoseconds = parse_duration(time)
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None
    most = min(2 * nanoseconds, LONGEST_TIME)
    return assumed(nanoseconds, nanoseconds / 2, most, "stated when calibrating")


def assumed_task_switch(shortest_wakeup: float | None) -> Cost:
    """It has to fit well within any wake-up that was measured."""
    time, least, most, reason = DEFAULTS["task_switch"]
    if shortest_wakeup is None or shortest_wakeup >= 10 * time:
        return assumed(time, least, most, reason)
    reason = "not measured; a tenth of the quickest wake-up"
    return assumed(shortest_wakeup / 10, shortest_wakeup / 50, shortest_wakeup, reason)


def missing_costs(
    fitted: Fitted,
    given: Mapping[str, Cost],
    kind: GuestKind,
    vwfi: Vwfi,
    latencies: Sequence[Measurement],
) -> dict[str, Cost]:
    costs = {name: assumed(*figures) for name, figures in DEFAULTS.items()}
    costs |= fitted.assumed
    if vwfi == "native":
        reason = "an idle guest keeps its core, so there is no scheduling stage"
        costs["host_scheduling"] = assumed(0, 0, 0, reason)
    if kind == "vm":
        costs |= _mirrored(fitted, all(latency.state != "unknown" for latency in latencies))
    return {name: cost for name, cost in (costs | dict(given)).items() if name not in fitted.costs}


def _mirrored(fitted: Fitted, state_known: bool) -> dict[str, Cost]:
    """The path that was not measured begins as the measured one does, and so follows its load."""
    halted, running = (fitted.costs.get(name) for name in ("host_scheduling", "after_exit"))
    if running and running.of and running.share:
        share = running.share * paths.weight(paths.FROM_GUEST) / paths.WEIGHTS["after_exit"]
        reason = "not measured; leaving idle is taken to cost as much as leaving a guest"
        return {"idle_exit": _share(fitted, running.of, share, reason)}
    if halted and halted.of and halted.share and not running:
        reason = (
            "only a halted vCPU was measured" if state_known else "the vCPU's state is not recorded"
        ) + "; leaving a guest is taken to cost as much as waking from idle"
        unit = halted.share / paths.WEIGHTS["host_scheduling"]
        return {
            name: _share(fitted, halted.of, unit * paths.WEIGHTS[name], reason)
            for name in paths.FROM_GUEST
        }
    return {}


def _share(fitted: Fitted, total: str, share: float, reason: str) -> Cost:
    share = round(min(share, 1), 4)
    means = [share * case.time.expectation for case in fitted.totals[total].all_cases]
    ends = [write_duration(rounded_time(end)) for end in (min(means) / 10, 2 * max(means))]
    return Cost.model_validate(
        {"basis": "assumed", "reason": reason, "share": share, "of": total, "range": ends}
    )
