"""The model is no worse than it was. These limits come from past results, so they say nothing
about how good it is: the report does that. Tighten them when the model improves."""

import pytest

from hyperlag.validation.run import run_suite
from hyperlag.validation.verdicts import score

# For each group: the fewest cases that pass, and the greatest mean error.
LIMITS = {
    "minnowboard": {
        "native": (14, 0.01),
        "docker": (12, 0.03),
        "kvm": (12, 0.05),
        "docker-from-three": (13, 0.03),
        "kvm-from-three": (10, 0.085),
        "maximum": (34, 0.27),
        "power": (32, 0.085),
    },
    "ultrazed": {"mean": (2, 0.08), "maximum": (2, 0.04)},
    "sead3": {"isolation": (16, 0.005), "ping": (8, 0.12), "preempted": (3, 0.6)},
    "imx95": {"mean": (2, 0.24), "p99": (8, 0.15), "max": (7, 0.17)},
    "zcu104-shared": {"credit2_shared": (6, 0.14), "own": (8, 0.22), "voter": (7, 0.1)},
    "fresh": {
        "median": (13, 0.03),
        "p99": (12, 0.055),
        "fast_median": (12, 0.04),
        "miss_ratio": (1, 0.055),
        "rt_app_median": (17, 0.065),
        "rt_app_p99": (16, 0.15),
        "frame": (11, 0.04),
        "above_bound": (7, 0.001),
    },
}
SLOW = ("minnowboard", "sead3", "zcu104-shared")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in LIMITS],
)
def test_a_suite_is_no_worse_than_before(name):
    suite = run_suite(name)
    scores = {group: score(suite.cases_of(group)) for group in LIMITS[name]}
    worse = {
        group: (scores[group].passed, scores[group].mean_error)
        for group, (passed, error) in LIMITS[name].items()
        if scores[group].passed < passed or scores[group].mean_error > error
    }
    assert not worse
