"""Watts against frame rate and busy cores."""

from collections.abc import Sequence

import numpy as np

from hyperlag.calibration.fitting.cases import distance
from hyperlag.calibration.fitting.conditions import describe
from hyperlag.calibration.fitting.curve import rounded
from hyperlag.calibration.fitting.evidence import Measurement
from hyperlag.calibration.fitting.notes import Notes
from hyperlag.model.base.description import Conditions
from hyperlag.model.base.errors import InputError
from hyperlag.model.platform.profile import Power

_LEAST_FOR_A_SLOPE = 3


def _words(conditions: Conditions) -> Conditions:
    return {name: value for name, value in conditions.items() if isinstance(value, str)}


def fit_power(
    measurements: Sequence[Measurement], defaults: Conditions, notes: Notes
) -> Power | None:
    """From series with `power_watts`. Cores count only if runs state the condition busy_cores."""
    metered = [m for m in measurements if any(p.series.power_watts for p in m.parts)]
    if not metered:
        return None
    for part in (part for measurement in metered for part in measurement.parts):
        if (part.series.power_watts or 0) < 0:
            raise InputError(f"{part.label}: power_watts is negative; check the meter's readings")
    # A profile has one power model, so it is for one set of words: the nearest to the defaults.
    words = min((_words(m.conditions) for m in metered), key=lambda own: distance(own, defaults))
    rows = [
        (
            1e9 / max(part.curve.mean, 1) if measurement.quantity == "frame_time" else 0,
            cores if not isinstance(cores := part.conditions.get("busy_cores", 0), str) else 0,
            part.series.power_watts,
        )
        for measurement in metered
        if _words(measurement.conditions) == words
        for part in measurement.parts
        if part.series.power_watts is not None
    ]
    table = np.array(rows, dtype=float)
    features, watts = table[:, :2], table[:, 2]
    varied = np.ptp(features, axis=0) > 0.05 * features.mean(axis=0)
    varied[0] &= len(rows) >= _LEAST_FOR_A_SLOPE
    base, slopes = float(watts.mean()), np.zeros(2)
    if varied.any():
        from sklearn.linear_model import LinearRegression

        # Work cannot give energy back: a falling line would promise less power at any higher rate.
        fit = LinearRegression(positive=True).fit(features[:, varied], watts)
        if fit.intercept_ >= 0:
            base, slopes[varied] = float(fit.intercept_), fit.coef_
    error = np.abs(base + features @ slopes - watts).mean()
    notes.find(f"power: {len(rows)} readings, fitted with a mean error of {error:.3f} W")
    reason = "least squares on the measured watts" + (f" at {describe(words)}" if words else "")
    if not varied[1]:
        reason += "; the base includes the cores that were busy then"
    return Power(
        basis="inferred",
        reason=reason,
        base_watts=rounded(base),
        watts_per_busy_core=rounded(slopes[1]),
        joules_per_frame=rounded(slopes[0]),
    )
