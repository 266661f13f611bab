"""One look for every plot: colours that colour-blind readers can tell apart, units on the axes,
and users' names drawn as they were written."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.files import write_file
from hyperlag.model.base.units import NANOSECONDS

# Okabe and Ito's palette.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
SKY, PURPLE, YELLOW = "#56B4E9", "#CC79A7", "#F0E442"
INK, GREY, FAINT = "#1F2933", "#7B8794", "#E4E7EB"
COLOURS = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED, INK, YELLOW)
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
"""Pair them with `COLOURS`, so that a print in grey stays readable."""
PREDICTED, MEASURED, LIMIT = BLUE, INK, RED
SEQUENTIAL = "cividis"
FORMATS = ("svg", "png", "pdf")

_SETTINGS = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.labelcolor": INK,
    "axes.prop_cycle": f"cycler(color={list(COLOURS)})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "font.size": 9,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "image.cmap": SEQUENTIAL,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "lines.markersize": 4.5,
    "svg.hashsalt": "hyperlag",  # the same data then gives the same bytes
    "text.color": INK,
    "text.parse_math": False,  # else "$" in a name would start a formula
    "xtick.color": GREY,
    "xtick.labelcolor": INK,
    "ytick.color": GREY,
    "ytick.labelcolor": INK,
}


@contextmanager
def _styled() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()  # a user's matplotlibrc could turn TeX on
        matplotlib.rcParams.update(_SETTINGS)  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


@contextmanager
def drawing(width: float = 9, height: float = 3.4) -> Iterator[Figure]:
    """Yield a figure of this many inches. Draw inside the block, where the style holds."""
    with _styled():
        yield Figure(figsize=(width, height), layout="constrained")


def label(name: object, longest: int = 40) -> str:
    """A user's name for a title, tick or legend: on one line, and short enough to fit."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", " ", str(name))
    if len(text) > longest:
        half = (longest - 1) // 2
        text = f"{text[:half]}…{text[-half:]}"
    # A legend leaves out a label that starts with an underscore.
    return f"\N{ZERO WIDTH SPACE}{text}" if text.startswith("_") else text


def shared_legend(figure: Figure, panels: Iterable[Axes]) -> None:
    """One legend above the figure, where it hides nothing, with each label once."""
    entries: dict[str, Artist] = {}
    for axes in panels:
        handles, names = axes.get_legend_handles_labels()
        entries |= dict(zip(names, handles, strict=True))
    figure.legend(list(entries.values()), list(entries), loc="outside upper right", ncols=6)


def time_axis(
    axes: Axes, which: Literal["x", "y"], title: str, largest_ns: float, log: bool = False
) -> None:
    """Label an axis whose data are nanoseconds, in the unit that suits `largest_ns`."""
    unit = next((u for u in ("s", "ms", "us") if largest_ns >= 2 * NANOSECONDS[u]), "ns")
    scale = NANOSECONDS[unit]
    number_axis(axes, which, f"{title} ({unit.replace('us', 'µs')})", log, scale)


def number_axis(
    axes: Axes, which: Literal["x", "y"], title: str, log: bool = False, scale: float = 1
) -> None:
    """Label an axis with plain numbers, each divided by `scale`. Call it after plotting.

    A logarithmic axis needs this, because its default labels are formulas.
    """
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_label_text(title)
    if log:
        (axes.set_xscale if which == "x" else axes.set_yscale)("log")
        low, high = sorted(axis.get_view_interval())
        if high < 300 * low:
            steps = (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 4, 5, 7)
            axis.set_major_locator(LogLocator(subs=steps))
        axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: _number(value / scale)))


def _number(value: float) -> str:
    return f"{value:.9g}".replace("e-0", "e-").replace("-", "\N{MINUS SIGN}")


def figure_bytes(figure: Figure, kind: str = "svg", dpi: int = 150) -> bytes:
    # Undated, so that equal figures are equal files; signed, so that a later run may replace them.
    metadata: dict[str, dict[str, str | None]] = {
        "svg": {"Creator": "hyperlag", "Date": None},
        "pdf": {"Creator": "hyperlag", "CreationDate": None},
        "png": {"Software": "hyperlag"},
    }
    buffer = io.BytesIO()
    with _styled():
        figure.savefig(buffer, format=kind, dpi=dpi, metadata=metadata[kind])
    return buffer.getvalue()


def figure_format(path: Path) -> str:
    """The format that a path's ending names. Call it before long work, to refuse early."""
    kind = path.suffix.casefold().removeprefix(".")
    if kind not in FORMATS:
        raise InputError(f"{path}: not a picture's name; end it with .{', .'.join(FORMATS)}")
    return kind


def save_figure(figure: Figure, path: Path, dpi: int = 150) -> None:
    write_file(path, figure_bytes(figure, figure_format(path), dpi))


_SILVER = "#B8C2CC"
LOOKS = {
    "its task": (BLUE, None),
    "work": (BLUE, None),
    "other work": (_SILVER, None),
    "wire and wake-up": (GREY, None),
    "idle_exit": (GREY, None),
    "vm_exit": (ORANGE, None),
    "after_exit": (YELLOW, None),
    "host_isr": (GREEN, None),
    "host_scheduling": (PURPLE, None),
    "before_entry": (SKY, None),
    "vm_entry": (RED, None),
    "direct_delivery": (SKY, "////"),
    "host_work": (GREEN, "////"),
    "back_end": (SKY, "xxxx"),
    "message_copy": (GREEN, "xxxx"),
    "guest_handler": (RED, "////"),
    "guest_wakeup": (ORANGE, "////"),
    "exits": (ORANGE, "xxxx"),
    "task_switch": (BLUE, "////"),
    "vcpu_switch": (PURPLE, "////"),
    "scheduler_tick": (PURPLE, "xxxx"),
    "stall": (INK, None),
    "interference": (YELLOW, "////"),
    "halt_polling": (_SILVER, "xxxx"),
    "guest_idle": (_SILVER, "////"),
    "waiting": (_SILVER, None),
    "idle": (FAINT, None),
}
"""Each cause of time, in the order of legends: a colour and a hatching. Stages are solid."""


def look(cause: str) -> dict[str, Any]:
    colour, hatch = LOOKS[cause]
    return {"facecolor": colour, "hatch": hatch, "edgecolor": "white", "linewidth": 0}
