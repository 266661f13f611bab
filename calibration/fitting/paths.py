"""Which costs lie between a measurement's start and its stop, as the machine charges them."""

from hyperlag.calibration.fitting.evidence import Measurement
from hyperlag.model.platform.profile import GuestKind, Vwfi

WEIGHTS = {
    "idle_exit": 5,
    "vm_exit": 10,
    "after_exit": 15,
    "host_isr": 20,
    "host_scheduling": 20,
    "before_entry": 12,
    "vm_entry": 8,
    "guest_handler": 15,
    "guest_wakeup": 20,
}
"""How a measured sum is split where nothing shows the split. A convention, not a finding."""

FROM_GUEST = ("vm_exit", "after_exit")
FROM_IDLE = ("idle_exit", "host_scheduling")
INTO_GUEST = ("before_entry", "vm_entry")
IN_GUEST = ("guest_handler", "guest_wakeup")


def is_direct(measurement: Measurement) -> bool:
    delivery = measurement.conditions.get("delivery")
    return measurement.quantity == "interrupt_latency" and delivery in ("direct", "posted")


def is_running(measurement: Measurement, kind: GuestKind, vwfi: Vwfi) -> bool:
    """A state that was not recorded counts as that of a lone task."""
    return measurement.state == "running" or (vwfi == "native" and kind == "vm")


def pays_task_switch(measurement: Measurement) -> bool:
    beside_busy_task = measurement.quantity == "timer_wakeup" and measurement.state == "running"
    return beside_busy_task or "task_switch" in measurement.subject


def costs_on_path(measurement: Measurement, kind: GuestKind, vwfi: Vwfi) -> tuple[str, ...]:
    """Those of one interrupt, in order. Switches are drawn apart, so they are left out."""
    running = is_running(measurement, kind, vwfi)
    if measurement.quantity == "stages":
        names = set(measurement.subject)
    else:
        names = {"host_isr", *INTO_GUEST, *(FROM_GUEST if running else FROM_IDLE)}
        names |= set(IN_GUEST if measurement.quantity == "timer_wakeup" else ())
    if measurement.state == "running":
        names -= set(FROM_IDLE)
    if kind != "vm":
        names -= {*FROM_GUEST, *INTO_GUEST}
    return tuple(name for name in WEIGHTS if name in names)


def weight(names: tuple[str, ...]) -> int:
    return sum(WEIGHTS[name] for name in names)
