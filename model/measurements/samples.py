"""Measured samples as values and weights, for costs that a scenario takes from a file."""

from pathlib import Path

from hyperlag.model.base.distributions import Histogram
from hyperlag.model.base.errors import InputError
from hyperlag.model.measurements.runs import pick, read_run
from hyperlag.model.measurements.source import TextSource, open_source
from hyperlag.model.measurements.tables.cells import UNIT_REMEDY, parse_unit
from hyperlag.model.measurements.tables.columns import tally_columns
from hyperlag.model.measurements.tables.rows import open_table


def read_samples(path: Path, column: str | None, unit: str | None) -> Histogram:
    """From a stored run, a table or a single column."""
    with open_source(path) as source:
        if source.head.lstrip().startswith("{"):
            histogram = pick(read_run(source).series, column, path)[1].histogram()
        else:
            histogram = _read_table(source, column, unit)
    if not histogram.values:
        raise source.error("holds a summary or nothing, and no samples; give the raw samples")
    if histogram.values[0] < 0:
        raise source.error("holds a negative time, which no cost can be; check the column")
    return histogram


def _read_table(source: TextSource, column: str | None, unit: str | None) -> Histogram:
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
    return pick(tallied, None, source.path)[1].tally.histogram()
