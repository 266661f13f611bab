"""What every reader is given, what it returns, and the steps that several share."""

import re
from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.statistics import Stats, Tally
from hyperlag.model.measurements.tables.cells import Decimal

INTEGER = r"[0-9]{1,18}"
NUMBER = rf"{INTEGER}(?:[.,][0-9]{{1,12}})?"
OTHER_LINES = "other lines"


@dataclass(frozen=True)
class Options:
    unit: float | None = None
    """Nanoseconds per count, where the file states none."""
    column: str | None = None
    by: Sequence[str] | None = None
    decimal: Decimal | None = None
    threads: Collection[int] = ()
    """In a trace, the only threads to follow; all if empty."""
    counts: Sequence[str] | None = None
    skip_unreadable: bool = False


@dataclass
class Reading:
    series: dict[str, Series]
    format: str = ""
    """Where one reader knows several."""
    provenance: dict[str, str] = field(default_factory=dict)
    taken: str = ""
    events: dict[str, int] = field(default_factory=dict)
    span_ns: int | None = None


def number(text: str) -> float:
    """A match of NUMBER. Tools print the decimal mark of their user's language."""
    return float(text.replace(",", "."))


def command_option(command: str, letter: str, name: str) -> int | None:
    """The whole number that a saved command line gives an option."""
    match = re.search(rf"\s(?:-{letter}\s*|--{name}[=\s]\s*)({INTEGER})", command)
    return int(match[1]) if match else None


def by_run(runs: Sequence[Mapping[str, Series]]) -> dict[str, Series]:
    """The series of all runs in one file. If there are several, names start like "run2/"."""
    runs = [run for run in runs if run]
    return {
        f"run{index}/{name}" if len(runs) > 1 else name: series
        for index, run in enumerate(runs, 1)
        for name, series in run.items()
    }


def stated_unit(source: TextSource, options: Options, unit: float) -> float:
    """The file's own unit, which wins over the one given."""
    if options.unit and options.unit != unit:
        source.note("the file states its own unit, so the unit given was not used")
    return unit


def make_series(source: TextSource, stats: Stats, **details: object) -> Series:
    try:
        return Series.model_validate({"stats": stats, **details})
    except ValidationError as error:
        raise source.error(error.errors()[0]["msg"].removeprefix("Value error, ")) from None


def tallied(
    source: TextSource, tally: Tally, stats: Stats | None = None, /, **details: object
) -> Series:
    histogram = tally.histogram()
    stats = stats or tally.stats()
    if tally.bits < 64:
        source.note(
            "too many distinct values to keep: count, minimum, mean and maximum are exact, "
            f"percentiles within {100 * 2.0**-tally.bits:.1g}%"
        )
    content = {"samples": tally.samples.tolist(), "values": histogram.values}
    return make_series(source, stats, counts=histogram.counts, **content, **details)


def summarised(
    source: TextSource, count: int | None, figures: Sequence[float], **details: object
) -> Series:
    """`figures` are the minimum, the mean and the maximum."""
    least, mean, most = figures
    if count == 0:
        return make_series(source, Stats(), **details)
    stats = Stats(count=count, min=round(least), mean=mean, max=round(most))
    return make_series(source, stats, **details)


@dataclass(frozen=True)
class Overflows:
    """Samples beyond a histogram's last bin, and what its footer says of all samples."""

    count: int
    start: int
    least: int = 0
    most: int = 0
    """Each 0 if it is not stated."""
    mean_range: tuple[float, float] | None = None


def binned(source: TextSource, tally: Tally, over: Overflows, **details: object) -> Series:
    """A histogram whose overflows stay in the count, the mean and the maximum."""
    if not over.count:
        return tallied(source, tally, **details)
    inside = tally.stats(above=over.count)
    histogram = tally.histogram()
    values, counts = histogram.values, histogram.counts
    count = int(sum(counts)) + over.count
    start = max(over.start, over.least)
    least, most = inside.min if inside.count else start, max(over.most, start)
    # One overflow is the maximum. A tail that falls as 1/t has as many beyond the histogram as in
    # its upper half: those are put at the geometric middle of their range. Nothing limits the
    # others but the maximum. All are then moved as far as the footer's rounded mean demands.
    tail = min(sum(counts[bisect_left(values, over.start / 2) :]), over.count - 1)
    known = most if inside.mean is None else inside.mean * sum(counts) + most
    lowest, highest = ((known + (over.count - 1) * time) / count for time in (start, most))
    mean = highest - tail * (most - (start * most) ** 0.5) / count
    if over.mean_range:
        mean = min(max(mean, over.mean_range[0]), over.mean_range[1])
    mean = min(max(mean, lowest), highest)
    stats = replace(inside, count=count, min=least, mean=mean, max=most, std=None)
    details |= {"overflows": over.count, "overflow_from_ns": start}
    return tallied(source, tally, stats, **details)
