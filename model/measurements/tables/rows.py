"""Streams a table's rows in chunks: through NumPy where a block is clean, else line by line."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from hyperlag.model.base.distributions import Floats
from hyperlag.model.measurements.source import TextSource, strip_console
from hyperlag.model.measurements.tables.cells import (
    UNIT_REMEDY,
    Decimal,
    find_decimal,
    is_ambiguous,
    is_number,
    read_cell,
)
from hyperlag.model.measurements.tables.layout import (
    COLUMNS,
    WHITESPACE,
    TableLayout,
    find_layout,
    is_comment,
    is_rule,
    name_columns,
    read_header,
    split,
    split_lines,
)

Column = Floats | Sequence[str]

HEAD_LINES = 500
CUT = "cut last line"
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
    """A row that cannot be read may be the worst, so it is refused unless `skip_unreadable`."""

    def __init__(
        self,
        source: TextSource,
        layout: TableLayout,
        decimal: Decimal | None,
        skip_unreadable: bool,
    ) -> None:
        self.source, self.layout, self._skip_unreadable = source, layout, skip_unreadable
        self._header, self._numeric = layout.header, layout.numeric
        self._between: list[str] = []
        """The lines since the last row: a footer, or the head of another block of rows."""
        self._ended: set[str] = set()
        """Columns with an empty cell, which may only be their end."""
        columns = list(compress(layout.columns.values(), layout.numeric))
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
                self.source.skip(CUT)
                lines.pop()
            if chunk := self._read_clean(lines, block):
                yield chunk
            else:
                yield from self._read_untidy(lines)
        for line in self._between:  # only a total or a sentence passes for a footer
            first = split(line, self.layout.delimiter)[0].split(" ")[0]
            if is_number(first) or not (
                is_rule(line) or _TOTAL.match(first) or line.count(" ") > 1
            ):
                self.unreadable(line)

    def unreadable(self, text: str, problem: str = "cannot be read") -> float:
        if not self._skip_unreadable:
            raise self.source.error(
                f'no row may be left out, and "{text.strip()[:60]}" {problem}; mend it, or add '
                "--skip-unreadable if it cannot hide a long time"
            )
        self.source.skip("unreadable rows or cells")
        return np.nan

    def numbers(self, chunk: Chunk, place: int, scale: float | None) -> Floats:
        """A column times `scale`, or times each cell's own unit; NaN where there is no number."""
        column, name = chunk.columns[place], chunk.header[place]
        if isinstance(column, np.ndarray) and scale and name not in self._ended:
            with np.errstate(over="ignore"):
                return column * scale
        return np.array([self.number(cell, name, scale) for cell in chunk.texts(place)], float)

    def number(self, cell: str, name: str, scale: float | None) -> float:
        if not cell:
            self._ended.add(name)
            return np.nan
        if name in self._ended:
            self._ended.remove(name)
            self.unreadable(name, f'has an empty cell above "{cell}"')
        if scale and len(cell) < 20 and cell.isascii() and cell.isdigit():
            return int(cell) * scale
        if self._decimal is None and is_ambiguous(cell, ","):
            raise self.source.error(f'column "{name}": the comma in "{cell}" {_AMBIGUOUS}')
        if (read := read_cell(cell, self._decimal or "point")) is None:
            return self.unreadable(cell, f'in column "{name}" (see --column) is no number')
        if (scale := read[1] or scale) is None:
            raise self.source.error(f'column "{name}" states no unit; {UNIT_REMEDY}')
        return read[0] * scale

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
        if self._between or '"' in block or not any(map(str.strip, lines)):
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
        finite = all(np.isfinite(one).all() for one in columns if isinstance(one, np.ndarray))
        if not finite or _TOTAL.fullmatch(str(columns[0][-1])):
            return None
        self.source.skip("empty rows", len(lines) - len(rows))
        return Chunk(self._header, columns)

    def _read_untidy(self, lines: list[str]) -> Iterator[Chunk]:
        delimiter, rows = self.layout.delimiter, list[list[str]]()
        for line in lines:
            cells = split(line, delimiter)
            if not cells:
                self.source.skip("empty rows")
                continue
            is_row = any(map(is_number, cells)) and not _TOTAL.fullmatch(cells[0])
            if is_row and (names := self._next_header(cells)):
                yield from self._gather(rows)
                rows, self._between = [], []
                self._header, self._numeric = names, tuple(map(is_number, cells))
            missing = len(self._header) - len(cells)
            if is_row and (not missing or (missing > 0 and delimiter != WHITESPACE)):
                for text in self._between:
                    if not is_rule(text):
                        self.unreadable(text)
                self._between = []
                rows.append(cells + [""] * missing)
            else:
                self.source.skip("lines of text")
                if len(self._between) > HEAD_LINES:
                    self.unreadable(self._between.pop(0))
                if not is_comment(line) and not set(cells) <= set(self._header):
                    self._between.append(line)
        yield from self._gather(rows)

    def _next_header(self, cells: list[str]) -> tuple[str, ...] | None:
        """The header of a new block of rows: it follows a rule or repeats a name."""
        texts = [line for line in self._between if not is_rule(line)]
        if not texts or not 1 < len(cells) <= COLUMNS:
            return None
        names = read_header(texts[-1], self.layout.delimiter, len(cells))
        if not names or len(names) != len(cells) or any(map(is_number, names)):
            return None
        if texts == self._between and not set(names) & set(self._header):
            return None
        self.source.skipped["lines of text"] -= 1
        return name_columns(names, len(cells))

    def _gather(self, rows: list[list[str]]) -> Iterator[Chunk]:
        if rows:
            yield Chunk(self._header, list(zip(*rows, strict=True)))


def open_table(
    source: TextSource, decimal: Decimal | None = None, skip_unreadable: bool = False
) -> TableRows | None:
    """None if the file holds no table of numbers."""
    if re.match(r"[\s\[]*\{", source.head):  # indented JSON has rows of a sort
        return None
    lines = split_lines(strip_console(source.head[:_HEAD_CHARACTERS])[0])[:HEAD_LINES]
    try:
        layout = find_layout(lines, decimal)
    except ValueError as error:
        raise source.error(str(error)) from None
    return TableRows(source, layout, decimal, skip_unreadable) if layout else None
