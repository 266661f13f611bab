"""cyclictest on an i.MX95: from 1 and 5 interfering cores to 3."""

from statistics import fmean

from hyperlag.calibration.fitting.bundled import bundled_run, recipe
from hyperlag.calibration.fitting.calibrate import calibrate
from hyperlag.model.base.units import write_duration
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.validation.cases import Case, Distributions, SuiteFindings
from hyperlag.validation.samples import Simulated, provenance, stated_figure, truncation
from hyperlag.validation.suites import Context

_KERNELS = ("native", "xen", "xen-static")
_LOADS = ("cpumem", "cpumem100k", "cpumem1m")
_DEFAULT_INTERVAL = 1_000_000
"""cyclictest's own."""
_WAKEUPS = 8_000
_EQUAL_COUNT = 1_000
_NAMES = {"mean": "mean latency", "p99": "p99 latency", "max": "maximum of 1,000"}


def _cyclictest(interval: int) -> Scenario:
    task = {"period": write_duration(interval), "cost": "1ns", "overrun": "skip"}
    return Scenario.from_document(
        {
            "duration": write_duration(_WAKEUPS * interval),
            "platform": {"conditions": {"aggressors": 3}},
            "vms": {"guest": {"tasks": {"cyclictest": task}}},
        }
    )


def _relative_interval(profile: Profile) -> tuple[float, float]:
    """The ends of the profile's interval on the latency at 3 cores, over its mean."""
    costs = (*profile.totals.values(), *profile.costs.values())
    for case in (case for cost in costs for case in cost.cases):
        if case.when.get("aggressors") == 3 and case.mean_interval:
            low, high = case.mean_interval
            return low / case.time.expectation, high / case.time.expectation
    return 1, 1


def _hold_out(context: Context, kernel: str, load: str) -> tuple[list[Case], Distributions]:
    least, judged, most = (bundled_run(f"imx95/{kernel}-{load}-{cores}") for cores in (1, 3, 5))
    setup = recipe(f"imx95-{kernel}").model_copy(update={"knee": None})
    profile = calibrate([least, most], setup).profile
    ends = [one.series["latency"] for one in (least, most)]
    result = context.simulate(_cyclictest(ends[0].interval_ns or _DEFAULT_INTERVAL), profile)
    task, series = result.tasks["guest.cyclictest"], judged.series["latency"]
    model, title = Simulated(task.response_ns, task.histogram), f"{kernel}, {load}"
    low, high = _relative_interval(profile)
    lost, cases = truncation(judged, series), []
    for statistic, name in _NAMES.items():
        count = _EQUAL_COUNT if statistic == "max" else series.stats.count
        interval = model.interval(statistic, count)
        cases.append(
            Case(
                group=context.criteria.groups[statistic],
                name=f"{title}, 3 interfering cores: {name}",
                measured=stated_figure(series, statistic, count) + lost,
                baseline=fmean(stated_figure(end, statistic, count) for end in ends) + lost,
                labels={"kernel": kernel, "load": load, "statistic": statistic},
                predicted=model.estimate(statistic, count),
                interval=interval and (interval[0] * low, interval[1] * high),
                **provenance(judged, series, profile),
            )
        )
    return cases, Distributions(title, task.histogram, summary=series.stats, axis="Latency")


def run(context: Context) -> SuiteFindings:
    cases, plots = [], []
    configurations = [(kernel, load) for kernel in _KERNELS for load in _LOADS]
    for done, (kernel, load) in enumerate(configurations):
        context.progress(done / len(configurations))
        own, plot = _hold_out(context, kernel, load)
        cases += own
        plots.append(plot)
    return SuiteFindings(tuple(cases), tuple(plots))
