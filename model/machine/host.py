"""The host's side of scheduling: waking and halting vCPUs, and acting on a policy's answers."""

from __future__ import annotations

from typing import Final

from hyperlag.model.machine.arithmetic import larger, smaller
from hyperlag.model.machine.cores import charge, start_waiting, touch, update_waits
from hyperlag.model.machine.ledger import IDLE
from hyperlag.model.machine.policies.null import Null
from hyperlag.model.machine.state import Agenda, Core, PoolState, Vcpu

_FIRST_POLL_WINDOW: Final = 10_000


def leave_out(pool: PoolState) -> None:
    """If halting is free, a vCPU with a core of its own can idle there without the host."""
    homes = {int(vcpu.unit.last.index) for vcpu in pool.vcpus}
    if isinstance(pool.policy, Null) and len(homes) == len(pool.vcpus):
        for vcpu in pool.vcpus:
            if not vcpu.never_blocks:
                vcpu.idle.cause = IDLE
                vcpu.never_blocks = True


def wake(agenda: Agenda, vcpu: Vcpu) -> None:
    """End the vCPU's halt, if it is in one."""
    pool = vcpu.pool
    if vcpu.polling:
        _stop_polling(agenda, vcpu)
    elif not vcpu.unit.runnable:
        update_waits(vcpu, agenda.now)
        pool.policy.report_wake(vcpu.unit, agenda.now)
        agenda.changed_pools.raise_(pool.index)
    else:
        return
    if pool.longest_poll:
        _adapt_poll_window(agenda, vcpu)


def halt(agenda: Agenda, vcpu: Vcpu) -> None:
    """The guest has nothing for this vCPU to do."""
    if vcpu.never_blocks or vcpu.polling or not vcpu.unit.runnable:
        return
    vcpu.halted_at = agenda.now
    core = vcpu.core
    if vcpu.poll_window and core is not None:
        touch(agenda, core)
        core.in_guest = False
        vcpu.polling = True
        vcpu.poll.left = vcpu.poll_window
        vcpu.pool.polling += 1
        agenda.changed_pools.raise_(vcpu.pool.index)
    else:
        block(agenda, vcpu)


def block(agenda: Agenda, vcpu: Vcpu) -> None:
    if vcpu.polling:
        _stop_polling(agenda, vcpu)
    update_waits(vcpu, agenda.now)
    vcpu.pool.policy.report_block(vcpu.unit, agenda.now)
    agenda.changed_pools.raise_(vcpu.pool.index)


def _stop_polling(agenda: Agenda, vcpu: Vcpu) -> None:
    vcpu.polling = False
    vcpu.pool.polling -= 1
    touch(agenda, vcpu.home)


def _adapt_poll_window(agenda: Agenda, vcpu: Vcpu) -> None:
    """KVM polls for longer after a halt that it nearly caught, and gives up after a long one."""
    halted = agenda.now - vcpu.halted_at
    pool = vcpu.pool
    window = vcpu.poll_window
    if halted <= window or not vcpu.guest.virtualized:
        return
    if halted > pool.longest_poll:
        window = window // 2 if pool.poll_shrinks_by_half else 0
        vcpu.poll_window = window if window >= _FIRST_POLL_WINDOW else 0
    else:
        vcpu.poll_window = smaller(larger(2 * window, _FIRST_POLL_WINDOW), pool.longest_poll)


def schedule(agenda: Agenda, pool: PoolState) -> None:
    """Let the policy decide for one processor; the pool comes back if more are tickled."""
    policy = pool.policy
    now = agenda.now
    policy.prepare(now)
    if policy.attention.raised:
        processor = policy.next_change(now)
        core = pool.cores[processor.index]
        unit = processor.unit
        vcpu = None if unit is None else pool.vcpus[unit.index]
        if vcpu is not core.vcpu:
            _switch(agenda, core, vcpu)
        if processor.owes_tick or processor.reload:
            touch(agenda, core)
            core.owes_tick = core.owes_tick or processor.owes_tick
            core.owes_switch = core.owes_switch or processor.reload
            processor.owes_tick = False
            processor.reload = False
        agenda.timers.set(core.slice_end, larger(processor.until, now + 1))
        if not policy.attention.raised:
            policy.prepare(now)  # whoever was displaced may displace another
    if policy.attention.raised:
        agenda.changed_pools.raise_(pool.index)
    elif pool.polling:
        _yield_polled_cores(agenda, pool)
    agenda.timers.set(pool.alarm, larger(policy.alarm, now + 1))


def _yield_polled_cores(agenda: Agenda, pool: PoolState) -> None:
    for core in pool.cores:
        vcpu = core.vcpu
        if vcpu is not None and vcpu.polling and pool.policy.is_contended(core.processor):
            block(agenda, vcpu)


def _switch(agenda: Agenda, core: Core, vcpu: Vcpu | None) -> None:
    _vacate(agenda, core)
    if vcpu is None:
        return
    if vcpu.core is not None:
        _vacate(agenda, vcpu.core)
    update_waits(vcpu, agenda.now)
    vcpu.core = core
    vcpu.home = core
    vcpu.held_since = agenda.now
    core.vcpu = vcpu
    core.asleep = False
    if core.loaded is not None and core.loaded is not vcpu:
        core.owes_switch = True
    core.loaded = vcpu


def close(agenda: Agenda, core: Core) -> None:
    """The run is over. Idling that `leave_out` brought about is not time held."""
    charge(core, agenda.now)
    vcpu = core.vcpu
    if vcpu is not None:
        vcpu.held += agenda.now - vcpu.held_since
        vcpu.held -= vcpu.idle.spent if vcpu.idle.cause == IDLE else 0


def _vacate(agenda: Agenda, core: Core) -> None:
    touch(agenda, core)
    vcpu = core.vcpu
    if vcpu is None:
        return
    core.vcpu = None
    core.entering = None
    core.in_guest = False
    vcpu.core = None
    vcpu.held += agenda.now - vcpu.held_since
    start_waiting(vcpu, agenda.now)
    if vcpu.polling:
        block(agenda, vcpu)
