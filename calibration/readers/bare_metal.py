"""Bare-metal test guests: Jailhouse's timer demos, the TBM test used with Xen, and kvm-unit-tests.

Of the last, arm's micro-bench gives means in nanoseconds and x86's vmexit in cycles.
"""

import re

from hyperlag.calibration.readers.common import (
    INTEGER,
    NUMBER,
    OTHER_LINES,
    Options,
    Reading,
    by_run,
    make_series,
    number,
    stated_unit,
    tallied,
)
from hyperlag.model.base.units import format_duration
from hyperlag.model.measurements.runs import Quantity, Series
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.statistics import Stats, Tally, check_series_count

JAILHOUSE_SIGNATURE = r"timer fired, jitter:"
TBM_SIGNATURE = r"latency \(ns\): max="

_JITTER = re.compile(rf"jitter:\s*(-?{INTEGER}) ns(?:, min:.{{1,24}} max:\s*({INTEGER}) ns)?")
_RUNNING = re.compile(rf"max=({INTEGER})\s+warm_max=\S+\s+min=({INTEGER})\s+avg=({INTEGER})")
_MEANING = {
    "quantity": "interrupt_latency",
    "clock_start": "the timer's expiry",
    "clock_stop": "the guest's handler",
}

KVM_UNIT_TESTS_SIGNATURE = (
    r"\bname[ \t]+total ns[ \t]+avg ns|^ {0,8}(?:cpuid|vmcall|(?:inl|outl|mov)_(?:from|to)_\w+"
    r"|(?:self_)?ipi\w*|tscdeadline\w*|ple[-_]round[-_]robin|(?:rd|wr)_tsc_adjust_msr) [0-9]+ *$"
)

_MICRO_BENCH = re.compile(rf"\s*([A-Za-z][\w-]{{0,60}})\s+{NUMBER}\s+({NUMBER})\s*")
_VMEXIT = re.compile(r"\s*([A-Za-z][\w:+-]{0,80})\s+([0-9]{1,18})\s*")
_QUANTITIES: dict[str, Quantity] = {
    **dict.fromkeys(("hvc", "vmcall", "cpuid"), "exit_round_trip"),
    **dict.fromkeys(("mmio_read_user", "inl_from_qemu"), "user_exit_round_trip"),
    "timer_10ms": "interrupt_latency",
}


def read_jailhouse(source: TextSource, options: Options) -> Reading:
    unit, tally, reported = stated_unit(source, options, 1), Tally(source, "jitter"), 0
    for line in source.lines(console=False):
        matches = _JITTER.findall(line.casefold())
        for jitter, most in matches:
            tally.add(int(jitter) * unit)
            reported = max(reported, int(most)) if most else reported
        source.skip(OTHER_LINES, not matches)
    if reported and not tally.stats().reaches(reported):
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


def read_kvm_unit_tests(source: TextSource, options: Options) -> Reading:
    # The banner of micro-bench says microseconds, but its columns are right.
    if re.search(r"total ns[ \t]+avg ns", source.head, re.IGNORECASE):
        row, unit = _MICRO_BENCH, stated_unit(source, options, 1)
    elif options.unit:
        row, unit = _VMEXIT, options.unit
    else:
        raise source.error(
            "vmexit counts cycles and does not state their rate; give the TSC's, like "
            "--unit cycles@2.4GHz"
        )
    runs: list[dict[str, Series]] = [{}]
    for line in source.lines():
        match = row.fullmatch(line[:400])
        if not match or (line == source.unfinished and row is _MICRO_BENCH and "." not in match[2]):
            source.skip(OTHER_LINES)
            continue
        if match[1] in runs[-1]:
            runs.append({})
        stats = Stats(count=None, mean=number(match[2]) * unit)
        quantity = _QUANTITIES.get(match[1].casefold(), "unknown")
        runs[-1][match[1]] = make_series(source, stats, quantity=quantity)
        check_series_count(source, len(runs) * max(len(runs[0]), len(runs[-1])))
    return Reading(by_run(runs))
