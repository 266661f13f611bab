"""`rtla timerlat hist` and `rtla timerlat top`."""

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
    make_series,
    number,
    stated_unit,
    summarised,
)
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.statistics import Tallies, check_series_count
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
_TOP_ROW = re.compile(rf"\s*({INTEGER})\s+#({INTEGER})\s*\|(.*)")
_TOP_TITLE = re.compile(r"(irq|thr|user)[a-z]* timer latency \(([nu])s\)")
_TOP_CELLS = re.compile(rf"\s*(?:{NUMBER}|-)\s+({NUMBER})\s+({NUMBER})\s+({NUMBER})(?!\S)")


def _name(context: str, cpu: str) -> str:
    return f"{ {'irq': 'IRQ', 'thr': 'Thr'}.get(context, 'Usr') }-{int(cpu):03}"


def _meaning(name: str, resolution: float) -> dict[str, object]:
    quantity, stop = _CONTEXTS[name[:3]]
    return {
        "quantity": quantity,
        "clock_start": "the timer's expiry",
        "clock_stop": stop,
        "resolution_ns": resolution if resolution > 1 else None,
    }


@dataclass
class _Histogram:
    names: list[str]
    unit: float
    rows: dict[int, list[float]] = field(default_factory=dict)
    footer: dict[str, list[float]] = field(default_factory=dict)


def _finish(
    source: TextSource, histogram: _Histogram, tallies: Tallies, run: int
) -> dict[str, Series]:
    unit, labels, series = histogram.unit, list(histogram.rows), {}
    width = math.gcd(*labels) if len(labels) > 3 else 1
    if "over" not in histogram.footer:
        source.note("the histogram's footer is incomplete, so overflows may be missing")
    for place, name in enumerate(histogram.names):
        tally = tallies[f"{run}/{name}"]
        tally.add_bins([x * unit for x in labels], [row[place] for row in histogram.rows.values()])
        told = {key: row[place] for key, row in histogram.footer.items()}
        start = round((max(labels, default=-width) + width) * unit)
        least, mean, most = (told.get(key, 0) * unit for key in ("min", "avg", "max"))
        mean_range = (mean, mean + unit) if "avg" in told else None
        over = Overflows(int(told.get("over", 0)), start, round(least), round(most), mean_range)
        one = binned(source, tally, over, **_meaning(name, width * unit))
        if width > 1 and "max" in told and one.stats.count:  # finer than the bins
            stats = replace(one.stats, min=round(least), mean=mean, max=round(most))
            one = make_series(source, stats, **one.model_dump(exclude={"stats"}))
        series[name] = one
    return series


def read_histogram(source: TextSource, options: Options) -> Reading:
    histograms: list[_Histogram] = []
    unit, over_all_cpus = options.unit, False
    for written in source.lines():
        line = written.casefold()
        if "time unit is" in line:
            unit = stated_unit(source, options, 1 if "nano" in line else 1000)
        elif columns := _COLUMN.findall(line):
            if unit is None:
                raise source.error(f"the line that states the time unit is missing; {UNIT_REMEDY}")
            histograms.append(_Histogram([_name(*column) for column in columns], unit))
            check_series_count(source, len(histograms) * len(columns))
            over_all_cpus = False
        elif line.startswith("all:"):
            over_all_cpus = True
        elif histograms and (match := _ROW.fullmatch(line)):
            cells = [0 if cell == "-" else number(cell) for cell in match[2].split()]
            if over_all_cpus:
                continue
            if len(cells) != len(histograms[-1].names) or _is_cut(source, written, len(cells)):
                source.skip("damaged or cut rows")
            elif match[1].isdigit():
                histograms[-1].rows[int(match[1])] = cells
                if len(histograms[-1].rows) * len(cells) > 10**7:
                    raise source.error("more than the limit of 10,000,000 bins; split the file")
            else:
                histograms[-1].footer[match[1][:-1]] = cells
        elif not line.startswith("#"):
            source.skip(OTHER_LINES)
    tallies = Tallies(source)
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
