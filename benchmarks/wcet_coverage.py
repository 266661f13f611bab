"""How often the upper limit of `hyperlag wcet` covers the true quantile of known distributions.

Usage: python benchmarks/wcet_coverage.py [TRIALS]
"""

import sys

import numpy as np
from scipy import stats

from hyperlag.calibration.wcet import estimate_wcet
from hyperlag.model.measurements.runs import Series

DISTRIBUTIONS = {
    "exponential": stats.expon(10, 2),
    "normal": stats.norm(20, 2),
    "lognormal 0.5": stats.lognorm(0.5, scale=10),
    "gamma 3": stats.gamma(3, scale=4),
    "Gumbel": stats.gumbel_r(20, 2),
    "Weibull 0.7": stats.weibull_min(0.7, 10, 2),
    "uniform": stats.uniform(10, 10),
    "Pareto 5": stats.pareto(5, scale=10),
    "log-logistic 8": stats.fisk(8, scale=10),
    "Student 5": stats.t(5, 100, 2),
}
SETTINGS = ((1000, 1e-6), (10_000, 1e-6), (10_000, 1e-9))


def main(trials: int) -> None:
    random = np.random.default_rng(1)
    print("Covered % of estimates given / declined % / median of upper limit over truth")
    print("| Distribution |", " | ".join(f"{n:,} samples, {p:g}" for n, p in SETTINGS), "|")
    for name, distribution in DISTRIBUTIONS.items():
        cells = []
        for count, probability in SETTINGS:
            samples = 1000 * distribution.rvs((trials, count), random_state=random)
            limits = [estimate_wcet(Series.from_samples(s), probability).upper_ns for s in samples]
            ratios = np.array([x for x in limits if x]) / (1000 * distribution.isf(probability))
            covered, declined = (ratios >= 1).mean(), 1 - len(ratios) / trials
            cells.append(f"{covered:.1%} / {declined:.0%} / {np.median(ratios):.2f}")
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 150)
