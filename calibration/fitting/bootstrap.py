"""Intervals on means, by resampling."""

import math
from collections.abc import Sequence

import numpy as np

from hyperlag.calibration.fitting.curve import Curve
from hyperlag.model.base.distributions import Floats

DRAWS = 400
Spread = tuple[float, float]
"""A 95% interval, as factors on the estimate."""
NO_SPREAD: Spread = (1.0, 1.0)
_RESAMPLED = 100


def _uniform(*shape: int) -> Floats:
    # The legacy generator's stream is frozen, so profiles do not change with NumPy's version.
    return np.random.RandomState(0).random_sample(shape)


def _pick(values: Floats, size: int) -> Floats:
    return np.asarray(values[(_uniform(DRAWS, size) * len(values)).astype(int)])


def _mean_errors(curve: Curve, count: int, samples: Floats) -> Floats:
    """Draws of a series' mean, less that mean."""
    if len(samples) >= 100:
        # Blocks of neighbours, since delays come in bursts.
        blocks = np.array_split(samples, math.isqrt(len(samples)))
        means = np.array([block.mean() for block in blocks])
        errors = _pick(means, len(means)).mean(axis=1) - means.mean()
        return np.asarray(errors * math.sqrt(len(samples) / max(count, len(samples))))
    size = min(count, _RESAMPLED)
    errors = curve.tidy.quantile(_uniform(DRAWS, size)).mean(axis=1)
    errors -= errors.mean()
    # A small resample gives the shape; the width must also allow for the tail that it missed.
    width = math.sqrt(max(curve.mean_square - curve.mean**2, 0) / count)
    return np.asarray(errors * width / max(float(errors.std()), 1e-9))


def mean_spread(parts: Sequence[tuple[Curve, int, Floats]], runs: Sequence[int]) -> Spread:
    """For pooled series: (curve, count, samples in order) and the run that each came from.

    Samples are resampled within each series, and whole runs are resampled too, since repeats
    usually differ by more than their samples explain.
    """
    counts = np.array([count for _, count, _ in parts], dtype=float)
    means = np.array([curve.mean for curve, _, _ in parts])
    mean = float(means @ counts / counts.sum())
    if mean <= 0:
        return NO_SPREAD
    errors = np.array([np.roll(_mean_errors(*part), 7 * n) for n, part in enumerate(parts)])
    draws = mean + counts @ errors / counts.sum()
    members = np.array([np.equal(runs, run) for run in sorted(set(runs))])
    if (repeats := len(members)) > 1:
        logs = np.log(np.maximum(members @ (means * counts) / (members @ counts), 1))
        between = _pick(logs, repeats).mean(axis=1) - logs.mean()
        draws *= np.exp(np.clip(between * _small_sample_factor(repeats), -2, 2))
    low, high = np.quantile(draws / mean, [0.025, 0.975])
    return min(max(float(low), 0.01), 1), max(float(high), 1)


def error_spread(log_errors: Floats) -> Spread:
    """For a value between the measured ones, from a regression's cross-validation errors."""
    if not len(log_errors):
        return NO_SPREAD
    widths = np.sqrt((_pick(log_errors, len(log_errors)) ** 2).mean(axis=1))
    reach = 1.96 * float(np.quantile(widths, 0.75))
    return math.exp(-reach), math.exp(reach)


def _small_sample_factor(count: int) -> float:
    """A bootstrap of few values is too narrow; this widens it to Student's interval."""
    from scipy.special import stdtrit

    return float(stdtrit(count - 1, 0.975)) / 1.96 * math.sqrt(count / (count - 1))


def widest(*spreads: Spread) -> Spread:
    return min(low for low, _ in spreads), max(high for _, high in spreads)
