"""Inside a guest: interrupt handlers, the end of a job's work, and the guest's scheduler."""

from __future__ import annotations

from hyperlag.model.machine import host, interrupts, jobs, joins
from hyperlag.model.machine.arithmetic import larger
from hyperlag.model.machine.cores import touch
from hyperlag.model.machine.ledger import DIRECT_DELIVERY, GUEST_HANDLER, GUEST_WAKEUP, VM_ENTRY
from hyperlag.model.machine.state import Agenda, Core, GuestState, RaisedInterrupt, TaskState, Vcpu


def schedule(agenda: Agenda, guest: GuestState) -> None:
    """Give each vCPU its task. The guest does not know which of its vCPUs hold a core."""
    policy = guest.policy
    now = agenda.now
    policy.prepare(now)
    while policy.attention.raised:
        processor = policy.next_change(now)
        vcpu = guest.vcpus[processor.index]
        unit = processor.unit
        if vcpu.core is not None:
            touch(agenda, vcpu.core)
        if processor.until != vcpu.slice_end.when:
            agenda.timers.set(vcpu.slice_end, larger(processor.until, now + 1))
        if unit is not None:
            _assign(agenda, vcpu, guest.tasks[unit.index])
        else:
            vcpu.task = None
            if vcpu.handling is None and vcpu.injected.first is None and vcpu.arrived.first is None:
                host.halt(agenda, vcpu)
        if not policy.attention.raised:
            policy.prepare(now)  # whoever was displaced may displace another
    if policy.alarm != guest.alarm.when:
        agenda.timers.set(guest.alarm, larger(policy.alarm, now + 1))


def _assign(agenda: Agenda, vcpu: Vcpu, task: TaskState) -> None:
    if task is vcpu.task:
        return
    vcpu.task = task
    if task.vcpu is not vcpu:
        jobs.follow(agenda, task, vcpu)
    halted = vcpu.polling or not vcpu.unit.runnable
    ipi = vcpu.ipi
    if ipi is None:
        if halted:
            host.wake(agenda, vcpu)
    elif halted or (vcpu.core is not None and vcpu.rescheduled_at != agenda.now):
        interrupts.fire(agenda, ipi)  # another vCPU or a timer decided this, and has to say so


def end_work(agenda: Agenda, core: Core, task: TaskState) -> None:
    """The running task reached the edge of a section, or the end of its job."""
    if jobs.work_left(task):
        if task.in_section:
            jobs.leave_section(agenda, task)
        return
    chain_start = task.oldest.chain_start
    jobs.complete(agenda, task)
    if not task.is_linked or agenda.now == task.outcomes.horizon:
        return
    for successor in task.successors:
        jobs.release(agenda, successor, jobs.arrive(agenda, successor, chain_start))
    for entry in task.feeds:
        joins.hear(agenda, entry, joins.add_result(agenda, entry, chain_start))
    for line in task.messages:
        line.core = core
        interrupts.fire(agenda, line, chain_start)
    if task.serves is not None:
        interrupts.resume_threaded(agenda, core, task.serves)


def begin_handler(agenda: Agenda, vcpu: Vcpu) -> None:
    interrupt = vcpu.handling = vcpu.injected.pop()
    assert interrupt is not None
    vcpu.kernel.subject = interrupt.line.name
    interrupt.stage = VM_ENTRY
    advance_handler(agenda, vcpu, interrupt)


def advance_handler(agenda: Agenda, vcpu: Vcpu, interrupt: RaisedInterrupt) -> None:
    """Take the interrupt through the guest's stages, until one takes time or it is done."""
    kernel = vcpu.kernel
    task = interrupt.line.task
    while not kernel.left:
        if interrupt.line.watched and interrupt.stage >= GUEST_HANDLER:
            interrupts.announce(agenda, interrupt, interrupt.stage)
        kernel.cause = interrupt.stage = interrupt.stage + 1
        if kernel.cause == DIRECT_DELIVERY:
            kernel.left = interrupt.direct_delivery
        elif kernel.cause == GUEST_HANDLER:
            interrupts.record(agenda, interrupt)
            kernel.left = interrupt.guest_handler
        elif kernel.cause == GUEST_WAKEUP:
            if interrupt.job >= 0:
                kernel.left = interrupt.guest_wakeup
        else:
            vcpu.handling = None
            vcpu.rescheduled_at = agenda.now
            join = interrupt.line.join
            if join is not None:
                joins.hear(agenda, join, interrupt.job)
            elif task is not None:
                jobs.release(agenda, task, interrupt.job)
            interrupts.discard(interrupt)
            vcpu.guest.policy.tickle(vcpu.processor)  # it may have nothing left to do
            agenda.changed_guests.raise_(vcpu.guest.index)
            return
