"""Booking time: the one place where a core's or a vCPU's nanoseconds get their cause."""

from __future__ import annotations

from mypy_extensions import i64

from hyperlag.model.machine.arithmetic import add_to, scaled, smaller
from hyperlag.model.machine.ledger import IDLE, INTERFERENCE, STALL
from hyperlag.model.machine.pressure import FULL_SPEED, SPEED_BITS, WHOLE, PressureState
from hyperlag.model.machine.state import Agenda, Core, RaisedInterrupt, Trace, Vcpu


def charge(core: Core, now: i64) -> None:
    """Book the time since the last call to whatever the core was doing."""
    if now != core.since:
        _book(core, now)


def _book(core: Core, now: i64) -> None:
    pressure = core.pressure
    if pressure is not None:
        _book_interference(core, pressure, now)
    elapsed = now - core.since
    activity = core.activity
    activity.left -= elapsed
    activity.spent += elapsed
    add_to(core.accounts, activity.cause, elapsed)
    vcpu = core.vcpu
    if vcpu is not None:
        vcpu.waits.add(activity.cause, elapsed)
    trace = core.trace
    if trace is not None:
        _add_span(trace, core, now, activity.cause, "")
    core.since = now


def _book_interference(core: Core, pressure: PressureState, now: i64) -> None:
    """Book the part of the time that brought the activity no further, as if it came first."""
    activity = core.activity
    elapsed = now - core.since
    delayed = smaller(elapsed, activity.delay)
    activity.delay -= delayed
    done = elapsed - delayed
    if activity.speed != FULL_SPEED:
        part = (done & (FULL_SPEED - 1)) * activity.speed + activity.carried
        done = (done >> SPEED_BITS) * activity.speed + (part >> SPEED_BITS)
        activity.carried = part & (FULL_SPEED - 1)
    if done == activity.left:
        activity.begun = False
        activity.carried = 0
    lost = elapsed - done
    if lost:
        _delay_interrupts(core, lost)
        _share_out(core, pressure, lost)


def _delay_interrupts(core: Core, lost: i64) -> None:
    entering = core.entering
    if entering is not None and core.activity is core.host:
        interrupt = entering.injected.first
        while interrupt is not None:
            interrupt.interference += lost
            interrupt = interrupt.following
    else:
        interrupt = interrupt_in_hand(core)
        if interrupt is not None:
            interrupt.interference += lost


def _share_out(core: Core, pressure: PressureState, lost: i64) -> None:
    """By the weights of the other cores' loads. A delay can outlast the load that caused it."""
    add_to(core.accounts, INTERFERENCE, lost)
    vcpu = core.vcpu
    if vcpu is not None:
        vcpu.waits.interference += lost
    serving = core.serving
    halted = None if serving is None else serving.vcpu
    if halted is not None and halted.home is core and _is_asleep(halted):
        halted.waits.interrupt_path -= lost  # `update_waits` puts all its time there
        halted.waits.interference += lost
    else:
        halted = None
    left = lost - scaled(lost, core.activity.own_share, WHOLE)
    _blame(core, halted, pressure, 0, lost - left)
    own = core.load
    weight = pressure.weight if own is None else pressure.weight - own.weight
    number: i64 = 0
    for load in pressure.loads:
        if load is not None and number != core.number:
            part = scaled(left, load.weight, weight)
            _blame(core, halted, pressure, load.source, part)
            left -= part
            weight -= load.weight
        number += 1  # noqa: SIM113  enumerate would count in a Python integer
    _blame(core, halted, pressure, pressure.last_source, left)


def _blame(
    core: Core, halted: Vcpu | None, pressure: PressureState, source: i64, time: i64
) -> None:
    if not time:
        return
    add_to(core.blame, source, time)
    vcpu = core.vcpu
    if vcpu is not None:
        add_to(vcpu.waits.blame, source, time)
    if halted is not None:
        add_to(halted.waits.blame, source, time)
    trace = core.trace
    if trace is not None:
        _add_span(trace, core, core.since + time, INTERFERENCE, pressure.sources[source])
    core.since += time


def _is_asleep(vcpu: Vcpu) -> bool:
    return vcpu.core is None and not vcpu.unit.runnable


def interrupt_in_hand(core: Core) -> RaisedInterrupt | None:
    """The one whose stage the core is in, if it is in one."""
    if core.activity is core.host:
        entering = core.entering
        return core.serving if entering is None else entering.injected.last
    vcpu = core.vcpu
    return vcpu.handling if vcpu is not None and core.activity is vcpu.kernel else None


def touch(agenda: Agenda, core: Core) -> None:
    """Call before changing what a core should do: it is charged, and will look again."""
    charge(core, agenda.now)
    agenda.changed_cores.raise_(core.number)


def update_waits(vcpu: Vcpu, now: i64) -> None:
    """Bring `vcpu.waits` up to now. Call before the vCPU wakes, blocks or gets a core."""
    core = vcpu.core
    if core is not None:
        charge(core, now)
        return
    elapsed = now - vcpu.since
    if not elapsed:
        return
    if vcpu.home.pressure is not None:
        charge(vcpu.home, now)
    stalled = vcpu.seen_stalled
    throttled = vcpu.seen_throttled
    start_waiting(vcpu, now)
    if vcpu.unit.runnable:
        throttled = vcpu.seen_throttled - throttled
        vcpu.waits.throttled += throttled
        vcpu.waits.other_vms += elapsed - throttled
    else:
        # A job is due only if its interrupt is on the way, and a stall there holds that up.
        stalled = vcpu.seen_stalled - stalled
        vcpu.waits.stalls += stalled
        vcpu.waits.interrupt_path += elapsed - stalled


def start_waiting(vcpu: Vcpu, now: i64) -> None:
    home = vcpu.home
    vcpu.since = now
    vcpu.seen_throttled = vcpu.unit.time_throttled(now)
    vcpu.seen_stalled = home.stall.spent
    if home.activity.cause == STALL:
        vcpu.seen_stalled += now - home.since


def _add_span(trace: Trace, core: Core, now: i64, cause: i64, source: str) -> None:
    start = core.since if core.since > trace.start else trace.start
    end = now if now < trace.end else trace.end
    if start < end and len(trace.spans) < trace.limit:
        vcpu = core.vcpu
        name = "" if vcpu is None or cause == IDLE else vcpu.unit.name
        trace.spans.append((core.number, start, end, cause, name, core.activity.subject, source))
