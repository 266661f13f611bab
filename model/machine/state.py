"""The machine's parts and their run state. They refer to each other, so they share a file.

What they do is in `cores`, `host`, `jobs`, `joins`, `interrupts`, `guests`, `dispatch` and
`pacing`.
"""

from __future__ import annotations

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from hyperlag.model.machine import ledger
from hyperlag.model.machine.data_flow import DataLink
from hyperlag.model.machine.draws import Draws
from hyperlag.model.machine.ledger import Activity, Waits
from hyperlag.model.machine.outcomes import ChainOutcomes, LineOutcomes, TaskOutcomes
from hyperlag.model.machine.policies.base import Policy, Processor, Unit
from hyperlag.model.machine.pressure import PressureState, Sensitivity, TaskLoad
from hyperlag.model.machine.timers import NEVER, Flags, Timer, Timers

# Kinds of timer, in the order that they fire within an instant, after all completions.
SLICE_END: Final = 0
POLICY_ALARM: Final = 1
DEADLINE: Final = 2
STALL_START: Final = 3
WIRE_END: Final = 4
GUEST_SLICE_END: Final = 5
GUEST_ALARM: Final = 6
LINE: Final = 7

MOST_VCPUS: Final = 1024  # of one guest
BACKLOG: Final = 16384  # jobs per task and interrupts per line; bounds memory under overload


@final
class Agenda:
    """The clock, and everything that needs attention at this instant or later."""

    def __init__(self) -> None:
        self.now: i64 = 0
        self.completions: Timers = Timers()
        self.timers: Timers = Timers()
        self.interrupted_cores: Flags = Flags()
        self.changed_guests: Flags = Flags()
        self.changed_pools: Flags = Flags()
        self.changed_cores: Flags = Flags()
        self.interrupts: list[RaisedInterrupt] = []
        # For observers: (line or task, stage or "completion", when it was raised or due).
        self.notices: list[tuple[str, str, int]] = []
        self.observed: bool = False
        self.joined: i64 = 0  # jobs so far of tasks that wait for several others
        self.pressure: PressureState | None = None  # None where interference cannot act
        self.paid: i64 = 0  # a bit for each cause of the ledger whose cost came into play

    def notify(self, name: str, what: str, start: i64) -> None:
        self.notices.append((name, what, start))


@final
class Trace:
    def __init__(self, start: i64, end: i64, limit: i64) -> None:
        self.start: i64 = start
        self.end: i64 = end
        self.limit: i64 = limit
        # Core, start, end, cause, vCPU, subject, and the source of interference.
        self.spans: list[tuple[int, int, int, int, str, str, str]] = []


@final
class PoolState:
    def __init__(self, index: i64, policy: Policy) -> None:
        self.policy: Policy = policy
        self.cores: list[Core] = []
        self.vcpus: list[Vcpu] = []
        self.index: i64 = index
        self.alarm: Timer = Timer(POLICY_ALARM, index)
        self.longest_poll: i64 = 0
        self.poll_shrinks_by_half: bool = False
        self.polling: i64 = 0


@final
class Core:
    def __init__(
        self, number: i64, pool: PoolState, processor: Processor, own_line: InterruptSourceState
    ) -> None:
        self.number: i64 = number
        self.pool: PoolState = pool
        self.processor: Processor = processor
        self.own_line: InterruptSourceState = (
            own_line  # exits and entries that belong to no interrupt
        )
        self.switch_costs: Draws = Draws([0])
        self.tick_costs: Draws = Draws([0])
        self.accounts: vec[i64] = vec[i64]([0] * len(ledger.CAUSES))
        self.trace: Trace | None = None
        self.completion: Timer = Timer(0, number)
        self.slice_end: Timer = Timer(SLICE_END, number)

        self.idle: Activity = Activity(ledger.IDLE, NEVER)
        self.stall: Activity = Activity(ledger.STALL)
        self.host: Activity = Activity(ledger.HOST_ISR)  # host work: it is never preempted
        self.activity: Activity = self.idle
        self.since: i64 = 0
        self.vcpu: Vcpu | None = None
        self.loaded: Vcpu | None = None  # the last one to run here
        self.in_guest: bool = False
        self.asleep: bool = True
        self.owes_switch: bool = False
        self.owes_tick: bool = False
        self.waiting: Interrupts = Interrupts()
        self.serving: RaisedInterrupt | None = None
        self.entering: Vcpu | None = None
        self.entry_left: i64 = 0  # the vm_entry that follows a before_entry

        self.sensitivities: list[Sensitivity | None] = []  # of the host's work, by cause
        self.spreads: Draws = Draws([0])
        self.blame: vec[i64] = vec[i64]()  # its interference by source
        self.load: TaskLoad | None = None
        self.pressure: PressureState | None = None  # set while its activity is sensitive


@final
class StallState:
    def __init__(
        self, index: i64, core: Core, gaps: Draws, lengths: Draws, idle_only: bool
    ) -> None:
        self.core: Core = core
        self.idle_only: bool = idle_only
        self.gaps: Draws = gaps
        self.lengths: Draws = lengths
        self.timer: Timer = Timer(STALL_START, index)


@final
class GuestState:
    def __init__(self, index: i64, policy: Policy) -> None:
        self.policy: Policy = policy
        self.vcpus: list[Vcpu] = []
        self.tasks: list[TaskState] = []
        self.index: i64 = index
        self.alarm: Timer = Timer(GUEST_ALARM, index)
        self.virtualized: bool = True
        self.never_blocks: bool = False
        self.sections_hold_core: bool = False
        self.sensitivities: list[Sensitivity | None] = []  # of its kernel, by cause


@final
class Vcpu:
    """A unit to its pool's policy, and a processor to its guest's."""

    def __init__(
        self, guest: GuestState, pool: PoolState, unit: Unit, processor: Processor
    ) -> None:
        self.guest: GuestState = guest
        self.pool: PoolState = pool
        self.unit: Unit = unit
        self.processor: Processor = processor
        self.switch_costs: Draws = Draws([0])
        self.never_blocks: bool = guest.never_blocks
        self.ipi: InterruptSourceState | None = None
        self.slice_end: Timer = Timer(GUEST_SLICE_END, guest.index * MOST_VCPUS + processor.index)

        self.core: Core | None = None
        self.home: Core = pool.cores[unit.last.index]  # where it runs, or last ran
        self.task: TaskState | None = None
        self.loaded: i64 = -1  # the index of the last task to run
        self.rescheduled_at: i64 = -1
        self.owes_entry: bool = False
        self.masked: bool = False
        self.arrived: Interrupts = Interrupts()
        self.injected: Interrupts = Interrupts()
        self.handling: RaisedInterrupt | None = None
        self.kernel: Activity = Activity(ledger.GUEST_HANDLER)
        self.switch: Activity = Activity(ledger.TASK_SWITCH)
        self.idle: Activity = Activity(ledger.GUEST_IDLE, NEVER)
        self.poll: Activity = Activity(ledger.HALT_POLLING)
        self.polling: bool = False
        self.poll_window: i64 = 0
        self.halted_at: i64 = 0

        self.waits: Waits = Waits()
        self.held: i64 = 0  # its time on cores, up to `held_since`
        self.held_since: i64 = 0
        # Off a core, `waits` is brought up to date from these readings.
        self.since: i64 = 0
        self.seen_throttled: i64 = 0
        self.seen_stalled: i64 = 0


@final
class Job:
    def __init__(self) -> None:
        self.number: i64 = 0
        self.due: i64 = 0
        self.jitter: i64 = 0  # from `due` to its arrival, where it counts from its nominal release
        self.chain_start: i64 = -1
        self.cost: i64 = 0
        self.exit_cost: i64 = 0
        self.skipped_after: i64 = 0
        self.following: Job | None = None


@final
class SectionState:
    def __init__(self, start: i64, end: i64, ceiling: i64, masks: bool) -> None:
        self.start: i64 = start
        self.end: i64 = end
        self.ceiling: i64 = ceiling
        self.masks: bool = masks


@final
class TaskState:
    """Its jobs run one at a time, oldest first."""

    def __init__(self, index: i64, guest: GuestState, unit: Unit, outcomes: TaskOutcomes) -> None:
        self.index: i64 = index
        self.guest: GuestState = guest
        self.unit: Unit = unit
        self.outcomes: TaskOutcomes = outcomes
        self.costs: Draws = Draws([NEVER])
        self.exit_costs: Draws = Draws([0])
        self.deadline: i64 = NEVER
        self.capacity: i64 = BACKLOG
        self.aborts: bool = False
        self.pacer: InterruptSourceState | None = None  # a timer that is set as each job ends
        self.sleeps: bool = False  # its gaps count from the job's end, not from when that was due
        self.load: TaskLoad | None = None
        self.sections: list[SectionState] = []
        self.successors: list[TaskState] = []
        self.messages: list[InterruptSourceState] = []
        self.inputs: list[JoinInput] = []  # if it waits for several tasks
        self.feeds: list[JoinInput] = []  # of such tasks in its own guest
        self.serves: InterruptSourceState | None = None  # for an interrupt's thread or back end
        self.starts_chain: bool = False
        self.in_chains: list[ChainOutcomes] = []
        self.ends_chains: list[ChainOutcomes] = []
        self.data_links: list[DataLink] = []
        self.is_linked: bool = False  # whether the end of a job concerns any of the above
        self.watched: bool = False
        self.abort_timer: Timer = Timer(DEADLINE, index)

        self.backlog: i64 = 0
        self.oldest: Job = Job()
        self.newest: Job = self.oldest  # jobs form a ring, which grows with the backlog
        self.oldest.following = self.oldest
        self.delivered: i64 = 0  # jobs with lower numbers have reached the guest
        self.forwarded: i64 = NEVER  # jobs with lower numbers are past their device's back end
        self.work: Activity = Activity(ledger.WORK, 0, unit.name)
        self.exits: Activity = Activity(ledger.EXITS, 0, unit.name)
        self.next_section: i64 = 0
        self.in_section: bool = False

        # The oldest job's breakdown: readings from when it became the oldest.
        self.vcpu: Vcpu = guest.vcpus[unit.last.index]
        self.oldest_since: i64 = 0
        self.started_at: i64 = 0
        self.back_end_wait: i64 = 0
        self.work_before: i64 = 0
        self.waits_before: Waits = Waits()


@final
class JoinInput:
    """The results of one of the tasks that `task` waits for."""

    def __init__(self, task: TaskState, capacity: i64) -> None:
        self.task: TaskState = task
        self.capacity: i64 = capacity
        self.chains: list[ChainOutcomes] = []  # those that come this way
        self.waiting: list[int] = []  # for each unused result, the start of its chains
        self.heard: i64 = -1


@final
class InterruptSourceState:
    """A source of interrupts: a device, a guest's timer, an IPI or a message."""

    def __init__(self, index: i64, name: str, costs: Draws) -> None:
        self.name: str = name
        self.costs: Draws = costs  # rows, in the order that `interrupts.draw` reads
        self.first: i64 = NEVER
        self.gaps: Draws = Draws([NEVER])
        self.nominal: i64 = NEVER  # the next arrival before jitter, if its task counts from there
        self.nominal_gaps: Draws = self.gaps
        self.timer: Timer = Timer(LINE, index)
        self.wire_end: Timer = Timer(WIRE_END, index)
        self.vcpu: Vcpu | None = None  # None: its task's vCPU, or with no task the host
        self.core: Core | None = None
        self.task: TaskState | None = None
        self.join: JoinInput | None = None  # for a message to a task that waits for several
        self.thread: TaskState | None = None
        self.back_end: InterruptSourceState | None = None  # the physical line, if it is served
        self.outcomes: LineOutcomes | None = None
        self.host_sensitivity: Sensitivity | None = None  # of its host work or its copy
        self.handler_sensitivity: Sensitivity | None = None
        self.is_paced: bool = False
        self.is_device: bool = False
        self.is_message: bool = False
        self.is_direct: bool = False
        self.is_free: bool = False  # no cost and no observer, so the path can be left out
        self.needs_job: bool = False  # silent when its task drops the job
        self.watched: bool = False
        self.capacity: i64 = BACKLOG

        self.raised: i64 = 0
        self.lost: i64 = 0
        self.under_way: i64 = 0
        self.on_wire: Interrupts = Interrupts()
        self.threaded: Interrupts = Interrupts()
        self.spare: Interrupts = Interrupts()


@final
class RaisedInterrupt:
    """One interrupt on its way. A stage's field holds its cost, or 0 once it is skipped."""

    def __init__(self, line: InterruptSourceState) -> None:
        self.line: InterruptSourceState = line
        self.following: RaisedInterrupt | None = None
        self.vcpu: Vcpu | None = None
        self.raised_at: i64 = 0
        self.job: i64 = -1
        self.stage: i64 = 0  # the last one begun, as a cause of the ledger
        self.announced: i64 = 0
        self.wire: i64 = 0
        self.idle_exit: i64 = 0
        self.vm_exit: i64 = 0
        self.after_exit: i64 = 0
        self.host_isr: i64 = 0
        self.host_work: i64 = 0
        self.host_scheduling: i64 = 0
        self.before_entry: i64 = 0
        self.vm_entry: i64 = 0
        self.direct_delivery: i64 = 0
        self.guest_handler: i64 = 0
        self.guest_wakeup: i64 = 0
        self.interference: i64 = 0
        self.back_end: i64 = 0  # from being raised to the end of its back end's work
        self.has_spread: bool = False
        self.spread: i64 = 0

    @property
    def lands_at(self) -> i64:
        return self.raised_at + self.wire


@final
class Interrupts:
    """First in, first out. An interrupt is in one queue at most."""

    def __init__(self) -> None:
        self.first: RaisedInterrupt | None = None
        self.last: RaisedInterrupt | None = None

    def push(self, interrupt: RaisedInterrupt) -> None:
        interrupt.following = None
        if self.last is None:
            self.first = interrupt
        else:
            self.last.following = interrupt
        self.last = interrupt

    def push_by_landing(self, interrupt: RaisedInterrupt) -> None:
        """Behind all those that leave the wire no later."""
        ahead: RaisedInterrupt | None = None
        behind, last = self.first, self.last
        if last is None or last.lands_at <= interrupt.lands_at:
            self.push(interrupt)
            return
        while behind is not None and behind.lands_at <= interrupt.lands_at:
            ahead = behind
            behind = behind.following
        interrupt.following = behind
        if ahead is None:
            self.first = interrupt
        else:
            ahead.following = interrupt

    def pop(self) -> RaisedInterrupt | None:
        interrupt = self.first
        if interrupt is not None:
            self.first = interrupt.following
            if self.first is None:
                self.last = None
        return interrupt
