"""The one way from a result to a data frame, and to a few lines in a console or a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.serialization import plain

if TYPE_CHECKING:
    from pandas import DataFrame

Records = Mapping[str, object] | Iterable[object]
"""Dataclasses or dictionaries, by name or in order."""
_ROWS, _CELL, _WARNINGS = 8, 40, 3


@dataclass(frozen=True)
class Summary:
    headline: str
    rows: Sequence[Mapping[str, object]] = ()
    """Only the first few are shown, so sort any that have no order of their own."""
    warnings: Sequence[str] = ()


class Tabular:
    """A result. As a dataclass it needs `repr=False`, to keep the short representation."""

    def _tables(self) -> Mapping[str, Records]:
        """By name. The first is the default."""
        raise NotImplementedError

    def _summary(self) -> Summary:
        raise NotImplementedError

    def to_frame(self, table: str | None = None) -> "DataFrame":
        """One of its tables for pandas, by default the main one.

        Columns are the JSON keys, joined by dots, like "response_ns.p99". Times are nanoseconds.
        """
        tables = self._tables()
        if table is not None and table not in tables:
            kind = type(self).__name__
            raise InputError(f'{kind} has no table "{table}"; {suggest(table, tables)}')
        try:
            import pandas
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                "to_frame() needs pandas; install it with `pip install pandas`, or install "
                "hyperlag with its extra `pandas`",
                name="pandas",
            ) from error
        records = tables[table or next(iter(tables))]
        rows = records.values() if isinstance(records, Mapping) else records
        frame = pandas.json_normalize([plain(row) for row in rows])
        if isinstance(records, Mapping):
            frame.index = pandas.Index(list(records), name="name")
        # A record that is None in some rows leaves an empty column beside those of its fields.
        parents = {column.partition(".")[0] for column in frame.columns if "." in column}
        return frame.drop(columns=[n for n in parents if n in frame and frame[n].isna().all()])

    def _shown(self) -> tuple[str, list[list[str]], list[str]]:
        """The headline, the headings with the rows below them, and notes."""
        summary = self._summary()
        rows, warnings = summary.rows[:_ROWS], summary.warnings
        grid = [list(rows[0]), *(row.values() for row in rows)] if rows else []
        notes = [f"... and {len(summary.rows) - _ROWS:,} more"] * (len(summary.rows) > _ROWS)
        notes += [f"warning: {text}" for text in warnings[:_WARNINGS]]
        notes += [f"... and {len(warnings) - _WARNINGS} more"] * (len(warnings) > _WARNINGS)
        headline = _line(f"{type(self).__name__}: {summary.headline}", 400)
        cells = [[_line(cell, _CELL) for cell in row] for row in grid]
        return headline, cells, [_line(note, 160) for note in notes]

    def __repr__(self) -> str:
        headline, cells, notes = self._shown()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [f"  {'  '.join(map(str.ljust, row, widths))}".rstrip() for row in cells]
        return "\n".join([headline, *lines, *notes])

    def __str__(self) -> str:
        return repr(self)

    def _repr_html_(self) -> str:
        headline, cells, notes = self._shown()
        rows = (
            "".join(_element("td" if number else "th", cell) for cell in row)
            for number, row in enumerate(cells)
        )
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        parts = [_element("p", headline), f"<table>{table}</table>"]
        parts += [_element("p", note) for note in notes]
        # A notebook would otherwise take what lies between two dollar signs for a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _line(value: object, longest: int) -> str:
    """Without control codes, and cut in the middle, since names often differ only at the end."""
    text = f"{value:.4g}" if isinstance(value, float) else "-" if value is None else str(value)
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    half = longest // 2 - 2
    return text if len(text) <= longest else f"{text[:half]}...{text[-half:]}"


def _element(tag: str, text: str) -> str:
    return f"<{tag}>{escape(text)}</{tag}>"
