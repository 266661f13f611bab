"""Booking time: the one place where a core's or a vCPU's nanoseconds get their cause."""

from __future__ import annotations

from mypy_extensions import i64

from hyperlag.model.machine.ledger import STALL
from hyperlag.model.machine.state import Agenda, Core, Trace, Vcpu


def charge(core: Core, now: i64) -> None:
    """Book the time since the last call to whatever the core was doing."""
    if now != core.since:
        _book(core, now)


def _book(core: Core, now: i64) -> None:
    elapsed = now - core.since
    activity = core.activity
    activity.left -= elapsed
    activity.spent += elapsed
    core.accounts[activity.cause].total += elapsed
    vcpu = core.vcpu
    if vcpu is not None:
        vcpu.waits.add(activity.cause, elapsed)
        vcpu.held += elapsed
    trace = core.trace
    if trace is not None:
        _add_span(trace, core, now)
    core.since = now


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


def _add_span(trace: Trace, core: Core, now: i64) -> None:
    start = core.since if core.since > trace.start else trace.start
    end = now if now < trace.end else trace.end
    if start < end and len(trace.spans) < trace.limit:
        vcpu = core.vcpu
        name = "" if vcpu is None else vcpu.unit.name
        activity = core.activity
        trace.spans.append((core.number, start, end, activity.cause, name, activity.subject))
