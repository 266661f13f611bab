"""A sweep as line plots or heat maps, and as a page that compares its points side by side."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure

from hyperlag.cli.provenance import Provenance
from hyperlag.cli.report import basis
from hyperlag.cli.report.pages import Picture, picture, render_page
from hyperlag.cli.report.style import (
    COLOURS,
    INK,
    LIMIT,
    MARKERS,
    drawing,
    label,
    number_axis,
    save_figure,
    time_axis,
)
from hyperlag.model.analysis import analyze
from hyperlag.model.base.files import write_file
from hyperlag.model.base.units import parse_duration
from hyperlag.model.platform.profile import load_profile
from hyperlag.model.scenario.requirements import Assessment
from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.simulation.results import AssumedCost
from hyperlag.model.simulation.run import run_once
from hyperlag.model.studies.metrics import ANALYTICAL, UNITS, FigureKey, write_value
from hyperlag.model.studies.sweep import PointResult, Sweep

_PANELS, _TICKS, _ROWS = 12, 16, 500
_START_NS = 200_000_000
_COLUMNS, _SUBJECTS, _DESIGNS = 4, 40, 8
_WORDS = {
    "mean": "mean time",
    "p50": "median time",
    **{f"p{level}": f"{level}th percentile" for level in (90, 95, 99)},
    "p999": "99.9th percentile",
    "max": "longest time",
    "bound": "analytical bound",
    "reaction": "longest reaction",
    "reaction_bound": "bound on the reaction",
    "miss_ratio": "share of deadlines missed",
    "missed": "deadlines missed",
    "worst_window": "most misses in a window",
    "released": "jobs released",
    "dropped": "frames dropped",
    "cpu_share": "cores of work",
    "frame_rate": "frame rate",
    "watts": "mean power",
    "joules_per_job": "energy for each job",
    "schedulable": "bound within the deadline",
}
_TITLES = {"ns": "Time", "ratio": "Missed over released", "verdict": "1 is yes", "count": "Count"}


def _title(key: FigureKey, longest: int = 24) -> str:
    return f"{label(key[1], longest)}: {_WORDS[key[2]]}" + " (simulated)" * (
        key[2] not in ANALYTICAL
    )


def _axes_of(sweep: Sweep) -> dict[str, list[str]]:
    """The paths that take more than one value, with those values."""
    values: dict[str, dict[str, None]] = {}
    for result in sweep.results:
        for path, value in sweep.coordinates(result).items():
            values.setdefault(path, {})[value] = None
    return {path: list(own) for path, own in values.items() if len(own) > 1}


def _positions(values: Sequence[str]) -> tuple[list[float], bool] | None:
    """The values as numbers, and whether they are times; None for words."""
    for read in (float, parse_duration):
        try:
            numbers = [float(read(value)) for value in values]
        except ValueError:
            continue
        return (numbers, read is not float) if all(map(math.isfinite, numbers)) else None
    return None


def _along(paths: dict[str, list[str]]) -> str | None:
    """The path for the horizontal axis: one with numbers, and with the most values."""
    return max(paths, key=lambda p: (bool(_positions(paths[p])), len(paths[p])), default=None)


def _short(path: str) -> str:
    """A key, with the name of its VM, task or device if it has one."""
    parts = path.split(".")
    return ".".join(parts[-2:] if len(parts) > 2 else parts[-1:])


def _series(sweep: Sweep, along: str | None) -> dict[str, dict[str, PointResult]]:
    """For each combination of the other paths, the points along one path."""
    others = [path for path in _axes_of(sweep) if path != along]
    series: dict[str, dict[str, PointResult]] = {}
    for result in sweep.results:
        at = sweep.coordinates(result)
        name = ", ".join(
            at[path] if path == "variant" else f"{_short(path)} {at[path]}" for path in others
        )
        series.setdefault(name, {})[at.get(along or "", "")] = result
    return series


def _columns(points: dict[str, PointResult], values: Sequence[str], key: FigureKey) -> np.ndarray:
    """Rows of value, low and high, with NaN where there is none."""
    figures = [points[value].figures.get(key) if value in points else None for value in values]
    rows = [(f.value, f.low, f.high) if f else (None,) * 3 for f in figures]
    return np.array(rows, dtype=float).T


def _name_ticks(axes: Axes, which: str, values: Sequence[str]) -> None:
    shown = range(0, len(values), -(-len(values) // _TICKS))
    names = [label(values[index], 28) for index in shown]
    if which == "y":
        axes.set_yticks(list(shown), names)
    elif sum(map(len, names)) > 36:
        axes.set_xticks(list(shown), names, rotation=35, ha="right")
    else:
        axes.set_xticks(list(shown), names)


def _deadline(sweep: Sweep, key: FigureKey) -> int | None:
    deadlines = {r.figures[key].deadline_ns for r in sweep.results if key in r.figures}
    return deadlines.pop() if len(deadlines) == 1 else None


def _lines(axes: Axes, sweep: Sweep, along: str | None, values: list[str], key: FigureKey) -> None:
    numeric = _positions(values) if along != "variant" else None
    places = np.array(numeric[0] if numeric else range(len(values)))
    order, series = np.argsort(places), _series(sweep, along)
    plotted = []
    for index, (name, points) in enumerate(series.items()):
        value, low, high = _columns(points, values, key)[:, order]
        shift = 0 if numeric else (index - (len(series) - 1) / 2) * 0.5 / len(series)
        axes.errorbar(
            places[order] + shift,
            value,
            np.maximum(np.nan_to_num([value - low, high - value]), 0),
            color=COLOURS[index],
            marker=MARKERS[index] if len(values) <= 40 else "",
            linestyle="-" if numeric else "",
            elinewidth=0.8,
            label=label(name, 60),
        )
        plotted += value[np.isfinite(value)].tolist()
    if deadline := _deadline(sweep, key):
        axes.axhline(deadline, color=LIMIT, linestyle="--", linewidth=1, label="deadline")
        plotted.append(deadline)
    top, unit = max(plotted, default=0), UNITS[key[2]]
    log = top > 30 * min(plotted, default=0) > 0
    if not log:
        axes.set_ylim(-0.04 * axes.get_ylim()[1], axes.get_ylim()[1] * 1.05)
    if unit == "ns":
        time_axis(axes, "y", "Time", top, log)
    else:
        number_axis(axes, "y", _TITLES.get(unit, unit), log)
    wide = bool(numeric) and places.max() > 20 * places.min() > 0
    if numeric and numeric[1]:
        time_axis(axes, "x", label(along), places.max(), wide)
    elif numeric:
        number_axis(axes, "x", label(along), wide)
    else:
        _name_ticks(axes, "x", values)
        axes.set(xlabel=label(along or ""), xlim=(-0.5, len(values) - 0.5))


def draw_figure(axes: Axes, sweep: Sweep, key: FigureKey) -> None:
    """One figure: as lines, or as a heat map where they would be too many."""
    paths = _axes_of(sweep)
    along = _along(paths)
    if along and _kinds(sweep)[0][1]:
        _heat_map(axes, sweep, along, paths[along], key)
    else:
        _lines(axes, sweep, along, paths[along] if along else [""], key)
    axes.set_title(_title(key))


def _heat_map(axes: Axes, sweep: Sweep, along: str, values: list[str], key: FigureKey) -> None:
    series = _series(sweep, along)
    cells = np.array([_columns(points, values, key)[0] for points in series.values()])
    known = cells[np.isfinite(cells)] if np.isfinite(cells).any() else np.zeros(1)
    low, high = float(known.min()), float(known.max())
    scale = LogNorm(low, high) if high > 30 * low > 0 else Normalize(low, max(high, low + 1e-12))
    image = axes.imshow(cells, norm=scale, aspect="auto", origin="lower", interpolation="nearest")
    _name_ticks(axes, "x", values)
    _name_ticks(axes, "y", list(series))
    axes.set_xlabel(label(along))
    axes.grid(visible=False)
    if len(values) <= 6 and len(series) <= 12:
        rows = list(series.values())
        for (row, column), value in np.ndenumerate(cells):
            point = rows[row].get(values[column])
            missing = "error" if point and point.error else "none" if key[2] == "bound" else "-"
            text = missing if np.isnan(value) else write_value(value, key[2], 3)
            ink = "white" if not np.isnan(value) and scale(value) < 0.5 else INK
            axes.text(column, row, text, ha="center", va="center", color=ink, fontsize=7)
        return
    middle = math.sqrt(low * high) if isinstance(scale, LogNorm) else (low + high) / 2
    ticks = sorted({low, middle, high})
    bar = axes.figure.colorbar(image, ax=axes)
    bar.set_ticks(ticks, labels=[write_value(tick, key[2], 3) for tick in ticks])
    bar.minorticks_off()


def _draw(sweep: Sweep, keys: Sequence[FigureKey], heat: bool) -> Figure:
    paths = _axes_of(sweep)
    along = _along(paths)
    keys = keys[:_PANELS]
    rows, columns = -(-len(keys) // 2), min(len(keys), 2)
    with drawing(5 * columns + 1, 3 * rows + 0.4) as figure:
        entries: dict[str, Artist] = {}
        for number, key in enumerate(keys, 1):
            axes = figure.add_subplot(rows, columns, number)
            axes.set_title(_title(key))
            if heat and along:
                _heat_map(axes, sweep, along, paths[along], key)
            else:
                _lines(axes, sweep, along, paths[along] if along else [""], key)
                handles, names = axes.get_legend_handles_labels()
                entries |= {name: h for name, h in zip(names, handles, strict=True) if name}
        if entries:
            across = 2 if max(map(len, entries)) <= 30 else 1
            place: Any = "outside lower center"  # matplotlib's annotations lack it
            figure.legend(entries.values(), entries, loc=place, ncols=across * columns)
    return figure


def _kinds(sweep: Sweep) -> list[tuple[str, bool]]:
    """Lines while their colours can be told apart, and heat maps wherever two paths vary."""
    paths = _axes_of(sweep)
    along = _along(paths)
    kinds = [("By setting", False)] if len(_series(sweep, along)) <= len(COLOURS) else []
    return kinds + ([("Heat maps", True)] if len(paths) > 1 else [])


def _pictures(sweep: Sweep, keys: Sequence[FigureKey]) -> Iterator[Picture]:
    """One for each figure, so that a narrow screen can stack them."""
    for _, heat in _kinds(sweep):
        for key in keys[:_PANELS]:
            figure = _draw(sweep, [key], heat)
            figure.axes[0].set_title("", loc="left")
            yield picture(figure, _title(key, 200) + ", as a heat map" * heat)


def _tables(keys: Sequence[FigureKey]) -> Iterator[tuple[str, Sequence[FigureKey]]]:
    """By subject, and never wider than a sheet of paper."""
    subjects: dict[str, list[FigureKey]] = {}
    for key in keys:
        kind = "VM" if key[0] == "vm" else key[0].capitalize()
        subjects.setdefault(f"{kind} {key[1]}", []).append(key)
    for title, own in list(subjects.items())[:_SUBJECTS]:
        yield from ((title, own[n : n + _COLUMNS]) for n in range(0, len(own), _COLUMNS))


def _assessments(system: System, point: PointResult) -> Iterator[Assessment]:
    """The worst of its replications and methods, as for its verdict."""
    stated = [
        entry
        for outcome in point.outcomes
        for entry in cast("list[Any]", outcome.document.get("requirements", ()))
    ]
    by_key: dict[tuple[str, str], list[Any]] = {}
    for entry in stated:
        by_key.setdefault((entry["subject"], entry["kind"]), []).append(entry)
    for requirement in system.requirements:
        found = [
            requirement.assessed(e["verdict"], e["evidence"], e["reason"], e["value"])
            for e in by_key.get((requirement.subject, requirement.kind), ())
        ]
        yield from sorted(found, key=basis.urgency)[:1]


def _assumptions(systems: Iterable[System]) -> tuple[list[str], list[AssumedCost]]:
    """The costs that the bounds consult, and those that the start of a run pays."""
    sentences: dict[str, None] = {}
    costs: dict[AssumedCost, None] = {}
    for system in systems:
        scenario, profile = system.scenario, system.costs.profile
        start = scenario.model_copy(update={"duration": min(scenario.duration, _START_NS)})
        analysis, result = analyze(scenario, profile, estimates=False), run_once(start, profile)
        sentences |= dict.fromkeys(analysis.assumptions)
        costs |= dict.fromkeys(basis.assumed_costs(system, result, analysis.assumed_costs))
    return list(sentences), sorted(costs, key=lambda cost: cost.name)


def write_sweep(
    sweep: Sweep, keys: Sequence[FigureKey], path: Path, provenance: Provenance
) -> None:
    """A page if `path` ends in .html; else its first picture."""
    if path.suffix.casefold() != ".html":
        save_figure(_draw(sweep, keys, _kinds(sweep)[0][1]), path)
        return
    open_profile, ran = cache(load_profile), [r for r in sweep.results if not r.error][:_ROWS]
    scenarios = (sweep.scenario.with_settings(result.point.settings) for result in ran)
    systems = [resolve(each, open_profile(each.platform.profile)) for each in scenarios]
    names = [str(result.point) or "as stated" for result in ran]
    margins: dict[tuple[str, str], list[tuple[str, Assessment]]] = {}
    for name, system, result in zip(names, systems, ran, strict=True):
        for found in _assessments(system, result):
            margins.setdefault((found.subject, found.kind), []).append((name, found))
    unlike = {repr((s.scenario.platform, s.scenario.hypervisor.scheduler)): s for s in systems}
    met = [(n, s) for n, s, r in zip(names, systems, ran, strict=True) if r.meets_deadlines]
    page = render_page(
        "sweep.html",
        sweep=sweep,
        name=Path(sweep.scenario.where).name,
        points=sweep.results[:_ROWS],
        tables=list(_tables(keys)),
        metrics=_WORDS,
        margins=list(margins.values())[:_SUBJECTS],
        pictures=list(_pictures(sweep, keys)),
        first=(names[0], systems[0]),
        platforms=basis.measurements(zip(names, systems, strict=True)),
        assumptions=_assumptions(list(unlike.values())[:_DESIGNS]),
        deployments=[(name, basis.deployment(system)) for name, system in met[:_DESIGNS]],
        provenance=provenance,
    )
    write_file(path, page)
