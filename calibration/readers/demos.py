"""Bare-metal timer demos: Jailhouse's gic-demo and apic-demo, and the TBM test used with Xen."""

import re

from hyperlag.calibration.readers.common import (
    INTEGER,
    OTHER_LINES,
    Options,
    Reading,
    make_series,
    stated_unit,
    tallied,
)
from hyperlag.model.base.units import format_duration
from hyperlag.model.measurements.statistics import Stats
from hyperlag.model.measurements.tables.source import TextSource
from hyperlag.model.measurements.tables.tally import Tally

JAILHOUSE_SIGNATURE = r"timer fired, jitter:"
TBM_SIGNATURE = r"latency \(ns\): max="

_JITTER = re.compile(rf"jitter:\s*(-?{INTEGER}) ns(?:, min:.{{1,24}} max:\s*({INTEGER}) ns)?")
_RUNNING = re.compile(rf"max=({INTEGER})\s+warm_max=\S+\s+min=({INTEGER})\s+avg=({INTEGER})")
_MEANING = {
    "quantity": "interrupt_latency",
    "clock_start": "the timer's expiry",
    "clock_stop": "the guest's handler",
}


def read_jailhouse(source: TextSource, options: Options) -> Reading:
    unit, tally, reported = stated_unit(source, options, 1), Tally(source, "jitter"), 0
    for line in source.lines(console=False):
        matches = _JITTER.findall(line.casefold())
        for jitter, most in matches:
            tally.add(int(jitter) * unit)
            reported = max(reported, int(most or 0))
        source.skip(OTHER_LINES, not matches)
    if reported > (tally.stats().max or 0):
        source.note(
            f"the demo reports a maximum of {format_duration(reported)}, from a sample that is "
            "not in this log; save the whole log to keep it"
        )
    return Reading({"jitter": tallied(source, tally, **_MEANING)})


def read_tbm(source: TextSource, options: Options) -> Reading:
    stated_unit(source, options, 1)
    last = None
    for line in source.lines(console=False):
        match = _RUNNING.search(line[:1000].casefold())
        source.skip(OTHER_LINES, not match)
        last = match or last
    if last is None:
        return Reading({})
    most, least, average = map(int, last.groups())
    source.note(f"the last avg, {format_duration(average)}, is a moving average and not the mean")
    stats = Stats(count=None, min=least, max=most)
    return Reading({"latency": make_series(source, stats, **_MEANING)})
