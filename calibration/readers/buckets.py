"""Tables of buckets and their counts, as PX4's `perf latency`, BCC, bpftrace and people write them.

A sample counts at its bucket's upper edge, the longest that it can have been.
"""

import re
from dataclasses import dataclass, field, replace

from hyperlag.calibration.readers.common import (
    INTEGER,
    NUMBER,
    OTHER_LINES,
    Options,
    Reading,
    number,
    stated_unit,
    tallied,
)
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.statistics import Tallies, Tally, check_series_count
from hyperlag.model.measurements.tables.cells import UNIT_REMEDY, header_unit, unit_word, words

# A leading zero marks a date.
_EDGE = rf"(?!0[0-9]){INTEGER}(?:\.{INTEGER})?[kmg]?(?: ?[nuµμm]?s\b)?"
_RANGE = rf"\[?{_EDGE} *(?:->|-|–|\.\.|to) *{_EDGE}[)\]]?|\[{_EDGE}, +{_EDGE}[)\]]"
_APART = r"""["']?[ \t]{0,40}[ \t:,;|][ \t"']{0,40}"""
_START = r"""[ \t|"']{0,40}"""
_PX4 = r"\bbucket \[us\] ?: ?events"
_EITHER_MARK = _RANGE.replace(r"(?:\.", "(?:[.,]")
SIGNATURE = rf"{_PX4}|(?:^{_START}(?:{_EITHER_MARK}){_APART}[0-9].*\n+){{2}}"

_ROW = re.compile(
    rf"{_START}(?:(?P<range>{_RANGE})|(?P<open>(?:>=?|≥) *{_EDGE}|{_EDGE}\+|\[{_EDGE}, *\.\.\.\))"
    rf"|(?P<upper>(?:<=?|≤) *{_EDGE}|\[{_EDGE}\])|(?P<bare>{_EDGE})){_APART}(?P<count>{INTEGER})"
    rf"(?![0-9.])(?P<rest>.*)"
)
_PARTS = re.compile(rf"({NUMBER})(?:([kmg])(?!s))? ?([nuµμm]?s)?")
_FURTHER_COUNT = re.compile(r"""[\s,;|"']+[0-9]+(?![0-9.]| ?%)""")
_BEYOND = r"(?:over|more|above|beyond|rest|other|\+?inf).*[0-9]"
_DAMAGED = re.compile(rf"{_START}(?:[<>≥≤]=? *[0-9]|\[?[0-9]+[^0-9:]|{_BEYOND})")
_LABEL = re.compile(r"\s*(?:\w+ = .+|@\w*(?:\[.*\])?(?=:))")


@dataclass
class _Buckets:
    name: str
    counts: dict[float, int] = field(default_factory=dict)
    """By upper edge."""
    last: float = -1
    overflows: int = 0


def _edges(source: TextSource, text: str, unit: float | None) -> list[float]:
    parts = _PARTS.findall(text)
    edges = []
    for digits, prefix, own in parts:
        if not (scale := unit_word(own or parts[-1][2]) or unit):
            raise source.error(f"the buckets state no unit; {UNIT_REMEDY}")
        edges.append(number(digits) * 1024 ** " kmg".index(prefix or " ") * scale)  # as bpftrace
    return edges


def _finish(source: TextSource, table: _Buckets, tally: Tally, is_px4: bool) -> Series:
    tally.add_bins(list(table.counts), list(table.counts.values()))
    details: dict[str, object] = {"quantity": "interrupt_latency"} if is_px4 else {}
    if not table.overflows:
        return tallied(source, tally, **details)
    source.note("some samples lie beyond the last bucket, so the mean and the maximum are unknown")
    count = sum(table.counts.values()) + table.overflows
    stats = replace(tally.stats(table.overflows), count=count, mean=None, max=None, std=None)
    details |= {"overflows": table.overflows, "overflow_from_ns": round(table.last)}
    return tallied(source, tally, stats, **details)


def read(source: TextSource, options: Options) -> Reading:
    tables: list[_Buckets] = []
    name, unit, is_px4, headed = "latency", options.unit, False, True
    above = ""
    for written in source.lines():
        line = written[:400].casefold()
        if ";" in line or "\t" in line:  # only then is a comma no delimiter
            if re.search(r"[1-9][0-9]*,[0-9]{3}(?![0-9])", line):
                raise source.error(f'a comma in "{line[:60]}" is ambiguous; leave it out')
            line = re.sub("(?<=[0-9]),(?=[0-9])", ".", line)
        row = _ROW.match(line)
        if not row or (row["bare"] and not is_px4):
            is_px4 |= bool(re.search(_PX4, line))
            if label := _LABEL.match(written[:200]):
                name, headed = label[0].strip(), True
            elif not headed and _DAMAGED.match(line):
                raise source.error(f'"{written.strip()[:60]}" is no bucket; mend it, or delete it')
            above = line
            units = [scale for word in words(line) if word != "s" and (scale := unit_word(word))]
            if len(units) == 1 and (label or not re.search("[0-9]", line)):
                unit, headed = stated_unit(source, options, units[0]), True
            elif not label:
                source.skip(OTHER_LINES)
            continue
        if _FURTHER_COUNT.match(row["rest"]):
            raise source.error("has several counts for each bucket; keep one column of them")
        edges = _edges(source, row["range"] or row["open"] or row["upper"] or row["bare"], unit)
        if headed and any(map(header_unit, re.split("[,;|\t]", above.strip("| "))[1:])):
            raise source.error("the ranges stand beside times, not counts; delete their column")
        if headed:
            tables.append(_Buckets(name))
            check_series_count(source, len(tables))
        table, headed = tables[-1], False
        if edges[0] > edges[-1] or edges[0] < table.last or table.overflows:
            raise source.error(f'"{written.strip()[:60]}" is out of order; list rising buckets')
        table.last = edges[-1]
        if row["open"]:
            table.overflows = int(row["count"])
        else:
            table.counts[table.last] = table.counts.get(table.last, 0) + int(row["count"])
    source.note("each sample counts at its bucket's upper edge, so the times are upper bounds")
    tallies, series = Tallies(source), {}
    for place, table in enumerate(tables, 1):
        repeated = sum(other.name == table.name for other in tables) > 1
        key = f"run{place}/{table.name}" if repeated else table.name
        series[key] = _finish(source, table, tallies[key], is_px4)
    return Reading(series)
