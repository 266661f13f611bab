import itertools

import numpy as np
import pytest
from scipy import signal, stats
from support.measurements import EXAMPLES

from hyperlag.calibration.empirical import empirical
from hyperlag.calibration.wcet import estimate_wcet, expected_maximum
from hyperlag.model.base.distributions import Exponential, Uniform
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.tails import Tail, fit_tails

RANDOM = np.random.default_rng(1)
NOISE = RANDOM.exponential(1000, 5000)
DECLINED = {
    "trend": NOISE + np.arange(5000) * 0.1,
    "halves differ": np.append(RANDOM.normal(9000, 100, 2500), RANDOM.normal(9000, 900, 2500)),
    "correlated": signal.lfilter([1], [1, -0.8], NOISE),
    "4 apart": NOISE + 3000 * (np.arange(5000) % 4 == 0),
    "bursts": NOISE + 9000 * (np.arange(5000) % 500 // 5 == 50),
    "too few": NOISE[:99],
    "finer clock": NOISE // 3000 * 3000,
    "too heavy": 1000 * RANDOM.pareto(1.1, 5000),
    "spikes stand apart": np.append(NOISE, [10**6]),
}


@pytest.mark.parametrize(
    ("distribution", "probability"),
    [
        (stats.expon(10_000, 2000), 1e-6),
        (stats.norm(20_000, 2000), 1e-9),
        (stats.lognorm(0.5, scale=10_000), 1e-6),
        (stats.pareto(6, scale=10_000), 1e-5),
        (stats.gamma(3, scale=4000), 1e-2),
    ],
)
def test_the_upper_limit_covers_the_true_quantile(distribution, probability):
    trials = distribution.rvs((40, 3000), random_state=2)
    results = [estimate_wcet(Series.from_samples(trial), probability) for trial in trials]
    given = [result for result in results if not result.declined]
    ratios = np.array([result.upper_ns for result in given]) / distribution.isf(probability)
    assert len(given) >= 38 and (ratios >= 1).mean() >= 0.95
    assert np.median(ratios) < 5  # an infinite limit would cover too
    assert all(result.lower_ns <= result.estimate_ns <= result.upper_ns for result in given)


@pytest.mark.parametrize("reason", DECLINED)
def test_data_that_cannot_support_an_estimate_are_declined(reason):
    result = estimate_wcet(Series.from_samples(DECLINED[reason]), 1e-6, assume_independent=True)
    assert reason in result.declined and result.upper_ns is None


def test_the_fit_is_scipy_s_maximum_likelihood():
    excesses = np.sort(stats.genpareto(0.2, scale=50).rvs(2000, random_state=1))[::-1]
    shape, _, scale = stats.genpareto.fit(excesses, floc=0)
    tail = Tail(100, excesses, 0.1)
    assert (tail.shape, tail.scale) == pytest.approx((shape, scale), rel=2e-3)
    assert tail.level(1e-6) == pytest.approx(stats.genpareto.isf(1e-5, shape, 100, scale), 2e-3)


def test_enough_samples_need_no_model():
    result = estimate_wcet(Series.from_samples(NOISE), 0.01)
    assert (result.label, result.tail) == ("observed", None)
    assert (np.rint(NOISE) > result.estimate_ns).sum() == 50


def test_a_histogram_needs_the_assumption_and_its_whole_tail():
    histogram = Series.from_samples(NOISE // 100 * 100, samples=())
    assert "--assume-independent" in estimate_wcet(histogram, 1e-6).declined
    assert estimate_wcet(histogram, 1e-6, assume_independent=True).upper_ns > 13_816
    cut = histogram.model_copy(update={"overflows": 3, "overflow_from_ns": 20_000})
    assert "overflowed" in estimate_wcet(cut, 1e-6, assume_independent=True).declined


def test_the_expected_maximum_of_a_series_is_the_mean_over_its_subsets():
    times = [3, 5, 5, 11, 40, 41]
    for count in range(1, 7):
        exact = np.mean([max(subset) for subset in itertools.combinations(times, count)])
        assert expected_maximum(Series.from_samples(times), count) == pytest.approx(exact)


def test_the_expected_maximum_of_known_distributions():
    assert expected_maximum(Uniform(min="0ns", max="1us"), 9) == pytest.approx(900)
    harmonic = np.log(1e6) + np.euler_gamma
    assert expected_maximum(Exponential(mean="1us"), 10**6) == pytest.approx(1000 * harmonic, 1e-4)
    series = Series.from_samples(NOISE)
    beyond = expected_maximum(series, 10**6, fit_tails(empirical(series), series.stats.count)[0])
    assert beyond == pytest.approx(1000 * harmonic, rel=0.25)


def test_the_command(cli, tmp_path):
    log, plot = tmp_path / "times.csv", tmp_path / "tail.svg"
    np.savetxt(log, np.c_[NOISE, 2 * NOISE], "%d", ",", header="a_ns,$b$_ns", comments="")
    options = ["--probability", "1e-6", "--maximum-of", "5000"]
    document = cli("wcet", log, *options, "--plot", plot, "--json").json
    assert (document["worst"], document["label"]) == ("$b$_ns", "extrapolated")
    assert document["upper_ns"] > document["series"]["a_ns"]["upper_ns"] > 13_816
    assert document["expected_maximum"]["time_ns"] == pytest.approx(document["stats_ns"]["max"])
    assert "upper limit" in plot.read_text()
    assert "It is not a bound" in cli("wcet", log, *options).out
    for bad in ("0", "1", "nan", "often"):
        assert cli("wcet", log, "--probability", bad).status == 2


def test_declining_is_a_verdict_and_no_error(cli, tmp_path):
    (tmp_path / "log").write_text(EXAMPLES["summary"].text)
    outcome = cli("wcet", tmp_path / "log", "--probability", "1e-6", "--json")
    assert (outcome.status, outcome.json["upper_ns"]) == (0, None)
    assert "raw samples" in outcome.json["declined"]
