"""Statistics of a stream of times, in constant memory."""

from __future__ import annotations

from typing import Final, final

from mypy_extensions import i64

from hyperlag.model.machine.arithmetic import bit_length
from hyperlag.model.machine.ledger import RunningTotal
from hyperlag.model.machine.timers import NEVER

_BITS: Final = 10  # bins are at most 1/512 wide, so their middles are within 0.1%
_ROW: Final = 512


@final
class Recorder:
    """Exact count, sum and extremes, and a log-linear histogram. Call `flush` before reading."""

    def __init__(self) -> None:
        self.count: i64 = 0
        self.partial_sum: i64 = 0
        self.carried: int = 0  # unbounded: the sum of an overloaded run can pass 64 bits
        self.least: i64 = NEVER
        self.greatest: i64 = -1
        self.rows: list[list[RunningTotal | None]] = []
        self.last: i64 = 0
        self.repeats: i64 = 0

    def add(self, value: i64) -> None:
        if value != self.last:
            self.flush()
            self.last = value
        self.repeats += 1

    def flush(self) -> None:
        repeats = self.repeats
        if not repeats:
            return
        value = self.last
        self.repeats = 0
        self.count += repeats
        if repeats < 32 and self.partial_sum < NEVER:
            self.partial_sum += value * repeats
        else:
            self.carried += int(self.partial_sum) + int(value) * int(repeats)
            self.partial_sum = 0
        if value < self.least:
            self.least = value
        if value > self.greatest:
            self.greatest = value
        shift = bit_length(value >> _BITS)
        column = value >> shift
        number = shift + (column >> (_BITS - 1))
        while len(self.rows) <= number:
            self.rows.append([])
        row = self.rows[number]
        if not row:
            row.extend([None] * _ROW)
        tally = row[column & (_ROW - 1)]
        if tally is None:
            tally = row[column & (_ROW - 1)] = RunningTotal()
        tally.total += repeats

    def total(self) -> int:
        return self.carried + int(self.partial_sum)

    def bins(self) -> tuple[list[int], list[int]]:
        """The middle and the count of each bin that is not empty, in rising order."""
        self.flush()
        middles: list[int] = []
        counts: list[int] = []
        for number, row in enumerate(self.rows):
            shift = max(number - 1, 0)
            for column, tally in enumerate(row):
                if tally is not None:
                    low = (column + (_ROW if number else 0)) << shift
                    middle = low + ((1 << shift) >> 1)
                    middles.append(min(max(middle, int(self.least)), int(self.greatest)))
                    counts.append(tally.total)
        return middles, counts
