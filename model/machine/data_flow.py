"""Data on its way through tasks that read and write shared values, each on its own clock.

A value is known by the instant at which the first task read it. A job's read is worked out when it
completes, since every write that it could have seen is known by then.
"""

from __future__ import annotations

from collections import deque
from typing import Final, final

from mypy_extensions import i64

from hyperlag.model.machine.outcomes import ChainOutcomes

_MOST_KEPT: Final = 1_000_000  # bounds memory while a reader is starved


@final
class DataFlow:
    def __init__(self, logical: bool, max_age: i64, max_reaction: i64) -> None:
        self.logical: bool = logical  # logical execution time, rather than implicit communication
        self.ages: ChainOutcomes = ChainOutcomes(max_age)
        self.reactions: ChainOutcomes = ChainOutcomes(max_reaction)
        self.unanswered: deque[int] = deque()  # reads after which no later data has come through
        self.filled: bool = False

    def deliver(self, value: i64, written: i64) -> None:
        """Reads before the first value to come through only show how the system starts."""
        self.ages.complete(value, written)
        while self.unanswered and self.unanswered[0] < value:
            read = self.unanswered.popleft()
            if self.filled:
                self.reactions.complete(read, written)
        self.filled = True

    def close(self, now: i64) -> None:
        if self.filled:
            for read in self.unanswered:
                self.reactions.close(read, now)


@final
class DataLink:
    """One task's place in a flow."""

    def __init__(self, flow: DataFlow, source: DataLink | None, is_last: bool) -> None:
        self.flow: DataFlow = flow
        self.source: DataLink | None = source
        self.is_last: bool = is_last
        self.writes: deque[tuple[int, int]] = deque()  # when and what, until the next task reads
        self.visible: i64 = -1

    def value_at(self, time: i64) -> i64:
        while self.writes and self.writes[0][0] <= time:
            self.visible = self.writes.popleft()[1]
        return self.visible

    def complete(self, due: i64, started: i64, deadline: i64, now: i64) -> None:
        """A late job cannot write at its deadline, and does so as it completes."""
        flow, source = self.flow, self.source
        read = due if flow.logical else started
        written = due + deadline if flow.logical and due + deadline > now else now
        value = read if source is None else source.value_at(read)
        if source is None and len(flow.unanswered) < _MOST_KEPT:
            flow.unanswered.append(read)
        if value < 0:
            return
        if self.is_last:
            flow.deliver(value, written)
            return
        if len(self.writes) == _MOST_KEPT:
            self.writes.pop()
        self.writes.append((written, value))
