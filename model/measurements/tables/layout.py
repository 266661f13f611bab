"""Finds a table's delimiter, header and first row among titles, prompts and rules."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from hyperlag.model.measurements.tables.cells import (
    MISSING,
    Decimal,
    header_unit,
    is_number,
    is_time,
    unit_word,
)

WHITESPACE, NO_DELIMITER = " ", ""
COLUMNS = 4096

_RULE = re.compile(r"[\s#|+:]*[-=_*]{3}[-=_*\s|+:]*")
_PROMPT = re.compile(r"\S{0,60}@\S{1,80}[#$]|\[\S+@[^\]]*\][#$]|\$( |$)|\S{1,20}> |PS |~ ?[#$]")
_DAMAGED = re.compile(r"-+|n/?a|nan|-?inf|null|#?\S+[!?]|(?:[<>~]|about) ?[0-9.,]+", re.IGNORECASE)
_QUOTED = re.compile(r'(?<![^,;\t\n])"(?:[^"]|""){0,2000}+"(?![^,;\t\n])')
_LOOSE_UNIT = re.compile(r"(?<=[0-9]) (?=[nuµμm]?s(?:ec)?(?!\S))", re.IGNORECASE)


@dataclass(frozen=True)
class TableLayout:
    delimiter: str
    header: tuple[str, ...]
    """Columns without a name are called by their position, from 1."""
    has_header: bool
    numeric: tuple[bool, ...]
    start: int
    """The index of the first line below the header."""
    titles: tuple[str, ...]
    """The lines above the header."""
    rows: tuple[list[str], ...]
    """The first rows."""


def is_rule(line: str) -> bool:
    return bool(_RULE.fullmatch(line[:2000]))


def is_remark(line: str) -> bool:
    """Whether a line is a rule, a prompt or a comment, and so never a row."""
    return is_rule(line) or bool(_PROMPT.match(line.strip())) or line.startswith(("# ", "//"))


def _is_figure(cell: str) -> bool:
    """A number, or what a tool or a spreadsheet writes in place of one."""
    return is_number(cell) or bool(_DAMAGED.fullmatch(cell))


def split_lines(text: str) -> list[str]:
    """The whole lines of a text. A line break inside a quoted cell becomes a space."""
    if '"' in text:
        text = _QUOTED.sub(lambda match: match[0].replace("\n", " "), text)
    return text.split("\n")[:-1]


def split(line: str, delimiter: str) -> list[str]:
    """A line's cells, without padding, quotes and empty cells at its end."""
    if delimiter == NO_DELIMITER:
        cells = [line.strip().rstrip(",;\t").strip('"')]
    elif delimiter == WHITESPACE:
        return [cell.strip('"') for cell in _LOOSE_UNIT.sub("", line).split()]
    else:
        line = line.strip().removeprefix("|") if delimiter == "|" else line
        cells = line.split(delimiter)
        if '"' in line and len(line) < csv.field_size_limit():
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def read_header(line: str, delimiter: str, width: int) -> list[str] | None:
    """The names in `line`, if it can head rows of `width` cells."""
    if _PROMPT.match(line.strip()):
        return None
    line = re.sub(r"^ *(?:#+|//|%) *(?=[^\t,;|])", "", line)
    readings = [split(line, delimiter)]
    if delimiter == WHITESPACE and len(line) < 10_000:
        readings += [re.split(r"\s+(?![\s(\[])", line.strip()), re.split(r"\s\s+", line.strip())]
    for names in readings:
        # Last columns that are mostly empty make the header wider than the usual row.
        fits = len(names) == width or (delimiter.strip(" ") and len(names) > width)
        if delimiter == WHITESPACE and any(is_number(n) or n.endswith(":") for n in names[1:]):
            continue  # a sentence that happens to have as many words
        if fits and not all(_is_figure(name) or name in ("", "#") for name in names):
            return names
    return None


def _is_row(cells: list[str], numeric: Sequence[bool], delimiter: str) -> bool:
    if delimiter == WHITESPACE and len(cells) != len(numeric):
        return False
    wanted = [cell for cell, is_numeric in zip(cells, numeric, strict=False) if is_numeric]
    numbers = sum(map(is_number, wanted))
    missing = sum(cell.casefold() in MISSING for cell in wanted)
    return 2 * numbers >= sum(numeric) and numbers + missing == len(wanted)


def _counts_positions(cells: list[str]) -> bool:
    """Whether cells only count up from 0 or 1."""
    numberings = ([str(first + place) for place in range(len(cells))] for first in (0, 1))
    return len(cells) >= 4 and cells in numberings


def _find_header(above: list[str], delimiter: str, width: int) -> tuple[list[str], int]:
    """The header among the last lines above the first clean row, and its index.

    The nearest line is not always it: rows with a damaged cell may lie between.
    """
    places = [i for i, line in enumerate(above) if split(line, delimiter) and not is_rule(line)]
    found = {i: names for i in places[-6:] if (names := read_header(above[i], delimiter, width))}
    if not found:
        return [], len(above)

    def merit(place: int) -> tuple[bool, bool, int]:
        names = found[place]
        is_row = any(map(_is_figure, names))
        return not (is_row or _units(names)), any(map(header_unit, names)), place

    place = max(found, key=merit)
    names, below = found[place], split("".join(above[place + 1 : place + 2]), delimiter)
    if (units := _units(below)) and (delimiter != WHITESPACE or len(units) == width):
        pairs = zip(names, units + [""] * len(names), strict=False)
        names = [f"{name} ({unit})" if unit_word(unit) else name for name, unit in pairs]
    elif any(cell[0] in "([" and unit_word(cell[1:-1]) for cell in below if cell):
        return [], len(above)  # units that cannot be matched to the names above them
    return names, place


def _units(cells: list[str]) -> list[str]:
    """The cells of a row of units, or nothing if it is none."""
    units = [cell.strip("()[]") for cell in cells]
    return units if any(map(unit_word, units)) and all(len(u) <= 6 for u in units) else []


def name_columns(names: Sequence[str], width: int) -> tuple[str, ...]:
    """A distinct name for each column."""
    header: dict[str, None] = {}
    for place, name in enumerate([*names, *[""] * (width - len(names))], 1):
        name = name[:200] or str(place)
        header[f"{name} #{place}" if name in header else name] = None
    return tuple(header)


def _try_delimiter(lines: list[str], delimiter: str) -> TableLayout | None:
    table = [split(line, delimiter) for line in lines]
    shapes = Counter(tuple(map(is_number, cells)) for cells in table if len(cells) <= COLUMNS)
    usual = [shape for shape in shapes if any(shape) and (len(shape) > 1) == bool(delimiter)]
    if not usual:
        return None
    numeric = max(usual, key=lambda shape: (shapes[shape], sum(shape)))
    start = next(i for i, cells in enumerate(table) if _is_row(cells, numeric, delimiter))
    if delimiter == WHITESPACE:  # an earlier block may have other columns than the usual one
        for place, cells in enumerate(table[1:start], 1):
            headed = len(cells) > 1 and read_header(lines[place - 1], delimiter, len(cells))
            if headed and all(map(is_number, cells)):
                start, numeric = place, (True,) * len(cells)
                break
    names, place = _find_header(lines[:start], delimiter, len(numeric))
    ending = lines[start].rstrip(" ")[-1:]
    if delimiter == NO_DELIMITER and ending in ",;\t" and ending in "".join(names):
        return None  # a wider table, whose other columns are empty
    # pandas heads a column without a name like this.
    if not names and (_counts_positions(table[start]) or table[start] == ["", "0"]):
        names, start = table[start], start + 1
    while not names and place and table[place - 1] and all(map(_is_figure, table[place - 1])):
        place -= 1  # a damaged first row is no title
    titles = [line for line in lines[:place] if split(line, delimiter) and not is_rule(line)]
    header = name_columns(names, len(numeric))
    rows = [cells for cells in table[start:] if _is_row(cells, numeric, delimiter)]
    rows = [(cells + [""] * len(header))[: len(header)] for cells in rows]
    alike = sum(count for shape, count in shapes.items() if len(shape) > 1 and all(shape))
    if not rows or 2 * max(len(rows), alike) < sum(map(bool, table[start:])):
        return None
    numeric = tuple(
        2 * sum(map(is_number, column)) > sum(cell.casefold() not in MISSING for cell in column)
        for column in zip(*rows, strict=True)
    )
    start = place + bool(names)
    return TableLayout(delimiter, header, bool(names), numeric, start, tuple(titles), tuple(rows))


def find_layout(lines: list[str], decimal: Decimal | None) -> TableLayout | None:
    """The likeliest reading of a file's first lines; ValueError if two are equally likely."""
    delimiters = [mark for mark in "\t;|," if any(mark in line for line in lines)]
    tried = {mark: _try_delimiter(lines, mark) for mark in (*delimiters, NO_DELIMITER, WHITESPACE)}
    layouts = {mark: layout for mark, layout in tried.items() if layout}
    if "," in layouts and NO_DELIMITER in layouts:
        del layouts["," if _is_one_column(layouts[","], layouts[NO_DELIMITER], decimal) else ""]
    if not layouts:
        return None
    most = max(len(layout.rows) for layout in layouts.values())

    def merit(layout: TableLayout) -> tuple[bool, bool, float]:
        share = sum(layout.numeric) / len(layout.numeric)
        explicit = layout.has_header and layout.delimiter not in (WHITESPACE, NO_DELIMITER)
        return len(layout.rows) >= 0.6 * most, explicit, share

    return max(layouts.values(), key=merit)


def _is_one_column(two: TableLayout, one: TableLayout, decimal: Decimal | None) -> bool:
    """Whether lines like "1,25" hold one number or two."""
    # "latency, us" may be one column's name.
    if two.has_header and not (is_time(two.header[0]) and unit_word(two.header[-1].strip("()[]"))):
        return False
    without_comma = sum("," not in row[0] for row in one.rows) > 1
    if decimal:
        return decimal == "comma" or without_comma
    if len(one.rows) < 0.9 * len(two.rows):
        return False
    numbered = _counts_positions([row[0] for row in two.rows[:50]])
    if without_comma or (one.has_header and not two.has_header and not numbered):
        return True
    example = next((row[0] for row in one.rows if "," in row[0]), "1,5")
    raise ValueError(
        f'"{example}" could be one number or two columns; add a header line, or '
        "--decimal comma for one number, or --decimal point and --column for two columns"
    )
