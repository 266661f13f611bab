"""The validation report: one page, with its cases as JSON and CSV and its figures as files."""

import json
import platform
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from hyperlag.cli import formatting
from hyperlag.cli.report import comparisons, distributions
from hyperlag.cli.report.pages import Picture, picture, render_page
from hyperlag.cli.report.spreadsheet import csv_text
from hyperlag.cli.report.style import save_figure
from hyperlag.model.base.files import write_file
from hyperlag.validation.run import profiles_without_suite
from hyperlag.validation.verdicts import SuiteResult, Validation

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
        comparisons.by_resolution(means, "Mean frame time", log=True),
        "Frame time against resolution",
        "Each point is predicted by a profile fitted without that resolution. The floor at small "
        "resolutions is the wait for the camera.",
    )
    yield (
        "longest-frame",
        comparisons.by_resolution(suite.cases_of("maximum"), "Longest frame", log=False),
        "The longest of 490 frames",
        "The band is where 95% of runs of that length should put their maximum.",
    )
    yield (
        "power",
        comparisons.by_resolution(suite.cases_of("power"), "Power (W)", log=False),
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
        caption += f" The first {_PANELS} of {len(pairs)} are shown." * (len(pairs) > _PANELS)
        figure = distributions.exceedance_grid(pairs[:_PANELS])
        yield "distributions", figure, "Exceedance curves", caption


def _suite_figures(suite: SuiteResult) -> Drawn:
    cases = [case for case in suite.findings.cases if case.error is not None]
    if suite.name == "minnowboard":
        yield from _frame_figures(suite)
    elif len(cases) > _ROWS and comparisons.times_of(suite):
        caption = "On the diagonal, the prediction is exact."
        yield "cases", comparisons.scatter(suite), "Predicted against measured", caption
    elif 2 < len(cases) <= _ROWS:
        caption = "To the right of zero, the prediction is above the measurement."
        yield "errors", comparisons.error_rows(cases), "The error of each case", caption
    yield from _distribution_figure(suite)
    if stages := suite.findings.stages:
        yield (
            "stages",
            distributions.stacked_bars(stages, "Mean latency", in_time=True),
            "The interrupt path by stage, simulated",
            "An end-to-end measurement fixes only the sum: the split is inferred or assumed.",
        )


def _pictures(validation: Validation, overview: Figure | None) -> dict[str, dict[str, Picture]]:
    """By section, then by file name."""
    pictures: dict[str, dict[str, Picture]] = {"overview": {}}
    if overview:
        caption = "Every time that the suites predict. On the diagonal, the prediction is exact."
        pictures["overview"]["overview.svg"] = picture(overview, "All suites", caption)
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
    timed = [suite for suite in validation.suites if comparisons.times_of(suite)]
    overview = comparisons.overview(timed) if len(timed) > 1 else None
    pictures = _pictures(validation, overview)
    page = render_page(
        "validation.html",
        validation=validation,
        pictures=pictures,
        words=formatting,
        unvalidated=profiles_without_suite(),
        made=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        versions={"Python": platform.python_version()} | {n: version(n) for n in _LIBRARIES},
    )
    files = {name: drawn.svg for section in pictures.values() for name, drawn in section.items()}
    for name, svg in files.items():
        write_file(folder / "figures" / name, svg)
    document = document | {"figures": list(files)}
    if overview:
        save_figure(overview, folder / "figures" / "overview.png", dpi=100)
        document["figures"].append("overview.png")
    _remove_stale_figures(folder, document["figures"])
    write_file(folder / "validation.json", json.dumps(document, indent=2, allow_nan=False) + "\n")
    write_file(folder / "validation.csv", _spreadsheet(document["cases"]).encode(errors="replace"))
    write_file(folder / "report.html", page)
    return folder / "report.html"
