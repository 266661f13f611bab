"""Printing. Results go to standard output; progress, warnings and errors to standard error.

Nothing here reads markup, so a name from a user's file is always shown as it was written.
"""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _printable(text: object) -> str:
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", str(text))


def say(text: str = "") -> None:
    print(_printable(text))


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


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. A column whose name starts with ">" is aligned right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    grid = Table(title=_printable(title) or None, title_justify="left", box=box.SIMPLE_HEAD)
    for column in columns:
        right = column.startswith(">")
        heading = _printable(column.removeprefix(">"))
        grid.add_column(heading, justify="right" if right else "left", overflow="fold")
    for row in rows:
        grid.add_row(*map(_printable, row))
    width = None if sys.stdout.isatty() else 160
    Console(markup=False, emoji=False, highlight=False, width=width).print(grid)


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
