"""Statistics of a stream of times, in constant memory."""

from __future__ import annotations

from typing import Final, final

from librt.vecs import append, extend, vec
from mypy_extensions import i64

from hyperlag.model.machine.arithmetic import add_to, highest_bit, larger, smaller
from hyperlag.model.machine.timers import NEVER

_BITS: Final = 9  # bins are at most 1/512 wide, so their middles are within 0.1%
_ROW_BITS: Final = 8
_ROW: Final = 256  # bins that are allocated together
_BATCH: Final = 32
_EMPTY_ROW: Final = vec[i64]([0] * _ROW)


@final
class Recorder:
    """Exact count, sum and extremes, and a log-linear histogram."""

    def __init__(self) -> None:
        self.count: i64 = 0
        self.least: i64 = NEVER
        self.greatest: i64 = -1
        self.starts: vec[i64] = vec[i64]()  # where each row is in `counts`; -1 if it is empty
        self.counts: vec[i64] = vec[i64]()
        self.latest: vec[i64] = _EMPTY_ROW[:_BATCH]
        self.tallied: i64 = 0
        self.tallied_sum: int = 0  # unbounded: that of an overloaded run can pass 64 bits

    def add(self, value: i64) -> None:
        if value < self.least:
            self.least = value
        if value > self.greatest:
            self.greatest = value
        count = self.count
        self.latest[count & (_BATCH - 1)] = value
        self.count = count + 1
        if count & (_BATCH - 1) == _BATCH - 1:
            self._tally()

    def _tally(self) -> None:
        """Many at once, so that the processor waits for their bins in memory together."""
        batch_sum: i64 = 0
        for number in range(self.tallied, self.count):
            value = self.latest[number & (_BATCH - 1)]
            batch_sum += value
            shift = highest_bit(value >> _BITS | 1)
            place = (shift << _BITS) + (value >> shift)
            row = place >> _ROW_BITS
            if row >= len(self.starts) or self.starts[row] < 0:
                self._add_row(row)
            add_to(self.counts, self.starts[row] + (place & (_ROW - 1)), 1)
        self.tallied = self.count
        self.tallied_sum += int(batch_sum)

    def _add_row(self, row: i64) -> None:
        while len(self.starts) <= row:
            self.starts = append(self.starts, -1)
        self.starts[row] = len(self.counts)
        self.counts = extend(self.counts, _EMPTY_ROW)

    def total(self) -> int:
        self._tally()
        return self.tallied_sum

    def bins(self) -> tuple[list[int], list[int]]:
        """The middle and the count of each bin that is not empty, in rising order."""
        self._tally()
        middles: list[int] = []
        counts: list[int] = []
        first: i64 = 0
        for start in self.starts:
            shift = larger((first >> _BITS) - 1, 0)
            middle = ((first - (shift << _BITS)) << shift) + ((1 << shift) >> 1)
            if start >= 0:
                for count in self.counts[start : start + _ROW]:
                    if count:
                        middles.append(smaller(larger(middle, self.least), self.greatest))
                        counts.append(count)
                    middle += 1 << shift
            first += _ROW
        return middles, counts
