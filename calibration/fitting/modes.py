"""A latency as a mixture of log-normal modes, such as warm and cold caches."""

import math
from dataclasses import dataclass

import numpy as np

from hyperlag.calibration.fitting.curve import Curve, mixture
from hyperlag.model.base.distributions import Floats

_POINTS = 400
_MOST_MODES = 4
_BODY = 0.99


@dataclass(frozen=True)
class Mode:
    share: float
    median_ns: float
    log_std: float


def _components(curve: Curve) -> list[Mode]:
    """The number of components is chosen by the Bayesian information criterion."""
    from sklearn.mixture import GaussianMixture

    times = np.maximum(curve.quantile((np.arange(_POINTS) + 0.5) / _POINTS), 1)
    # Each step of a coarse clock would otherwise pass for a mode.
    step = float(np.diff(np.unique(times)).min(initial=times[-1])) if _has_ties(times) else 0
    floor = max((0.5 * step / float(np.median(times))) ** 2, 1e-5) if np.ptp(times) else 1e-9
    logs = np.log(times)[:, None]
    fits = [
        GaussianMixture(
            count,
            reg_covar=floor,
            means_init=np.quantile(logs, (np.arange(count) + 0.5) / count)[:, None],
            weights_init=np.full(count, 1 / count),
            precisions_init=np.full((count, 1, 1), count**2 / (logs.var() + floor)),
            init_params="random",
            max_iter=1000,
            random_state=0,
        ).fit(logs)
        for count in range(1, _MOST_MODES + 1)
    ]
    best = min(fits, key=lambda fit: fit.bic(logs))
    parts = zip(best.weights_, best.means_.ravel(), best.covariances_.ravel(), strict=True)
    modes = [Mode(float(share), math.exp(mean), math.sqrt(spread)) for share, mean, spread in parts]
    return sorted(modes, key=lambda mode: mode.median_ns)


def _has_ties(times: Floats) -> bool:
    return len(np.unique(times)) < len(times) / 4


def modes_of(curve: Curve) -> list[Mode]:
    """Components that overlap only describe one skewed mode, so they are joined."""
    modes: list[Mode] = []
    for mode in _components(curve):
        last = modes[-1] if modes else None
        if last and math.log(mode.median_ns / last.median_ns) < 1.5 * (mode.log_std + last.log_std):
            larger = max(last, mode, key=lambda one: one.share)
            modes[-1] = Mode(last.share + mode.share, larger.median_ns, larger.log_std)
        else:
            modes.append(mode)
    return modes


def smoothed(curve: Curve) -> Curve:
    """The fitted mixture up to the 99th percentile. The tail stays as measured."""
    from scipy.special import ndtr

    scores = np.linspace(-4, 4, 81)
    shares = np.concatenate([[0], ndtr(scores[1:-1]), [1]])
    modes = _components(curve)
    parts = [Curve.through(shares, m.median_ns * np.exp(m.log_std * scores)) for m in modes]
    grid = np.linspace(0, _BODY, 199)
    body = mixture(parts, [mode.share for mode in modes]).quantile(grid)
    body = np.clip(body, curve.minimum, curve.quantile(_BODY))
    tail = curve.probabilities > _BODY
    return Curve.through(
        np.append(grid, curve.probabilities[tail]), np.append(body, curve.values[tail])
    ).with_mean(curve.mean)
