"""`perf stat`: each run's elapsed time with --table, else their mean."""

import re
from collections import Counter

from hyperlag.calibration.readers.common import (
    INTEGER,
    NUMBER,
    OTHER_LINES,
    Options,
    Reading,
    make_series,
    number,
    stated_unit,
    tallied,
)
from hyperlag.model.measurements.statistics import Stats
from hyperlag.model.measurements.tables.source import TextSource
from hyperlag.model.measurements.tables.tally import Tallies, check_series_count

SIGNATURE = r"performance counter stats for|# table of individual measurements"

_HEADING = re.compile(
    rf"performance counter stats for (?:'(.*)'|[^(:]*)(?:\s*\(({INTEGER}) runs\))?", re.IGNORECASE
)
_ROW = re.compile(rf"\s*({NUMBER})\s+\([+-]{NUMBER}\)[\s#]*")
_RESULT = re.compile(rf"\s*({NUMBER})\s+(?:\+-\s+{NUMBER}\s+)?seconds time elapsed", re.IGNORECASE)
_LABEL = re.compile(r"[\w.+-]*(?:/[\w.+-]+)+")
_COUNTER = re.compile(r"\s+(?:[0-9#]|<not )")
_MEANING = {"quantity": "work", "clock_start": "the command's start", "clock_stop": "its end"}


def read(source: TextSource, options: Options) -> Reading:
    unit, tallies = stated_unit(source, options, 10**9), Tallies(source)
    # A command that is timed again with -r is another series; single runs are pooled.
    name, label, runs, repeats = "elapsed", "", 1, Counter(elapsed=0)
    means: dict[str, Stats] = {}
    for whole in source.lines():
        line, key = whole[:1000], f"{name} #{repeats[name]}"
        if match := _ROW.fullmatch(line):
            tallies[key].add(number(match[1]) * unit)
        elif match := _RESULT.match(line):
            means[key] = Stats(count=runs, mean=number(match[1]) * unit)
            if runs == 1 and "+-" not in line:
                tallies[key].add(number(match[1]) * unit)
        elif match := _HEADING.search(line):
            # Scripts that run one command in many folders print the folder first.
            name, label, runs = label or match[1] or "elapsed", "", int(match[2] or 1)
            repeats[name] += runs > 1
            check_series_count(source, len(means) + len(repeats))
        elif _LABEL.fullmatch(line.strip()):
            label = line.strip().rpartition("/")[2]
        elif not _COUNTER.match(line):
            source.skip(OTHER_LINES)
    series = {}
    for key in dict.fromkeys([*tallies, *means]):
        name, _, repeat = key.rpartition(" #")
        name = name if int(repeat) == repeats[name] else key  # the latest keeps the plain name
        if key in tallies:
            series[name] = tallied(source, tallies[key], **_MEANING)
        else:
            series[name] = make_series(source, means[key], **_MEANING)
            source.note("only a mean is given; add --table to perf stat to keep every run")
    return Reading(series)
