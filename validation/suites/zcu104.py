"""Loaded VMs and cache colouring on a ZCU104, across benchmarks and across hypervisors."""

from collections.abc import Iterator

from hyperlag.calibration.fitting.bundled import bundled_run, only, recipe
from hyperlag.calibration.fitting.calibrate import calibrate
from hyperlag.calibration.fitting.setup import Setup
from hyperlag.model.platform.profile import Profile
from hyperlag.validation.cases import Case, SuiteFindings
from hyperlag.validation.suites import Context
from hyperlag.validation.suites.neighbours import (
    SAMPLES,
    beside,
    figure,
    findings,
    held_out_case,
    job_time,
    with_curves_of,
)

# The group, the hypervisor that is judged, the one that lends its curves, and the runs' kind.
_LATENCIES = (
    ("latency", "xen", "bao", "irq"),
    ("latency", "bao", "jailhouse", "irq"),
    ("latency", "jailhouse", "xen", "irq"),
    ("latency", "bao", "jailhouse", "direct"),
    ("latency", "jailhouse", "bao", "direct"),
    ("coloured_latency", "xen", "bao", "irq"),
    ("coloured_latency", "bao", "xen", "irq"),
)


def _setup(hypervisor: str) -> Setup:
    """As the bundled profile's, less the kinds of load, whose runs are not given."""
    whole = recipe(f"zcu104-{hypervisor}")
    return whole.model_copy(update={"loads": whole.loads[:1]})


def _fit(hypervisor: str, kind: str, settings: list[str]) -> Profile:
    runs = [bundled_run(f"zcu104/{hypervisor}-{kind}-{setting}") for setting in settings]
    return calibrate(runs, _setup(hypervisor)).profile


def _latency(context: Context, group: str, hypervisor: str, lender: str, kind: str) -> Case:
    coloured = group == "coloured_latency"
    settings = ["solo", "stressed", *["stressed-coloured"] * coloured]
    profile = with_curves_of(_fit(hypervisor, kind, ["solo"]), _fit(lender, kind, settings))
    delivery = "direct" if kind == "direct" else "reinject"
    scenario = beside(
        ["memory"] * 3,
        {"coloured": coloured, "tasks": {"spin": {"busy": True, "load": "none"}}},
        SAMPLES * 10**6,
        hypervisor={"coloured": coloured, "delivery": delivery},
        interrupts={"timer": {"vm": "guest", "period": "1ms", "offset": "1ms"}},
    )
    judged, nearest, alone = (
        bundled_run(f"zcu104/{name}-{kind}-{setting}")
        for name, setting in (
            (hypervisor, settings[-1]),
            (lender, settings[-1]),
            (hypervisor, "solo"),
        )
    )
    return held_out_case(
        context.criteria.groups[group],
        f"{hypervisor}, {delivery}{', coloured' * coloured}, from {lender}: mean latency",
        context.simulate(scenario, profile).interrupts["timer"].latency_ns.mean,
        profile,
        (judged, nearest, alone),
    )


def _coloured_work(context: Context) -> Iterator[Case]:
    settings = ("solo", "stressed", "coloured", "stressed-guests-coloured")
    alone, stressed, _, judged = runs = [bundled_run(f"zcu104/bao-mibench-{s}") for s in settings]
    setup = _setup("bao")
    for name in judged.series:
        others = [other for other in judged.series if other != name]
        profile = calibrate([only(run, others) for run in runs], setup).profile
        cost = figure(alone, name)
        yield held_out_case(
            context.criteria.groups["coloured_work"],
            f"bao, guests coloured: {name}",
            job_time(context, profile, 3, cost, figure(stressed, name) / cost, coloured=True),
            profile,
            (judged, stressed, alone),
            name,
        )


def run(context: Context) -> SuiteFindings:
    cases = [_latency(context, *row) for row in _LATENCIES]
    context.progress(0.5)
    return findings(context, [*cases, *_coloured_work(context)])
