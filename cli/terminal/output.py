"""Printing. Results go to standard output; progress, warnings and errors to standard error.

Nothing here reads markup, so a name from a user's file is always shown as it was written.
"""

import io
import json
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from textwrap import TextWrapper

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MICROSECONDS = re.compile(r"(?<=[0-9]) \N{MICRO SIGN}s\b")
_WIDTH = 100
_PROSE = 20  # a column of text is not squeezed below this


def _printable(text: object) -> str:
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", str(text))


def _shown(text: object) -> str:
    """The terminal spells microseconds as one types them, even in sentences shared with pages."""
    return _MICROSECONDS.sub(" us", _printable(text))


def say(text: str = "") -> None:
    print(_shown(text))


def note(text: str) -> None:
    print(_printable(text), file=sys.stderr)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}")


def emit_json(document: Mapping[str, object]) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def fail(message: str, status: int, as_json: bool) -> int:
    note(f"error: {message}")
    if as_json:
        emit_json({"error": message, "status": status})
    return status


def paragraph(text: str) -> None:
    """Prose, wrapped to the terminal and followed by a blank line. Words stay whole."""
    wrapper = TextWrapper(_width(), break_long_words=False, break_on_hyphens=False)
    say("\n".join(map(wrapper.fill, text.split("\n"))) + "\n")


def _width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. A column whose name starts with ">" holds figures, aligned right.

    Headings and prose wrap. Figures and words stay whole, even if the table must then overrun.
    """
    from rich.cells import cell_len
    from rich.console import Console
    from rich.rule import Rule
    from rich.table import Table
    from rich.text import Text

    headings = [column.removeprefix(">") for column in columns]
    texts = [[_shown(cell).replace("\t", " ") for cell in row] for row in (headings, *rows)]
    grid = Table.grid(padding=(0, 0, 0, 2), pad_edge=True, collapse_padding=False)
    by_column = ["\n".join(cells).split("\n") for cells in zip_longest(*texts, fillvalue="")]
    widest = [max(map(cell_len, lines)) for lines in by_column]
    tight = sum(widest) + 2 * len(widest) > _width()
    needed = 0
    for column, (heading, *lines), most in zip(columns, by_column, widest, strict=True):
        if column.startswith(">"):
            least = max(map(cell_len, ["-", *heading.split(), *lines]))
            grid.add_column(justify="right", width=least if tight else max(least, most))
        else:
            words = " ".join(["-", heading, *lines]).split()
            least = max(*map(cell_len, words), min(most, _PROSE))
            grid.add_column(min_width=least, no_wrap=least == most)
        needed += least + 2
    for place, row in enumerate(texts):
        grid.add_row(*map(Text, row))
        if place == 0:
            grid.add_row(*(Rule(characters="-") for _ in columns))
    drawn = io.StringIO()
    Console(file=drawn, width=max(_width(), needed), color_system=None).print(grid, crop=False)
    if title:
        paragraph(title)
    say("".join(f"{line.rstrip()}\n" for line in drawn.getvalue().splitlines()))


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the fraction done. The bar shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda fraction: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(_printable(label)), total=1)
        yield lambda fraction: bar.update(task, completed=fraction)
