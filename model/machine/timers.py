"""The two queues that drive the machine: timers by time, and flags by index."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from hyperlag.model.machine.arithmetic import bit_length

NEVER: Final[i64] = 1 << 61
_WORD: Final = 60


@final
class Timer:
    """Timers that are due together fire by `kind`, then by `index`."""

    def __init__(self, kind: i64, index: i64) -> None:
        self.kind: i64 = kind
        self.index: i64 = index
        self.order: i64 = (kind << 40) + index
        self.when: i64 = NEVER
        self.position: i64 = -1


@final
class Timers:
    """A binary heap whose members stay in it, so that setting a timer allocates nothing."""

    def __init__(self) -> None:
        self.first: Timer = Timer(0, 0)  # stands in until a timer is set
        self.heap: list[Timer] = []
        self.size: i64 = 0

    def set(self, timer: Timer, when: i64) -> None:
        """Move a timer; NEVER stops it."""
        if when > NEVER:
            when = NEVER
        before = timer.when
        timer.when = when
        if when != before and (self.size > 1 or timer.position < 0):
            self._move(timer, before)

    def _move(self, timer: Timer, before: i64) -> None:
        if timer.position < 0:
            timer.position = self.size
            self.heap.append(timer)
            self.size += 1
            self.first = self.heap[0]
        if timer.when < before:
            self._rise(timer)
        else:
            self._sink(timer)

    def _rise(self, timer: Timer) -> None:
        heap = self.heap
        position = timer.position
        while position > 0:
            above = (position - 1) >> 1
            parent = heap[above]
            if not _earlier(timer, parent):
                break
            heap[position] = parent
            parent.position = position
            position = above
        if position != timer.position:
            heap[position] = timer
            timer.position = position
            if position == 0:
                self.first = timer

    def _sink(self, timer: Timer) -> None:
        heap = self.heap
        position = timer.position
        below = 2 * position + 1
        while below < self.size:
            child = heap[below]
            if below + 1 < self.size:
                sibling = heap[below + 1]
                if _earlier(sibling, child):
                    child = sibling
                    below += 1
            if not _earlier(child, timer):
                break
            heap[position] = child
            child.position = position
            if position == 0:
                self.first = child
            position = below
            below = 2 * position + 1
        if position != timer.position:
            heap[position] = timer
            timer.position = position


def _earlier(one: Timer, other: Timer) -> bool:
    if one.when != other.when:
        return one.when < other.when
    return one.when != NEVER and one.order < other.order


@final
class Flags:
    """The indices of things that need attention, as bits. The lowest is served first."""

    def __init__(self) -> None:
        self.count: i64 = 0
        self.bits: i64 = 0
        self.higher: Flags | None = None

    def raise_(self, index: i64) -> None:
        if index >= _WORD:
            self._raise_higher(index - _WORD)
        elif not self.bits >> index & 1:
            self.bits |= 1 << index
            self.count += 1

    def _raise_higher(self, index: i64) -> None:
        higher = self.higher
        if higher is None:
            higher = self.higher = Flags()
        self.count -= higher.count
        higher.raise_(index)
        self.count += higher.count

    def take(self) -> i64:
        """Lower a flag and return its index. `count` must not be zero."""
        self.count -= 1
        if self.bits & 1:  # the usual case, kept small enough for the C compiler to inline
            self.bits -= 1
            return 0
        return self._take_later()

    def _take_later(self) -> i64:
        bits = self.bits
        if not bits:
            assert self.higher is not None
            return _WORD + self.higher.take()
        self.bits = bits & (bits - 1)
        return bit_length(bits & -bits) - 1
