"""The two queues that drive the machine: timers by time, and flags by order of raising."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

NEVER: Final = 1 << 61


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
        self.first: Timer = Timer(1 << 20, 0)  # never set, so that the heap is never empty
        self.first.position = 0
        self.heap: list[Timer] = [self.first]
        self.size: i64 = 1

    def set(self, timer: Timer, when: i64) -> None:
        """Move a timer; NEVER stops it."""
        if when > NEVER:
            when = NEVER
        before = timer.when
        if when == before:
            return
        timer.when = when
        if timer.position < 0:
            timer.position = self.size
            self.heap.append(timer)
            self.size += 1
        if when < before:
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
class Flag:
    def __init__(self, index: i64) -> None:
        self.index: i64 = index
        self.raised: bool = False
        self.following: Flag | None = None


@final
class Flags:
    """Things that need attention, each at most once, first come first served."""

    def __init__(self) -> None:
        self.count: i64 = 0
        self.first: Flag = Flag(-1)
        self.last: Flag = self.first

    def raise_(self, flag: Flag) -> None:
        if flag.raised:
            return
        flag.raised = True
        if self.count:
            self.last.following = flag
        else:
            self.first = flag
        self.last = flag
        self.count += 1

    def take(self) -> i64:
        """Lower the oldest flag and return its index. `count` must not be zero."""
        flag = self.first
        flag.raised = False
        self.count -= 1
        if self.count:
            following = flag.following
            assert following is not None
            self.first = following
        return flag.index
