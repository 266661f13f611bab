import pytest
from scipy.stats import binomtest

from hyperlag.model.measurements.intervals import wilson_interval


@pytest.mark.parametrize(("hits", "trials"), [(0, 1), (0, 50), (3, 20), (999, 1000), (7, 7)])
def test_the_wilson_interval_is_that_of_scipy(hits, trials):
    expected = binomtest(hits, trials).proportion_ci(method="wilson")
    assert wilson_interval(hits / trials, trials) == pytest.approx(tuple(expected), abs=1e-12)
