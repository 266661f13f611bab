"""`rtla timerlat hist` and `rtla timerlat top`, and the histogram that all of rtla prints."""

import math
import re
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
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.statistics import Tallies, Tally, check_series_count
from hyperlag.model.measurements.tables.cells import UNIT_REMEDY

HISTOGRAM_SIGNATURE = r"rtla timerlat histogram|\birq-[0-9]{3}[ \t]+thr-[0-9]{3}"
TOP_SIGNATURE = r"(?:irq|thread) timer latency \([nu]s\)"

_CONTEXTS = {
    "IRQ": ("interrupt_latency", "the timer's handler"),
    "Thr": ("timer_wakeup", "the thread's return from sleep"),
    "Usr": ("timer_wakeup", "the thread's return from user space"),
}
_COLUMN = re.compile(r"\b(irq|thr|usr)-([0-9]{3,4})\b")
_ROW = re.compile(rf"\s*({INTEGER}|over:|count:|min:|avg:|max:)((?:\s+(?:{NUMBER}|-))+)\s*")
_DURATION = re.compile(r"duration:\s*([0-9]{1,3}) ([0-9]{2}):([0-9]{2}):([0-9]{2})")
_COMMAND = re.compile(r"\b(?:osnoise|timerlat) +hist\b.{0,500}")
_TOP_ROW = re.compile(rf"\s*({INTEGER})\s+#({INTEGER})\s*\|(.*)")
_TOP_TITLE = re.compile(r"(irq|thr|user)[a-z]* timer latency \(([nu])s\)")
_TOP_CELLS = re.compile(rf"\s*(?:{NUMBER}|-)\s+({NUMBER})\s+({NUMBER})\s+({NUMBER})(?!\S)")


def _name(context: str, cpu: str) -> str:
    return f"{ {'irq': 'IRQ', 'thr': 'Thr', 'cpu': 'CPU'}.get(context, 'Usr') }-{int(cpu):03}"


def _meaning(name: str, resolution: float) -> dict[str, object]:
    quantity, stop = _CONTEXTS[name[:3]]
    return {
        "quantity": quantity,
        "clock_start": "the timer's expiry",
        "clock_stop": stop,
        "resolution_ns": resolution if resolution > 1 else None,
    }


@dataclass
class PrintedHistogram:
    """As timerlat and osnoise both print it."""

    names: list[str]
    unit: float
    command: str
    seconds: int | None
    rows: dict[int, list[float]] = field(default_factory=dict)
    footer: dict[str, list[float]] = field(default_factory=dict)
    has_decimals: bool = False

    @property
    def width(self) -> int:
        stated = command_option(self.command, "b", "bucket-size")
        return stated or (math.gcd(*self.rows) if len(self.rows) > 3 else 1)

    @property
    def end(self) -> int:
        """Where the overflows start, as far as the rows show."""
        return round((max(self.rows) + self.width) * self.unit) if self.rows else 0

    def column(self, place: int, tally: Tally) -> dict[str, float]:
        """Put a column's bins in `tally`, and give its footer."""
        counts = [row[place] for row in self.rows.values()]
        tally.add_bins([label * self.unit for label in self.rows], counts)
        return {key: row[place] for key, row in self.footer.items()}


def read_histograms(
    source: TextSource, options: Options, column: re.Pattern[str], unit: float | None
) -> list[PrintedHistogram]:
    histograms: list[PrintedHistogram] = []
    command, seconds, over_all_cpus = "", None, False
    for written in source.lines():
        line = written.casefold()
        if "time unit is" in line:
            unit = stated_unit(source, options, 1 if "nano" in line else 1000)
        elif match := _DURATION.search(line):
            days, hours, minutes, rest = map(int, match.groups())
            seconds = ((days * 24 + hours) * 60 + minutes) * 60 + rest
        elif (columns := column.findall(line)) or line.strip() == "index":
            if unit is None:
                raise source.error(f"the line that states the time unit is missing; {UNIT_REMEDY}")
            names = [_name(*column) for column in columns]
            histograms.append(PrintedHistogram(names, unit, command, seconds))
            check_series_count(source, len(histograms) * max(len(names), 1))
            command, seconds, over_all_cpus = "", None, False
        elif line.startswith("all:"):
            over_all_cpus = True
        elif histograms and (match := _ROW.fullmatch(line)):
            cells = [0 if cell == "-" else number(cell) for cell in match[2].split()]
            last = histograms[-1]
            if over_all_cpus or not last.names:
                continue
            if len(cells) != len(last.names) or _is_cut(source, written, len(cells)):
                source.skip("damaged or cut rows")
            elif match[1].isdigit():
                last.rows[int(match[1])] = cells
                if len(last.rows) * len(cells) > 10**7:
                    raise source.error("more than the limit of 10,000,000 bins; split the file")
            else:
                last.footer[match[1][:-1]] = cells
                last.has_decimals |= "." in line or "," in line
        elif match := _COMMAND.search(written):
            command = match[0]
        elif not line.lstrip().startswith("#"):
            source.skip(OTHER_LINES)
    if any(one.names and "over" not in one.footer for one in histograms):
        source.note("the histogram's footer is incomplete, so overflows may be missing")
    return histograms


def _finish(
    source: TextSource, histogram: PrintedHistogram, tallies: Tallies, run: int
) -> dict[str, Series]:
    unit, width, series = histogram.unit, histogram.width, {}
    for place, name in enumerate(histogram.names):
        tally = tallies[f"{run}/{name}"]
        told = histogram.column(place, tally)
        least, mean, most = (told.get(key, 0) * unit for key in ("min", "avg", "max"))
        known = (mean, mean + unit) if "avg" in told else None
        over = Overflows(int(told.get("over", 0)), histogram.end, round(least), round(most), known)
        one = binned(source, tally, over, **_meaning(name, width * unit))
        if width > 1 and "max" in told and one.stats.count:  # finer than the bins
            stats = replace(one.stats, min=round(least), mean=mean, max=round(most))
            one = make_series(source, stats, **one.model_dump(exclude={"stats"}))
        series[name] = one
    return series


def read_histogram(source: TextSource, options: Options) -> Reading:
    histograms, tallies = read_histograms(source, options, _COLUMN, options.unit), Tallies(source)
    return Reading(by_run([_finish(source, h, tallies, i) for i, h in enumerate(histograms)]))


def _is_cut(source: TextSource, line: str, cells: int) -> bool:
    """Cells are printed 10 wide."""
    return line == source.unfinished and "   " in line and len(line.rstrip()) < 5 + 10 * cells


def read_top(source: TextSource, options: Options) -> Reading:
    runs: list[dict[str, Series]] = [{}]
    titles: list[tuple[str, str]] = []
    width = 0
    for written in source.lines():
        line = written[:1000].casefold()
        if found := _TOP_TITLE.findall(line):
            titles = found
        elif match := _TOP_ROW.fullmatch(line):
            cpu, count, groups = match[1], int(match[2]), match[3].split("|")
            if written == source.unfinished and (len(groups) < len(titles) or len(line) < width):
                source.skip("cut last line")
                continue
            width = len(line.partition("<")[0].rstrip())
            for (context, prefix), group in zip(titles, groups, strict=False):
                cells, name = _TOP_CELLS.match(group), _name(context, cpu)
                unit = stated_unit(source, options, 1 if prefix == "n" else 1000)
                figures = [number(cell) * unit for cell in cells.groups()] if cells else []
                if not figures or figures[2] < figures[1]:
                    source.skip("empty or damaged cells")
                    continue
                # The screen is redrawn with rising counts; a lower one starts another run.
                before = runs[-1][name].stats.count if name in runs[-1] else None
                if before is not None and before > count:
                    runs.append({})
                runs[-1][name] = summarised(source, count, figures, **_meaning(name, unit))
                check_series_count(source, len(runs) * len(runs[0]))
        elif not re.search(r"timer latency|cpu count|^all |^-+\|", line):
            source.skip(OTHER_LINES)
    return Reading(by_run(runs))
