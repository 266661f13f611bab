"""Plots of the schedulability and sensitivity studies."""

from pathlib import Path

from matplotlib.axes import Axes

from hyperlag.cli.report.style import (
    BLUE,
    COLOURS,
    INK,
    MARKERS,
    ORANGE,
    drawing,
    label,
    number_axis,
    save_figure,
    time_axis,
)
from hyperlag.model.studies.sensitivity import SensitivityStudy
from hyperlag.model.studies.tasksets import AcceptanceStudy


def draw_acceptance(axes: Axes, study: AcceptanceStudy, profile: str) -> None:
    for index, scheduler in enumerate(dict.fromkeys(cell.scheduler for cell in study.cells)):
        own = [c for c in study.cells if (c.profile, c.scheduler) == (profile, scheduler)]
        own.sort(key=lambda cell: cell.load)
        loads, colour = [cell.load for cell in own], COLOURS[index]
        ratios = [cell.ratio for cell in own]
        axes.plot(loads, ratios, color=colour, marker=MARKERS[index], label=scheduler)
        lows, highs = [cell.low for cell in own], [cell.high for cell in own]
        axes.fill_between(loads, lows, highs, color=colour, alpha=0.12, linewidth=0)
    axes.set(title=f"Profile {label(profile)}", xlabel="Utilisation", ylim=(-0.03, 1.03))
    axes.set_ylabel(f"Share of task sets accepted by {study.criterion}")


def plot_acceptance(study: AcceptanceStudy, path: Path) -> None:
    profiles = list(dict.fromkeys(cell.profile for cell in study.cells))
    with drawing(4 * len(profiles) + 2, 3.8) as figure:
        panels = figure.subplots(1, len(profiles), sharey=True, squeeze=False)[0]
        for axes, profile in zip(panels, profiles, strict=True):
            draw_acceptance(axes, study, profile)
            axes.label_outer()
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    save_figure(figure, path)


def draw_sensitivity(axes: Axes, result: SensitivityStudy) -> None:
    effects = result.effects[::-1]
    names = [f"{label(effect.cost)} ({effect.basis}, {effect.varied})" for effect in effects]
    ends = {"low end": [e.at_low for e in effects], "high end": [e.at_high for e in effects]}
    for (name, values), colour, shift in zip(ends.items(), (BLUE, ORANGE), (-1, 1), strict=True):
        rows = [row + 0.18 * shift for row in range(len(effects))]
        widths = [value - result.nominal for value in values]
        axes.barh(rows, widths, 0.36, left=result.nominal, color=colour, label=name)
    axes.axvline(result.nominal, color=INK, linewidth=1)
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(effects)), names)
    title = f"{result.metric} of {label(result.task)}, simulated"
    if result.metric == "miss_ratio":
        number_axis(axes, "x", title)
    else:
        time_axis(axes, "x", title, result.nominal)


def plot_sensitivity(result: SensitivityStudy, path: Path) -> None:
    with drawing(9, 1.4 + 0.3 * len(result.effects)) as figure:
        axes = figure.subplots()
        draw_sensitivity(axes, result)
        axes.legend(loc="lower right")
    save_figure(figure, path)
