"""The machine's step: settle everything due at one instant, then say when the next one is.

Within an instant, in this order:

1. whatever a core was doing ends: a job completes, a stage is over;
2. the host's slices end, then its policies' alarms ring (budgets are refilled);
3. jobs that have reached their deadlines are aborted;
4. stalls begin;
5. interrupts leave their wires, the guests' slices end and their alarms ring, and lines are raised
   in the order of their names;
6. the host takes interrupts, guests schedule their tasks, hosts schedule their vCPUs, and cores
   go on. An earlier one of these four is always served first;
7. the loads of the tasks that now run set the pace of the other cores.

So a job that ends on its deadline, or as its budget runs out, has made it. At the horizon only
the first item happens.
"""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from hyperlag.model.machine import dispatch, guests, host, interrupts, jobs, joins, pacing
from hyperlag.model.machine.cores import touch
from hyperlag.model.machine.state import (
    DEADLINE,
    GUEST_ALARM,
    GUEST_SLICE_END,
    LINE,
    MOST_VCPUS,
    POLICY_ALARM,
    SLICE_END,
    WIRE_END,
    Agenda,
    Core,
    GuestState,
    InterruptSourceState,
    PoolState,
    StallState,
    TaskState,
)
from hyperlag.model.machine.timers import NEVER

_MOST_DECISIONS: Final = 1_000_000  # at one instant


def _give_up() -> None:
    raise RuntimeError("the host's policy keeps changing its mind at one instant")


@final
class Machine:
    def __init__(self, horizon: i64) -> None:
        self.horizon: i64 = horizon
        self.agenda: Agenda = Agenda()
        self.pools: list[PoolState] = []
        self.cores: list[Core] = []
        self.guests: list[GuestState] = []
        self.tasks: list[TaskState] = []
        self.lines: list[InterruptSourceState] = []
        self.stalls: list[StallState] = []

    def start(self) -> None:
        """Set the first timers. The first step is at time 0."""
        timers = self.agenda.timers
        for guest in self.guests:
            guest.policy.start()
        free_halts = self._halts_are_free()
        for pool in self.pools:
            pool.policy.start()
            self.agenda.changed_pools.raise_(pool.index)
            if free_halts:
                host.leave_out(pool)
            for vcpu in pool.vcpus:
                vcpu.home = pool.cores[vcpu.unit.last.index]  # the policy may have moved it
                if vcpu.never_blocks:  # it has wanted a core ever since it booted
                    host.wake(self.agenda, vcpu)
        for task in self.tasks:
            task.is_linked = jobs.is_linked(task)
        for line in self.lines:
            timers.set(line.timer, line.first)
        for stall in self.stalls:
            timers.set(stall.timer, stall.gaps.next())

    def _halts_are_free(self) -> bool:
        """Whether no interrupt ever passes through the host, and nothing else disturbs a core."""
        for line in self.lines:
            if line.is_device or line.is_message or (line.first != NEVER and not line.is_free):
                return False
        ipis = any(vcpu.ipi is not None for guest in self.guests for vcpu in guest.vcpus)
        return not ipis and not self.stalls and self.agenda.pressure is None

    def step(self, now: i64) -> i64:
        """Settle the instant `now`, and return the next that needs attention (it may be `now`)."""
        return self.run(now, 1)

    def _step(self, now: i64) -> i64:
        agenda = self.agenda
        self._complete(now)
        while agenda.timers.first.when <= now:
            self._ring(agenda.timers.first.kind, agenda.timers.first.index)
        self._settle()
        pressure = agenda.pressure
        if pressure is not None:
            pacing.pace_cores(agenda, self.cores, pressure)
        completion = agenda.completions.first.when
        timer = agenda.timers.first.when
        return completion if completion < timer else timer

    def run(self, now: i64, steps: i64) -> i64:
        """Step from `now` to the horizon, but stop after `steps` so that Python sees signals."""
        while steps and now < self.horizon:
            now = self._step(now)
            steps -= 1
        return now

    def raise_line(self, line: InterruptSourceState, now: i64) -> None:
        """An interrupt from outside. Every earlier instant must be settled; `now` needs a step."""
        self.step(now)
        interrupts.fire(self.agenda, line)

    def close(self) -> None:
        """End the run at the horizon."""
        self._complete(self.horizon)
        for core in self.cores:
            host.close(self.agenda, core)
        for task in self.tasks:
            jobs.close(self.agenda, task)
            for entry in task.inputs:
                joins.close(self.agenda, entry)
            for link in task.data_links:
                if link.is_last:
                    link.flow.close(self.horizon)
        for line in self.lines:
            interrupts.close(self.agenda, line)

    def _complete(self, now: i64) -> None:
        agenda = self.agenda
        agenda.now = now
        completions = agenda.completions
        more = completions.first.when <= now
        while more:
            core = self.cores[completions.first.index]
            more = completions.is_tied(core.completion)
            if more:  # else it can wait to be set until the core knows its next end
                completions.set(core.completion, NEVER)
            dispatch.finish(agenda, core)

    def _ring(self, kind: i64, index: i64) -> None:
        """Each branch sets the timer anew."""
        agenda = self.agenda
        now = agenda.now
        if kind == LINE:
            line = self.lines[index]
            agenda.timers.set(line.timer, NEVER if line.is_paced else now + line.gaps.next())
            jitter: i64 = 0
            if line.nominal != NEVER:
                jitter = now - line.nominal
                line.nominal += line.nominal_gaps.next()
            interrupts.fire(agenda, line, -1, jitter)
        elif kind == WIRE_END:
            interrupts.leave_wire(agenda, self.lines[index])
        elif kind == SLICE_END:
            core = self.cores[index]
            agenda.timers.set(core.slice_end, NEVER)
            core.processor.until = NEVER
            core.pool.policy.expire(core.processor, now)
            agenda.changed_pools.raise_(core.pool.index)
        elif kind == POLICY_ALARM:
            pool = self.pools[index]
            agenda.timers.set(pool.alarm, NEVER)
            pool.policy.alarm = NEVER
            pool.policy.on_alarm(now)
            agenda.changed_pools.raise_(index)
        elif kind == GUEST_SLICE_END:
            guest = self.guests[index // MOST_VCPUS]
            vcpu = guest.vcpus[index % MOST_VCPUS]
            agenda.timers.set(vcpu.slice_end, NEVER)
            vcpu.processor.until = NEVER
            guest.policy.expire(vcpu.processor, now)
            agenda.changed_guests.raise_(guest.index)
        elif kind == GUEST_ALARM:
            guest = self.guests[index]
            agenda.timers.set(guest.alarm, NEVER)
            guest.policy.alarm = NEVER
            guest.policy.on_alarm(now)
            agenda.changed_guests.raise_(index)
        elif kind == DEADLINE:
            jobs.abort(agenda, self.tasks[index])
        else:
            self._stall(self.stalls[index])

    def _stall(self, source: StallState) -> None:
        """Stalls that overlap queue up, so that their total is what was calibrated."""
        agenda = self.agenda
        core = source.core
        length = source.lengths.next()
        agenda.timers.set(source.timer, agenda.now + source.gaps.next())
        if source.idle_only and core.activity is not core.idle:
            return
        touch(agenda, core)
        core.stall.left += length
        if core.stall.left > self.horizon:
            core.stall.left = self.horizon

    def _settle(self) -> None:
        agenda = self.agenda
        decisions: i64 = 0
        while True:
            if agenda.interrupted_cores.raised:
                interrupts.serve(agenda, self.cores[agenda.interrupted_cores.take()])
            elif agenda.changed_guests.raised:
                guests.schedule(agenda, self.guests[agenda.changed_guests.take()])
            elif agenda.changed_pools.raised:
                host.schedule(agenda, self.pools[agenda.changed_pools.take()])
                decisions += 1
                if decisions > _MOST_DECISIONS:
                    _give_up()
            elif agenda.changed_cores.raised:
                dispatch.resume(agenda, self.cores[agenda.changed_cores.take()])
            else:
                return
