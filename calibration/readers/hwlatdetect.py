"""hwlatdetect's report: the stalls that firmware and hardware cause while interrupts are off."""

import math
import re
from dataclasses import dataclass, field

from hyperlag.calibration.readers.common import (
    INTEGER,
    OTHER_LINES,
    Options,
    Reading,
    by_run,
    make_series,
    stated_unit,
    tallied,
)
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.statistics import Stats, Tallies, Tally

SIGNATURE = r"hwlatdetect: +test duration|\binner: ?[0-9]+, outer:|samples exceeding threshold:"

_SETTING = re.compile(
    rf"\b(test duration|sample window|sample width|max latency|samples recorded):?\s+({INTEGER})"
)
_SAMPLE = re.compile(rf"\binner: ?({INTEGER}),\s*outer: ?({INTEGER})(?:.*\bcount: ?({INTEGER}))?")
_MODULE_SAMPLE = re.compile(
    rf"[\s>]*[0-9]{{9,10}}\.[0-9]{{9,10}}\s+({INTEGER})(?:\s+({INTEGER}))?\s*"
)
"""From the kernel module that came before the tracer."""
_KNOWN = re.compile(r"detector:|parameters:|threshold|period:|file:|list:|starting test|finished")
_SATURATED = 0.9


@dataclass
class _DetectorTest:
    tally: Tally
    told: dict[str, int] = field(default_factory=dict)
    hidden: int | None = None
    """Stalls that shared a window with a longer one, if the version counts them."""


def _watched(source: TextSource, test: _DetectorTest, hits: int) -> int | None:
    """The time in which `hits` stalls came, where a window reports only its longest."""
    seconds, window, width = (
        test.told.get(key) for key in ("test duration", "sample window", "sample width")
    )
    if not (seconds and window and width):
        source.note(
            "the time watched is unknown, so the stalls have no rate; save the whole output of a "
            "test that ran to its end"
        )
        return None
    windows = seconds * 1e6 / max(window, width)
    watched, share = windows * width * 1000, hits / windows
    if not hits:
        return round(watched)
    if test.hidden is not None:
        return round(watched * hits / (hits + test.hidden))
    if share > _SATURATED:
        source.note(
            "nearly every window held a stall and reports only its longest, so the stalls have no "
            "rate; run hwlatdetect with a higher --threshold, or a shorter --window and --width"
        )
        return None
    # Stalls that come at random, n to a window on average, hit a share 1 - exp(-n) of them.
    return round(watched * share / -math.log1p(-share))


def _finish(source: TextSource, test: _DetectorTest, unit: float) -> dict[str, Series]:
    listed, recorded = test.tally.stats(), test.told.get("samples recorded")
    if recorded is None and not listed.count:
        return {}
    longest = round(test.told.get("max latency", 0) * unit)
    hits = max(count for count in (listed.count, recorded) if count is not None)
    details = {
        "quantity": "gap",
        "duration_ns": _watched(source, test, hits),
        "resolution_ns": unit,
    }
    if not hits or (listed.count == hits and listed.reaches(longest)):
        return {"stalls": tallied(source, test.tally, **details)}
    source.note("not every stall is listed, so only their count and the longest are kept")
    stats = Stats(count=hits, max=listed.max if listed.reaches(longest) else longest)
    return {"stalls": make_series(source, stats, **details)}


def read(source: TextSource, options: Options) -> Reading:
    unit, tallies = stated_unit(source, options, 1000), Tallies(source)
    tests = [_DetectorTest(tallies["0"])]
    for written in source.lines():
        line, test = written[:400].casefold(), tests[-1]
        if match := _SAMPLE.search(line) or _MODULE_SAMPLE.fullmatch(line):
            test.tally.add(max(int(cell) for cell in match.groups()[:2] if cell) * unit)
            if match.re is _SAMPLE and match[3]:
                others = max(int(match[3]) - 1, 0)
                test.hidden = others if test.hidden is None else test.hidden + others
        elif match := _SETTING.search(line):
            if match[1] == "test duration" or match[1] in test.told:
                tests.append(_DetectorTest(tallies[str(len(tests))]))
            tests[-1].told[match[1]] = int(match[2])
        elif line.rstrip().endswith("interrupted"):
            test.told.pop("test duration", None)
        elif not _KNOWN.search(line):
            source.skip(OTHER_LINES)
    return Reading(by_run([_finish(source, test, unit) for test in tests]))
