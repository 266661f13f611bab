"""Printing. Results go to standard output; progress, warnings and errors to standard error.

Nothing here reads markup, so a name from a user's file is always shown as it was written.
"""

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
_GAP = "  "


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
    """Prose, wrapped to the terminal and followed by a blank line."""
    say("\n".join(_wrap(text, _width())) + "\n")


def _width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else _WIDTH


def _wrap(text: str, width: int) -> list[str]:
    """Words stay whole, so that a name or a setting can be copied."""
    if len(text) <= width and "\n" not in text:
        return [text]
    wrapper = TextWrapper(max(width, 1), break_long_words=False, break_on_hyphens=False)
    return [line for part in text.split("\n") for line in wrapper.wrap(part) or [""]]


def _fit(columns: Sequence[Sequence[str]], figures: Sequence[bool]) -> list[int]:
    """Widths for columns, each with its heading first. Headings and prose wrap; figures do not."""
    from rich.cells import cell_len

    def widest(texts: Iterable[str]) -> int:
        return max(map(cell_len, texts), default=0)

    widths, least = [], []
    for (heading, *cells), is_figure in zip(columns, figures, strict=True):
        lines = "\n".join(cells).split("\n")
        widths.append(widest([heading, *lines]))
        whole = lines if is_figure else " ".join(lines).split()
        least.append(max(widest([*heading.split(), *whole]), 0 if is_figure else _PROSE))
    for _ in range(sum(widths) + len(_GAP) * len(widths) - _width()):
        spare, index = max((widths[i] - least[i], i) for i in range(len(widths)))
        if spare <= 0:
            break
        widths[index] -= 1
    return widths


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table. A column whose name starts with ">" holds figures, aligned right."""
    from rich.cells import cell_len

    figures = [column.startswith(">") for column in columns]
    grid = [[column.removeprefix(">") for column in columns], *rows]
    texts = [[_shown(cell) for cell in row] for row in grid]
    widths = _fit(list(zip_longest(*texts, fillvalue="")), figures)
    texts.insert(1, ["-" * width for width in widths])
    lines = [*_wrap(title, _width()), ""] if title else []
    for row in texts:
        for parts in zip_longest(*map(_wrap, row, widths), fillvalue=""):
            line = ""
            for part, width, is_figure in zip(parts, widths, figures, strict=False):
                padding = " " * (width - cell_len(part))
                line += _GAP + (padding + part if is_figure else part + padding)
            lines.append(line.rstrip())
    say("\n".join(lines) + "\n")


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
