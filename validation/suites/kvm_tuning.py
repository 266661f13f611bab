"""Zhang et al.'s statements on load, prioritisation and shielding. The paper has no tables."""

from functools import partial

from hyperlag.model.base.errors import InputError
from hyperlag.model.simulation.results import InterruptResult
from hyperlag.validation.cases import Case, Distributions, SuiteFindings
from hyperlag.validation.samples import path_means
from hyperlag.validation.suites import Context, bundled_scenario

_TUNINGS = ("prioritised", "shielded")
_TUNED_MAXIMUM = 100_000


def _latency(context: Context, setup: str) -> InterruptResult:
    scenario = bundled_scenario(f"zhang-{setup}", {"duration": "5s"})
    (name,) = [name for name, given in scenario.interrupts.items() if given.vm]
    return context.simulate(scenario).interrupts[name]


def _statements(mean: dict[str, float], top: dict[str, float]) -> dict[str, bool]:
    """The thresholds put numbers to the paper's "much larger", "little" and "the same level"."""
    statements = {
        "Load raises the maximum latency at least fivefold": top["load"] >= 5 * top["base"],
        "Load raises the mean latency less than twofold": mean["load"] < 2 * mean["base"],
    }
    for tuning in _TUNINGS:
        left, rise = top[tuning] - top["base"], top["load"] - top["base"]
        statements[f"{tuning.capitalize()}, most of the maximum's rise is gone"] = left < rise / 2
    low, high = sorted(top[tuning] for tuning in _TUNINGS)
    return statements | {"The two tunings' maxima are within a factor of two": high <= 2 * low}


def run(context: Context) -> SuiteFindings:
    results, mean, top = {}, {}, {}
    for done, setup in enumerate(("base", "load", *_TUNINGS)):
        context.progress(done / 4)
        results[setup] = result = _latency(context, setup)
        if result.latency_ns.mean is None or result.latency_ns.max is None:
            raise InputError("--set: kvm-tuning then delivers no interrupt; change the setting")
        mean[setup], top[setup] = result.latency_ns.mean, float(result.latency_ns.max)
    # Nothing is fitted, but the assumed costs were chosen to suit these very statements.
    case = partial(Case, origin="published", fitted_on=(), held_out=False)
    groups = context.criteria.groups
    cases = [
        case(group=groups["statements"], name=statement, predicted=float(holds), measured=1.0)
        for statement, holds in _statements(mean, top).items()
    ]
    cases += [
        case(
            group=groups["maximum"],
            name=f"KVM under load, {tuning}: maximum latency",
            predicted=top[tuning],
            measured=_TUNED_MAXIMUM,
            baseline=top["load"],
        )
        for tuning in _TUNINGS
    ]
    return SuiteFindings(
        tuple(cases),
        tuple(Distributions(name, one.histogram, axis="Latency") for name, one in results.items()),
        {setup: path_means(one) for setup, one in results.items()},
    )
