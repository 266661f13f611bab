"""oslat's histogram of the time from one turn of a spinning loop to the next."""

import re

from hyperlag.calibration.readers.common import (
    INTEGER,
    NUMBER,
    OTHER_LINES,
    Options,
    Overflows,
    Reading,
    binned,
    number,
    stated_unit,
)
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.statistics import Tallies

SIGNATURE = r"^[ \t]*[0-9]{3,9} \([un]s\):[ \t]+[0-9]"

_ROW = re.compile(
    rf"\s*(?:({INTEGER}) \(([un])s\)|(core|core_i|average|maximum|maxlat|duration|runtime)):"
    rf"((?:\s+{NUMBER})+)\s*(?:\((.*)\))?\s*"
)
_KEYS = {"core_i": "core", "maxlat": "maximum", "runtime": "duration"}


def read(source: TextSource, options: Options) -> Reading:
    bins: dict[float, list[float]] = {}
    told: dict[str, list[float]] = {}
    for line in source.lines():
        match = _ROW.fullmatch(line.casefold())
        cells = [number(cell) for cell in match[4].split()] if match else []
        if not match or len(cells) != len(told.get("core", cells)):
            source.skip(OTHER_LINES)
        elif match[1]:
            time = int(match[1]) * stated_unit(source, options, 1000 if match[2] == "u" else 1)
            if time in bins or len(bins) * len(cells) > 10**7:
                raise source.error("holds several runs of oslat; save each in a file of its own")
            bins[time] = cells
        else:
            scale = {"us": 10**3, "sec": 10**9}.get(match[5], 1)
            told[_KEYS.get(match[3], match[3])] = [cell * scale for cell in cells]
    if not bins or any(
        len(row) != len(told.get("core", ())) for row in (*bins.values(), *told.values())
    ):
        raise source.error("oslat's list of cores is missing or damaged; save its whole output")
    tallies, series, last = Tallies(source), {}, max(bins)
    for place, core in enumerate(f"{core:.0f}" for core in told["core"]):
        counts = {time: row[place] for time, row in bins.items()}
        most = told["maximum"][place] if "maximum" in told else 0
        # The last bin also holds all that lies beyond it.
        beyond = int(counts.pop(last)) if most > last else 0
        mean = (told["average"][place],) * 2 if "average" in told else None
        over = Overflows(beyond, round(last), most=round(most), mean_range=mean)
        tallies[core].add_bins(list(counts), list(counts.values()))
        duration = round(told["duration"][place]) if "duration" in told else None
        series[core] = binned(source, tallies[core], over, duration_ns=duration)
    return Reading(series)
