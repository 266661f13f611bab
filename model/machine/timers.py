"""The two queues that drive the machine: timers by time, and flags by index."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from hyperlag.model.machine.arithmetic import lowest_bit, smaller

NEVER: Final[i64] = 1 << 61
_INDEX_BITS: Final = 40
_WORD: Final = 60


@final
class Timer:
    """Timers that are due together fire by `kind`, then by `index`."""

    def __init__(self, kind: i64, index: i64) -> None:
        self.when: i64 = NEVER
        self.order: i64 = (kind << _INDEX_BITS) + index
        self.rival: Timer | None = None
        self.winner: Timer | None = None  # a copy of the earlier of this and its rival

    @property
    def kind(self) -> i64:
        return self.order >> _INDEX_BITS

    @property
    def index(self) -> i64:
        return self.order & ((1 << _INDEX_BITS) - 1)


@final
class Timers:
    """A knockout tournament, whose last winner is `first`.

    Unlike a heap, it takes the same steps whatever the times, so the processor guesses no branch.
    """

    def __init__(self) -> None:
        self.absent: Timer = Timer(0, 0)  # the rival of whoever has none
        self.first: Timer = self.absent
        self.members: list[Timer] = []
        self.unpaired: list[Timer] = []

    def set(self, timer: Timer, when: i64) -> None:
        """Move a timer; NEVER stops it."""
        when = smaller(when, NEVER)
        if timer is self.first:  # the only one
            timer.when = when
        elif when != timer.when:
            self._replay(timer, when)

    def _replay(self, timer: Timer, when: i64) -> None:
        if timer.winner is None:
            self._admit(timer)
        timer.when = when
        order = timer.order
        winner, rival = timer.winner, timer.rival
        while winner is not None and rival is not None:
            lost = i64(rival.when < when + i64(rival.order < order))
            order += (rival.order - order) & -lost  # an `if` would be guessed wrong half the time
            when = smaller(when, rival.when)
            winner.when = when
            winner.order = order
            rival = winner.rival
            winner = winner.winner

    def is_tied(self, timer: Timer) -> bool:
        """Whether another is due as early as this one, which is the first."""
        when = timer.when
        rival, winner = timer.rival, timer.winner
        while rival is not None and winner is not None:
            if rival.when == when:
                return True
            rival = winner.rival
            winner = winner.winner
        return False

    def _admit(self, timer: Timer) -> None:
        if self.members:
            if not self.unpaired:
                self._add_round()
            rival = self.unpaired.pop()
            rival.rival = timer
            timer.rival = rival
            timer.winner = rival.winner
        else:
            self.first = timer
        self.members.append(timer)

    def _add_round(self) -> None:
        """Each member leaves its place to the winner of a new first round."""
        for member in self.members:
            winner = Timer(member.kind, member.index)
            winner.when = member.when
            winner.winner = member.winner
            winner.rival = rival = member.rival
            if rival is None:
                self.first = winner
            else:
                rival.rival = winner
            member.winner = winner
            member.rival = self.absent
            self.unpaired.append(member)


@final
class Flags:
    """The indices of things that need attention, as bits. The lowest is served first."""

    def __init__(self) -> None:
        self.raised: i64 = 0  # bit number _WORD stands for all of `higher`
        self.higher: Flags | None = None

    def raise_(self, index: i64) -> None:
        if index >= _WORD:
            self._raise_higher(index - _WORD)
        else:
            self.raised |= 1 << (index & 63)  # the mask spares a check of the shift

    def _raise_higher(self, index: i64) -> None:
        higher = self.higher
        if higher is None:
            higher = self.higher = Flags()
        higher.raise_(index)
        self.raised |= 1 << _WORD

    def take(self) -> i64:
        """Lower a flag and return its index. One must be raised."""
        raised = self.raised
        if raised == 1:  # guessing this branch lets the processor run on without the index
            self.raised = 0
            return 0
        if raised == 1 << _WORD:
            return _WORD + self._take_higher()
        self.raised = raised & (raised - 1)
        return lowest_bit(raised)

    def _take_higher(self) -> i64:
        higher = self.higher
        assert higher is not None
        index = higher.take()
        if not higher.raised:
            self.raised = 0
        return index
