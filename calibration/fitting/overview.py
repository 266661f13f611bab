"""A profile's costs and stalls as single figures, under its default conditions."""

from dataclasses import dataclass

from hyperlag.calibration.fitting.cases import nearest
from hyperlag.calibration.fitting.single_costs import costs_under
from hyperlag.model.platform.profile import Basis, Profile


@dataclass(frozen=True)
class CostOverview:
    basis: Basis
    reason: str
    mean_ns: float
    max_ns: int | None
    interval_ns: tuple[float, float] | None
    """95% on the mean, or the range of an assumed cost."""


@dataclass(frozen=True)
class StallOverview:
    basis: Basis
    every_ns: int
    every_interval_ns: tuple[float, float] | None
    """95%, from the number seen."""
    mean_ns: float
    max_ns: int | None
    share: float
    seen: int | None


def cost_overview(profile: Profile) -> dict[str, CostOverview]:
    costs, overview = costs_under(profile, {}), {}
    for name, entry in profile.costs.items():
        cost = costs[name]
        source = profile.totals[entry.of] if entry.of else entry
        dearest_first = sorted(source.all_cases, key=lambda case: -case.time.expectation)
        ends = nearest(dearest_first, profile.conditions).mean_interval
        interval = entry.range or (ends and (ends[0] * cost.scale, ends[1] * cost.scale))
        overview[name] = CostOverview(
            entry.basis, entry.reason, cost.expectation, cost.maximum, interval
        )
    return overview


def _poisson_interval(every: int, seen: int | None) -> tuple[float, float] | None:
    from scipy.special import gammaincinv

    if not seen:
        return None
    most, fewest = float(gammaincinv(seen + 1, 0.975)), float(gammaincinv(seen, 0.025))
    return every * seen / most, every * seen / fewest


def stall_overview(profile: Profile) -> dict[str, StallOverview]:
    return {
        stall.length.name.removeprefix("stall "): StallOverview(
            stall.length.basis,
            stall.every,
            _poisson_interval(stall.every, stall.length.samples),
            stall.length.expectation,
            stall.length.maximum,
            stall.length.expectation / stall.every,
            stall.length.samples,
        )
        for stall in costs_under(profile, {}).stalls
    }
