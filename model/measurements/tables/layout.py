"""Finds a table's delimiter, header and first row among titles, prompts and rules."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, zip_longest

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
_PROMPT = re.compile(
    r"\S{0,60}@\S{1,80}[#$]|\[\S+@[^\]]*\][#$]|\$( |$)|\S{1,20}> |PS |~ ?[#$]|```|\^C"
)
_DAMAGED = re.compile(
    r"-?inf(inity)?|timed? ?out|#?\S+[!?]|(?:[<>~]|about) ?[0-9.,]+", re.IGNORECASE
)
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

    @cached_property
    def columns(self) -> dict[str, tuple[str, ...]]:
        return dict(zip(self.header, zip(*self.rows, strict=True), strict=True))


def is_rule(line: str) -> bool:
    return bool(_RULE.fullmatch(line[:2000]))


def is_comment(line: str) -> bool:
    """A shell's prompt, a Markdown fence and a program's last word count as one."""
    closes = line.strip(" .!").casefold() in ("done", "end", "finished")
    return closes or bool(_PROMPT.match(line.strip())) or line.startswith(("# ", "//"))


def _is_figure(cell: str) -> bool:
    """A number, or what a tool or a spreadsheet writes in place of one."""
    return is_number(cell) or cell.casefold() in MISSING or bool(_DAMAGED.fullmatch(cell))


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
        if fits and not all(_is_figure(name) or name == "#" for name in names):
            return names
    return None


def _units(line: str, delimiter: str) -> list[str]:
    """The cells of a row of units, or nothing if it is none."""
    units = [cell.strip("()[]") for cell in split(line, delimiter)]
    is_row = any(map(unit_word, units)) or set(units) - {""} == {"-"}
    return units if is_row and not any(len(u) > 6 or is_number(u) for u in units) else []


def _find_header(lines: list[str], first: int, delimiter: str, width: int) -> tuple[list[str], int]:
    """The names among the last lines above the first row, and the index of the line below them.

    The nearest line is not always it: units, a comment or a damaged row may lie between.
    """
    above = lines[:first]
    places = [i for i, line in enumerate(above) if split(line, delimiter) and not is_rule(line)]
    found = {i: names for i in places[-6:] if (names := read_header(above[i], delimiter, width))}
    if not found:
        return [], first

    def merit(place: int) -> tuple[bool, bool, int]:
        is_row = any(map(is_number, found[place])) or _units(above[place], delimiter)
        return (
            not is_row,
            any(header_unit(n) or is_time(n) or n == "value" for n in found[place]),
            place,
        )

    place = max(found, key=merit)
    units = _units(lines[place + 1], delimiter)
    if not units or (delimiter == WHITESPACE and len(units) != width):
        return found[place], place + 1
    pairs = zip_longest(found[place], units[: len(found[place])], fillvalue="")
    return [f"{name} ({unit})" if unit_word(unit) else name for name, unit in pairs], place + 2


def name_columns(names: Sequence[str], width: int) -> tuple[str, ...]:
    """A distinct name for each column."""
    header: dict[str, None] = {}
    for place, name in enumerate([*names, *[""] * (width - len(names))], 1):
        name = name[:200] or str(place)
        header[f"{name} #{place}" if name in header else name] = None
    return tuple(header)


def _try_delimiter(lines: list[str], delimiter: str) -> TableLayout | None:
    """The table that this delimiter gives, if most lines from its first row on are rows."""
    table = [split(line, delimiter) for line in lines]
    shapes = [tuple(map(is_number, cells)) if len(cells) <= COLUMNS else () for cells in table]
    usual = Counter(shape for shape in shapes if any(shape) and (len(shape) > 1) == bool(delimiter))
    if not usual:
        return None
    shape = max(usual, key=lambda shape: (usual[shape], sum(shape)))
    if all(shape) and delimiter == WHITESPACE:  # blocks of rows may differ in their columns
        shape = next(shape for shape in usual if all(shape))
    first = shapes.index(shape)
    # Rows that are damaged or incomplete are rows all the same, and no titles.
    while (
        first and (cells := list(compress(table[first - 1], shape))) and all(map(_is_figure, cells))
    ):
        first -= 1
    if 2 * sum(other in usual for other in shapes[first:]) < sum(map(bool, table[first:])):
        return None
    names, start = _find_header(lines, first, delimiter, len(shape))
    ending = lines[first].rstrip(" ")[-1:]
    if delimiter == NO_DELIMITER and ending in ",;\t" and ending in "".join(names):
        return None  # a wider table, whose other columns are empty
    numbering = [str(place) for place in range(len(shape) + 1)]
    if not names and len(shape) >= 4 and table[first] in (numbering[:-1], numbering[1:]):
        names, start = table[first], first + 1
    elif not names and table[first] == ["", "0"]:  # as pandas heads a column without a name
        names, start = ["index", "value"], first + 1
    header = name_columns(names, len(shape))
    rows = [cells + [""] * (len(header) - len(cells)) for cells in table[max(start, first) :]]
    rows = [cells for cells in rows if len(cells) == len(header) and any(map(is_number, cells))]
    if not rows:
        return None
    numeric = tuple(
        2 * sum(map(is_number, column)) > sum(cell.casefold() not in MISSING for cell in column)
        for column in zip(*rows, strict=True)
    )
    titles = [x for x in lines[: start - bool(names)] if split(x, delimiter) and not is_rule(x)]
    return TableLayout(delimiter, header, bool(names), numeric, start, tuple(titles), tuple(rows))


def find_layout(lines: list[str], decimal: Decimal | None) -> TableLayout | None:
    """By the first delimiter that gives a table; ValueError if a comma could be either mark."""
    for delimiter in "\t;|":
        if any(delimiter in line for line in lines) and (found := _try_delimiter(lines, delimiter)):
            return found
    commas, single, spaced = (_try_delimiter(lines, d) for d in (",", NO_DELIMITER, WHITESPACE))
    if commas and commas.has_header:
        first, last = commas.header[0], commas.header[-1].strip("()[]")
        if not (single and is_time(first) and unit_word(last)):  # "latency, us" may be one name
            return commas
    if not (commas and single):
        return single or (spaced if spaced and spaced.has_header else commas or spaced)
    name, example = single.header[0], ",".join(commas.rows[0])
    is_plain = "," not in name and (is_time(name) or header_unit(name))
    if decimal == "comma" or sum("," not in row[0] for row in single.rows) > 1:
        return single
    if not (decimal or is_plain):
        raise ValueError(
            f'"{example}" could be one number or two columns; add a header line, or '
            "--decimal comma for one number, or --decimal point and --column for two columns"
        )
    return commas if decimal else single
