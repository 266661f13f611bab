"""Measured samples as values and weights, for costs that a scenario takes from a file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hyperlag.model.base.description import check_version
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.measurements.tables.cells import UNIT_REMEDY, parse_unit
from hyperlag.model.measurements.tables.columns import find_name, tally_columns
from hyperlag.model.measurements.tables.rows import Floats, open_table
from hyperlag.model.measurements.tables.source import TextSource, open_source

Masses = tuple[Floats, Floats]
Named = TypeVar("Named")

RUN_FORMAT, RUN_VERSION = "hyperlag-run", 1
_STEPS = 256


def read_samples(path: Path, column: str | None, unit: str | None) -> Masses:
    """Nanoseconds and their weights, from a stored run, a table or a single column."""
    with open_source(path) as source:
        if source.head.lstrip().startswith("{"):
            values, weights = _read_run(source, column)
        else:
            values, weights = _read_table(source, column, unit)
    if not len(values):
        raise source.error("holds a summary or nothing, and no samples; give the raw samples")
    if values.min() < 0:
        raise source.error("holds a negative time, which no cost can be; check the column")
    return values, weights


def pick(named: Mapping[str, Named], name: str | None, where: object) -> tuple[str, Named]:
    """The series of that name, or the only one."""
    if name is None and len(named) > 1:
        raise InputError(f"{where}: holds several series; name the column: {suggest('', named)}")
    found = next(iter(named), None) if name is None else find_name(name, named)
    if found is None:
        raise InputError(f'{where}: no series or column "{name}"; {suggest(name or "", named)}')
    return found, named[found]


def _read_table(source: TextSource, column: str | None, unit: str | None) -> Masses:
    try:
        table = open_table(source, strict=True)
        if table is None or any(mark in source.head for mark in ("# Histogram", "icmp_seq=")):
            raise source.error(
                "is not a table of times; if a tool wrote it, store it with `hyperlag import` first"
            )
        tallied = tally_columns(
            table, [column] if column else [], parse_unit(unit) if unit else None
        )
    except InputError as error:  # its remedy names options, which a scenario does not have
        message = str(error).replace(UNIT_REMEDY, 'add a key like unit = "us" or "cycles@1.2GHz"')
        message = message.replace("by --column", 'with a key like column = "2"')
        where = " (in `hyperlag import`; then name the stored run here)" if " --" in message else ""
        raise InputError(message + where) from None
    values, counts = pick(tallied, None, source.path)[1].tally.histogram
    return values.astype(float), counts.astype(float)


def _read_run(source: TextSource, column: str | None) -> Masses:
    try:
        document = json.loads(source.whole())
        if document["format"] != RUN_FORMAT:
            raise ValueError
        check_version(document, RUN_VERSION, str(source.path))
        series = pick(document["series"], column, source.path)[1]
        stats = series["stats"]
        values, weights = with_overflows(
            series.get("values", ()),
            series.get("counts", ()),
            series.get("overflows", 0),
            (series.get("overflow_from_ns"), stats.get("max")),
            stats.get("mean"),
        )
        if len(values) != len(weights) or not ((values <= LONGEST_TIME) & (weights > 0)).all():
            raise ValueError
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise source.error("is not a stored run; make one with `hyperlag import`") from None
    return values, weights


def with_overflows(
    values: ArrayLike,
    counts: ArrayLike,
    overflows: int,
    limits: tuple[int | None, int | None],
    mean: float | None,
) -> Masses:
    """A histogram, and its overflows spread within `limits` so as to give the whole its mean."""
    times, weights = np.asarray(values, dtype=float), np.asarray(counts, dtype=float)
    low, high = limits
    if not overflows or low is None:
        return times, weights
    rest = None
    if mean is not None:
        rest = (mean * (weights.sum() + overflows) - (times * weights).sum()) / overflows
    tail, shares = spread([0, 1], [low, max(high or low, low)], overflows, rest)
    return np.append(times, tail), np.append(weights, shares * overflows)


def spread(
    probabilities: Sequence[float], times: Sequence[float], count: int | None, mean: float | None
) -> Masses:
    """Values and probabilities for `count` samples of which only some quantiles are known.

    The largest sample is kept as it is. Between two quantiles the others follow a power curve,
    bent as far as it takes to give `mean`: a straight line to a lone spike would put far too many
    samples near it.
    """
    top = 1 / (count or 10_000)
    if top == 1:
        return np.array(times[-1:], dtype=float), np.ones(1)
    widths = np.diff(np.minimum(probabilities, 1 - top))
    # Steps shrink towards the upper end, where the curve is steep.
    edges = 1 - np.linspace(1, 0, _STEPS + 1) ** 3
    weights = np.append(np.outer(widths, np.diff(edges)), top)
    lows, rises, middles = np.array(times[:-1]), np.diff(times), (edges[1:] + edges[:-1]) / 2

    def curve(bend: float) -> Floats:
        return np.append(lows[:, None] + np.outer(rises, middles ** np.exp(bend)), times[-1])

    least, most = (0.0, 0.0) if mean is None else (-12.0, 16.0)
    while mean is not None and most - least > 1e-9:
        bend = (least + most) / 2
        least, most = (bend, most) if curve(bend) @ weights > mean else (least, bend)
    return np.rint(curve(least))[weights > 0], weights[weights > 0]
