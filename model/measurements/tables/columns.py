"""Picks a table's columns of times, and tallies them by group."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from hyperlag.model.base.description import Conditions, parse_condition
from hyperlag.model.base.errors import suggest
from hyperlag.model.measurements.tables.cells import (
    header_unit,
    is_time,
    read_cell,
    unit_word,
    words,
)
from hyperlag.model.measurements.tables.layout import BEYOND_CHANCE
from hyperlag.model.measurements.tables.rows import Chunk, Floats, TableRows
from hyperlag.model.measurements.tables.tally import Tallies, Tally

GROUPS = frozenset(
    [
        "benchmark",
        "task",
        "test",
        "thread",
        "core",
        "cpu",
        "vcpu",
        "vm",
        "scenario",
        "platform",
        "hypervisor",
        "config",
        "stress",
        "load",
        "aggressors",
        "pixels",
        "reason",
    ]
)
"""Rows that differ in a column of one of these names are never pooled unasked."""
_PLACES = ("thread", "core", "cpu", "vcpu")
"""These tell where a sample was taken, which is no condition."""
_INDEXES = frozenset(
    [
        "i",
        "n",
        "no",
        "nr",
        "id",
        "idx",
        "index",
        "iter",
        "iteration",
        "sample",
        "seq",
        "run",
        "row",
        "frame",
        "job",
    ]
)
_STAMPS = frozenset(
    ["t", "time", "timestamp", "stamp", "ts", "date", "start", "end", "begin", "epoch"]
)
_COUNTS = frozenset(["count", "counts", "frequency", "freq", "occurrences", "hits", "samples"])
_COUNTS_BESIDE_TIMES = re.compile(rf"n|(?:{'|'.join(_PLACES)}|t) ?[0-9]+")
_TITLE_UNIT = re.compile(r"(?:\bunits?\b[\s:=,;]*(?:is |are )?|\bin |[(\[])([^\W\d_]+)", re.I)


@dataclass(frozen=True)
class Tallied:
    column: str
    tally: Tally
    conditions: Conditions = field(default_factory=dict)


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


def _first_values(table: TableRows, name: str) -> list[tuple[float, int | None]]:
    if name not in table.layout.header:
        return []
    place = table.layout.header.index(name)
    return [read for row in table.layout.rows if (read := read_cell(row[place], "point"))]


def _rises(table: TableRows, name: str, step: int | None = None) -> bool:
    values = [number for number, _ in _first_values(table, name)]
    steps = [after - before for before, after in pairwise(values)]
    return len(steps) >= 2 and all(size == step if step else size > 0 for size in steps)


def _is_stamp(table: TableRows, name: str) -> bool:
    """Whether a column tells when each sample was taken. One named as a span never does."""
    named = set(bare_words(name)) <= _STAMPS
    long = len(table.layout.rows) >= BEYOND_CHANCE
    return (named or (long and not _is_span(name))) and _rises(table, name)


def _is_span(name: str) -> bool:
    return is_time(name) and not set(bare_words(name)) & {*_STAMPS, "elapsed"}


def time_columns(table: TableRows, header: Sequence[str], unit_given: bool) -> list[str]:
    """The columns to read when the user names none."""
    numeric = dict(zip(table.layout.header, table.layout.numeric, strict=True))
    names = [name for name in header if numeric.get(name, True) or header_unit(name)]
    if len(names) == 1:
        return names
    names = [name for name in names if " ".join(words(name)) not in GROUPS | _INDEXES]
    if (bins := _histogram(table)[0]) and bins in names:
        return [bins]
    names = [name for name in names if not _is_stamp(table, name)] or names
    stated = [n for n in names if header_unit(n) or any(u for _, u in _first_values(table, n))]
    if stated and not unit_given:
        return stated
    if likely := [name for name in names if name in stated or is_time(name)]:
        return likely
    if counted := [name for name in names if {"cycles", "ticks"} & set(words(name))]:
        return counted
    if tuple(header) != table.layout.header:
        return []
    return [name for name in names if not _rises(table, name, 1)] or names


def _histogram(table: TableRows) -> tuple[str | None, list[str]]:
    """If the table holds rising times and how often each came: that column, and the counts'."""
    header = table.layout.header
    rising = [n for n in header if (n == header[0] or _is_span(n)) and _rises(table, n)]
    for bins in sorted(rising, key=_is_span, reverse=True):
        spelled = {name: " ".join(words(name)) for name in header if name != bins}
        counts = [name for name, text in spelled.items() if text in _COUNTS][:1]
        if not counts and _is_span(bins):
            counts = [n for n, text in spelled.items() if _COUNTS_BESIDE_TIMES.fullmatch(text)]
        # An index with rows missing still rises.
        counts = [n for n in counts if not _rises(table, n, None if spelled[n] == "n" else 1)]
        if counts := [name for name in counts if _is_whole(table, name)]:
            return bins, counts
    return None, []


def _is_whole(table: TableRows, name: str) -> bool:
    return all(number.is_integer() for number, _ in _first_values(table, name))


def _refuse_unclear_shapes(table: TableRows) -> None:
    """Without a header, two shapes would be read as samples and give wrong figures."""
    layout = table.layout
    if layout.has_header:
        return
    if len(layout.rows) == 1 and sum(layout.numeric) >= 4:
        raise table.source.error("holds a single row of numbers; put each sample on its own line")
    last = [number for number, _ in _first_values(table, layout.header[-1])]
    if len(last) >= BEYOND_CHANCE and 2 * last.count(0) > len(last) and _rises(table, "1", 1):
        raise table.source.error(
            'could be a histogram or numbered samples; add a header like "latency_us count", '
            "or pick the samples by --column"
        )


def _group_columns(table: TableRows, by: Sequence[str] | None, read: Sequence[str]) -> list[str]:
    header = table.layout.header
    if by is None:
        names = [name for name in header if name.casefold() in GROUPS and name not in read]
        # A load or a CPU with decimals is a reading, not a label.
        return [n for n in names if _is_whole(table, n)]
    found = []
    for wanted in by:
        if (name := find_column(wanted, header)) is None:
            raise table.source.error(f'no column "{wanted}" to group by; {suggest(wanted, header)}')
        found.append(name)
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
    scales = {text: unit_word(text) or scale or np.nan for text in set(texts)}
    per_row: Floats = np.array([scales[text] for text in texts])
    return table.numbers(chunk, place, 1) * per_row


def tally_columns(
    table: TableRows, columns: Sequence[str], unit: float | None, by: Sequence[str] | None = None
) -> dict[str, Tallied]:
    """One tally for each of `columns`, or else each column of times, and each group of rows."""
    source, tallies = table.source, Tallies(table.source)
    columns = [find_column(name, table.layout.header) or name for name in columns]
    groups, (bins, weights) = _group_columns(table, by, columns), _histogram(table)
    if not columns:
        _refuse_unclear_shapes(table)
    found: dict[tuple[str, tuple[str, ...]], Tally] = {}
    chosen: dict[tuple[str, ...], list[str]] = {}
    for chunk in table.chunks():
        if chunk.header not in chosen:
            if len(chosen) >= 100:
                raise source.error("holds more than 100 different headers; split the file")
            named = [name for wanted in columns if (name := find_name(wanted, chunk.header))]
            automatic = [] if columns else time_columns(table, chunk.header, unit is not None)
            chosen[chunk.header] = named or automatic
        members = list(_groups(chunk, groups))
        for name in chosen[chunk.header]:
            times = read_times(table, chunk, name, unit)
            counted = [n for n in weights if n in chunk.header and name == bins]
            for key, rows in members:
                known = ~np.isnan(times[rows])
                source.skip("cells without a number", int((~known).sum()))
                for column in counted or [name]:
                    label = column if len(counted) > 1 else name
                    tally = found[label, key] = tallies["/".join((*key, label))]
                    if counted:
                        counts = table.numbers(chunk, chunk.header.index(column), 1)
                        tally.add_bins(times[rows][known], np.nan_to_num(counts[rows][known]))
                    else:
                        tally.extend(times[rows][known])
    seen = list(dict.fromkeys(name for header in chosen for name in header))
    if not found:
        problem = (
            f'no column "{columns[0]}"' if columns else "no column of times; pick one by --column"
        )
        raise source.error(f"{problem}; {suggest(''.join(columns[:1]), seen)}")
    read = {name for names in chosen.values() for name in names}
    others = [
        n for n in seen if n not in {*read, *groups, *weights} and n.casefold() not in _INDEXES
    ]
    if others and not columns:
        source.note(f"columns not read: {', '.join(others[:12])}{', ...' * (len(others) > 12)}")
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
        conditions = {"_".join(words(n)): parse_condition(cell) for n, cell in cells.items()}
        conditions = {n: value for n, value in conditions.items() if n not in _PLACES}
        named[name] = Tallied(column, tally, conditions)
    return named
