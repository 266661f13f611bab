"""Streams a table's rows in chunks: through NumPy where a block is clean, else line by line."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hyperlag.model.base.distributions import Floats
from hyperlag.model.measurements.source import TextSource, strip_console
from hyperlag.model.measurements.tables.cells import (
    MISSING,
    UNIT_REMEDY,
    Decimal,
    find_decimal,
    is_ambiguous,
    is_number,
    read_cell,
)
from hyperlag.model.measurements.tables.layout import (
    COLUMNS,
    NO_DELIMITER,
    WHITESPACE,
    TableLayout,
    find_layout,
    is_remark,
    is_rule,
    name_columns,
    read_header,
    split,
    split_lines,
)

Column = Floats | Sequence[str]

HEAD_LINES = 500
_HEAD_CHARACTERS = 200_000
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?|average:?|avg:?|mean:?|max:?|min:?", re.IGNORECASE)
_AMBIGUOUS = "could mark decimals or thousands; add --decimal comma or --decimal point"


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows under one header."""

    header: tuple[str, ...]
    columns: Sequence[Column]

    def texts(self, place: int) -> Sequence[str]:
        column = self.columns[place]
        if isinstance(column, np.ndarray):
            return [f"{number:.15g}" for number in column.tolist()]
        return column


class TableRows:
    """What cannot be read is counted and left out or, if `strict`, refused."""

    def __init__(
        self, source: TextSource, layout: TableLayout, decimal: Decimal | None, strict: bool
    ) -> None:
        self.source, self.layout, self._strict = source, layout, strict
        self._footer = ""
        """A sentence or a row of totals, which is harmless unless a row follows it."""
        self._ended: set[str] = set()
        """Columns with an empty cell, which likewise may only be their end."""
        self._header, self._numeric = layout.header, layout.numeric
        self._dirty: set[str] = set()
        self._candidates: list[str] = []
        """The lines since the last row, one of which may head the next block."""
        columns = [c for c, n in zip(zip(*layout.rows), layout.numeric) if n]  # noqa: B905
        self._decimal = decimal or find_decimal(cell for column in columns for cell in column)
        if self._decimal is None and layout.delimiter == ";":
            # Where semicolons are usual, so is 1.234 for a thousand; beside 980 it is likely.
            for column in columns:
                points = [cell for cell in column if is_ambiguous(cell, ".")]
                if points and any(cell.isdigit() and len(cell) in (2, 3) for cell in column):
                    raise source.error(f'the point in "{points[0]}" {_AMBIGUOUS}')

    def chunks(self) -> Iterator[Chunk]:
        self.source.skip("title lines", len(self.layout.titles))
        start = self.layout.start
        for block in self.source.console_blocks():
            lines = split_lines(block)[start:]
            start = 0
            if lines and self.source.unfinished and self._is_cut(lines):
                self.source.skip("cut last line")
                self.unreadable(lines.pop(), "may be cut short; if it is whole, add a line end")
            if not (self._strict and self._footer) and (chunk := self._read_clean(lines, block)):
                yield chunk
            else:
                yield from self._read_untidy(lines)

    def unreadable(self, text: str, remedy: str = "cannot be read; mend it, or delete it") -> None:
        if self._strict:
            raise self.source.error(f'no row may be left out, and "{text.strip()[:60]}" {remedy}')

    def numbers(self, chunk: Chunk, place: int, scale: float | None) -> Floats:
        """A column times `scale`, or times each cell's own unit; NaN where there is no number."""
        column, name = chunk.columns[place], chunk.header[place]
        if self._strict:
            self._refuse_gaps(name, column)
        if not isinstance(column, np.ndarray):
            return np.array([self._number(cell, name, scale) for cell in column], dtype=float)
        for number in column[~np.isfinite(column)][:1]:
            self.unreadable(str(number))
        with np.errstate(over="ignore"):
            return np.where(np.isfinite(column), column, np.nan) * self._known(scale, name)

    def _refuse_gaps(self, name: str, column: Column) -> None:
        for cell in column[:1] if isinstance(column, np.ndarray) else column:
            if cell == "":
                self._ended.add(name)
            elif name in self._ended:
                self.unreadable(name, f'has an empty cell above "{cell}"; fill it, or delete it')

    def _known(self, scale: float | None, name: str) -> float:
        if scale is None:
            raise self.source.error(f'column "{name}" states no unit; {UNIT_REMEDY}')
        return scale

    def _number(self, cell: str, name: str, scale: float | None) -> float:
        if scale and len(cell) < 20 and cell.isascii() and cell.isdigit():
            return int(cell) * scale
        if self._decimal is None and is_ambiguous(cell, ","):
            raise self.source.error(f'column "{name}": the comma in "{cell}" {_AMBIGUOUS}')
        if (read := read_cell(cell, self._decimal or "point")) is None:
            if cell:
                self.unreadable(cell)
            if cell.casefold() not in MISSING and name not in self._dirty:
                self._dirty.add(name)
                self.source.note(
                    f'column "{name}" has cells that are no number, like "{cell[:40]}"'
                )
            return np.nan
        return read[0] * self._known(read[1] or scale, name)

    def _is_cut(self, lines: list[str]) -> bool:
        """A last line without a line end is whole, unless it is shorter than all before it."""
        last = split(lines[-1], self.layout.delimiter)
        rows = [split(line, self.layout.delimiter) for line in lines[-201:-1]]
        rows = [cells for cells in rows if len(cells) == len(self._header) and is_number(cells[-1])]
        if not rows or not last or len(last) > len(self._header):
            return False
        if len(last) < len(self._header):
            return any(map(is_number, last))
        return len(rows) >= 20 and len(last[-1]) < min(len(cells[-1]) for cells in rows)

    def _read_clean(self, lines: list[str], block: str) -> Chunk | None:
        delimiter = self.layout.delimiter
        if self._candidates or '"' in block or not any(map(str.strip, lines)):
            return None
        if self._decimal == "comma":
            if "." in block or delimiter == ",":
                return None
            lines = "\n".join(lines).replace(",", ".").split("\n")
        kinds = np.dtype([("", float if numeric else object) for numeric in self._numeric])
        try:
            rows = np.loadtxt(lines, kinds, None, delimiter.strip(" ") or None, ndmin=1)
        except ValueError:
            return None
        columns: list[Column] = [
            rows[name] if numeric else [cell.strip() for cell in rows[name]]
            for name, numeric in zip(kinds.names or (), self._numeric, strict=True)
        ]
        if not self._numeric[0] and _TOTAL.fullmatch(str(columns[0][-1])):
            return None
        self.source.skip("empty rows", len(lines) - len(rows))
        return Chunk(self._header, columns)

    def _read_untidy(self, lines: list[str]) -> Iterator[Chunk]:
        delimiter, rows = self.layout.delimiter, list[list[str]]()
        for line in lines:
            cells = split(line, delimiter)
            if not cells:
                self.source.skip("empty rows")
            elif not any(map(is_number, cells)):
                self.source.skip("lines of text")
                self._candidates = [*self._candidates[-1:], line]
                if not is_remark(line) and not set(cells) <= set(self._header):
                    self._footer = line
                    if len(line.split()) < 3 and not _TOTAL.match(line):
                        self.unreadable(line)
            elif _TOTAL.fullmatch(cells[0]):
                self.source.skip("rows of totals")
                self._footer = line
            else:
                if self._footer:
                    self.unreadable(self._footer)
                if names := self._next_header(cells):
                    yield from self._gather(rows)
                    rows = []
                    self._header, self._numeric = names, tuple(map(is_number, cells))
                if self._fits(cells):
                    rows.append(cells + [""] * (len(self._header) - len(cells)))
                else:
                    self.source.skip("lines that do not fit the columns")
                    if not is_remark(line):
                        self.unreadable(line, "does not fit the columns; mend it, or delete it")
        yield from self._gather(rows)

    def _fits(self, cells: list[str]) -> bool:
        if self.layout.delimiter in (WHITESPACE, NO_DELIMITER):
            return len(cells) == len(self._header)
        return len(cells) <= len(self._header)

    def _next_header(self, cells: list[str]) -> tuple[str, ...] | None:
        """The header of a new block of rows: it follows a rule or repeats a name."""
        lines, self._candidates = self._candidates, []
        texts = [line for line in lines if not is_rule(line)]
        if not texts or not 1 < len(cells) <= COLUMNS:
            return None
        names = read_header(texts[-1], self.layout.delimiter, len(cells))
        if not names or len(names) != len(cells):
            return None
        if len(texts) == len(lines) and not set(names) & set(self._header):
            return None
        self.source.skipped["lines of text"] -= 1
        return name_columns(names, len(cells))

    def _gather(self, rows: list[list[str]]) -> Iterator[Chunk]:
        if rows:
            yield Chunk(self._header, list(zip(*rows, strict=True)))


def open_table(
    source: TextSource, decimal: Decimal | None = None, strict: bool = False
) -> TableRows | None:
    """None if the file holds no table of numbers."""
    if re.match(r"[\s\[]*\{", source.head):  # indented JSON has rows of a sort
        return None
    lines = split_lines(strip_console(source.head[:_HEAD_CHARACTERS])[0])[:HEAD_LINES]
    try:
        layout = find_layout(lines, decimal)
    except ValueError as error:
        raise source.error(str(error)) from None
    return TableRows(source, layout, decimal, strict) if layout else None
