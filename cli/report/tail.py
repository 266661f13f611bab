"""The exceedance plot of `hyperlag wcet`."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from hyperlag.calibration.empirical import empirical
from hyperlag.calibration.wcet import Wcet
from hyperlag.cli.report import style
from hyperlag.model.base.units import format_duration
from hyperlag.model.measurements.runs import Series

_POINTS = 2000


def draw_samples(axes: Axes, series: Series, name: str, colour: str | None) -> None:
    distribution = empirical(series)
    values, probabilities = distribution.atoms
    reached = np.cumsum(probabilities[::-1])[::-1]
    if series.overflow_from_ns is not None:  # of the overflows, only the largest was seen
        seen = (values < series.overflow_from_ns) | (values == values[-1])
        values, reached = values[seen], reached[seen]
    # Every one of the largest values, and ever fewer of the rest.
    shown = len(values) - np.unique(np.geomspace(1, len(values), _POINTS).round().astype(int))
    label = name + f", but for {series.overflows:,} overflows" * bool(series.overflows)
    axes.plot(values[shown], reached[shown], ".", color=colour, ms=4, label=label)


def plot_tail(name: str, series: Series, wcet: Wcet, path: Path) -> None:
    distribution = empirical(series)
    values = distribution.atoms[0]
    with style.drawing(8, 4.6) as figure:
        axes = figure.subplots()
        draw_samples(axes, series, "observed", style.MEASURED)
        draw_estimate(axes, wcet)
        axes.axhline(wcet.probability, color=style.GREY, linestyle=":", linewidth=1)
        verdict = "no estimate"
        if wcet.upper_ns is not None:
            verdict = f"at most {format_duration(wcet.upper_ns)} ({wcet.label})"
        axes.set_title(f"{style.label(name)}: at probability {wcet.probability:g}, {verdict}")
        largest = max(values[-1], wcet.upper_ns or 0)
        wide = values[0] > 0 and largest > 30 * distribution.quantile(0.5)
        style.time_axis(axes, "x", "Time", largest, log=bool(wide))
        style.number_axis(axes, "y", "Probability of reaching it, per sample", log=True)
        axes.legend(loc="upper right")
    style.save_figure(figure, path)


def draw_estimate(axes: Axes, wcet: Wcet) -> None:
    if tail := wcet.tail:
        chances = np.geomspace(tail.share, wcet.probability, 30)
        lower, upper = np.transpose([tail.interval(p, wcet.confidence) for p in chances])
        label = f"{100 * wcet.confidence:g}% interval of this fit"
        axes.fill_betweenx(chances, lower, upper, color=style.PREDICTED, alpha=0.15, label=label)
        label = f"fit over {format_duration(tail.threshold)}, shape {tail.shape:.2f}"
        axes.plot(tail.level(chances), chances, color=style.PREDICTED, label=label)
    if wcet.upper_ns is not None:
        axes.plot(wcet.upper_ns, wcet.probability, "D", color=style.LIMIT, label="upper limit")
