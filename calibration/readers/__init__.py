"""One reader per tool. `read_measurements` picks among them by content, and gives a run."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from hyperlag.calibration.readers import (
    bare_metal,
    buckets,
    cyclictest,
    cyclictest_json,
    hwlatdetect,
    jitterdebugger,
    oslat,
    osnoise,
    perf,
    perf_sched,
    ping,
    rt_app,
    rtla,
    stress_ng,
    table,
    traces,
    xenomai,
)
from hyperlag.calibration.readers.common import Options, Reading
from hyperlag.model.base.description import ConditionValue, Origin
from hyperlag.model.measurements.runs import RUN_FORMAT, Quantity, Run, VcpuState, pick, read_run
from hyperlag.model.measurements.source import (
    Progress,
    TextSource,
    open_source,
    strip_console,
)
from hyperlag.model.measurements.statistics import check_series_count
from hyperlag.model.measurements.tables.cells import Decimal, parse_unit
from hyperlag.model.measurements.tables.rows import open_table

Reader = Callable[[TextSource, Options], Reading]

# The first whose signature is found in the file's head reads it; a table is the last resort.
FORMATS: dict[str, tuple[str, Reader]] = {
    "jitterdebugger-json": (jitterdebugger.JSON_SIGNATURE, jitterdebugger.read_json),
    "jitterdebugger": (jitterdebugger.TEXT_SIGNATURE, jitterdebugger.read_text),
    "cyclictest-json": (cyclictest_json.SIGNATURE, cyclictest_json.read),
    "hwlatdetect": (hwlatdetect.SIGNATURE, hwlatdetect.read),
    "trace": (traces.SIGNATURE, traces.read),
    "rtla-timerlat-hist": (rtla.HISTOGRAM_SIGNATURE, rtla.read_histogram),
    "rtla-timerlat-top": (rtla.TOP_SIGNATURE, rtla.read_top),
    "rtla-osnoise-hist": (osnoise.HISTOGRAM_SIGNATURE, osnoise.read_histogram),
    "rtla-osnoise-top": (osnoise.TOP_SIGNATURE, osnoise.read_top),
    "xenomai-latency": (xenomai.SIGNATURE, xenomai.read),
    "stress-ng-cyclic": (stress_ng.SIGNATURE, stress_ng.read),
    "perf-sched-latency": (perf_sched.LATENCY_SIGNATURE, perf_sched.read_latency),
    "perf-sched-timehist": (perf_sched.TIMEHIST_SIGNATURE, perf_sched.read_timehist),
    "cyclictest": (cyclictest.SIGNATURE, cyclictest.read),
    "oslat": (oslat.SIGNATURE, oslat.read),
    "jailhouse-demo": (bare_metal.JAILHOUSE_SIGNATURE, bare_metal.read_jailhouse),
    "xen-tbm": (bare_metal.TBM_SIGNATURE, bare_metal.read_tbm),
    "perf-kvm-stat": (perf.KVM_SIGNATURE, perf.read_kvm),
    "perf-stat": (perf.STAT_SIGNATURE, perf.read_stat),
    "kvm-unit-tests": (bare_metal.KVM_UNIT_TESTS_SIGNATURE, bare_metal.read_kvm_unit_tests),
    "rt-app-log": (rt_app.SIGNATURE, rt_app.read),
    "ping": (ping.SIGNATURE, ping.read),
    "bucket-table": (buckets.SIGNATURE, buckets.read),
}


def read_measurements(
    path: str | Path,
    *,
    unit: str | None = None,
    column: str | None = None,
    by: Sequence[str] | None = None,
    counts: Sequence[str] | None = None,
    decimal: Decimal | None = None,
    skip_unreadable: bool = False,
    threads: Collection[int] = (),
    progress: Progress | None = None,
    name: str | None = None,
    origin: Origin | None = None,
    credit: str | None = None,
    conditions: Mapping[str, ConditionValue] | None = None,
    quantity: Quantity | None = None,
    vcpu_state: VcpuState | None = None,
) -> Run:
    """Read a tool's output, a table or a stored run.

    `unit` is for files that state none: "us", "10ns" or "cycles@1.2GHz". `column` keeps one column
    or series. `by` names the columns that group a table's rows; an empty one pools them all.
    `counts` names a histogram's columns of counts; an empty one makes each row a sample.
    `skip_unreadable` leaves out the rows of a table that cannot be read, instead of refusing it.
    `threads` limits a trace to those thread IDs. The arguments from `name` on declare
    what the content cannot tell.
    """
    scale = parse_unit(unit) if unit else None
    options = Options(scale, column, by, decimal, threads, counts, skip_unreadable)
    with open_source(Path(path), progress) as source:
        run = _read(source, options)
    series = run.series
    if column and run.tool != "table":
        series = dict([pick(series, column, path)])
    if told := {k: v for k, v in (("quantity", quantity), ("vcpu_state", vcpu_state)) if v}:
        series = {key: one.model_copy(update=told) for key, one in series.items()}
    declared = {k: v for k, v in (("name", name), ("origin", origin), ("credit", credit)) if v}
    merged = {**run.conditions, **(conditions or {})}
    return run.model_copy(update={**declared, "conditions": merged, "series": series})


def _read(source: TextSource, options: Options) -> Run:
    head = source.head
    if head.lstrip().startswith("{") and (f'"{RUN_FORMAT}"' in head or '"series"' in head):
        run = read_run(source)
        if options.column and run.tool == "table":
            return run.model_copy(update={"series": dict([run.pick(options.column)])})
        return run
    kind, reading = _recognise(source, options)
    if not reading.series:
        raise source.error(f"looks like {kind} output, but holds no figures; check that it ran")
    check_series_count(source, len(reading.series))
    if any(one.overflows and one.stats.max is not None for one in reading.series.values()):
        source.note(
            "some samples overflowed the histogram: they are in the count and the maximum, but "
            "their share of the mean is estimated; widen the histogram to see the whole tail"
        )
    if all(series.stats.count == 0 for series in reading.series.values()):
        source.note("the file holds no samples")
    name = source.path.name.encode(errors="replace").decode()
    return Run(
        name=re.sub(r"(\.[A-Za-z]{1,5})?(\.gz|\.xz|\.bz2)?$", "", name) or "run",
        tool=reading.format or kind,
        taken=reading.taken,
        provenance=reading.provenance,
        notes=tuple(source.notes),
        skipped=dict(+source.skipped),
        events=reading.events,
        span_ns=reading.span_ns,
        series=reading.series,
    )


def _recognise(source: TextSource, options: Options) -> tuple[str, Reading]:
    # The start is tried alone first, so that a large table does not pay for every signature.
    for size in (2**15, 2**19):
        start = source.head[:size]
        if "[" in start:  # a console's time stamps hide the starts of lines
            start += strip_console(start)[0]
        for kind, (signature, reader) in FORMATS.items():
            if re.search(signature, start, re.IGNORECASE | re.MULTILINE):
                return kind, reader(source, options)
        if size == 2**15 and (
            found := open_table(source, options.decimal, options.skip_unreadable)
        ):
            return "table", table.read(found, options)
    if not source.head.strip():
        raise source.error("is empty; check that the measurement ran")
    raise source.error(
        "holds no rows of numbers, and no output that hyperlag knows; give a table or a column of "
        "times, or the "
        f"output of one of: {', '.join(FORMATS)}"
    )
