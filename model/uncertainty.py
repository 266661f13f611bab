"""Profiles that the evidence would have allowed as well, which give a prediction its interval."""

import math
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from hyperlag.model.base.distributions import Distribution, constant
from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.platform.costs import blend
from hyperlag.model.platform.profile import Cost, CostCase, Profile, Stall, StallCase

C = TypeVar("C", bound=CostCase)
_SCORE_95 = 1.959964


def perturbed(profile: Profile, random: np.random.Generator, assumed: bool = True) -> Profile:
    """One draw. Simulating many, with one scenario seed, gives an interval on any result.

    A fitted time is scaled so that its mean follows its `mean_interval`. A stall's rate varies as
    the count behind it allows. With `assumed`, an assumed cost's mean is drawn from its `range`.
    """
    scores: dict[str, float] = {}

    def draw(name: str, cost: Cost) -> Cost:
        if cost.basis == "assumed":
            # Drawn either way, so that the fitted costs do not depend on `assumed`.
            share = random.random()
            return _within_range(cost, profile.totals, share) if assumed else cost
        # Parts of one measured sum err together.
        score = scores.setdefault(cost.together or name, random.standard_normal())
        return cost.model_copy(update={"cases": tuple(_varied(c, score) for c in cost.cases)})

    return profile.model_copy(
        update={
            "totals": {name: draw(name, cost) for name, cost in profile.totals.items()},
            "costs": {name: draw(name, cost) for name, cost in profile.costs.items()},
            "stalls": {name: _with_rate(stall, random) for name, stall in profile.stalls.items()},
        }
    )


def _scaled(time: Distribution, factor: float) -> Distribution:
    return time if factor == 1 else blend([(time, factor), (constant(0), 0)])


def _varied(case: C, score: float) -> C:
    """Log-normal on each side, since an interval on a long-tailed mean is lopsided."""
    mean = case.time.expectation
    if case.mean_interval is None or mean <= 0:
        return case
    end = max(case.mean_interval[score > 0], 1)
    factor = math.pow(end / mean, abs(score) / _SCORE_95)
    return case.model_copy(update={"time": _scaled(case.time, factor)})


def _within_range(cost: Cost, totals: Mapping[str, Cost], share: float) -> Cost:
    """Half of the draws fall on each side of the assumed value, evenly out to the range's end."""
    if cost.range is None:
        return cost
    cases = totals[cost.of].all_cases if cost.of else cost.all_cases
    means = [case.time.expectation * (1 if cost.share is None else cost.share) for case in cases]
    low, high = cost.range
    if max(means) <= 0:
        time = constant(float(np.interp(share, [0, 0.5, 1], [low, low, high])))
        return cost.model_copy(update={"time": time, "cases": (), "share": None, "of": None})
    ends = [min(low / max(min(means), 1), 1), 1, max(high / max(means), 1)]
    factor = float(np.interp(share, [0, 0.5, 1], ends))
    if cost.share is not None:
        return cost.model_copy(update={"share": min(cost.share * factor, 1)})
    if cost.time is not None:
        return cost.model_copy(update={"time": _scaled(cost.time, factor)})
    scaled = (case.model_copy(update={"time": _scaled(case.time, factor)}) for case in cost.cases)
    return cost.model_copy(update={"cases": tuple(scaled)})


def _with_rate(stall: Stall, random: np.random.Generator) -> Stall:
    def draw(case: StallCase) -> StallCase:
        if not case.samples:
            return case
        every = case.every * case.samples / max(random.gamma(case.samples), 1e-9)
        return case.model_copy(update={"every": min(max(round(every), 1), LONGEST_TIME)})

    score = random.standard_normal()
    return stall.model_copy(update={"cases": tuple(draw(_varied(c, score)) for c in stall.cases)})
