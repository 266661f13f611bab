"""`rtla osnoise hist`, `rtla osnoise top` and `rtla hwnoise`: the gaps in a spinning thread."""

import math
import re
from operator import lt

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
    stated_unit,
)
from hyperlag.calibration.readers.rtla import PrintedHistogram, read_histograms
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.statistics import Stats, Tallies, check_series_count

HISTOGRAM_SIGNATURE = r"rtla osnoise histogram|^[ \t]*index[ \t]+cpu-[0-9]{3}"
TOP_SIGNATURE = r"\bmax noise[ \t]+max single\b"

_COLUMN = re.compile(r"\b(cpu)-([0-9]{3,4})\b")
_TOP_ROW = re.compile(
    rf"[\s>]*({INTEGER})\s+#{INTEGER}\s+({INTEGER})\s+({INTEGER})\s+{NUMBER}\s+{INTEGER}"
    rf"\s+({INTEGER})((?:\s+{INTEGER}){{2,5}})\s*"
)
_USUAL_PERIOD = 1_000_000


def _watched(source: TextSource, histogram: PrintedHistogram) -> int | None:
    """The thread spins for only the runtime of each period, which the output does not show."""
    if not histogram.seconds:
        source.note("the line with the duration is missing, so the gaps have no rate")
        return None
    if not histogram.command:
        source.note(
            "the thread is taken to have watched all the time; if rtla ran with -r or -p, put "
            "its command line above the output"
        )
    period = command_option(histogram.command, "p", "period") or _USUAL_PERIOD
    runtime = command_option(histogram.command, "r", "runtime") or _USUAL_PERIOD
    return round(histogram.seconds * 1e9 * min(runtime / period, 1))


def read_histogram(source: TextSource, options: Options) -> Reading:
    # Unlike timerlat, osnoise has no option for nanoseconds.
    histograms = read_histograms(source, options, _COLUMN, stated_unit(source, options, 1000))
    tallies, runs = Tallies(source), list[dict[str, Series]]()
    for run, histogram in enumerate(histograms):
        unit, step = histogram.unit, histogram.width * histogram.unit
        details = {
            "quantity": "gap",
            "duration_ns": _watched(source, histogram),
            "resolution_ns": step,
        }
        # rtla prints no column for a CPU without gaps.
        runs.append({} if histogram.names else {"all": make_series(source, Stats(), **details)})
        for place, name in enumerate(histogram.names):
            tally = tallies[f"{run}/{name}"]
            told = histogram.column(place, tally)
            least, mean, most = (told.get(key, 0) * unit for key in ("min", "avg", "max"))
            # The versions that print a whole mean also miscompute it.
            known = (mean, mean + 0.005 * unit) if histogram.has_decimals else None
            over = Overflows(
                int(told.get("over", 0)), histogram.end, round(least), round(most), known
            )
            runs[-1][name] = binned(source, tally, over, **details)
    return Reading(by_run(runs))


def _top_stats(noise: int, longest: int, unit: float) -> Stats:
    """The worst that the totals allow. The counters of interferences cannot give the gaps' number:
    several may share a gap, and a few of them may hold nearly all the noise."""
    if not longest:
        return Stats()
    return Stats(count=max(math.ceil(noise / longest), 1), max=round(longest * unit))


def read_top(source: TextSource, options: Options) -> Reading:
    runs: list[dict[str, Series]] = [{}]
    seen: dict[str, tuple[int, int, int]] = {}
    unit, counters = stated_unit(source, options, 1000), 5
    for written in source.lines():
        line = written[:1000].casefold()
        if re.search(TOP_SIGNATURE, line):
            counters = 5 if "irq" in line else 2
        elif (match := _TOP_ROW.fullmatch(line)) and len(match[5].split()) == counters:
            cpu, runtime, noise, longest = map(int, match.groups()[:4])
            name, watched = f"CPU-{cpu:03}", round(runtime * unit)
            # A redrawn screen adds to the totals before it. Anything else is another run.
            totals, before = (runtime, noise, longest), seen.get(name, (0, 0, 0))
            if any(map(lt, totals, before)) or (runtime == before[0] > 0 and totals != before):
                runs.append({})
                seen.clear()
            seen[name] = totals
            stats = _top_stats(noise, longest, unit)
            runs[-1][name] = make_series(source, stats, quantity="gap", duration_ns=watched)
            check_series_count(source, len(runs) * len(runs[0]))
        elif not re.search("operating system noise|hardware-related noise|duration:", line):
            source.skip(OTHER_LINES)
    source.note(
        "top states only the sum of the gaps and the longest, so the count is that of the longest "
        "gaps that would make up the sum; `rtla osnoise hist` gives every length"
    )
    return Reading(by_run(runs))
