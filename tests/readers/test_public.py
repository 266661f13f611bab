"""Other people's files give the figures that an independent script found in them."""

import json

import pytest

from hyperlag.calibration.readers import read_measurements

FOLDERS = {
    "aws-vs-baremetal-cyclictest-hist": "cyclictest-histogram",
    "cyclictest-hist": "cyclictest-histogram",
    "docker-rt-cyclictest-hist": "cyclictest-histogram",
    "cyclictest-json": "cyclictest-json",
    "imx95-xen-cyclictest-json": "cyclictest-json",
    "cyclictest-summary": "cyclictest-summary",
    "cyclictest-verbose": "cyclictest-verbose",
    "jailhouse-demo": "jailhouse-demo",
    "kvm-unit-tests": "kvm-unit-tests",
    "oslat": "oslat",
    "perf-kvm-stat": "perf-kvm-stat",
    "ping": "ping",
    "rpi3-corunner-cycles": "table",
    "rt-app-log": "rt-app-log",
    "rtla-timerlat": "rtla-timerlat",
    "trace-text": "trace",
    "xen-tbm": "xen-tbm",
    "zcu104-irq": "table",
    "zcu104-mibench": "perf-stat",
    "zcu104-xen-sched": "table",
}
UNITS = {
    "zcu104-irq": "ticks of 10 ns",
    "zcu104-xen-sched": "ns",
    "rpi3-corunner-cycles": "cycles@1GHz",
    "kvm-unit-tests": "cycles@1GHz",
}


def pair_up(run, expected):
    """Each series with the figures expected of it."""
    if "events" in expected:
        assert (run.events, run.span_ns) == (expected["events"], expected["span_ns"])
        reasons = expected.get("exit_to_entry_by_reason", {})
        return [(run.series[reason], figures) for reason, figures in reasons.items()]
    for key in ("threads", "series", "exits", "tests", "cores"):
        if key in expected:
            # MiBench ran twice in each file; only the later figures are listed.
            assert {name.removesuffix(" #1") for name in run.series} == set(expected[key])
            return [(run.series[name], figures) for name, figures in expected[key].items()]
    if isinstance(expected.get("lines"), list):
        return zip(run.series.values(), expected["lines"], strict=True)
    return [(run.pick()[1], expected["reported"] if "lines" in expected else expected)]


def check(series, figures):
    figures = {key.replace("_cycles", "_ns"): value for key, value in figures.items()}
    stats, overflows = series.stats, figures.get("overflows", 0)
    assert series.overflows == overflows
    if "count" in figures:
        assert stats.count == figures["count"] + overflows
    assert stats.min == figures.get("min_ns")
    if not overflows:
        assert stats.max == figures.get("max_ns")
        assert stats.mean == pytest.approx(figures.get("mean_ns"), abs=0.001)
        return
    reported = figures["reported"]
    assert (stats.max, series.values[-1]) == (reported["max_ns"], figures["max_ns"])
    assert reported["mean_ns"] - 10 <= stats.mean <= reported["mean_ns"] + 1000
    binned = sum(value * count for value, count in zip(series.values, series.counts, strict=True))
    assert binned / figures["count"] == pytest.approx(figures["mean_ns"], abs=0.001)


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_file_gives_its_expected_figures(public, folder):
    everything = json.loads((public / "expected.json").read_text())
    files = {
        name: expected for name, expected in everything.items() if name.startswith(f"{folder}/")
    }
    assert files
    for name, expected in files.items():
        run = read_measurements(public / name, unit=UNITS.get(folder))
        assert run.tool.startswith(FOLDERS[folder]), name
        for series, figures in pair_up(run, expected):
            check(series, figures)
