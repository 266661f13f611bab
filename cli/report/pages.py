"""Self-contained HTML pages. Templates escape everything, and a page may load and run nothing."""

import base64
import re
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.figure import Figure

from hyperlag import __version__
from hyperlag.cli import formatting
from hyperlag.cli.report import diagram
from hyperlag.cli.report.style import figure_bytes


@dataclass(frozen=True)
class Picture:
    """A drawn figure. Templates show it with the macro `picture` of parts.html."""

    title: str
    caption: str
    svg: bytes

    @property
    def address(self) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(self.svg).decode()}"


def picture(figure: Figure, title: str, caption: str = "") -> Picture:
    return Picture(title, caption, figure_bytes(figure))


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        common_title=formatting.common_title,
        count="{:,}".format,
        duration=formatting.duration,
        margin=formatting.margin,
        micro=formatting.micro,
        percent=formatting.percent,
        quantity=formatting.quantity,
        requirement_row=formatting.requirement_row,
        requirement_title=formatting.requirement_title,
        sentence=lambda reason: formatting.micro(formatting.sentence(reason)),
        set_options=lambda settings: " ".join(formatting.set_options(settings)),
        signed_error=formatting.signed_error,
        tolerance=formatting.tolerance,
    )
    environment.globals.update(version=__version__, words=formatting, diagram=diagram)
    return environment


def _labelled(table: re.Match[str]) -> str:
    """Each cell gets its column's heading, which a narrow screen shows in place of the columns."""
    heads = re.findall(r"<th\b[^>]*>(.*?)</th>", table[0], re.DOTALL)
    labels = [re.sub(r"<[^>]*>", "", head.replace("<br>", " ")) for head in heads]

    def row(match: re.Match[str]) -> str:
        left = iter(labels)

        def cell(tag: re.Match[str]) -> str:
            first, *_ = *islice(left, int(tag[1] or 1)), ""
            return tag[0] if tag[1] else f'<td data-label="{first}"{tag[0].removeprefix("<td")}'

        return re.sub(r'<td\b(?:[^>]* colspan="(\d+)")?', cell, match[0])

    return re.sub(r"<tr\b.*?</tr>", row, table[0], flags=re.DOTALL)


def render_page(template: str, **values: object) -> str:
    """Fill a template that extends base.html, with the blocks `title` and `body`."""
    page = _templates().get_template(template).render(**values)
    page = re.sub(r"<table\b.*?</table>", _labelled, page, flags=re.DOTALL)
    # A file name that is not UTF-8 arrives with lone surrogates, which cannot be written.
    return page.encode(errors="replace").decode()
