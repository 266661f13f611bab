"""The latencies that `stress-ng --cyclic` reports."""

import re
from dataclasses import dataclass, field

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
)
from hyperlag.calibration.readers.cyclictest import meaning
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.statistics import PERCENTILES, Stats, check_series_count

SIGNATURE = r"cyclic: +(?:sched \w+: [0-9]+ ns delay|min: -?[0-9]+ ns)"

_FIGURES = {
    "delay": re.compile(rf"\b({INTEGER}) ns delay"),
    "count": re.compile(rf"delay, ({INTEGER}) samples"),
    "mean": re.compile(rf"\bmean: (-?{NUMBER}) ns"),
    "min": re.compile(rf"\bmin: (-?{INTEGER}) ns"),
    "max": re.compile(rf"\bmax: (-?{INTEGER}) ns"),
    "std": re.compile(rf"\bstd\.dev\. ({NUMBER})"),
}
_PERCENTILE = re.compile(rf"\s([0-9]{{1,2}}[.,][0-9]{{2}})%:\s+(-?{INTEGER}) ns")


@dataclass
class _Report:
    figures: dict[str, float] = field(default_factory=dict)
    levels: dict[float, int] = field(default_factory=dict)


def _finish(source: TextSource, report: _Report) -> dict[str, Series]:
    figures, levels = report.figures, report.levels
    if "max" not in figures:
        source.skip("reports without a maximum")
        return {}
    whole = {
        key: round(figures[key]) if key in figures else None for key in ("count", "min", "max")
    }
    whole |= {key: levels.pop(level) for key, level in PERCENTILES.items() if level in levels}
    stats = Stats(mean=figures.get("mean"), std=figures.get("std"), **whole)
    details = meaning(round(figures["delay"]) if figures.get("delay") else None, 1)
    return {"cyclic": make_series(source, stats, quantiles=sorted(levels.items()), **details)}


def read(source: TextSource, options: Options) -> Reading:
    stated_unit(source, options, 1)
    reports: list[_Report] = []
    for written in source.lines():
        line = written[:400].casefold()
        found = {k: number(m[1]) for k, pattern in _FIGURES.items() if (m := pattern.search(line))}
        if "cyclic" not in line:
            source.skip(OTHER_LINES, "stress-ng:" not in line)
        elif found:
            if not reports or found.keys() & reports[-1].figures:
                reports.append(_Report())
                check_series_count(source, len(reports))
            reports[-1].figures |= found
        elif reports and (match := _PERCENTILE.search(line)):
            reports[-1].levels[round(number(match[1]) / 100, 4)] = int(match[2])
        elif "--cyclic-samples needed" in line:
            source.note(
                "stress-ng kept only its first samples, so later delays are missing; raise "
                "--cyclic-samples"
            )
    return Reading(by_run([_finish(source, report) for report in reports]))
