"""kvm-unit-tests: arm's micro-bench (nanoseconds) and x86's vmexit (cycles). Both give means."""

import re

from hyperlag.calibration.readers.common import (
    NUMBER,
    OTHER_LINES,
    Options,
    Reading,
    by_run,
    make_series,
    number,
    stated_unit,
)
from hyperlag.model.measurements.runs import Quantity, Series
from hyperlag.model.measurements.statistics import Stats
from hyperlag.model.measurements.tables.source import TextSource
from hyperlag.model.measurements.tables.tally import check_series_count

SIGNATURE = (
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


def read(source: TextSource, options: Options) -> Reading:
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
