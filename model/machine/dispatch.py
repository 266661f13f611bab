"""What a core does next, and what happens when that ends.

In falling precedence: a stall; host work; the vCPU's entry; its handlers; its task; idling.
"""

from __future__ import annotations

from mypy_extensions import i64

from hyperlag.model.machine import guests, host, interrupts, jobs, pacing
from hyperlag.model.machine.cores import charge
from hyperlag.model.machine.ledger import (
    BACK_END,
    BEFORE_ENTRY,
    HALT_POLLING,
    HOST_ISR,
    SCHEDULER_TICK,
    VCPU_SWITCH,
    VM_ENTRY,
    WORK,
    Activity,
)
from hyperlag.model.machine.state import Agenda, Core, Vcpu


def finish(agenda: Agenda, core: Core) -> None:
    """The core's activity has run to its end."""
    charge(core, agenda.now)
    activity = core.activity
    vcpu = core.vcpu
    if activity.cause == WORK or activity.cause == BACK_END:
        assert vcpu is not None
        assert vcpu.task is not None
        guests.end_work(agenda, core, vcpu.task)
    elif activity is core.host:
        _continue_host_work(agenda, core)
        if activity.left:
            pacing.set_end(agenda, core)
            return
        agenda.interrupted_cores.raise_(core.number)
    elif activity is core.stall:
        agenda.interrupted_cores.raise_(core.number)
    elif vcpu is not None:
        if activity.cause == HALT_POLLING:
            host.block(agenda, vcpu)
        elif activity is vcpu.kernel and vcpu.handling is not None:
            guests.advance_handler(agenda, vcpu, vcpu.handling)
    agenda.changed_cores.raise_(core.number)


def _continue_host_work(agenda: Agenda, core: Core) -> None:
    """Some stages follow each other whatever else happens at this instant."""
    interrupt = core.serving
    if interrupt is None:
        if BEFORE_ENTRY <= core.host.cause <= VM_ENTRY:
            _advance_entry(agenda, core)
    elif interrupt.stage < HOST_ISR:
        interrupts.advance(agenda, core, interrupt)


def resume(agenda: Agenda, core: Core) -> None:
    activity = _next_activity(agenda, core)
    if activity is None:  # it set off something that must be settled first
        agenda.changed_cores.raise_(core.number)
        return
    core.activity = activity
    pacing.note_load(agenda, core)
    pacing.set_end(agenda, core)


def _next_activity(agenda: Agenda, core: Core) -> Activity | None:
    if core.stall.left:
        return core.stall
    if core.host.left:
        return core.host
    if core.owes_tick:
        core.owes_tick = False
        if _begin_host_work(core, SCHEDULER_TICK, core.tick_costs.next()):
            return core.host
    vcpu = core.vcpu
    if vcpu is None:
        core.asleep = True
        return core.idle
    if core.owes_switch:
        core.owes_switch = False
        if _begin_host_work(core, VCPU_SWITCH, core.switch_costs.next()):
            return core.host
    if vcpu.polling:
        return vcpu.poll
    if vcpu.owes_entry or vcpu.arrived.first is not None:
        if core.in_guest:
            interrupts.kick(agenda, core)
            return None
        _begin_entry(agenda, core, vcpu)
        if core.host.left:
            return core.host
    core.in_guest = vcpu.guest.virtualized
    return _guest_activity(agenda, vcpu)


def _begin_host_work(core: Core, cause: i64, length: i64) -> bool:
    core.host.cause = cause
    core.host.left = length
    core.host.subject = ""
    return length > 0


def _begin_entry(agenda: Agenda, core: Core, vcpu: Vcpu) -> None:
    """One entry injects every interrupt that has arrived, at the first one's cost."""
    agenda.paid |= (1 << BEFORE_ENTRY) | (1 << VM_ENTRY)
    payer = vcpu.arrived.first
    if payer is None:
        payer = interrupts.draw(agenda, core.own_line)
        interrupts.discard(payer)
    interrupt = vcpu.arrived.pop()
    while interrupt is not None:
        interrupt.before_entry = payer.before_entry
        interrupt.vm_entry = payer.vm_entry
        vcpu.injected.push(interrupt)
        interrupt = vcpu.arrived.pop()
    vcpu.owes_entry = True
    core.entering = vcpu
    core.entry_left = payer.vm_entry
    _begin_host_work(core, BEFORE_ENTRY, payer.before_entry)
    core.host.subject = payer.line.name
    if not core.host.left:
        _advance_entry(agenda, core)


def _advance_entry(agenda: Agenda, core: Core) -> None:
    vcpu = core.entering
    if vcpu is None:  # it lost the core meanwhile, and still owes its entry
        return
    if agenda.observed:
        _announce_entry(agenda, vcpu, core.host.cause)
    if core.host.cause == BEFORE_ENTRY and core.entry_left:
        core.host.cause = VM_ENTRY
        core.host.left = core.entry_left
        return
    core.entering = None
    core.in_guest = not vcpu.polling
    vcpu.owes_entry = False


def _announce_entry(agenda: Agenda, vcpu: Vcpu, ended: i64) -> None:
    interrupt = vcpu.injected.first
    while interrupt is not None:
        if interrupt.line.watched:
            interrupts.announce(agenda, interrupt, ended)
        interrupt = interrupt.following


def _guest_activity(agenda: Agenda, vcpu: Vcpu) -> Activity | None:
    if vcpu.handling is not None:
        return vcpu.kernel
    if vcpu.injected.first is not None and not vcpu.masked:
        guests.begin_handler(agenda, vcpu)
        return vcpu.kernel if vcpu.kernel.left else None
    task = vcpu.task
    if task is None:
        return vcpu.idle
    if task.index != vcpu.loaded:
        if vcpu.loaded >= 0:
            vcpu.switch.left = vcpu.switch_costs.next()
        vcpu.loaded = task.index
    if vcpu.switch.left:
        return vcpu.switch
    jobs.note_start(agenda, task)
    if task.exits.left:
        return task.exits
    if task.sections:
        jobs.plan_sections(agenda, task)
    return task.work
