"""`hyperlag wcet`: the probabilistic worst case of measured samples."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hyperlag.cli.options import PATH, force_option, json_option, read_file, reading_options
from hyperlag.cli.outputs import PICTURE, Output, check_outputs
from hyperlag.cli.terminal.output import emit_json, say, table, warn
from hyperlag.cli.terminal.runs import warnings_of
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.serialization import plain
from hyperlag.model.base.units import format_duration

if TYPE_CHECKING:
    from hyperlag.calibration.wcet import Wcet
    from hyperlag.model.measurements.independence import SampleTest
    from hyperlag.model.measurements.runs import Series
    from hyperlag.model.measurements.statistics import Stats

_CAVEAT = (
    "It holds for the load that was measured, and cannot foresee a cause of delay that never "
    "came in these samples. It is not a bound."
)


@dataclass(frozen=True)
class ExpectedMaximum:
    count: int
    time_ns: float | None
    label: str


@dataclass(frozen=True)
class ThresholdFit:
    threshold_ns: int
    excesses: int
    shape: float
    scale_ns: float
    estimate_ns: int | None
    fits: bool
    chosen: bool


@dataclass(frozen=True)
class WcetReport:
    """Of one series."""

    probability: float
    confidence: float
    label: str | None
    estimate_ns: int | None
    lower_ns: int | None
    upper_ns: int | None
    warnings: tuple[str, ...]
    declined: str | None
    stats_ns: "Stats"
    expected_maximum: ExpectedMaximum | None
    checks: tuple["SampleTest", ...]
    thresholds: tuple[ThresholdFit, ...]


@click.command("wcet")
@click.argument("file", metavar="RUN_OR_FILE", type=PATH)
@click.option(
    "--probability",
    type=float,
    required=True,
    metavar="P",
    help="How often one sample may exceed the answer, like 1e-6.",
)
@click.option(
    "--confidence", type=float, default=0.95, show_default=True, help="Of the upper limit."
)
@click.option(
    "--maximum-of",
    type=click.FloatRange(1, 1e15),
    metavar="N",
    help="Also give the expected maximum of N samples.",
)
@click.option(
    "--assume-independent", is_flag=True, help="Accept a histogram, whose order cannot be tested."
)
@click.option("--plot", type=PATH, metavar="FILE", help="Draw the exceedance: .svg, .png or .pdf.")
@reading_options
@force_option
@json_option
def command(
    file: Path,
    probability: float,
    confidence: float,
    maximum_of: float | None,
    assume_independent: bool,
    plot: Path | None,
    force: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Estimate the time that samples exceed only with probability P."""
    from hyperlag.calibration.wcet import estimate_wcet, sample_count

    if maximum_of is not None and not maximum_of.is_integer():
        raise InputError(f"--maximum-of {maximum_of:g} is not a count; give one like 1e6")
    check_outputs(Output(plot, PICTURE), force=force, inputs=[file])
    run = read_file(file, **options)
    results = {
        name: estimate_wcet(series, probability, confidence, assume_independent)
        for name, series in run.series.items()
    }
    # The answer for the file is that of its worst series, and there is none if any is declined.
    worst = max(results, key=lambda name: _severity(results[name]))
    if plot and sample_count(run.series[worst]):
        from hyperlag.cli.report.tail import plot_tail

        plot_tail(worst, run.series[worst], results[worst], plot)
    warnings = warnings_of(run)
    if plot and not sample_count(run.series[worst]):
        warnings.append(f"{plot} was not written: there are no samples to draw")
    if run.origin == "emulated":
        warnings.append("the run is emulated, so its times say nothing about hardware")
    entries = {name: _report(run.series[name], wcet, maximum_of) for name, wcet in results.items()}
    if as_json:
        whole = {"worst": worst, "warnings": [*warnings, *results[worst].warnings]}
        emit_json(plain(entries[worst]) | whole | {"premise": _CAVEAT, "series": plain(entries)})
        return
    _show(entries, worst)
    warn(warnings + [f"{name}: {text}" for name, one in results.items() for text in one.warnings])


def _severity(wcet: "Wcet") -> float:
    return float("inf") if wcet.upper_ns is None else wcet.upper_ns


def _report(series: "Series", wcet: "Wcet", maximum_of: float | None) -> WcetReport:
    from hyperlag.calibration.wcet import expected_maximum, sample_count

    maximum = None
    if maximum_of:
        observed = maximum_of <= sample_count(series)
        tail = None if wcet.declined else next((t for t in wcet.tails if t.fits), None)
        time = expected_maximum(series, int(maximum_of), tail) if observed or tail else None
        maximum = ExpectedMaximum(int(maximum_of), time, "observed" if observed else "extrapolated")
    thresholds = tuple(
        ThresholdFit(
            threshold_ns=round(tail.threshold),
            excesses=len(tail.excesses),
            shape=tail.shape,
            scale_ns=tail.scale,
            estimate_ns=round(float(tail.level(min(wcet.probability, tail.share))))
            if tail.fits
            else None,
            fits=tail.fits,
            chosen=tail is wcet.tail,
        )
        for tail in wcet.tails
    )
    keys = ("probability", "confidence", "label", "estimate_ns", "lower_ns", "upper_ns", "warnings")
    return WcetReport(
        **{key: getattr(wcet, key) for key in keys},
        declined=wcet.declined or None,
        stats_ns=series.stats,
        expected_maximum=maximum,
        checks=wcet.checks,
        thresholds=thresholds,
    )


def _show(entries: dict[str, WcetReport], worst: str) -> None:
    entry = entries[worst]
    table(
        f"Exceeded with probability {entry.probability:g} per sample "
        f"({100 * entry.confidence:g}% confidence)",
        (
            "Series",
            ">Samples",
            ">Largest seen",
            ">Estimate",
            ">Lower limit",
            ">Upper limit",
            "Basis",
        ),
        (
            [
                name,
                "-" if one.stats_ns.count is None else f"{one.stats_ns.count:,}",
                *map(
                    format_duration, (one.stats_ns.max, one.estimate_ns, one.lower_ns, one.upper_ns)
                ),
                one.label or "declined",
            ]
            for name, one in entries.items()
        ),
    )
    _show_evidence(worst, entry)
    for name, one in entries.items():
        if one.declined:
            say(f"{name}: no estimate: {one.declined}.")
        if maximum := one.expected_maximum:
            known = f"{format_duration(maximum.time_ns)} ({maximum.label})"
            answer = "unknown without a fitted tail" if maximum.time_ns is None else known
            say(f"{name}: the expected maximum of {maximum.count:,} samples is {answer}.")
    if not entry.declined:
        say(f"Design with the upper limit, {format_duration(entry.upper_ns)}. {_CAVEAT}")


def _show_evidence(name: str, entry: WcetReport) -> None:
    verdicts = {True: "pass", False: "fail"}
    checks = [
        (c.name, c.method, f"{c.effect:.3f}", c.limit, f"{c.p_value:.2g}", verdicts[c.passed])
        for c in entry.checks
    ]
    fits = [
        (
            format_duration(fit.threshold_ns),
            f"{fit.excesses:,}",
            f"{fit.shape:.3f}",
            format_duration(fit.estimate_ns),
            "chosen" if fit.chosen else "fits" if fit.fits else "does not fit",
        )
        for fit in entry.thresholds
    ]
    if checks:
        table(f"Tests of {name}", ("Test", "Method", ">Effect", ">Limit", ">p", "Verdict"), checks)
    if fits:
        table(f"Thresholds of {name}", (">Threshold", ">Above", ">Shape", ">Estimate", "Fit"), fits)
