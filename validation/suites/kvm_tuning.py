"""Zhang et al.'s statements on load, prioritisation and shielding. The paper has no tables."""

from functools import partial

from hyperlag.model.simulation.results import InterruptResult
from hyperlag.validation.cases import Case, Distributions, Findings
from hyperlag.validation.samples import path_means
from hyperlag.validation.suites import Context, bundled_scenario
from hyperlag.validation.wording import duration

_TUNINGS = ("prioritised", "shielded")
_TUNED_MAXIMUM = 100_000


def _latency(context: Context, setup: str) -> InterruptResult:
    scenario = bundled_scenario(f"zhang-{setup}", {"duration": "5s"})
    (name,) = [name for name, line in scenario.interrupts.items() if line.vm]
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


def run(context: Context) -> Findings:
    lines = {}
    for done, setup in enumerate(("base", "load", *_TUNINGS)):
        context.progress(done / 4)
        lines[setup] = _latency(context, setup)
    mean = {setup: line.latency_ns.mean or 0 for setup, line in lines.items()}
    top = {setup: float(line.latency_ns.max or 0) for setup, line in lines.items()}
    # Nothing is fitted, but the assumed costs were chosen to suit these very statements.
    case = partial(Case, origin="published", fitted_on=(), held_out=False)
    groups = context.criteria.groups
    statements = _statements(mean, top)
    cases = [
        case(group=groups["statements"], name=statement, predicted=float(holds), measured=1.0)
        for statement, holds in statements.items()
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
    figures = (f"{setup} {duration(mean[setup])} and {duration(top[setup])}" for setup in lines)
    return Findings(
        tuple(cases),
        tuple(Distributions(name, line.histogram, axis="Latency") for name, line in lines.items()),
        {setup: path_means(line) for setup, line in lines.items()},
        (f"Simulated mean and maximum latency: {'; '.join(figures)}.",),
    )
