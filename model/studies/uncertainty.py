"""How much a simulated result could move, given how well the profile's costs are known."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hyperlag.model.base.verdicts import Conclusion
from hyperlag.model.base.workers import HERE, Workers
from hyperlag.model.platform.profile import Profile, load_profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.simulation.results import Result
from hyperlag.model.simulation.run import simulate
from hyperlag.model.uncertainty import perturbed

Interval = tuple[float, float]


@dataclass(frozen=True)
class Spread:
    """The middle 90% over the drawn profiles. A response is None if some run completed no job."""

    miss_ratio: Interval
    mean_ns: Interval | None
    p99_ns: Interval | None
    max_ns: Interval | None


@dataclass(frozen=True)
class CostUncertainty:
    tasks: dict[str, Spread]
    conclusion: Conclusion
    """Inconclusive if anything failed under any of the profiles."""


def _middle(values: list[float]) -> Interval:
    low, high = np.quantile(values, [0.05, 0.95])
    return float(low), float(high)


def _simulated(piece: tuple[Scenario, Profile]) -> Result:
    return simulate(*piece)


def propagate(
    scenario: Scenario,
    draws: int,
    profile: Profile | None = None,
    progress: Callable[[float], None] | None = None,
    workers: Workers = HERE,
) -> CostUncertainty:
    """Simulate with `draws` profiles drawn from the fitted intervals and the assumed ranges.

    The scenario's seed stays the same, so the spread is the profile's alone.
    """
    profile = profile or load_profile(scenario.platform.profile)
    random = np.random.default_rng(scenario.seed)
    runs, failures = [], []
    drawn = ((scenario, perturbed(profile, random)) for _ in range(draws))
    for done, result in enumerate(workers.map(_simulated, drawn), 1):
        runs.append(result.tasks)
        failures += [result.reason] if result.verdict == "failed" else []
        if progress is not None:
            progress(done / draws)

    def response(task: str, statistic: str) -> Interval | None:
        values = [getattr(run[task].response_ns, statistic) for run in runs]
        return None if None in values else _middle(values)

    spreads = {
        task: Spread(
            _middle([run[task].miss_ratio for run in runs]),
            *(response(task, statistic) for statistic in ("mean", "p99", "max")),
        )
        for task in runs[0]
    }
    share = f"of {draws} profiles that the evidence would also allow"
    if failures:
        reason = f"it fails under {len(failures)} {share}; under the first, {failures[0]}"
        return CostUncertainty(spreads, Conclusion("inconclusive", reason))
    return CostUncertainty(spreads, Conclusion("met", f"it fails under none {share}"))
