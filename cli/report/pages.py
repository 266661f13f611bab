"""Self-contained HTML pages. Templates escape everything, and a page may load and run nothing."""

import base64
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.figure import Figure

from hyperlag import __version__
from hyperlag.cli import formatting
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
        count="{:,}".format,
        duration=formatting.duration,
        percent=formatting.percent,
        quantity=formatting.quantity,
        requirement_row=formatting.requirement_row,
        signed_error=formatting.signed_error,
        tolerance=formatting.tolerance,
    )
    return environment


def render_page(template: str, **values: object) -> str:
    """Fill a template that extends base.html, with the blocks `title` and `body`."""
    page = _templates().get_template(template).render(version=__version__, **values)
    # A file name that is not UTF-8 arrives with lone surrogates, which cannot be written.
    return page.encode(errors="replace").decode()
