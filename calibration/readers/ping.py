"""ping's replies, or its summary alone: iputils, BusyBox, BSD and Windows."""

import re

from hyperlag.calibration.readers.common import (
    INTEGER,
    NUMBER,
    OTHER_LINES,
    Options,
    Reading,
    by_run,
    number,
    stated_unit,
    summarised,
    tallied,
)
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.statistics import Tally

SIGNATURE = (
    r"bytes from .{1,200}seq=|icmp_seq=|packets transmitted"
    r"|^ping .{1,200}(?:bytes of data|data bytes)"
    r"|^reply from .{1,100}bytes=|^(?:rtt|round-trip) min/avg/max"
)

_REPLY = re.compile(rf"\b(?:time|zeit|temps|tiempo|tempo)([=<])\s*({NUMBER})\s*ms")
_TOTALS = re.compile(rf"\b({INTEGER}) packets transmitted, ({INTEGER}) (?:packets )?received")
_SUMMARY = re.compile(rf"min/avg/max\S{{0,10}} = ({NUMBER})/({NUMBER})/({NUMBER})\S{{0,30}} ms")


def read(source: TextSource, options: Options) -> Reading:
    unit = stated_unit(source, options, 10**6)
    tally, received, summaries = Tally(source, "rtt"), None, []
    for written in source.lines(console=False):
        line = written[:1000].casefold()
        if "(dup!)" in line:
            source.skip("duplicate replies")
        elif match := _REPLY.search(line):
            tally.add(number(match[2]) * unit)
            if match[1] == "<":
                source.note('replies of "time<1ms" are counted as 1 ms')
        elif match := _TOTALS.search(line):
            received = int(match[2])
            source.skip("lost packets", max(int(match[1]) - received, 0))
        elif match := _SUMMARY.search(line):
            summaries.append((received, [number(text) * unit for text in match.groups()]))
        elif not line.startswith(("ping", "---")):
            source.skip(OTHER_LINES)
    details = {
        "quantity": "network_round_trip",
        "clock_start": "the request's sending",
        "clock_stop": "the reply's arrival",
    }
    if tally.stats().count or not summaries:
        return Reading({"rtt": tallied(source, tally, **details)})
    return Reading(by_run([{"rtt": summarised(source, n, x, **details)} for n, x in summaries]))
