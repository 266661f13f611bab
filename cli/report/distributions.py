"""Histograms, exceedance curves and stacked shares, for both kinds of page."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hyperlag.cli.report import style
from hyperlag.cli.report.style import (
    LOOKS,
    drawing,
    label,
    look,
    number_axis,
    shared_legend,
    time_axis,
)
from hyperlag.model.base.distributions import Histogram
from hyperlag.model.measurements.statistics import PERCENTILES, Stats
from hyperlag.validation.cases import Distributions

_BINS = 90
_POINTS = 400
_DASHES = ("--", ":", "-.")
_EXCEEDING = "Share at or above"


def _extent(pair: Distributions) -> tuple[float, float, bool]:
    """The times to show, and whether they span enough for a logarithmic axis."""
    shown = [one.values for one in (pair.predicted, pair.measured) if one and one.values]
    ends: list[float] = [end for values in shown for end in (values[0], values[-1])]
    if pair.summary:
        ends += [end for end in (pair.summary.min, pair.summary.max) if end is not None]
    top = max(ends, default=1)
    # A mark far from the data would squeeze it into one bin.
    ends += [time for time in pair.marks.values() if time <= 3 * top]
    low, high = min(ends, default=0), max(ends, default=1)
    if low > 0 and high > 100 * low:
        return low / 1.2, high * 1.2, True
    margin = 0.04 * (high - low) or 0.02 * high or 1
    return max(low - margin, 0), high + margin, False


def _finish(axes: Axes, pair: Distributions, title: str) -> None:
    low, high, log = _extent(pair)
    visible = [(name, time) for name, time in pair.marks.items() if low <= time <= high]
    for index, (name, time) in enumerate(visible):
        dashes = _DASHES[index % len(_DASHES)]
        axes.axvline(time, color=style.LIMIT, linestyle=dashes, linewidth=1.1, label=label(name))
    axes.set_xlim(low, high)
    time_axis(axes, "x", pair.axis, high, log)
    number_axis(axes, "y", title, log=True)


def draw_histogram(axes: Axes, pair: Distributions) -> None:
    low, high, log = _extent(pair)
    edges = (np.geomspace if log else np.linspace)(low, high, _BINS + 1)
    least = 1.0
    for one, simulated in ((pair.predicted, True), (pair.measured, False)):
        if one and one.values:
            shares = np.histogram(one.values, edges, weights=one.counts)[0] / sum(one.counts)
            colour = style.SKY if simulated else style.MEASURED
            name = "simulated" if simulated else "measured"
            axes.stairs(shares, edges, fill=simulated, color=colour, linewidth=1, label=name)
            least = min(least, shares[shares > 0].min())
    axes.set_ylim(min(least / 2, 0.05), 1.3)
    _finish(axes, pair, "Share in the bin")


def draw_tail(
    axes: Axes, histogram: Histogram, colour: str | None, name: str, dashes: str = "-"
) -> None:
    shares = np.cumsum(histogram.counts[::-1])[::-1] / sum(histogram.counts)
    # Thinned evenly along both axes, so that the far tail keeps every point.
    by_share = np.searchsorted(-shares, -np.geomspace(1, shares[-1], _POINTS))
    by_rank = np.linspace(0, len(shares) - 1, _POINTS).astype(int)
    kept = np.unique(np.minimum(np.append(by_share, by_rank), len(shares) - 1))
    times = np.asarray(histogram.values)[kept]
    # The last point drops to the axis, which keeps a constant time visible.
    axes.plot(
        np.append(times, times[-1]),
        np.append(shares[kept], shares[-1] / 2),
        drawstyle="steps-pre",
        color=colour,
        linestyle=dashes,
        label=name,
    )


def _summary_points(stats: Stats) -> list[tuple[int, float]]:
    shares = {"min": 1.0, **{name: 1 - level for name, level in PERCENTILES.items()}}
    if stats.count:
        shares["max"] = 1 / stats.count
    times = stats.to_json()
    return [(int(time), share) for name, share in shares.items() if (time := times[name])]


def draw_exceedance(axes: Axes, pair: Distributions) -> None:
    if pair.predicted.values:
        draw_tail(axes, pair.predicted, style.PREDICTED, "simulated")
    if pair.measured and pair.measured.values:
        draw_tail(axes, pair.measured, style.MEASURED, "measured", "--")
    if pair.summary and (points := _summary_points(pair.summary)):
        axes.plot(*zip(*points, strict=True), "D", color=style.MEASURED, label="measured")
    _finish(axes, pair, _EXCEEDING)


def distribution_rows(pairs: Sequence[Distributions]) -> Figure:
    """A histogram beside an exceedance curve, a row for each."""
    with drawing(height=0.4 + 2.2 * len(pairs)) as figure:
        grid = figure.subplots(len(pairs), 2, squeeze=False)
        for pair, (left, right) in zip(pairs, grid, strict=True):
            draw_histogram(left, pair)
            draw_exceedance(right, pair)
            left.set_title(label(pair.title, 60))
        shared_legend(figure, grid[:, 1])
    return figure


def exceedance_grid(pairs: Sequence[Distributions]) -> Figure:
    rows = -(-len(pairs) // 3)
    with drawing(height=0.4 + 2.1 * rows) as figure:
        for index, pair in enumerate(pairs):
            axes = figure.add_subplot(rows, 3, index + 1)
            draw_exceedance(axes, pair)
            axes.set_title(label(pair.title, 32), fontsize=8.5)
            axes.set_ylabel(_EXCEEDING if index % 3 == 0 else "")
        shared_legend(figure, figure.axes)
    return figure


def overlaid_tails(pairs: Sequence[Distributions]) -> Figure:
    """The simulated curves on one pair of axes."""
    pairs = [pair for pair in pairs if pair.predicted.values]
    with drawing() as figure:
        axes = figure.subplots()
        for index, pair in enumerate(pairs):
            colour, dashes = style.COLOURS[index % 8], ("-", *_DASHES)[index % 4]
            draw_tail(axes, pair.predicted, colour, label(pair.title), dashes)
        longest = max(pair.predicted.values[-1] for pair in pairs)
        time_axis(axes, "x", pairs[0].axis, longest / 10, log=True)
        number_axis(axes, "y", _EXCEEDING, log=True)
        figure.legend(loc="outside right upper")
    return figure


def stacked_bars(rows: Mapping[str, Mapping[str, float]], axis: str, in_time: bool) -> Figure:
    """A bar for each row, divided by cause: nanoseconds if `in_time`, else percent."""
    names = [part for part in LOOKS if any(parts.get(part) for parts in rows.values())]
    with drawing(height=0.95 + 0.3 * len(rows) + 0.2 * -(-len(names) // 5)) as figure:
        axes = figure.subplots()
        left = np.zeros(len(rows))
        for name in names:
            widths = np.array([parts.get(name, 0) for parts in rows.values()], dtype=float)
            axes.barh(range(len(rows)), widths, 0.68, left, label=name, **look(name))
            left += widths
        axes.set_yticks(range(len(rows)), [label(name) for name in rows])
        axes.invert_yaxis()
        axes.grid(axis="y", visible=False)
        if in_time:
            time_axis(axes, "x", axis, left.max())
        else:
            number_axis(axes, "x", f"{axis} (%)")
        if names:
            figure.legend(loc="outside upper left", ncols=5)
    return figure
