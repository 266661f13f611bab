"""Loaded VMs on an i.MX95: wake-ups at a count that is left out, and work at other counts."""

from collections.abc import Iterator
from dataclasses import replace

from hyperlag.calibration.fitting.bundled import bundled_run, only, recipe
from hyperlag.calibration.fitting.calibrate import calibrate
from hyperlag.calibration.fitting.setup import Setup
from hyperlag.validation.cases import Case, SuiteFindings
from hyperlag.validation.suites import Context
from hyperlag.validation.suites.neighbours import (
    cyclictest,
    figure,
    findings,
    held_out_case,
    job_time,
)

_STACKS = ("native", "xen", "xen-static")
_SIZES = {"near_cache": (128, 256, 512), "work": (1024, 4096, 16384)}
_REPEATS = 10_000
"""A job repeats the probe's 1000 accesses so often that its wake-up does not count."""


def _wakeups(context: Context, stack: str) -> Iterator[Case]:
    idle = bundled_run(f"imx95/{stack}-idle")
    one, judged, five = (bundled_run(f"imx95/{stack}-cpumem-{count}") for count in (1, 3, 5))
    setup = recipe(f"imx95-{stack}")
    probes = [only(bundled_run(f"imx95/native-membench-{n}"), [str(setup.knee)]) for n in range(6)]
    profile = calibrate([idle, one, five], setup, board=probes).profile
    found = context.simulate(cyclictest(["memory"] * 3), profile).tasks["guest.task"].response_ns
    for statistic in ("mean", "p99"):
        yield held_out_case(
            context.criteria.groups[statistic],
            f"{stack}, 3 loaded VMs: {statistic} latency",
            getattr(found, statistic),
            profile,
            (judged, one, idle),
            statistic=statistic,
        )


def _work(context: Context, pattern: str) -> Iterator[Case]:
    runs = [bundled_run(f"imx95/native-membench-{count}") for count in range(6)]
    others = [name for name in runs[0].series if not name.startswith(pattern)]
    profile = calibrate([only(run, others) for run in runs], Setup(kind="process")).profile
    for group, sizes in _SIZES.items():
        for name in (f"{pattern}-{size}" for size in sizes):
            alone, stated = figure(runs[0], name), figure(runs[3], name)
            for count in (1, 2, 4, 5):
                time = job_time(context, profile, count, alone * _REPEATS, stated / alone)
                case = held_out_case(
                    context.criteria.groups[group],
                    f"{name} KiB, {count} loaded VMs: 1000 reads",
                    time and time / _REPEATS,
                    profile,
                    (runs[count], runs[0 if count == 1 else 3], runs[0]),
                    name,
                )
                # A time of three digits recurs among the probes, so content cannot tell them apart.
                yield replace(case, held_out=name not in others)


def run(context: Context) -> SuiteFindings:
    cases = [case for stack in _STACKS for case in _wakeups(context, stack)]
    context.progress(0.5)
    cases += [case for pattern in ("linear", "random") for case in _work(context, pattern)]
    return findings(context, cases)
