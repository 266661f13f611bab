"""rt-app's log: a table in microseconds, with one row for each turn of a task."""

import numpy as np

from hyperlag.calibration.readers.common import Options, Reading, stated_unit, tallied
from hyperlag.model.base.distributions import Floats
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.tables.columns import tally_columns
from hyperlag.model.measurements.tables.rows import Chunk, TableRows, open_table

SIGNATURE = r"^[# ]*idx[ \t]+perf[ \t]+run[ \t]+period"

_COLUMNS = {"run": "work", "period": "unknown", "slack": "unknown", "wu_lat": "timer_wakeup"}
_WRAPPED = 2**31 * 1000
"""wu_lat is printed unsigned, so a negative one is above this even on a 32-bit machine."""


class _Log(TableRows):
    underflowed = False

    def numbers(self, chunk: Chunk, place: int, scale: float | None) -> Floats:
        times = super().numbers(chunk, place, scale)
        if chunk.header[place].casefold() == "wu_lat" and (times >= _WRAPPED).any():
            self.underflowed = True
            return np.full(len(times), np.nan)
        return times


def read(source: TextSource, options: Options) -> Reading:
    if (table := open_table(source, "point")) is None:
        return Reading({})
    log = _Log(source, table.layout, "point", options.skip_unreadable)
    wanted = [options.column] if options.column else list(_COLUMNS)
    columns = tally_columns(log, wanted, stated_unit(source, options, 1000), options.by or (), ())
    if log.underflowed:
        problem = "wu_lat has underflowed, as it does when threads share a timer"
        columns = {name: one for name, one in columns.items() if one.column.casefold() != "wu_lat"}
        if not columns:
            raise source.error(f"{problem}; give each thread a timer of its own")
        source.note(f"{problem}, so that column is left out")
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
