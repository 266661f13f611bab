"""The host's half of the interrupt path: from the line to a vCPU that is awake."""

from __future__ import annotations

from mypy_extensions import i64

from hyperlag.model.machine import host, jobs, joins
from hyperlag.model.machine.cores import touch
from hyperlag.model.machine.ledger import (
    AFTER_EXIT,
    CAUSES,
    DIRECT_DELIVERY,
    GUEST_HANDLER,
    HOST_ISR,
    HOST_SCHEDULING,
    HOST_WORK,
    IDLE,
    IDLE_EXIT,
    MESSAGE_COPY,
    VM_ENTRY,
    VM_EXIT,
)
from hyperlag.model.machine.state import (
    Agenda,
    Core,
    InterruptSourceState,
    RaisedInterrupt,
    TaskState,
    Vcpu,
)
from hyperlag.model.machine.timers import NEVER


def fire(
    agenda: Agenda, line: InterruptSourceState, chain_start: i64 = -1, jitter: i64 = 0
) -> None:
    """Raise the line: its task's job is due, and an interrupt sets out."""
    line.raised += 1
    task = line.task
    job: i64 = -1
    join = line.join
    if join is not None:
        job = joins.add_result(agenda, join, chain_start)
    elif task is not None:
        job = jobs.arrive(agenda, task, chain_start, jitter)
    if job < 0 and line.needs_job:
        return
    if line.is_free and task is not None:
        jobs.release(agenda, task, job)
        return
    if line.under_way == line.capacity:
        line.lost += 1
        return
    interrupt = draw(agenda, line)
    interrupt.job = job
    interrupt.vcpu = line.vcpu if line.vcpu is not None or task is None else _target(task)
    back_end = line.back_end
    if back_end is not None:  # `resume_threaded` brings it back
        line.threaded.push(interrupt)
        fire(agenda, back_end)
    elif interrupt.wire:
        line.on_wire.push_by_landing(interrupt)
        _watch_wire(agenda, line)
    else:
        land(agenda, interrupt)


def leave_wire(agenda: Agenda, line: InterruptSourceState) -> None:
    interrupt = line.on_wire.pop()
    assert interrupt is not None
    _watch_wire(agenda, line)
    land(agenda, interrupt)


def _watch_wire(agenda: Agenda, line: InterruptSourceState) -> None:
    first = line.on_wire.first
    agenda.timers.set(line.wire_end, NEVER if first is None else first.lands_at)


def _target(task: TaskState) -> Vcpu:
    """A task's timer is on its last vCPU; another that runs serves while that one cannot."""
    vcpu = task.vcpu
    if vcpu.core is None and vcpu.unit.runnable:
        for sibling in task.guest.vcpus:
            if sibling.core is not None and task.unit.may_run_on(sibling.processor):
                return sibling
    return vcpu


def draw(agenda: Agenda, line: InterruptSourceState) -> RaisedInterrupt:
    """A new interrupt with all its costs, drawn together whichever of them will apply."""
    interrupt = line.spare.pop()
    if interrupt is None:
        interrupt = _allocate(agenda, line)
    line.under_way += 1
    interrupt.raised_at = agenda.now
    interrupt.stage = IDLE
    interrupt.announced = IDLE_EXIT
    interrupt.interference = 0
    interrupt.has_spread = False
    costs = line.costs
    interrupt.wire = costs.next()
    interrupt.idle_exit = costs.next()
    interrupt.vm_exit = costs.next()
    interrupt.after_exit = costs.next()
    interrupt.host_isr = costs.next()
    interrupt.host_work = costs.next()
    interrupt.host_scheduling = costs.next()
    interrupt.before_entry = costs.next()
    interrupt.vm_entry = costs.next()
    interrupt.direct_delivery = costs.next()
    interrupt.guest_handler = costs.next()
    interrupt.guest_wakeup = costs.next()
    return interrupt


def _allocate(agenda: Agenda, line: InterruptSourceState) -> RaisedInterrupt:
    agenda.interrupts.append(RaisedInterrupt(line))
    return agenda.interrupts[-1]


def discard(interrupt: RaisedInterrupt) -> None:
    interrupt.line.under_way -= 1
    interrupt.line.spare.push(interrupt)


def land(agenda: Agenda, interrupt: RaisedInterrupt) -> None:
    line = interrupt.line
    vcpu = interrupt.vcpu
    if line.is_direct and vcpu is not None and _is_running(vcpu):
        agenda.paid |= 1 << DIRECT_DELIVERY
        interrupt.idle_exit = interrupt.vm_exit = interrupt.after_exit = 0
        interrupt.host_isr = interrupt.host_scheduling = 0
        interrupt.before_entry = interrupt.vm_entry = 0
        touch(agenda, vcpu.home)
        vcpu.injected.push(interrupt)
        return
    interrupt.direct_delivery = 0
    core = line.core
    if core is None:
        assert vcpu is not None
        core = vcpu.home
    enqueue(agenda, core, interrupt)


def _is_running(vcpu: Vcpu) -> bool:
    """One that blocked at this instant still has its core, and needs waking all the same."""
    return vcpu.core is not None and vcpu.unit.runnable and not vcpu.polling


def enqueue(agenda: Agenda, core: Core, interrupt: RaisedInterrupt) -> None:
    core.waiting.push(interrupt)
    touch(agenda, core)
    agenda.interrupted_cores.raise_(core.number)


def serve(agenda: Agenda, core: Core) -> None:
    """Take the core's interrupts through their stages, until one takes time or none is left."""
    while not core.host.left and not core.stall.left:
        interrupt = core.serving
        if interrupt is None:
            interrupt = core.waiting.pop()
            if interrupt is None:
                return
            core.serving = interrupt
            core.host.subject = interrupt.line.name
            if interrupt.stage == IDLE:
                _take(agenda, core, interrupt)
        advance(agenda, core, interrupt)


def _take(agenda: Agenda, core: Core, interrupt: RaisedInterrupt) -> None:
    """Skip what the core's state makes needless."""
    if core.asleep:
        agenda.paid |= 1 << IDLE_EXIT
        core.asleep = False
    else:
        interrupt.idle_exit = 0
    vcpu = core.vcpu
    if core.in_guest and vcpu is not None:
        agenda.paid |= (1 << VM_EXIT) | (1 << AFTER_EXIT)
        core.in_guest = False
        vcpu.owes_entry = True
    else:
        interrupt.vm_exit = interrupt.after_exit = 0


def advance(agenda: Agenda, core: Core, interrupt: RaisedInterrupt) -> None:
    """The last stage has ended: begin the next."""
    line = interrupt.line
    ended = interrupt.stage
    if line.watched:
        announce(agenda, interrupt, ended)
    cause = interrupt.stage = ended + 1
    length: i64 = 0
    if cause == IDLE_EXIT:
        length = interrupt.idle_exit
    elif cause == VM_EXIT:
        length = interrupt.vm_exit
    elif cause == AFTER_EXIT:
        length = interrupt.after_exit
    elif cause == HOST_ISR:
        length = interrupt.host_isr
        cause = MESSAGE_COPY if line.is_message else HOST_ISR
        agenda.paid |= 1 << cause
    elif cause == HOST_WORK:
        length = interrupt.host_work
        thread = line.thread
        if thread is not None:  # `resume_threaded` brings it back
            core.serving = None
            line.threaded.push(interrupt)
            jobs.release(agenda, thread, jobs.arrive(agenda, thread, -1))
            return
    elif cause == HOST_SCHEDULING:
        vcpu = interrupt.vcpu
        if vcpu is not None and not vcpu.unit.runnable:
            agenda.paid |= 1 << HOST_SCHEDULING
            length = interrupt.host_scheduling
        interrupt.host_scheduling = length
    else:
        core.serving = None
        _deliver(agenda, interrupt)
    core.host.cause = cause
    core.host.left = length


def resume_threaded(agenda: Agenda, core: Core, line: InterruptSourceState) -> None:
    interrupt = line.threaded.pop()
    assert interrupt is not None
    if line.back_end is None:
        enqueue(agenda, core, interrupt)
        return
    interrupt.back_end = agenda.now - interrupt.raised_at
    if line.task is not None:
        jobs.leave_back_end(agenda, line.task, interrupt.job)
    line.core = core  # the back end notifies the guest from where it ran
    land(agenda, interrupt)


def _deliver(agenda: Agenda, interrupt: RaisedInterrupt) -> None:
    vcpu = interrupt.vcpu
    if vcpu is None:  # the host's own: it ends here
        interrupt.before_entry = interrupt.vm_entry = 0
        record(agenda, interrupt)
        discard(interrupt)
        return
    if vcpu.guest.virtualized:
        vcpu.arrived.push(interrupt)
    else:
        interrupt.before_entry = interrupt.vm_entry = 0
        vcpu.injected.push(interrupt)
    if vcpu.core is not None:
        touch(agenda, vcpu.core)
    host.wake(agenda, vcpu)
    line = interrupt.line
    # While the guest still works on the line's last interrupt, a new one is no news to the host.
    if (line.is_device or line.is_message) and (line.task is None or line.task.backlog <= 1):
        vcpu.pool.policy.interrupt(vcpu.unit, agenda.now)
        agenda.changed_pools.raise_(vcpu.pool.index)


def kick(agenda: Agenda, core: Core) -> None:
    """Force an exit, so that an interrupt taken on another core can be injected here."""
    interrupt = draw(agenda, core.own_line)
    interrupt.vcpu = None
    enqueue(agenda, core, interrupt)


def announce(agenda: Agenda, interrupt: RaisedInterrupt, ended: i64) -> None:
    """Tell observers of each stage up to `ended`, skipped ones too, so that none waits forever."""
    while interrupt.announced < ended:
        interrupt.announced += 1
        stage = CAUSES[interrupt.announced]
        agenda.notify(interrupt.line.name, stage, interrupt.raised_at)


def record(agenda: Agenda, interrupt: RaisedInterrupt) -> None:
    """The interrupt's latency ends now."""
    if interrupt.line.watched:
        announce(agenda, interrupt, VM_ENTRY)
    outcomes = interrupt.line.outcomes
    if outcomes is None:
        return
    latency = agenda.now - interrupt.raised_at
    host_isr = interrupt.host_isr + interrupt.host_work
    delay = interrupt.wire + interrupt.idle_exit + interrupt.direct_delivery
    exit_time = interrupt.vm_exit + interrupt.after_exit
    entry_time = interrupt.before_entry + interrupt.vm_entry
    if outcomes.deadline != NEVER:
        outcomes.hold_to_deadline(interrupt.raised_at, agenda.now, True)
    outcomes.latencies.add(latency)
    outcomes.vm_exit.add(interrupt.vm_exit)
    outcomes.after_exit.add(interrupt.after_exit)
    outcomes.host_isr.add(host_isr)
    outcomes.host_scheduling.add(interrupt.host_scheduling)
    outcomes.before_entry.add(interrupt.before_entry)
    outcomes.vm_entry.add(interrupt.vm_entry)
    outcomes.delays.add(delay)
    outcomes.back_end.add(interrupt.back_end)
    outcomes.interference.add(interrupt.interference)
    stages = exit_time + host_isr + interrupt.host_scheduling + entry_time
    outcomes.waits.add(latency - delay - stages - interrupt.interference - interrupt.back_end)
    if outcomes.samples is not None:
        outcomes.samples.append(latency)
    if outcomes.focus is not None:
        outcomes.focus.add(interrupt.raised_at, latency)


def close(agenda: Agenda, line: InterruptSourceState) -> None:
    """The run is over: an interrupt that is still on its way can be past its deadline."""
    outcomes = line.outcomes
    if outcomes is None or outcomes.deadline == NEVER:
        return
    spare = line.spare.first
    while spare is not None:
        spare.stage = GUEST_HANDLER  # the host's own interrupts end at an earlier stage
        spare = spare.following
    for interrupt in agenda.interrupts:
        if interrupt.line is line and interrupt.stage < GUEST_HANDLER:
            outcomes.hold_to_deadline(interrupt.raised_at, agenda.now, False)
