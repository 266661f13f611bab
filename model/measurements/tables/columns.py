"""Picks a table's columns of times, and tallies them by group.

Only what the header makes plain is read unasked. The rest is refused, with the option to give.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from hyperlag.model.base.description import Conditions, parse_condition
from hyperlag.model.base.distributions import Floats
from hyperlag.model.base.errors import suggest
from hyperlag.model.measurements.statistics import Tallies, Tally
from hyperlag.model.measurements.tables.cells import (
    header_unit,
    is_time,
    read_cell,
    unit_word,
    units_in_title,
    words,
)
from hyperlag.model.measurements.tables.layout import TableLayout
from hyperlag.model.measurements.tables.rows import Chunk, TableRows

# Patterns for a column's whole name, without its unit.
_PLACE = "thread|core|cpu|vcpu"  # where a sample was taken, which is no condition
_GROUP = (
    f"{_PLACE}|benchmark|task|test|vm|scenario|platform|hypervisor|config|stress|load|aggressors"
    "|pixels|reason"
)
_INDEX = "i|no|nr|id|idx|index|iter|iteration|loop|sample|seq|run|row|frame|job"
_STAMP = "(time ?)?stamp|ts|date|epoch"
_STAMP_IF_RISING = "((t|time|start|end|begin|elapsed|expected|actual) ?)+"
_COUNT = f"n|counts?|freq(uency)?|occurrences|hits|samples|({_PLACE}|t) ?[0-9]+"
_VALUES = r"values?|.*\b(cycles|ticks)\b.*"
_WEIGHT = r".*\b(counts?|events|number|num|samples|weight|share|percent\w*|prob\w*)\b.*"

Role = Literal["text", "group", "index", "stamp", "time", "count", "other"]
_PICK = "pick the column of times by --column"


@dataclass(frozen=True)
class Tallied:
    column: str
    tally: Tally
    conditions: Conditions


def find_name(wanted: str, names: Iterable[str]) -> str | None:
    """The name that is meant, allowing for other letter case and a unit left off."""
    names = list(names)
    if wanted in names:
        return wanted
    for simplify in (words, bare_words):
        matches = [name for name in names if simplify(name) == simplify(wanted) != []]
        if len(matches) == 1:
            return matches[0]
    return None


def bare_words(name: str) -> list[str]:
    """A header's words without its unit."""
    return [word for word in words(name) if not unit_word(word)]


def find_column(wanted: str, header: Sequence[str]) -> str | None:
    """By name, or else by position from 1."""
    by_position = {str(place): name for place, name in enumerate(header, 1)}
    return find_name(wanted, header) or by_position.get(wanted)


def column_unit(table: TableRows, name: str, given: float | None) -> float | None:
    """The header's unit, else the one given, else the one that a title states."""
    if stated := header_unit(name):
        if given and given != stated:
            table.source.note(f'"{name}" states its own unit, so the unit given was not used')
        return stated
    titles = " ".join(table.layout.titles[-20:])[:5000]
    units = units_in_title(titles)
    return given or (units.pop() if len(units) == 1 else None)


def _named(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, " ".join(bare_words(name))) is not None


def _first_numbers(layout: TableLayout, name: str) -> list[tuple[float, int | None]]:
    """With their own units; none if the column belongs to a later block of rows."""
    cells = layout.columns.get(name, ())
    return [read for cell in cells if (read := read_cell(cell, "point"))]


def _steps(layout: TableLayout, name: str) -> Floats:
    return np.diff([number for number, _ in _first_numbers(layout, name)])


def _role(layout: TableLayout, name: str) -> Role:
    """By its name. The values only tell a clock or a counter from what is named like one."""
    numbers, steps = _first_numbers(layout, name), _steps(layout, name)
    rises = len(steps) > 1 and (steps > 0).all()
    if name.casefold() in _GROUP.split("|") and not any(number % 1 for number, _ in numbers):
        return "group"  # a load or a CPU with decimals is a reading, not a label
    if _named(_STAMP, name) or (_named(_STAMP_IF_RISING, name) and rises):
        return "stamp"
    if header_unit(name) or any(unit for _, unit in numbers):
        return "time"
    if name in layout.header and not numbers:
        # Figures that cannot be read must not be passed over. A "time" of that kind holds dates.
        has_digits = re.search("[0-9]", "".join(layout.columns[name]))
        return "time" if has_digits and is_time(name) and "time" not in name.casefold() else "text"
    if is_time(name):
        return "time"
    by_ones = len(steps) > 1 and (steps == 1).mean() > 0.5
    counts_up = by_ones or (_named("n", name) and (steps >= 0).all())
    if _named(_INDEX, name) or (name == layout.header[0] and counts_up):
        return "index"
    return "count" if _named(_COUNT, name) else "other"


def _time_columns(table: TableRows, header: Sequence[str], unit_given: bool) -> list[str]:
    """The columns to read when the user names none."""
    if len(header) == 1:
        return list(header)
    if not table.layout.has_header:
        varying = [name for name, cells in table.layout.columns.items() if len(set(cells)) > 1]
        if len(varying) == sum(table.layout.numeric) == 1 and _steps(table.layout, varying[0]).size:
            return varying  # lines like "latency: 12 us"
        raise table.source.error(
            f"no header says what its {len(header)} columns hold; add one, or {_PICK}, or put "
            "each sample on its own line"
        )
    roles = {name: _role(table.layout, name) for name in header}
    times, stamps, others = (
        [n for n in header if roles[n] == r] for r in ("time", "stamp", "other")
    )
    if found := times or [name for name in others if _named(_VALUES, name)]:
        return found
    if len(stamps) == 1 and not others:
        return stamps  # the bins of a histogram, or samples that happen to rise
    return list(header) if unit_given and _are_alike(header) else []


def _are_alike(names: Sequence[str]) -> bool:
    """Whether columns are named alike but for a number, like run1 and run2."""
    return len({re.sub("[0-9]", "", name) for name in names}) == 1


def _count_columns(table: TableRows, times: Sequence[str], groups: Sequence[str]) -> list[str]:
    """The columns that say how often each time came; none in a table of samples."""
    layout = table.layout
    roles = {name: _role(layout, name) for name in layout.header if name not in (*times, *groups)}
    counts, others = ([n for n in roles if roles[n] == role] for role in ("count", "other"))
    if not times or not (counts or others):
        return []
    rows = list(zip(*(layout.columns.get(name, ()) for name in (times[0], *groups)), strict=False))
    distinct = len(set(rows)) == len(rows)
    numbered = bool({"index", "stamp"} & set(roles.values()))
    leading_n = _named("n", layout.header[0])  # as often an index as a count
    if _are_alike(counts) and distinct and len(times) == 1 and not (numbered or leading_n):
        steps = _steps(layout, counts[0])
        if len(steps) < 3 or (steps != 1).any():
            return counts
    steps = _steps(layout, times[0])
    is_sorted = len(steps) > 1 and ((steps > 0).all() or (steps < 0).all())
    weights = counts or [n for n in others if is_sorted or (_named(_WEIGHT, n) and not numbered)]
    if weights and (distinct or not numbered):
        raise table.source.error(
            f'could be samples, or a histogram of "{times[0]}"; add --counts "{weights[0]}" if '
            "that column says how often each time came, or --counts none if each row is a sample"
        )
    return []


def _find_columns(table: TableRows, wanted: Iterable[str]) -> list[str]:
    header, found = table.layout.header, []
    for name in wanted:
        if (column := find_column(name, header)) is None:
            raise table.source.error(f'no column "{name}"; {suggest(name, header)}')
        found.append(column)
    return found


def _groups(
    chunk: Chunk, by: list[str]
) -> Iterator[tuple[tuple[str, ...], NDArray[np.intp] | slice]]:
    """Each group's cells, and the rows that belong to it."""
    if not by or not set(by) <= set(chunk.header):
        yield (), slice(None)
        return
    members: dict[tuple[str, ...], list[int]] = {}
    keys = zip(*(chunk.texts(chunk.header.index(name)) for name in by), strict=True)
    for row, key in enumerate(keys):
        members.setdefault(key, []).append(row)
    for key, rows in members.items():
        yield key, np.array(rows)


def read_times(table: TableRows, chunk: Chunk, name: str, unit: float | None) -> Floats:
    """A column in nanoseconds. A column named "unit" gives each row its own."""
    place, scale = chunk.header.index(name), column_unit(table, name, unit)
    if header_unit(name) or not (units := find_name("unit", chunk.header)):
        return table.numbers(chunk, place, scale)
    texts = chunk.texts(chunk.header.index(units))
    scales = {text: unit_word(text) or scale for text in set(texts)}
    for text in (text for text, known in scales.items() if text and not known):
        table.unreadable(text)
    per_row: Floats = np.array([scales[text] for text in texts], dtype=float)
    return table.numbers(chunk, place, 1) * per_row


def tally_columns(
    table: TableRows,
    columns: Sequence[str],
    unit: float | None,
    by: Sequence[str] | None = None,
    counts: Sequence[str] | None = None,
) -> dict[str, Tallied]:
    """One tally for each of `columns`, or else each column of times, and each group of rows.

    `by` and `counts` name the columns of groups and of a histogram's counts; None leaves it to
    the header.
    """
    source, tallies, first = table.source, Tallies(table.source), table.layout.header
    columns = [find_column(name, first) or name for name in columns]
    if by is None:
        by = [
            name for name in first if _role(table.layout, name) == "group" and name not in columns
        ]

    def choose(header: tuple[str, ...]) -> list[str]:
        named = [name for wanted in columns if (name := find_name(wanted, header))]
        return named if columns else _time_columns(table, header, unit is not None)

    groups, chosen = _find_columns(table, by), {first: choose(first)}
    if counts is None:
        counts = _count_columns(table, chosen[first], groups)
    weights = _find_columns(table, counts)
    found: dict[tuple[str, tuple[str, ...]], Tally] = {}
    for chunk in table.chunks():
        if chunk.header not in chosen:
            if weights or len(chosen) >= 100:
                raise source.error("holds further tables with other columns; split the file")
            chosen[chunk.header] = choose(chunk.header)
        members = list(_groups(chunk, groups))
        for name in (name for name in chosen[chunk.header] if name not in weights):
            times = read_times(table, chunk, name, unit)
            for column in weights or [name]:
                label = column if len(weights) > 1 else name
                how_often = table.numbers(chunk, first.index(column), 1) if weights else None
                for key, rows in members:
                    known = ~np.isnan(times[rows])
                    tally = found[label, key] = tallies["/".join((*key, label))]
                    if how_often is None:
                        tally.extend(times[rows][known])
                    else:
                        tally.add_bins(times[rows][known], np.nan_to_num(how_often[rows][known]))
    seen = list(dict.fromkeys(name for header in chosen for name in header))
    if not found:
        problem = f'no column "{columns[0]}"' if columns else f"no header names a time; {_PICK}"
        raise source.error(f"{problem}; {suggest(''.join(columns[:1]), seen)}")
    used = {*groups, *weights, *(name for names in chosen.values() for name in names)}
    rest = [name for name in seen if name not in used and _role(table.layout, name) != "index"]
    if rest and not columns:
        source.note(f"columns not read: {', '.join(rest[:12])}{', ...' * (len(rest) > 12)}")
    return _name(found, groups)


def _name(found: dict[tuple[str, tuple[str, ...]], Tally], by: list[str]) -> dict[str, Tallied]:
    """By column; where rows form groups, like "sort@core0" or "xen/latency_us"."""
    columns, keys = ({part[side] for part in found} for side in (0, 1))
    named = {}
    for (column, key), tally in found.items():
        cells = dict(zip(by, key, strict=False))
        group = "@".join(f"{n}{cell}" if cell.isdigit() else cell for n, cell in cells.items())
        if not group or (len(keys) == 1 and len(by) == 1):
            name = column
        else:
            name = group if len(columns) == 1 else f"{group}/{column}"
        told = {"_".join(words(n)): cell for n, cell in cells.items() if not _named(_PLACE, n)}
        named[name] = Tallied(column, tally, {n: parse_condition(c) for n, c in told.items()})
    return named
