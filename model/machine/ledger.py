"""Where time goes. Every nanosecond of a core, and of a vCPU, has exactly one cause."""

from __future__ import annotations

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from hyperlag.model.machine.arithmetic import copy
from hyperlag.model.machine.pressure import FULL_SPEED, Sensitivity

WORK: Final = 0
IDLE: Final = 1
# An interrupt passes through these in rising order, skipping those that do not apply.
IDLE_EXIT: Final = 2
VM_EXIT: Final = 3
AFTER_EXIT: Final = 4
HOST_ISR: Final = 5
HOST_WORK: Final = 6
HOST_SCHEDULING: Final = 7
BEFORE_ENTRY: Final = 8
VM_ENTRY: Final = 9
DIRECT_DELIVERY: Final = 10
GUEST_HANDLER: Final = 11
GUEST_WAKEUP: Final = 12
TASK_SWITCH: Final = 13
VCPU_SWITCH: Final = 14
SCHEDULER_TICK: Final = 15
EXITS: Final = 16
STALL: Final = 17
MESSAGE_COPY: Final = 18
HALT_POLLING: Final = 19
GUEST_IDLE: Final = 20
INTERFERENCE: Final = 21
BACK_END: Final = 22  # a guest's work too, but for another VM's device

CAUSES: Final = (
    "work",
    "idle",
    "idle_exit",
    "vm_exit",
    "after_exit",
    "host_isr",
    "host_work",
    "host_scheduling",
    "before_entry",
    "vm_entry",
    "direct_delivery",
    "guest_handler",
    "guest_wakeup",
    "task_switch",
    "vcpu_switch",
    "scheduler_tick",
    "exits",
    "stall",
    "message_copy",
    "halt_polling",
    "guest_idle",
    "interference",
    "back_end",
)


@final
class Activity:
    """Something that a core can spend time on. It ends when `left` reaches zero."""

    def __init__(self, cause: i64, left: i64 = 0, subject: str = "") -> None:
        self.cause: i64 = cause
        self.left: i64 = left
        self.spent: i64 = 0
        self.subject: str = subject
        # Under pressure. `left` and `spent` stay in the time that it would take alone.
        self.sensitivity: Sensitivity | None = None  # None: that of its cause
        self.begun: bool = False
        self.delay: i64 = 0  # passes before any of `left` does
        self.speed: i64 = FULL_SPEED
        self.carried: i64 = 0  # the part of a nanosecond that is done already
        self.own_share: i64 = 0


@final
class Waits:
    """A vCPU's time so far, as its jobs see it. A job's breakdown is the difference of two."""

    def __init__(self) -> None:
        self.work: i64 = 0
        self.interrupt_path: i64 = 0
        self.guest_kernel: i64 = 0
        self.other_vms: i64 = 0
        self.throttled: i64 = 0
        self.switches: i64 = 0
        self.exits: i64 = 0
        self.stalls: i64 = 0
        self.interference: i64 = 0
        self.blame: vec[i64] = vec[i64]()  # the interference by its source

    def add(self, cause: i64, time: i64) -> None:
        if cause == WORK or cause == BACK_END:  # noqa: SIM109  a tuple is slower
            self.work += time
        elif GUEST_HANDLER <= cause <= GUEST_WAKEUP:
            self.guest_kernel += time
        elif TASK_SWITCH <= cause <= SCHEDULER_TICK:
            self.switches += time
        elif cause == EXITS:
            self.exits += time
        elif cause == STALL:
            self.stalls += time
        else:
            self.interrupt_path += time

    def copy(self, other: Waits) -> None:
        self.work = other.work
        self.interrupt_path = other.interrupt_path
        self.guest_kernel = other.guest_kernel
        self.other_vms = other.other_vms
        self.throttled = other.throttled
        self.switches = other.switches
        self.exits = other.exits
        self.stalls = other.stalls
        self.interference = other.interference
        if len(self.blame):
            copy(self.blame, other.blame)

    def subtract_from(self, other: Waits) -> None:
        """Become `other` less this."""
        self.work = other.work - self.work
        self.interrupt_path = other.interrupt_path - self.interrupt_path
        self.guest_kernel = other.guest_kernel - self.guest_kernel
        self.other_vms = other.other_vms - self.other_vms
        self.throttled = other.throttled - self.throttled
        self.switches = other.switches - self.switches
        self.exits = other.exits - self.exits
        self.stalls = other.stalls - self.stalls
        self.interference = other.interference - self.interference
        _subtract_from(self.blame, other.blame)


def _subtract_from(own: vec[i64], other: vec[i64]) -> None:
    for index in range(len(own)):
        own[index] = other[index] - own[index]
