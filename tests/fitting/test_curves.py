import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.fitting import LEVELS, skewed

from hyperlag.calibration.fitting.bundled import bundled_run, bundled_runs
from hyperlag.calibration.fitting.curve import Curve, mixture, modes_of, smoothed
from hyperlag.calibration.fitting.summaries import curve_of, fit_summary
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.statistics import Stats

histograms = st.dictionaries(st.integers(0, 10**10), st.integers(1, 10**7), min_size=1, max_size=40)


@given(histograms)
def test_a_written_histogram_keeps_its_ends_and_mean(histogram):
    values, counts = zip(*sorted(histogram.items()), strict=True)
    written = Curve.of_histogram(values, counts).distribution()
    assert written.minimum == pytest.approx(values[0], rel=1e-3)
    assert written.maximum == pytest.approx(values[-1], rel=1e-3)
    mean = np.average(values, weights=counts)
    assert written.expectation == pytest.approx(mean, rel=0.02, abs=1)


def test_a_coarse_clock_keeps_its_steps():
    written = Curve.of_histogram([3000, 4000, 5000], [50, 40, 10]).distribution()
    assert written.quantile([0.3, 0.5, 0.51, 0.9, 0.95]).tolist() == [3e3, 3e3, 4e3, 4e3, 5e3]


def test_a_fine_clock_needs_few_knots():
    samples = skewed(20_000, count=50_000)
    tidy = curve_of(Series.from_samples(samples)).tidy
    assert len(tidy.values) < 60
    assert tidy.quantile(LEVELS) == pytest.approx(np.quantile(samples, LEVELS), rel=0.015)


def test_a_mixture_weighs_its_parts():
    mixed = mixture([Curve.flat(10), Curve.through([0, 1], [100, 200])], [3, 1])
    assert mixed.quantile([0.5, 0.75, 0.875]).tolist() == [10, 10, 150]
    assert mixed.mean == pytest.approx(45)


@pytest.mark.parametrize("run", bundled_runs("ultrazed/*"), ids=lambda run: run.name)
def test_a_summary_is_reproduced_with_its_moments(run):
    series = run.series["latency"]
    curve, stats = curve_of(series), series.stats
    stated = [stats.min, stats.p25, stats.p50, stats.p75, stats.max]
    assert curve.quantile([0, 0.25, 0.5, 0.75, 1]) == pytest.approx(stated)
    draws = curve.quantile((np.arange(70_000) + 0.5) / 70_000)
    scores = (draws - draws.mean()) / draws.std()
    assert draws.mean() == pytest.approx(stats.mean, rel=1e-3)
    assert draws.std() == pytest.approx(stats.std, rel=0.02)
    assert (scores**3).mean() == pytest.approx(series.skewness, rel=0.05)
    assert (scores**4).mean() == pytest.approx(series.kurtosis, rel=0.05)


def test_a_lone_spike_does_not_fill_the_tail():
    curve = fit_summary(Stats(count=100_000, min=8000, mean=17_000, max=19_000_000))
    assert curve.mean == pytest.approx(17_000, rel=1e-3)
    assert curve.quantile(0.999) < 100_000
    assert curve.maximum == 19_000_000


def test_without_a_mean_the_tail_decays_to_the_maximum():
    # Above 1.24 ms, an exponential whose largest of 500 draws is 3.25 ms has a mean of 0.323 ms.
    ping = curve_of(bundled_run("sead3/experiment-1").series["ping_rtt"])
    assert ping.quantile(1 - 0.05 / np.e) == pytest.approx(1.24e6 + 0.323e6, rel=0.01)


optional_times = st.none() | st.integers(0, 10**9)


@settings(max_examples=15)
@example(Stats(count=9, min=0, mean=5.0, max=10**9, std=1e-300))
@given(
    st.builds(
        Stats,
        count=st.none() | st.integers(1, 10**9),
        min=optional_times,
        mean=st.floats(0, 1e9),
        p50=optional_times,
        p99=optional_times,
        max=optional_times,
        std=st.none() | st.floats(0, 1e9),
    )
)
def test_any_summary_gives_a_distribution_even_if_its_figures_conflict(stats):
    written = fit_summary(stats).distribution()
    assert 0 <= written.minimum <= written.expectation + 1 <= written.maximum + 2


def test_modes_are_found_but_skew_and_clock_steps_are_none():
    two = np.concatenate([skewed(5000, 0.1, 3000), skewed(30_000, 0.1, 1000)])
    quick, slow = modes_of(curve_of(Series.from_samples(two)))
    assert (quick.share, slow.share) == pytest.approx((0.75, 0.25), abs=0.02)
    assert (quick.median_ns, slow.median_ns) == pytest.approx((5000, 30_000), rel=0.03)
    assert len(modes_of(curve_of(Series.from_samples(skewed(5000, 0.2) // 1000 * 1000)))) == 1


def test_smoothing_removes_the_steps_and_keeps_the_tail():
    measured = curve_of(Series.from_samples(skewed(8000, 0.2) // 1000 * 1000))
    smooth = smoothed(measured)
    assert len(np.unique(smooth.quantile(np.linspace(0.1, 0.9, 50)))) == 50
    assert (smooth.mean, smooth.maximum) == pytest.approx((measured.mean, measured.maximum), 0.01)
