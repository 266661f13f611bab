"""`perf kvm stat report` and `live`, in the old layout (us) and the new (ns)."""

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
)
from hyperlag.calibration.readers.kvm_stages import exit_meaning
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.statistics import Stats
from hyperlag.model.measurements.tables.source import TextSource
from hyperlag.model.measurements.tables.tally import check_series_count

SIGNATURE = r"\bsamples[ \t]+samples?%"

_ROW = re.compile(
    rf"\s*(\S.{{0,60}}?)\s+({INTEGER})\s+{NUMBER}%\s+(?:{NUMBER}\s+)?{NUMBER}%\s([^(]*)(?:\(.*)?"
)
_TIME = re.compile(rf"({NUMBER})\s?(us)?")
_COLUMN = re.compile(r"\b(min|max|avg|mean) time")


def read(source: TextSource, options: Options) -> Reading:
    runs: list[dict[str, Series]] = []
    columns: list[str] = []
    unit = 1.0
    for written in source.lines():
        line = written[:400].casefold()
        if re.search(SIGNATURE, line):
            columns = [name.replace("avg", "mean") for name in _COLUMN.findall(line)]
            unit = stated_unit(source, options, 1 if "(ns)" in line else 1000)
            runs.append({})
        elif runs and (match := _ROW.fullmatch(written[:400])):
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
