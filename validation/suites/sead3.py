"""Hellfire on a SEAD-3: from the undisturbed experiment to the three with pings."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hyperlag.calibration.fitting.bundled import bundled_run, recipe
from hyperlag.calibration.fitting.calibrate import calibrate
from hyperlag.model.base.units import write_duration
from hyperlag.model.measurements.runs import Run, Series
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import resolve
from hyperlag.validation.cases import Case, Distributions, SuiteFindings
from hyperlag.validation.samples import STATISTICS, Simulated, provenance, stated_figure
from hyperlag.validation.suites import Context, bundled_scenario

_TASKS = {"encode": "encode", "decode": "decode", "ping_rtt": "ping"}
_EXPERIMENTS = {
    2: "no fast delivery",
    3: "fast delivery, preemptible",
    4: "fast delivery, not preemptible",
}
_SPREAD = 50_000
"""Of the codec's work. With none, its jobs would start at only a few phases of the slot."""
_BELOW_NATIVE = (
    "The measured minimum is below that of native Linux, which a model that only adds delay "
    "cannot reach."
)
_ROUND_TRIP = (
    "The round trip between VMs is in-sample: its scenario serves each side only in its own "
    "quantum, which was chosen to fit. With fast delivery, as the paper describes it, the model "
    "gives a small fraction of that."
)
_THIRD_PEAK = (
    "The simulated peak near 13 ms holds pings that queue behind one that waited 61 ms. "
    "The paper's text names no such peak."
)
_DURATIONS = {2: "2450s", 3: "3550s", 4: "2450s"}
"""Just long enough for the paper's 1000 cycles of ADPCM."""


def _codec_work(series: Series, period: int, supply: float) -> dict[str, str]:
    """The shortest undisturbed job is its work, plus the gaps between the slots that it spans."""
    shortest = stated_figure(series, "min")
    work = round(shortest - shortest // period * (period - supply))
    low, high = (write_duration(work + offset) for offset in (-_SPREAD, _SPREAD))
    return {"distribution": "uniform", "min": low, "max": high}


def _calibrated(number: int, profile: Profile, first: Run) -> tuple[Scenario, dict[str, str]]:
    """The experiment's scenario with costs from experiment 1, and each series's task in it."""
    scenario = bundled_scenario(f"sead3-experiment-{number}", {"duration": _DURATIONS[number]})
    system = resolve(scenario, profile)
    named = {name.partition(".")[2]: name for name in system.tasks}
    tasks = {series: named[task] for series, task in _TASKS.items()}
    vm = system.vms[system.tasks[tasks["encode"]].vm]
    assert vm.budget is not None and vm.period is not None
    supply = vm.budget - system.costs["vcpu_switch"].expectation
    costs: dict[str, Any] = {
        name: _codec_work(first.series[name], vm.period, supply) for name in ("encode", "decode")
    }
    costs["ping_rtt"] = profile.totals["network_round_trip"].all_cases[0].to_document()["time"]
    paths = {series: f"vms.{task.replace('.', '.tasks.')}.cost" for series, task in tasks.items()}
    return scenario.with_settings({paths[name]: cost for name, cost in costs.items()}), tasks


def _experiment(
    context: Context, number: int, profile: Profile, first: Run
) -> tuple[list[Case], Distributions]:
    scenario, tasks = _calibrated(number, profile, first)
    result, judged = context.simulate(scenario, profile), bundled_run(f"sead3/experiment-{number}")
    cases = []
    for quantity, name in tasks.items():
        series, task = judged.series[quantity], result.tasks[name]
        model = Simulated(task.response_ns, task.histogram)
        group = "ping" if quantity == "ping_rtt" else "preempted" if number == 3 else "isolation"
        title = "ping round trip" if quantity == "ping_rtt" else f"ADPCM {quantity}"
        for statistic in ("p50", "p95", "max", "min"):
            measured = stated_figure(series, statistic)
            native = stated_figure(first.series[quantity], statistic)
            is_below_native = (group, statistic) == ("ping", "min") and measured < native
            cases.append(
                Case(
                    group=context.criteria.groups[group],
                    name=f"Experiment {number}, {title}: {STATISTICS[statistic]}",
                    measured=measured,
                    baseline=native,
                    cause=_BELOW_NATIVE if is_below_native else None,
                    labels={"experiment": number, "quantity": quantity, "statistic": statistic},
                    **model.prediction(statistic, series.stats.count),
                    **provenance(judged, series, profile),
                )
            )
    return cases, Distributions(
        f"Experiment {number}: {_EXPERIMENTS[number]}",
        result.tasks[tasks["ping_rtt"]].histogram,
        marks={"the paper's peak at 31 ms": 31e6, "and at 61 ms": 61e6} if number > 2 else {},
        summary=judged.series["ping_rtt"].stats,
        axis="Ping round trip",
    )


def _iperf(context: Context, profile: Profile, native: Run, fitted: Run) -> Case:
    def loss(run: Run) -> float:
        times = [stated_figure(one.series["megabit"], "mean") for one in (native, run)]
        return 1 - times[0] / times[1]

    scenario = bundled_scenario("sead3-iperf", {"hypervisor.quantum": "10ms"})
    (vm,) = context.simulate(scenario, profile).vms.values()
    judged = bundled_run("sead3/iperf-10ms")
    return Case(
        group=context.criteria.groups["iperf"],
        name="Iperf, 10 ms quantum: loss of throughput",
        predicted=1 - vm.cpu_share,
        measured=loss(judged),
        baseline=loss(fitted),
        cause=(
            "The model charges all of the loss at 30 ms to switches, so it trebles at 10 ms. "
            f"The measured loss grows by a factor of {loss(judged) / loss(fitted):.1f}."
        ),
        **provenance(judged, judged.series["megabit"], profile),
    )


def _round_trips(context: Context, profile: Profile) -> Iterator[Case]:
    (chain,) = context.simulate(bundled_scenario("sead3-round-trip"), profile).chains.values()
    model, judged = Simulated(chain.latency_ns, chain.histogram), bundled_run("sead3/inter-vm")
    for size, series in judged.series.items():
        case = Case(
            group=context.criteria.groups["round-trip"],
            name=f"Inter-VM round trip, {size} bytes: mean",
            measured=stated_figure(series, "mean"),
            **model.prediction("mean", series.stats.count),
            **provenance(judged, series, profile),
        )
        yield replace(case, held_out=False)


def run(context: Context) -> SuiteFindings:
    first, native, fitted = (
        bundled_run(f"sead3/{name}") for name in ("experiment-1", "iperf-native", "iperf-30ms")
    )
    profile = calibrate([first, fitted], recipe("sead3-hellfire"), native=[native]).profile
    cases, plots = [], []
    for done, number in enumerate(_EXPERIMENTS):
        context.progress(done / len(_EXPERIMENTS))
        own, plot = _experiment(context, number, profile, first)
        cases += own
        plots.append(plot)
    cases += [_iperf(context, profile, native, fitted), *_round_trips(context, profile)]
    return SuiteFindings(tuple(cases), tuple(plots), notes=(_ROUND_TRIP, _THIRD_PEAK))
