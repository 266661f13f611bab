"""Xenomai's `latency`, whose layout EVL's `latmus` and RTAI's `latency` share."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from hyperlag.calibration.readers.common import (
    INTEGER,
    NUMBER,
    OTHER_LINES,
    Options,
    Overflows,
    Reading,
    binned,
    by_run,
    command_option,
    make_series,
    number,
    stated_unit,
    summarised,
)
from hyperlag.calibration.readers.cyclictest import meaning
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.statistics import Stats, Tallies, Tally, check_series_count

SIGNATURE = r"\brt[ds]\|[ \t]*-?[0-9]"

_ROW = re.compile(r"\b(rtd|rts|rth|hsd|hss)\|(.*)")
_FIGURE = re.compile(rf"-?{NUMBER}")
_PERIOD = re.compile(rf"sampling period: ({INTEGER}) ?u|\b({INTEGER}) us period")
_CLOCK = re.compile(r"([0-9]{2,4}):([0-9]{2}):([0-9]{2})/")
_BIN = re.compile(rf"\s*avg\|\s*({INTEGER})\s*-\s*{INTEGER}\s*\|\s*({INTEGER})\s*")
_TOTAL = re.compile(rf"\s*avg\|\s*({INTEGER})\s*\|")
_COMMAND = re.compile(r"\blatency +-.{0,300}")
_KNOWN = re.compile(r"==|warming up|---\||hsh\||rtt\|")


@dataclass
class _LatencyTest:
    bucket: int
    period: int | None = None
    in_handler: bool = False
    least: float = math.inf
    most: float = -math.inf
    rows: int = 0
    """One is printed for each second."""
    sum_of_means: float = 0
    mean: float | None = None
    seconds: int | None = None
    count: int | None = None
    bins: dict[int, int] = field(default_factory=dict)

    def add(self, kind: str, cells: list[float]) -> None:
        """Minimum, mean and maximum, and then any extremes since the start."""
        self.least = min(self.least, cells[0], *cells[3:4])
        self.most = max(self.most, cells[2], *cells[4:])
        if kind == "rts":
            self.mean = cells[1]
        else:
            self.rows += 1
            self.sum_of_means += cells[1]


def _unwrapped(lines: Iterator[str]) -> Iterator[str]:
    """Mail programs wrap a row before its last cell, which is the worst latency."""
    held = ""
    for line in lines:
        if held.rstrip().endswith("|") and _FIGURE.fullmatch(rest := line.strip("> ")):
            held += rest
            continue
        if held:
            yield held
        held = line
    yield held


def _times(text: str, is_rtai: bool) -> list[str]:
    """A row's times in the order that `_Test.add` takes; none if it is damaged."""
    cells = [cell.strip() for cell in text.split("|")]
    if len(cells) < (6 if is_rtai else 4):
        return []
    if is_rtai:
        times = [cells[place] for place in (0, 2, 3, 1, 4)]
    else:  # one or two counters stand before the extremes
        extremes = cells[-2:] if len(cells) > 5 else []
        marks = {cell.lstrip("-").isdigit() for cell in (cells[0], *extremes)}
        whole = len(marks) == 1 and all(map(_FIGURE.fullmatch, extremes))
        times = cells[:3] + extremes * whole
    return times if all(map(_FIGURE.fullmatch, times)) else []


def _finish(source: TextSource, test: _LatencyTest, tally: Tally) -> Series:
    details = meaning(test.period, 1)
    if test.in_handler:
        details |= {"quantity": "interrupt_latency", "clock_stop": "the timer's handler"}
    if test.least < 0:
        source.note(
            "some latencies are negative, because the timer is set to fire early (its gravity); "
            "the true delays are longer by that much"
        )
    mean = test.sum_of_means / test.rows if test.mean is None else test.mean
    if not test.least - 1 <= mean <= test.most + 1:
        source.note("the mean lies outside the extremes, so the tool's sum overflowed")
        return make_series(source, Stats(count=test.count, max=round(test.most)), **details)
    count, bins, width = test.count, test.bins, test.bucket
    if count is None and test.period:
        count = (test.seconds or test.rows) * (10**9 // test.period) or None
    # The histogram holds absolute values, and does not state the width of its buckets.
    if bins and min(bins) == test.least // width and sum(bins.values()) == test.count:
        last = max(bins)
        beyond = bins.pop(last) if test.most >= (last + 1) * width else 0
        times = [min(max((n + 0.5) * width, test.least), test.most) for n in bins]
        if not beyond:
            bins[last] -= 1
        tally.add_bins([*times, test.most], [*bins.values(), int(not beyond)])
        over = Overflows(beyond, last * width, round(test.least), round(test.most))
        one = binned(source, tally, over, **details)
        stats = replace(one.stats, min=round(test.least), mean=mean, max=round(test.most))
        return make_series(source, stats, **one.model_dump(exclude={"stats"}))
    if bins:
        source.note("the histogram does not match the summary, so only the summary is kept")
    return summarised(source, count, (test.least, mean, test.most), **details)


def read(source: TextSource, options: Options) -> Reading:
    bucket, header = 1000, ""
    tests = [_LatencyTest(bucket)]
    for written in _unwrapped(source.lines()):
        line = written[:400].casefold()
        row = _ROW.search(line)
        goes_on = row or "rtt|" in line
        if "sampling period" in line or (goes_on and tests[-1].mean is not None):
            tests.append(_LatencyTest(bucket))
            check_series_count(source, len(tests))
        test = tests[-1]
        test.in_handler |= "timer handler" in line or "irq handler" in line
        if match := _PERIOD.search(line):
            test.period = int(match[1] or match[2]) * 1000
        elif row and row[1] == "rth":
            header = line
        elif row and row[1] in ("rtd", "rts"):
            if not (times := _times(row[2], "ovl" in header)):
                source.skip("damaged or cut rows")
                continue
            # Microseconds have three decimals; early versions and RTAI print nanoseconds.
            unit = stated_unit(source, options, 1 if times[0].lstrip("-").isdigit() else 1000)
            if unit == 1 and row[1] == "rtd" and not header:
                raise source.error("the order of the columns is unknown; keep the line with RTH|")
            test.add(row[1], [round(number(cell) * unit) for cell in times])
            if clock := _CLOCK.search(line):
                test.seconds = (int(clock[1]) * 60 + int(clock[2])) * 60 + int(clock[3])
        elif row:
            if row[1] == "hsd" and (match := _BIN.fullmatch(row[2])):
                test.bins[int(match[1])] = int(match[2])
            elif match := _TOTAL.match(row[2]):
                test.count = int(match[1])
        elif match := _COMMAND.search(written[:400]):
            bucket = command_option(match[0], "B", "bucket-size") or 1000
        elif not _KNOWN.search(line):
            source.skip(OTHER_LINES)
    tallies = Tallies(source)
    measured = [test for test in tests if test.rows or test.mean is not None]
    return Reading(
        by_run([{"latency": _finish(source, t, tallies[str(n)])} for n, t in enumerate(measured)])
    )
