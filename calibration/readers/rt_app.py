"""rt-app's log: a table in microseconds, with one row for each turn of a task."""

from hyperlag.calibration.readers.common import Options, Reading, stated_unit, tallied
from hyperlag.model.measurements.tables.columns import tally_columns
from hyperlag.model.measurements.tables.rows import open_table
from hyperlag.model.measurements.tables.source import TextSource

SIGNATURE = r"^[# ]*idx[ \t]+perf[ \t]+run[ \t]+period"

_COLUMNS = {"run": "work", "period": "unknown", "slack": "unknown", "wu_lat": "timer_wakeup"}


def read(source: TextSource, options: Options) -> Reading:
    table = open_table(source, "point")
    if table is None:
        return Reading({})
    wanted = [options.column] if options.column else list(_COLUMNS)
    columns = tally_columns(table, wanted, stated_unit(source, options, 1000), options.by or (), ())
    return Reading(
        {
            name: tallied(
                source,
                one.tally,
                quantity=_COLUMNS.get(one.column.casefold(), "unknown"),
                conditions=one.conditions,
                resolution_ns=1000,
            )
            for name, one in columns.items()
        }
    )
