"""The validation report: its plots and its page, with its cases as JSON and CSV."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from hyperlag.cli import formatting
from hyperlag.cli.formatting import duration
from hyperlag.cli.report import distributions, style
from hyperlag.cli.report.pages import Picture, picture, render_page
from hyperlag.cli.report.spreadsheet import csv_text
from hyperlag.cli.report.style import (
    drawing,
    label,
    number_axis,
    save_figure,
    shared_legend,
    time_axis,
)
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.files import write_file
from hyperlag.validation.cases import Case, CaseVerdict
from hyperlag.validation.run import profiles_without_suite
from hyperlag.validation.verdicts import SuiteResult, Validation

_WIDEST_ERROR = 60
"""Percent. Larger errors are drawn at the edge."""
_VERDICTS: dict[CaseVerdict, dict[str, Any]] = {
    "pass": {"marker": "o", "ls": "", "color": style.BLUE, "label": "pass"},
    "fail": {"marker": "X", "ls": "", "color": style.RED, "markersize": 6.5, "label": "fail"},
    "info": {"marker": "o", "ls": "", "color": style.BLUE, "mfc": "white", "label": "not judged"},
}


def times_of(suite: SuiteResult) -> list[Case]:
    """The cases that fit on logarithmic axes of time."""
    return [c for c in suite.findings.cases if c.group.unit == "ns" and c.predicted and c.measured]


def _percent(errors: Sequence[float | None]) -> list[float]:
    limit = _WIDEST_ERROR
    return [np.nan if e is None else min(max(100 * e, -limit), limit) for e in errors]


def _error_axis(axes: Axes) -> None:
    axes.axvline(0, color=style.GREY, linewidth=0.9, zorder=1)
    axes.set_xlim(-_WIDEST_ERROR - 5, _WIDEST_ERROR + 5)
    ticks = range(-_WIDEST_ERROR, _WIDEST_ERROR + 1, 20)
    names = [f"{tick:+d}".replace("-", "\N{MINUS SIGN}") if tick else "0" for tick in ticks]
    axes.set_xticks(ticks, [f"≤{names[0]}", *names[1:-1], f"≥{names[-1]}"])
    axes.set_xlabel("Error of the prediction (%)")
    axes.grid(axis="y", visible=False)
    axes.invert_yaxis()


def _row_name(suite: SuiteResult) -> str:
    """The picture travels without the page, so it carries the caveats itself."""
    cases = times_of(suite)
    if all(case.origin == "emulated" for case in cases):
        return f"{suite.name}\n(emulated)"
    return suite.name if any(case.held_out for case in cases) else f"{suite.name}\n(in-sample)"


def overview(suites: Sequence[SuiteResult]) -> Figure:
    """Every time that was predicted, against its measurement; and the errors by suite."""
    jitter = np.random.default_rng(0)
    with drawing(height=3.9) as figure:
        left, right = figure.subplots(1, 2, width_ratios=(1, 1.15))
        for row, suite in enumerate(suites):
            for verdict, look in _VERDICTS.items():
                if cases := [case for case in times_of(suite) if case.verdict == verdict]:
                    small = look | {"markersize": 5 if verdict == "fail" else 3.5, "mew": 0.6}
                    heights = row + jitter.uniform(-0.25, 0.25, len(cases))
                    right.plot(_percent([case.error for case in cases]), heights, **small)
        draw_times(left, suites)
        right.set_yticks(range(len(suites)), [_row_name(suite) for suite in suites])
        right.set_ylim(-0.6, len(suites) - 0.4)
        _error_axis(right)
        left.set_title("Predicted against measured")
        right.set_title("Error by suite")
        shared_legend(figure, [left])
    return figure


def draw_times(axes: Axes, suites: Sequence[SuiteResult]) -> None:
    """Every time that was predicted, against its measurement."""
    cases = [case for suite in suites for case in times_of(suite)]
    if not cases:
        raise InputError("these suites compare no times; see the result's to_frame()")
    for verdict, look in _VERDICTS.items():
        if own := [(case.measured, case.predicted) for case in cases if case.verdict == verdict]:
            size = 5 if verdict == "fail" else 3.5
            small: dict[str, Any] = look | {"markersize": size, "mew": 0.6}
            axes.plot(*np.array(own).T, **small)
    _diagonal(axes, cases)


def _diagonal(axes: Axes, cases: Sequence[Case]) -> None:
    times = [time for case in cases for time in (case.measured, case.predicted) if time]
    low, high = 10 ** np.floor(np.log10(min(times))), 10 ** np.ceil(np.log10(max(times)) + 1e-9)
    axes.plot((low, high), (low, high), color=style.GREY, linewidth=0.9, zorder=0.9)
    axes.set(xscale="log", yscale="log", xlim=(low, high), ylim=(low, high))
    for axis, title in ((axes.xaxis, "Measured time"), (axes.yaxis, "Predicted time")):
        axis.set_major_formatter(FuncFormatter(lambda time, _: duration(time)))
        axis.set_minor_locator(NullLocator())
        axis.set_label_text(title)
    axes.tick_params(labelsize=7.5)


def scatter(suite: SuiteResult) -> Figure:
    """For a suite with too many cases to list: its times, and its shares if it has any."""
    shares = [
        c for c in suite.findings.cases if c.group.unit == "ratio" and c.predicted is not None
    ]
    kinds = [cases for cases in (times_of(suite), shares) if any(c.measured for c in cases)]
    with drawing(height=3.6) as figure:
        (panels,) = figure.subplots(1, len(kinds), squeeze=False)
        for axes, cases in zip(panels, kinds, strict=True):
            scale = 100 if cases is shares else 1
            for verdict, look in _VERDICTS.items():
                own = [(c.measured, c.predicted) for c in cases if c.verdict == verdict]
                if own:
                    axes.plot(*(scale * np.array(own).T), **look)
            if cases is shares:
                axes.axline((0, 0), slope=1, color=style.GREY, linewidth=0.9, zorder=0.9)
                axes.set(xlabel="Measured share (%)", ylabel="Predicted share (%)")
            else:
                _diagonal(axes, cases)
        shared_legend(figure, panels)
    return figure


def error_rows(cases: Sequence[Case]) -> Figure:
    """A row for each case: its error, its interval, its tolerance and its baseline's error."""
    with drawing(height=1.05 + 0.2 * len(cases)) as figure:
        axes = figure.subplots()
        for row, case in enumerate(cases):
            if case.group.is_judged:
                span = _percent([end / case.measured - 1 for end in case.accepted])
                look = {"color": style.FAINT, "label": "tolerance", "zorder": 0.9}
                axes.barh(row, span[1] - span[0], 0.8, span[0], **look)  # type: ignore[arg-type]
            if case.interval:
                span = _percent([end / case.measured - 1 for end in case.interval])
                axes.plot(span, (row, row), color=style.SKY, label="interval")
            if case.baseline is not None:
                error = _percent([case.baseline_error])
                axes.plot(error, row, "|", color=style.INK, markersize=7, label="baseline")
            axes.plot(_percent([case.error]), row, **_VERDICTS[case.verdict])
        axes.set_yticks(range(len(cases)), [label(case.name, 64) for case in cases], fontsize=8)
        axes.set_ylim(-0.7, len(cases) - 0.3)
        _error_axis(axes)
        shared_legend(figure, [axes])
    return figure


def by_resolution(cases: Sequence[Case], title: str, log: bool) -> Figure:
    """A panel for each platform. The cases carry the labels `platform` and `pixels`."""
    platforms = list(dict.fromkeys(case.labels["platform"] for case in cases))
    with drawing(height=3) as figure:
        (panels,) = figure.subplots(1, len(platforms), sharey=True, squeeze=False)
        for axes, platform in zip(panels, platforms, strict=True):
            own = [case for case in cases if case.labels["platform"] == platform]
            own.sort(key=lambda case: case.labels["pixels"])
            pixels = [case.labels["pixels"] for case in own]
            bands = np.array([case.interval or (np.nan, np.nan) for case in own]).T
            if np.isfinite(bands).any():
                shade = {"color": style.SKY, "alpha": 0.35, "linewidth": 0}
                axes.fill_between(pixels, *bands, **shade, label="95% interval")
            predicted = [case.predicted or np.nan for case in own]
            axes.plot(pixels, predicted, ".-", color=style.PREDICTED, label="predicted")
            measured = [case.measured for case in own]
            axes.plot(pixels, measured, "D", color=style.MEASURED, mfc="none", label="measured")
            axes.set_title(str(platform))
            number_axis(axes, "x", "Resolution (megapixels)", log, scale=1e6)
        if cases[0].group.unit == "ns":
            time_axis(panels[0], "y", title, max(case.measured for case in cases), log)
        else:
            number_axis(panels[0], "y", title)
        shared_legend(figure, panels)
    return figure


_ROWS = 42
"""The most cases that one plot lists by name."""
_PANELS = 12
_LIBRARIES = ("numpy", "scipy", "scikit-learn", "simpy", "matplotlib")
_COLUMNS = (
    *("suite", "name", "group", "unit", "predicted", "interval_low", "interval_high", "measured"),
    *("samples", "error", "baseline", "baseline_error", "tolerance", "verdict", "origin"),
    *("held_out", "fitted_on", "likely_cause", "baseline_verdict", "tells_apart"),
)

Drawn = Iterator[tuple[str, Figure, str, str]]
"""A file's stem, the figure, its title and its caption."""


def _frame_figures(suite: SuiteResult) -> Drawn:
    means = suite.cases_of("native", "docker", "kvm")
    yield (
        "frame-time",
        by_resolution(means, "Mean frame time", log=True),
        "Frame time against resolution",
        "Each point is predicted by a profile fitted without that resolution. The floor at small "
        "resolutions is the wait for the camera.",
    )
    yield (
        "longest-frame",
        by_resolution(suite.cases_of("maximum"), "Longest frame", log=False),
        "The longest of 490 frames",
        "The band is where 95% of runs of that length should put their maximum.",
    )
    yield (
        "power",
        by_resolution(suite.cases_of("power"), "Power (W)", log=False),
        "Power against resolution",
        "The meter was read to 0.1 W.",
    )


def _distribution_figure(suite: SuiteResult) -> Drawn:
    pairs = [pair for pair in suite.findings.distributions if pair.predicted.values]
    if not pairs:
        return
    caption = "An exceedance curve gives the share of samples that took at least so long."
    if len(pairs) > 1 and not any(pair.measured or pair.summary for pair in pairs):
        figure = distributions.overlaid_tails(pairs[:8])
        yield "distributions", figure, "Simulated exceedance curves", caption
    elif len(pairs) <= 4:
        if any(pair.summary for pair in pairs):
            caption += " Only a summary was published, so the measurement is a few points."
        figure = distributions.distribution_rows(pairs)
        yield "distributions", figure, "Histograms and exceedance curves", caption
    else:
        step = -(-len(pairs) // _PANELS)
        caption += f" One in {step} of the {len(pairs)} is shown." * (step > 1)
        figure = distributions.exceedance_grid(pairs[::step])
        yield "distributions", figure, "Exceedance curves", caption


def _suite_figures(suite: SuiteResult) -> Drawn:
    cases = [case for case in suite.findings.cases if case.error is not None]
    if suite.name == "minnowboard":
        yield from _frame_figures(suite)
    elif len(cases) > _ROWS and times_of(suite):
        caption = "On the diagonal, the prediction is exact."
        yield "cases", scatter(suite), "Predicted against measured", caption
    elif 2 < len(cases) <= _ROWS:
        caption = "To the right of zero, the prediction is above the measurement."
        yield "errors", error_rows(cases), "The error of each case", caption
    yield from _distribution_figure(suite)
    if stages := suite.findings.stages:
        yield (
            "stages",
            distributions.stacked_bars(stages, "Mean latency", in_time=True),
            "The interrupt path by stage, simulated",
            "An end-to-end measurement fixes only the sum: the split is inferred or assumed.",
        )


def _pictures(validation: Validation, summary: Figure | None) -> dict[str, dict[str, Picture]]:
    """By section, then by file name."""
    pictures: dict[str, dict[str, Picture]] = {"overview": {}}
    if summary:
        caption = "Every time that the suites predict. On the diagonal, the prediction is exact."
        pictures["overview"]["overview.svg"] = picture(summary, "All suites", caption)
    for suite in validation.suites:
        pictures[suite.name] = {
            f"{suite.name}-{stem}.svg": picture(figure, title, caption)
            for stem, figure, title, caption in _suite_figures(suite)
        }
    return pictures


def _spreadsheet(cases: list[dict[str, object]]) -> str:
    rows = []
    for case in cases:
        interval, fitted_on = case["interval"], case["fitted_on"]
        low, high = interval if isinstance(interval, list) else (None, None)
        sources = "; ".join(fitted_on) if isinstance(fitted_on, list) else ""
        flat = case | {"interval_low": low, "interval_high": high, "fitted_on": sources}
        rows.append([flat[column] for column in _COLUMNS])
    return csv_text(_COLUMNS, rows)


def _remove_stale_figures(folder: Path, current: list[str]) -> None:
    """Those that the folder's earlier report lists, which would pass for part of this one."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        earlier = json.loads((folder / "validation.json").read_bytes())["figures"]
        for path in (folder / "figures").iterdir():
            if path.name in set(earlier) - set(current):
                path.unlink()


def write_report(validation: Validation, document: dict[str, Any], folder: Path) -> Path:
    """Write report.html, validation.json, validation.csv and figures/; return the page's path."""
    timed = [suite for suite in validation.suites if times_of(suite)]
    summary = overview(timed) if len(timed) > 1 else None
    pictures = _pictures(validation, summary)
    page = render_page(
        "validation.html",
        validation=validation,
        pictures=pictures,
        words=formatting,
        unvalidated=profiles_without_suite(),
        made=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        versions={"Python": python_version()} | {n: version(n) for n in _LIBRARIES},
    )
    files = {name: drawn.svg for section in pictures.values() for name, drawn in section.items()}
    for name, svg in files.items():
        write_file(folder / "figures" / name, svg)
    document = document | {"figures": list(files)}
    if summary:
        save_figure(summary, folder / "figures" / "overview.png", dpi=100)
        document["figures"].append("overview.png")
    _remove_stale_figures(folder, document["figures"])
    write_file(folder / "validation.json", json.dumps(document, indent=2, allow_nan=False) + "\n")
    write_file(folder / "validation.csv", _spreadsheet(document["cases"]).encode(errors="replace"))
    write_file(folder / "report.html", page)
    return folder / "report.html"
