"""A Gantt chart of cores, vCPUs, tasks and interrupt stages."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from hyperlag.cli.report import style
from hyperlag.cli.report.style import LOOKS, drawing, label, look, time_axis
from hyperlag.cli.report.tracks import Track, tracks
from hyperlag.cli.report.worst import Window
from hyperlag.model.simulation.results import Span

MOST_ROWS = 28
_PREFIXES = {"Cores": "", "vCPUs": "vCPU ", "Tasks": "task ", "Interrupts": "interrupt "}
_CHARACTERS_ACROSS = 115


def _nearest(rows: list[Track], task: str | None) -> list[Track]:
    """At most `MOST_ROWS`: the task's own rows first, then whatever shared its cores."""
    cores = {span.core for row in rows for span in row.spans if span.subject == task}

    def remoteness(row: Track) -> tuple[bool, int]:
        own = any(span.subject == task for span in row.spans)
        return not own, -sum(s.end_ns - s.start_ns for s in row.spans if s.core in cores)

    kept = {(row.kind, row.name) for row in sorted(rows, key=remoteness)[:MOST_ROWS]}
    return [row for row in rows if (row.kind, row.name) in kept]


def _kind(span: Span, task: str | None) -> str:
    if span.cause != "work":
        return span.cause
    return "its task" if span.subject == task else "other work"


def _draw_row(
    axes: Axes, height: int, row: Track, task: str | None, window: Window, origin: int
) -> None:
    width = window[1] - window[0]
    bars = defaultdict(list)
    for span in row.spans:
        start, end = max(span.start_ns, window[0]), min(span.end_ns, window[1])
        # A stage a thousandth of the window long would otherwise vanish.
        bars[_kind(span, task)].append((start - origin, max(end - start, width / 700)))
        name = label(f"from {span.source}" if span.source else span.subject)
        fits = (len(name) + 2) * width < _CHARACTERS_ACROSS * (end - start)
        if fits and (span.source or (span.cause == "work" and row.kind != "Tasks")):
            colour = "white" if _kind(span, task) == "its task" else style.INK
            middle = (start + end) / 2 - origin
            axes.text(middle, height, name, ha="center", va="center", size=7.5, color=colour)
    for kind in sorted(bars, key=list(LOOKS).index):
        axes.broken_barh(bars[kind], (height - 0.33, 0.66), **look(kind))


def gantt(
    spans: Sequence[Span],
    window: Window,
    task: str | None,
    origin: int,
    marks: Mapping[str, int],
) -> Figure:
    """Time counts from `origin`, when `task`'s job was due. `marks` are instants to name."""
    inside = [span for span in spans if span.end_ns > window[0] and span.start_ns < window[1]]
    rows = _nearest(tracks(inside), task)
    shown = {_kind(span, task) for row in rows for span in row.spans}
    with drawing(height=1.25 + 0.27 * len(rows) + 0.18 * (len(shown) // 6)) as figure:
        axes = figure.subplots()
        for height, row in enumerate(rows):
            _draw_row(axes, height, row, task, window, origin)
            if height and row.kind != rows[height - 1].kind:
                axes.axhline(height - 0.5, color=style.GREY, linewidth=0.5)
        names = [label(_PREFIXES[row.kind] + row.name) for row in rows]
        axes.set_yticks(range(len(rows)), names)
        axes.set(xlim=(window[0] - origin, window[1] - origin), ylim=(len(rows) - 0.4, -0.6))
        axes.grid(axis="y", visible=False)
        _draw_marks(axes, {n: t - origin for n, t in marks.items() if window[0] <= t <= window[1]})
        title = "Time since the job was due" if task else "Time"
        time_axis(axes, "x", title, window[1] - origin)
        patches = [Patch(label=kind, **look(kind)) for kind in LOOKS if kind in shown]
        if patches:
            figure.legend(handles=patches, loc="outside lower center", ncols=6)
    return figure


def _draw_marks(axes: Axes, marks: Mapping[str, int]) -> None:
    """A mark is named on its right, unless the next one is in the way."""
    low, high = axes.get_xlim()
    ordered = sorted(marks.items(), key=lambda mark: mark[1])
    for (name, time), (_, following) in pairwise([*ordered, ("", 2 * high - low)]):
        colour = style.LIMIT if name == "deadline" else style.INK
        axes.axvline(time, color=colour, linestyle="--", linewidth=1)
        side = "right" if following - time < (high - low) / 8 else "left"
        place = axes.get_xaxis_transform()
        axes.text(time, 1.01, f" {name} ", transform=place, ha=side, color=colour, size=8.5)
