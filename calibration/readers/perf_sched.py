"""The reports of `perf sched latency` and `perf sched timehist`, which are in milliseconds."""

import re

from hyperlag.calibration.readers.common import (
    INTEGER,
    NUMBER,
    OTHER_LINES,
    Options,
    Reading,
    by_run,
    make_series,
    number,
    stated_unit,
    summarised,
    tallied,
)
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.statistics import Stats, Tallies, check_series_count

LATENCY_SIGNATURE = (
    r"\bruntime ms[ \t]*\|[ \t]*(?:switches|count)|\bms[ \t]*\|[ \t]*[0-9]+[ \t]*\| avg:"
)
TIMEHIST_SIGNATURE = r"\bwait time[ \t]+sch delay\b|\bmin-run[ \t]+avg-run\b"

_LATENCY_ROW = re.compile(
    rf"[\s>]*(\S.*?)\s*\|\s*{NUMBER} ms\s*\|\s*({INTEGER})\s*\|\s*avg:\s*({NUMBER}) ms\s*\|"
    rf"\s*max:\s*({NUMBER}) ms",
    re.IGNORECASE,
)
_MILLISECONDS = rf"\s+({INTEGER}[.,][0-9]{{3}})"
_TASK = rf"(\S.{{0,40}}?\[({INTEGER})(?:/-?{INTEGER})?\])"
# -V puts an "s" under the CPU before the task, and --show-prio a priority after it.
_SWITCH = re.compile(
    rf"\[[0-9]{{4}}\]\s+(?:s\s\s+)?{_TASK}(?:\s+-?{INTEGER})?{_MILLISECONDS * 3}", re.IGNORECASE
)
_SUMMARY_ROW = re.compile(rf"[\s>]*{_TASK}\s+-?{INTEGER}\s+({INTEGER}){_MILLISECONDS * 4}")
_KNOWN = re.compile(r"-----|total:|\(msec\)|sch delay|<idle>|awakened:|migrated:|callchains", re.I)
_DELAY = {
    "quantity": "scheduling_delay",
    "clock_start": "the wake-up",
    "clock_stop": "the switch to the thread",
    "resolution_ns": 1000,
}
_SLICE = {"quantity": "time_slice", "resolution_ns": 1000}


def read_latency(source: TextSource, options: Options) -> Reading:
    unit, runs = stated_unit(source, options, 10**6), [dict[str, Series]()]
    for written in source.lines():
        line = written[:300]
        if match := _LATENCY_ROW.match(line):
            name, count = match[1], int(match[2])
            if name in runs[-1]:
                runs.append({})
            mean, most = (round(number(cell) * unit) for cell in match.groups()[2:])
            stats = Stats(count=count, mean=mean, max=most) if count else Stats()
            runs[-1][name] = make_series(source, stats, **_DELAY)
        elif "runtime ms" in line.casefold():
            runs.append({})
        elif not _KNOWN.search(line):
            source.skip(OTHER_LINES)
        check_series_count(source, max(len(runs), len(runs[-1])))
    return Reading(by_run(runs))


def read_timehist(source: TextSource, options: Options) -> Reading:
    """Each thread's delays and time slices; with -s, only a summary of the slices."""
    unit, tallies = stated_unit(source, options, 10**6), Tallies(source)
    summaries: dict[str, Series] = {}
    for written in source.lines():
        line = written[:1000]
        match = _SWITCH.search(line) or _SUMMARY_ROW.match(line)
        if not match:
            source.skip(OTHER_LINES, not _KNOWN.search(line))
        elif options.threads and int(match[2]) not in options.threads:
            continue
        elif match.re is _SWITCH:
            tallies[f"{match[1]}/delay"].add(number(match[4]) * unit)
            tallies[f"{match[1]}/run"].add(number(match[5]) * unit)
        else:
            figures = [number(cell) * unit for cell in match.groups()[4:]]
            summaries[f"{match[1]}/run"] = summarised(source, int(match[3]), figures, **_SLICE)
            check_series_count(source, len(summaries))
    series = {
        name: tallied(source, tallies[name], **(_DELAY if name.endswith("/delay") else _SLICE))
        for name in tallies
    }
    if any(one.stats.min == 0 for name, one in series.items() if name.endswith("/delay")):
        source.note("perf prints a delay of 0 where it saw no wake-up, which lowers the means")
    return Reading(series or summaries)
