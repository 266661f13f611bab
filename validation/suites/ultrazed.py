"""Xen and Jailhouse on an UltraZed: from each stress alone to both together."""

from hyperlag.calibration.fitting.bundled import bundled_run, recipe
from hyperlag.calibration.fitting.calibrate import calibrate
from hyperlag.validation.cases import Case, Distributions, SuiteFindings
from hyperlag.validation.samples import (
    STATISTICS,
    Simulated,
    path_means,
    provenance,
    stated_figure,
)
from hyperlag.validation.suites import Context, bundled_scenario

_GROUPS = {"mean": "mean", "max": "maximum", **dict.fromkeys(("p25", "p50", "p75"), "quartiles")}
_NAMES = {key: f"{name} latency" for key, name in STATISTICS.items()} | {"max": "maximum of 700"}
_DURATION = "14s"
"""Twenty times the paper's 700 interrupts."""


def run(context: Context) -> SuiteFindings:
    cases, plots, stages = [], [], {}
    for done, hypervisor in enumerate(("xen", "jailhouse")):
        context.progress(done / 2)
        name, title = f"ultrazed-{hypervisor}", hypervisor.capitalize()
        cpu, memory, both = (
            bundled_run(f"ultrazed/{hypervisor}-{stress}") for stress in ("cpu", "memory", "both")
        )
        setup = recipe(name).model_copy(update={"pool": ("stress",), "conditions": {}})
        profile = calibrate([cpu, memory], setup).profile
        scenario = bundled_scenario(name, {"platform.conditions": None, "duration": _DURATION})
        interrupt = context.simulate(scenario, profile).interrupts["pwm"]
        model, series = Simulated(interrupt.latency_ns, interrupt.histogram), both.series["latency"]
        count = series.stats.count
        cases += [
            Case(
                group=context.criteria.groups[group],
                name=f"{title}, both stresses: {_NAMES[statistic]}",
                measured=stated_figure(series, statistic),
                baseline=stated_figure(cpu.series["latency"], statistic),
                labels={"hypervisor": hypervisor, "statistic": statistic},
                **model.prediction(statistic, count),
                **provenance(both, series, profile),
            )
            for statistic, group in _GROUPS.items()
        ]
        plots.append(
            Distributions(title, interrupt.histogram, summary=series.stats, axis="Latency")
        )
        stages[title] = path_means(interrupt)
    return SuiteFindings(tuple(cases), tuple(plots), stages)
