"""Picks a table's columns of times, and tallies them by group.

Only what the header makes plain is read unasked. The rest is refused, with the option to give.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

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
    words,
)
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
_WEIGHT = r".*\b(counts?|events|number|num|samples|weight|share|percent\w*|prob\w*)\b.*"

_LABELLED = re.compile(r".{0,60}[^\W\d][:=](\s+[0-9].*)?")
_DATE = re.compile(r"[0-9][0-9:./TZ+ -]*[0-9Z]")
_TITLE_UNIT = re.compile(r"(?:\bunits?\b[\s:=,;]*(?:is |are )?|\bin |[(\[])([^\W\d_]+)", re.I)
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
    units = {unit_word(word) for word in _TITLE_UNIT.findall(titles)} - {None}
    return given or (units.pop() if len(units) == 1 else None)


def _named(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, " ".join(bare_words(name))) is not None


def _cells(table: TableRows, name: str) -> list[str]:
    """A column's first cells; none if it belongs to a later block of rows."""
    header = table.layout.header
    return [row[header.index(name)] for row in table.layout.rows] if name in header else []


def _numbers(table: TableRows, name: str) -> Floats:
    return np.array([read[0] for cell in _cells(table, name) if (read := read_cell(cell, "point"))])


def _has_unit(table: TableRows, name: str) -> bool:
    cells = (read_cell(cell, "point") for cell in _cells(table, name)[:20])
    return bool(header_unit(name)) or any(read and read[1] for read in cells)


def _rises(table: TableRows, name: str) -> bool:
    steps = np.diff(_numbers(table, name))
    return len(steps) > 1 and bool((steps > 0).all())


def _is_index(table: TableRows, name: str) -> bool:
    """Whether a column numbers the rows, as its name says or as it counts up in first place."""
    if _has_unit(table, name) or is_time(name):
        return False
    if _named(_INDEX, name) or name != table.layout.header[0]:
        return _named(_INDEX, name)
    steps = np.diff(_numbers(table, name))
    counts_up = len(steps) > 1 and (steps == 1).mean() > 0.5
    return bool(counts_up or (_named("n", name) and (steps >= 0).all()))


def _is_stamp(table: TableRows, name: str) -> bool:
    return _named(_STAMP, name) or (_named(_STAMP_IF_RISING, name) and _rises(table, name))


def _time_columns(table: TableRows, header: Sequence[str], unit_given: bool) -> list[str]:
    """The columns to read when the user names none."""
    layout, error = table.layout, table.source.error
    texts = [name for name, is_one in zip(layout.header, layout.numeric, strict=True) if not is_one]
    numeric = [name for name in header if name not in texts or header_unit(name)]
    if len(header) == 1:
        return numeric
    if not layout.has_header:
        if len(layout.rows) == 1 and len(numeric) >= 4:
            raise error("holds a single row of numbers; put each sample on its own line")
        varying = [set(cells) for name in texts if len(set(cells := _cells(table, name))) > 1]
        if len(numeric) > 1 or not all(all(map(_DATE.fullmatch, cells)) for cells in varying):
            raise error(f"no header says what its {len(header)} columns hold; add one, or {_PICK}")
        return numeric
    for name in texts:
        labelled = list(filter(_LABELLED.fullmatch, _cells(table, name)))
        if 2 * len(labelled) > len(layout.rows):
            raise error(f'cells like "{labelled[0][:40]}" are those of a report; {_PICK}')
    names = [name for name in numeric if header_unit(name) or not _named(_GROUP, name)]
    stamps = [name for name in names if _is_stamp(table, name)]
    rest = [name for name in names if name not in stamps and not _is_index(table, name)]
    if timed := [name for name in rest if is_time(name) or _has_unit(table, name)]:
        return timed
    if timed := [name for name in rest if {"cycles", "ticks"} & set(words(name))]:
        return timed
    if len(rest) == 1 and _named("values?|0", rest[0]):  # pandas heads a nameless column "0"
        return rest
    if len(stamps) == 1 and all(_named(_COUNT, name) for name in rest):
        return stamps  # the bins of a histogram, or samples that happen to rise
    return numeric if unit_given and _are_alike(header) else []


def _are_alike(names: Sequence[str]) -> bool:
    """Whether columns are named alike but for a number, like run1 and run2."""
    return len({re.sub("[0-9]", "", name) for name in names}) == 1


def _count_columns(table: TableRows, times: Sequence[str], groups: Sequence[str]) -> list[str]:
    """The columns that say how often each time came; none in a table of samples."""
    layout = table.layout
    others = [n for n, numeric in zip(layout.header, layout.numeric, strict=True) if numeric]
    others = [n for n in others if n not in (*times, *groups)]
    numbering = [n for n in others if _is_index(table, n) or _is_stamp(table, n)]
    others = [n for n in others if not (n in numbering or is_time(n) or _has_unit(table, n))]
    counts = [n for n in others if _named(_COUNT, n)]
    if not others or not times:
        return []
    rows = list(zip(*(_cells(table, name) for name in (times[0], *groups)), strict=False))
    distinct = len(set(rows)) == len(rows)
    leading_n = _named("n", layout.header[0])  # as often an index as a count
    if _are_alike(counts) and distinct and len(times) == 1 and not (numbering or leading_n):
        steps = np.diff(_numbers(table, counts[0]))
        if len(steps) < 3 or not (steps == 1).all():
            return counts
    steps = np.diff(_numbers(table, times[0]))
    is_sorted = len(steps) > 1 and ((steps > 0).all() or (steps < 0).all())
    weights = counts or [n for n in others if is_sorted or (_named(_WEIGHT, n) and not numbering)]
    if weights and (distinct or not numbering):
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
    if by is None:  # a load or a CPU with decimals is a reading, not a label
        by = [n for n in first if re.fullmatch(_GROUP, n.casefold()) and n not in columns]
        by = [n for n in by if not (_numbers(table, n) % 1).any()]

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
            source.skip("cells without a number", int(np.isnan(times).sum()))
            for column in weights or [name]:
                label = column if len(weights) > 1 else name
                how_often = table.numbers(chunk, first.index(column), 1) if weights else None
                if how_often is not None:
                    source.skip("cells without a number", int(np.isnan(how_often).sum()))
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
    if not columns and (rest := [n for n in seen if n not in used and not _is_index(table, n)]):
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
