"""A picture of a calibration: each measurement beside what the profile gives for it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from hyperlag.calibration.empirical import known_quantiles
from hyperlag.calibration.fitting.calibrate import Calibration
from hyperlag.calibration.fitting.evidence import describe
from hyperlag.calibration.fitting.review import MeasurementFit
from hyperlag.cli.report import style

_MOST_PANELS = 12
_COLUMNS = 3


def plot_calibration(calibration: Calibration, path: Path) -> None:
    """One panel for each series of resolutions, then one for each other measurement."""
    panels: dict[str, list[MeasurementFit]] = {}
    everything = [fit.measurement for fit in calibration.fits]
    for fit in calibration.fits:
        conditions = dict(fit.measurement.conditions)
        by_pixels = not isinstance(conditions.pop("pixels", ""), str)
        title = ", ".join(filter(None, (fit.measurement.quantity, describe(conditions))))
        panels.setdefault(
            title if by_pixels else fit.measurement.label_beside(everything), []
        ).append(fit)
    shown = list(panels.items())[:_MOST_PANELS]
    columns = min(max(len(shown), 1), _COLUMNS)
    rows = max(-(-len(shown) // columns), 1)
    with style.drawing(max(4.2 * columns, 6), 0.4 + 3 * rows) as figure:
        for number, (title, fits) in enumerate(shown, 1):
            axes = figure.add_subplot(rows, columns, number)
            (_against_pixels if len(fits) > 1 else _exceedance)(axes, fits)
            axes.set_title(style.label(title, 48), fontsize=9)
            axes.legend()
        heading = f"{style.label(calibration.profile.name)}: fit, in-sample"
        if len(shown) < len(panels):
            heading += f" (the first {len(shown)} of {len(panels)})"
        figure.suptitle(heading if shown else f"{heading}. No cost is fitted.")
        style.save_figure(figure, path)


def _exceedance(axes: Axes, fits: Sequence[MeasurementFit]) -> None:
    measurement, fitted = fits[0].measurement, fits[0].fitted
    rarest = min(0.5 / measurement.count, 0.05)
    beyond = np.concatenate([np.linspace(1, 0.1, 300), np.geomspace(0.1, rarest, 400)])
    if measurement.is_summary and len(measurement.parts) == 1:
        shares, times = known_quantiles(measurement.parts[0].series)
        levels = np.maximum(1 - np.array(shares), 1 / measurement.count)
        axes.plot(times, levels, "o", color=style.MEASURED, label="stated figures", zorder=3)
    else:
        measured = np.maximum(measurement.curve.quantile(1 - beyond), 1)
        label = "from summaries" if measurement.is_summary else f"measured ({measurement.count:,})"
        axes.plot(measured, beyond, color=style.GREY, linewidth=3.5, label=label)
    predicted = np.maximum(fitted.quantile(1 - beyond), 1)
    axes.plot(predicted, beyond, color=style.PREDICTED, label="profile")
    style.time_axis(axes, "x", "Time", fitted.median, log=predicted[-1] > 10 * predicted[0])
    style.number_axis(axes, "y", "Share that takes longer", log=True)


def _against_pixels(axes: Axes, fits: Sequence[MeasurementFit]) -> None:
    fits = sorted(fits, key=lambda fit: float(fit.measurement.conditions["pixels"]))
    for name, marker, line in (("mean", "o", "-"), ("max", "^", "--")):
        if having := [fit for fit in fits if name in fit.figures]:
            pixels = [float(fit.measurement.conditions["pixels"]) for fit in having]
            measured = [fit.figures[name].measured_ns for fit in having]
            fitted = [fit.figures[name].fitted_ns for fit in having]
            axes.plot(pixels, measured, marker, color=style.MEASURED, label=f"measured {name}")
            axes.plot(pixels, fitted, line, color=style.PREDICTED, label=f"profile's {name}")
    axes.set_ylim(bottom=0)
    style.number_axis(axes, "x", "Megapixels", scale=1e6)
    style.time_axis(axes, "y", "Time", max(fit.fitted.mean for fit in fits))
