"""The reports of `perf kvm stat` and `perf stat`."""

import re
from collections import Counter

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
    tallied,
)
from hyperlag.calibration.readers.kvm_stages import exit_meaning
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.statistics import Stats, Tallies, check_series_count

KVM_SIGNATURE = r"\bsamples[ \t]+samples?%"

_EXIT_ROW = re.compile(
    rf"\s*(\S.{{0,60}}?)\s+({INTEGER})\s+{NUMBER}%\s+(?:{NUMBER}\s+)?{NUMBER}%\s([^(]*)(?:\(.*)?"
)
_TIME = re.compile(rf"({NUMBER})\s?(us)?")
_COLUMN = re.compile(r"\b(min|max|avg|mean) time")

STAT_SIGNATURE = r"performance counter stats for|# table of individual measurements"

_HEADING = re.compile(
    rf"performance counter stats for (?:'(.*)'|[^(:]*)(?:\s*\(({INTEGER}) runs\))?", re.IGNORECASE
)
_RUN_ROW = re.compile(rf"\s*({NUMBER})\s+\([+-]{NUMBER}\)[\s#]*")
_RESULT = re.compile(rf"\s*({NUMBER})\s+(?:\+-\s+{NUMBER}\s+)?seconds time elapsed", re.IGNORECASE)
_LABEL = re.compile(r"[\w.+-]*(?:/[\w.+-]+)+")
_COUNTER = re.compile(r"\s+(?:[0-9#]|<not )")
_MEANING = {"quantity": "work", "clock_start": "the command's start", "clock_stop": "its end"}


def read_kvm(source: TextSource, options: Options) -> Reading:
    """`report` and `live`, in the old layout (us) and the new (ns)."""
    runs: list[dict[str, Series]] = []
    columns: list[str] = []
    unit = 1.0
    for written in source.lines():
        line = written[:400].casefold()
        if re.search(KVM_SIGNATURE, line):
            columns = [name.replace("avg", "mean") for name in _COLUMN.findall(line)]
            unit = stated_unit(source, options, 1 if "(ns)" in line else 1000)
            runs.append({})
        elif runs and (match := _EXIT_ROW.fullmatch(written[:400])):
            cells = _TIME.findall(match[3].casefold())
            told = {key: number(x) * unit for key, (x, _) in zip(columns, cells, strict=False)}
            whole = len(cells) == len(columns) and all(us or unit == 1 for _, us in cells)
            if not whole or "mean" not in told or told["mean"] < told.get("min", 0):
                source.skip("damaged or cut rows")
                continue
            ends = {key: round(told[key]) for key in ("min", "max") if key in told}
            stats = Stats(count=int(match[2]), mean=round(told["mean"], 3), **ends)
            runs[-1][match[1]] = make_series(source, stats, **exit_meaning(source, match[1]))
            check_series_count(source, max(len(runs), len(runs[-1])))
        elif not line.lstrip().startswith(("analyze events", "total samples")):
            source.skip(OTHER_LINES)
    return Reading(by_run(runs))


def read_stat(source: TextSource, options: Options) -> Reading:
    """Each run's elapsed time with --table, else their mean."""
    unit, tallies = stated_unit(source, options, 10**9), Tallies(source)
    # A command that is timed again with -r is another series; single runs are pooled.
    name, label, runs, repeats = "elapsed", "", 1, Counter(elapsed=0)
    means: dict[str, Stats] = {}
    for whole in source.lines():
        line, key = whole[:1000], f"{name} #{repeats[name]}"
        if match := _RUN_ROW.fullmatch(line):
            tallies[key].add(number(match[1]) * unit)
        elif match := _RESULT.match(line):
            means[key] = Stats(count=runs, mean=number(match[1]) * unit)
            if runs == 1 and "+-" not in line:
                tallies[key].add(number(match[1]) * unit)
        elif match := _HEADING.search(line):
            # Scripts that run one command in many folders print the folder first.
            name, label, runs = label or match[1] or "elapsed", "", int(match[2]) if match[2] else 1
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
