"""Once an instant is settled: which cores press, and when each core's activity therefore ends.

Work runs slower for as long as the pressure lasts. A stage of the interrupt path is short, so it
takes one delay, by the pressure when it starts.
"""

from __future__ import annotations

from mypy_extensions import i64

from hyperlag.model.machine.arithmetic import scaled, smaller
from hyperlag.model.machine.cores import charge, interrupt_in_hand
from hyperlag.model.machine.ledger import GUEST_HANDLER, HOST_WORK, MESSAGE_COPY, Activity
from hyperlag.model.machine.pressure import (
    FULL_SPEED,
    WHOLE,
    WORST_SPREAD,
    Pace,
    PressureState,
    Sensitivity,
    TaskLoad,
    time_for,
)
from hyperlag.model.machine.state import Agenda, Core


def set_end(agenda: Agenda, core: Core) -> None:
    """Call when the core begins an activity, or goes on with one."""
    pressure = agenda.pressure
    if pressure is None:
        agenda.completions.set(core.completion, agenda.now + core.activity.left)
    else:
        pressure.unpaced_cores.raise_(core.number)


def note_load(agenda: Agenda, core: Core) -> None:
    pressure = agenda.pressure
    if pressure is not None and _load_on(core) is not core.load:
        pressure.changed_cores.raise_(core.number)


def pace_cores(agenda: Agenda, cores: list[Core], pressure: PressureState) -> None:
    moved = False
    while pressure.changed_cores.raised:
        core = cores[pressure.changed_cores.take()]
        load = _load_on(core)
        if load is not core.load:
            if not moved:
                moved = True
                for each in cores:
                    if each.pressure is not None:  # the time so far passed under the old loads
                        charge(each, agenda.now)
                        pressure.unpaced_cores.raise_(each.number)
            _replace_load(pressure, core, load)
    while pressure.unpaced_cores.raised:
        _pace(agenda, cores[pressure.unpaced_cores.take()], pressure)


def _load_on(core: Core) -> TaskLoad | None:
    """A short trip through the host does not clear the cache, so it does not end a load."""
    vcpu = core.vcpu
    task = None if vcpu is None else vcpu.task
    return None if task is None else task.load


def _replace_load(pressure: PressureState, core: Core, load: TaskLoad | None) -> None:
    old = core.load
    if old is not None:
        pressure.mix -= old.key
        pressure.weight -= old.weight
        pressure.last_source = old.source
    if load is not None:
        pressure.mix += load.key
        pressure.weight += load.weight
    core.load = pressure.loads[core.number] = load


def _pace(agenda: Agenda, core: Core, pressure: PressureState) -> None:
    activity = core.activity
    sensitivity = _sensitivity(core, activity)
    if sensitivity is None or not activity.left:
        core.pressure = None
        agenda.completions.set(core.completion, agenda.now + activity.left)
        return
    core.pressure = pressure
    own = core.load
    pace = sensitivity.under(pressure.mix if own is None else pressure.mix - own.key)
    if not activity.begun:
        activity.begun = True
        activity.delay = _delay(core, pace) if pace.most else 0
        activity.own_share = pace.own_share
    elif pace.speed != FULL_SPEED:
        activity.own_share = pace.own_share
    activity.speed = pace.speed
    length = activity.delay + time_for(activity.left, activity.carried, pace.speed)
    agenda.completions.set(core.completion, agenda.now + length)


def _sensitivity(core: Core, activity: Activity) -> Sensitivity | None:
    if activity.sensitivity is not None:
        return activity.sensitivity
    cause = activity.cause
    if cause == HOST_WORK or cause == MESSAGE_COPY or cause == GUEST_HANDLER:  # noqa: SIM109
        interrupt = interrupt_in_hand(core)
        if interrupt is not None:
            line = interrupt.line
            own = line.handler_sensitivity if cause == GUEST_HANDLER else line.host_sensitivity
            if own is not None:
                return own
    vcpu = core.vcpu
    if vcpu is None or activity is core.host:
        return core.sensitivities[cause]
    return vcpu.guest.sensitivities[cause]


def _delay(core: Core, pace: Pace) -> i64:
    """All the stages of one interrupt share one draw, so that their sum has the measured tail."""
    interrupt = interrupt_in_hand(core)
    if interrupt is None:
        spread = core.spreads.next()
    else:
        if not interrupt.has_spread:
            interrupt.has_spread = True
            interrupt.spread = core.spreads.next()
        spread = interrupt.spread
    if spread == WORST_SPREAD:
        return pace.most
    halves = scaled(pace.added, spread, WHOLE // 2)
    return smaller((halves + 1) // 2, pace.most)
