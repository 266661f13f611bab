import numpy as np
import pytest
from scipy import stats

from hyperlag import parse_scenario

LEVELS = np.array([0.001, 0.2, 0.5, 0.9, 0.999999])


def cost(written):
    return (
        parse_scenario(f'vms.v.tasks.t = {{ period = "1s", cost = {written} }}')
        .vms["v"]
        .tasks["t"]
        .cost
    )


@pytest.mark.parametrize(
    ("written", "reference"),
    [
        ('"uniform", min = "1us", max = "3us"', stats.uniform(1000, 2000)),
        ('"exponential", mean = "2us"', stats.expon(scale=2000)),
        ('"normal", mean = "1us", std = "1us", max = "3us"', stats.truncnorm(-1, 2, 1000, 1000)),
        (
            '"Log-Normal", mean = "1us", std = "1us"',
            stats.lognorm(np.log(2) ** 0.5, scale=1000 / 2**0.5),
        ),
    ],
)
def test_continuous_distributions_agree_with_scipy(written, reference):
    distribution = cost(f"{{ distribution = {written} }}")
    times = reference.ppf(LEVELS)
    assert distribution.quantile(LEVELS) == pytest.approx(times)
    assert distribution.exceedance(times) == pytest.approx(1 - LEVELS)
    assert distribution.expectation == pytest.approx(reference.mean())
    assert (distribution.maximum or np.inf) == reference.support()[1]


def test_a_table_keeps_its_rarest_value():
    table = cost('{ distribution = "table", values = ["9us", "1us"], probabilities = [1e-18, 1] }')
    assert (table.minimum, table.maximum) == (1000, 9000)
    assert table.exceedance([999, 1000, 9000]).tolist() == [1, 1e-18, 0]
