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
_EMPTY_ROW: Final = vec[i64]([0] * _ROW)


@final
class Recorder:
    """Exact count, sum and extremes, and a log-linear histogram."""

    def __init__(self) -> None:
        self.count: i64 = 0
        self.partial_sum: i64 = 0
        self.least: i64 = NEVER
        self.greatest: i64 = -1
        self.starts: vec[i64] = vec[i64]()  # where each row is in `counts`; -1 if it is empty
        self.counts: vec[i64] = vec[i64]()
        self.carried: int = 0  # unbounded: the sum of an overloaded run can pass 64 bits

    def add(self, value: i64) -> None:
        self.count += 1
        if value < self.least:
            self.least = value
        if value > self.greatest:
            self.greatest = value
        if value:  # many stages take no time; `bins` counts those as the rest
            self._tally(value)

    def _tally(self, value: i64) -> None:
        self.partial_sum += value
        shift = highest_bit(value >> _BITS | 1)
        place = (shift << _BITS) + (value >> shift)
        row = place >> _ROW_BITS
        start: i64 = -1
        if row < len(self.starts):
            start = self.starts[row]
        if start < 0 or self.partial_sum > NEVER:
            start = self._make_room(row)
        add_to(self.counts, start + (place & (_ROW - 1)), 1)

    def _make_room(self, row: i64) -> i64:
        self.carried = self.total()
        self.partial_sum = 0
        while len(self.starts) <= row:
            self.starts = append(self.starts, -1)
        if self.starts[row] < 0:
            self.starts[row] = len(self.counts)
            self.counts = extend(self.counts, _EMPTY_ROW)
        return self.starts[row]

    def total(self) -> int:
        return self.carried + int(self.partial_sum)

    def bins(self) -> tuple[list[int], list[int]]:
        """The middle and the count of each bin that is not empty, in rising order."""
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
        zeros = int(self.count) - sum(counts)
        return ([0, *middles], [zeros, *counts]) if zeros else (middles, counts)
