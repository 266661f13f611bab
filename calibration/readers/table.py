"""Any table or single column: of samples, or of summaries with one series in each row."""

import math
import re
from collections.abc import Sequence

from hyperlag.calibration.readers.common import Options, Reading, make_series, tallied
from hyperlag.model.base.description import Conditions, parse_condition
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.measurements.runs import Quantity, Series
from hyperlag.model.measurements.statistics import PERCENTILES, Stats, check_series_count
from hyperlag.model.measurements.tables.cells import (
    MISSING,
    header_unit,
    is_number,
    is_time,
    unit_word,
    words,
)
from hyperlag.model.measurements.tables.columns import (
    bare_words,
    column_unit,
    find_column,
    find_name,
    tally_columns,
)
from hyperlag.model.measurements.tables.rows import TableRows

_TIMES = {
    "min": "min minimum best",
    "max": "max maximum worst",
    "mean": "mean avg average",
    "std": "std stddev stdev sd deviation",
    "p25": "q1",
    "p50": "median q2",
    "p75": "q3",
}
_TIME_OF = {word: key for key, spellings in _TIMES.items() for word in spellings.split()}
_PLAIN = {
    **dict.fromkeys(("count", "n", "samples"), "count"),
    **dict.fromkeys(("skewness", "skew"), "skewness"),
    **dict.fromkeys(("power w", "power watts", "watts"), "power_watts"),
    "kurtosis": "kurtosis",
}
_QUANTITIES: dict[str, Quantity] = {
    r"\b(?:irq|interrupt) ?lat(?:ency)?\b(?! end)": "interrupt_latency",
    r"\b(?:ping|rtt)\b": "network_round_trip",
    r"\bwake ?up\b": "timer_wakeup",
    r"\bresponse\b": "response",
    r"\bframe ?time\b|\bframes\b": "frame_time",
    r"\bexec(?:ution)? ?time\b": "work",
}


def _quantity(*names: object) -> Quantity:
    """By the first of the names that says what was timed."""
    for name in names:
        for pattern, quantity in _QUANTITIES.items():
            if re.search(pattern, " ".join(words(str(name)))):
                return quantity
    return "unknown"


def _statistic(name: str) -> tuple[str, str] | None:
    """The statistic that a header names, like "max" or "p99.9", and what it is a statistic of."""
    parts = bare_words(re.sub(r"([0-9.]{2,8}) ?(?:%|th percentile)", r"p\1", name))
    for word in reversed(parts):
        if word in _TIME_OF or re.fullmatch(r"p[0-9]{2}\.?[0-9]*", word):
            ignored = (word, "dev", "standard", "case", "time", "latency")
            return _TIME_OF.get(word, word), " ".join(p for p in parts if p not in ignored)
    return None


def _statistics(table: TableRows, options: Options) -> dict[str, dict[str, str]]:
    """For a table of summaries: its columns by subject and statistic. Otherwise empty."""
    layout, subjects = table.layout, dict[str, dict[str, str]]()
    others = []
    for name, numeric in zip(layout.header, layout.numeric, strict=True):
        has_figures = header_unit(name) or any(map(is_number, layout.columns[name]))
        if has_figures and (found := _statistic(name)):
            earlier = subjects.setdefault(found[1], {}).setdefault(found[0], name)
            if earlier != name and not options.column:
                raise table.source.error(
                    f'"{earlier}" and "{name}" name the same statistic; delete one, or read a '
                    "column as samples by --column"
                )
        elif numeric:
            others.append(name)
    if options.column and find_column(options.column, layout.header):
        return {}
    if any(is_time(name) and "time" not in words(name) for name in others):
        return {}  # samples, with a running minimum or maximum beside them
    timed = {s: c for s, c in subjects.items() if any(map(header_unit, c.values()))} or subjects
    has_spread = any(len(columns) > 1 for columns in timed.values())
    return timed if has_spread or (len(layout.header) > 1 and not others) else {}


def _summary(table: TableRows, figures: dict[str, float], **details: object) -> Series:
    figures = {key: figure for key, figure in figures.items() if not math.isnan(figure)}
    if any(abs(figure) > LONGEST_TIME for figure in figures.values()):
        raise table.source.error("holds a time of more than a year; check the unit")
    if figures.get("min", -math.inf) > figures.get("max", math.inf):
        raise table.source.error("a row's minimum is above its maximum; check the columns")
    details |= {k: figures.pop(k) for k in ("skewness", "kurtosis", "power_watts") if k in figures}
    mean, std = figures.pop("mean", None), figures.pop("std", None)
    whole = {key: round(figures.pop(key)) if key in figures else None for key in ("count", "min")}
    whole["max"] = round(figures.pop("max")) if "max" in figures else None
    levels = {float("0." + key[1:].replace(".", "")): round(x) for key, x in figures.items()}
    if 0.1 in levels and "p100" in figures:
        whole["max"] = levels.pop(0.1)
    whole |= {key: levels.pop(level) for key, level in PERCENTILES.items() if level in levels}
    stats = Stats(mean=mean, std=std, **whole)
    return make_series(table.source, stats, quantiles=sorted(levels.items()), **details)


def _row_names(rows: Sequence[Conditions]) -> list[str]:
    """Like "xen/cpu" or "native/pixels=76800", from the cells that tell the rows apart."""
    keys = [key for key in rows[0] if len({row.get(key) for row in rows}) > 1] or list(rows[0])
    if "pixels" in keys:
        keys = [key for key in keys if key not in ("width", "height")]
    names: dict[str, None] = {}
    for place, row in enumerate(rows, 1):
        cells = [(key, row[key]) for key in keys if key in row]
        name = "/".join(v if isinstance(v, str) else f"{key}={v}" for key, v in cells)
        names[f"{name}/row{place}".lstrip("/") if not name or name in names else name] = None
    return list(names)


def _figure(table: TableRows, cell: str, name: str, unit: float | None) -> float:
    """A summary may lack any of its statistics."""
    return math.nan if cell.casefold() in MISSING else table.number(cell, name, unit)


def _read_figures(
    table: TableRows, row: dict[str, str], names: dict[str, str], options: Options
) -> dict[str, float]:
    """A row's figures, with times in nanoseconds."""
    plain = {_PLAIN[key]: name for name in row if (key := " ".join(words(name))) in _PLAIN}
    figures = {key: _figure(table, row[name], name, 1) for key, name in plain.items()}
    # A unit that is written once, as in "min, avg, max (us)", holds for all.
    units = {header_unit(name) for name in names.values()} - {None}
    own = unit_word(row[column]) if (column := find_name("unit", row)) else None
    unit = own or options.unit or (units.pop() if len(units) == 1 else None)
    for key, name in names.items():
        figures[key] = _figure(table, row[name], name, column_unit(table, name, unit))
    return figures


def _read_summaries(
    table: TableRows, subjects: dict[str, dict[str, str]], options: Options
) -> Reading:
    header, source = table.layout.header, table.source
    used = {name for columns in subjects.values() for name in columns.values()}
    labels = {key: name for name in header if name not in used and (key := " ".join(words(name)))}
    labels = {k.replace(" ", "_"): n for k, n in labels.items() if k not in (*_PLAIN, "unit")}
    rows: list[Conditions] = []
    figures: dict[str, list[dict[str, float]]] = {subject: [] for subject in subjects}
    for chunk in table.chunks():
        if chunk.header != header:
            raise source.error("holds a second table with other columns; save each on its own")
        for cells in zip(*map(chunk.texts, range(len(header))), strict=True):
            row = dict(zip(header, cells, strict=True))
            rows.append({key: parse_condition(row[n]) for key, n in labels.items() if row[n]})
            check_series_count(source, len(rows) * len(subjects))
            for subject, names in subjects.items():
                figures[subject].append(_read_figures(table, row, names, options))
    series = {}
    for place, name in enumerate(_row_names(rows) if rows else ()):
        for subject, found in figures.items():
            quantity = _quantity(rows[place].get("quantity"), subject, source.path.stem)
            if quantity == "unknown" and "pixels" in rows[place]:
                quantity = "frame_time"
            one = _summary(table, found[place], conditions=rows[place], quantity=quantity)
            series[f"{name}/{subject}" if len(figures) > 1 else name] = one
    return Reading(series, "summary-table")


def _read_upright(table: TableRows, options: Options) -> Reading | None:
    """Summaries that stand in columns, with the statistics' names down the left."""
    header, rows = table.layout.header, table.layout.rows
    found = [_statistic(row[0]) or (_PLAIN.get(row[0].casefold()), "") for row in rows]
    keys = [key for key, _ in found if key]
    if len(rows) < 2 or len(set(keys)) != len(rows):
        return None
    series = {}
    for place, name in enumerate(header[1:], 1):
        figures = {}
        for key, row in zip(keys, rows, strict=True):
            unit = header_unit(row[0]) or column_unit(table, name, options.unit)
            figures[key] = _figure(table, row[place], name, 1 if key in _PLAIN.values() else unit)
        series[name] = _summary(table, figures, quantity=_quantity(name))
    return Reading(series, "summary-table")


def read(table: TableRows, options: Options) -> Reading:
    if upright := _read_upright(table, options):
        return upright
    if subjects := _statistics(table, options):
        return _read_summaries(table, subjects, options)
    wanted = [options.column] if options.column else []
    columns = tally_columns(table, wanted, options.unit, options.by, options.counts)
    series = {
        name: tallied(
            table.source, one.tally, conditions=one.conditions, quantity=_quantity(one.column)
        )
        for name, one in columns.items()
    }
    return Reading(series, "table")
