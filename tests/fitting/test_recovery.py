"""Samples simulated from a known profile calibrate back to it, within the stated intervals."""

import numpy as np
import pytest
from support.fitting import HALTED, path_mean, periodic, run_of, skewed, wakeups

from hyperlag.calibration.fitting.calibrate import calibrate
from hyperlag.model.measurements.runs import Run, Series
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.simulation.run import simulate
from hyperlag.model.uncertainty import perturbed

TO_HANDLER = "halted_timer_wakeup_to_handler"
MEANS_US = dict(zip(HALTED, (2, 6, 3, 2, 1, 2, 4), strict=True))


def known(**stalls):
    def cost(mean):
        time = {"distribution": "lognormal", "mean": f"{mean}us", "std": f"{mean / 2}us"}
        return {"basis": "measured", "time": time}

    return Profile.from_document(
        {
            "name": "known",
            "costs": {name: cost(mean) for name, mean in MEANS_US.items()},
            "stalls": {"host": {"basis": "measured", "cases": [stalls]}} if stalls else {},
        }
    )


def test_the_interval_covers_the_true_mean_as_often_as_it_says():
    covered, widths = 0, []
    for seed in range(30):
        profile = calibrate([run_of(wakeups(known(), 500, seed=seed))]).profile
        ends = profile.totals[TO_HANDLER].cases[0].mean_interval
        low, high = np.add(ends, path_mean(profile, HALTED[-2:]))
        covered += low <= 1000 * sum(MEANS_US.values()) <= high
        widths.append(high - low)
    assert covered >= 26  # 30 true 95% intervals fall short of this once in 60 tries
    exact = 2 * 1.96 * 500 * np.linalg.norm(list(MEANS_US.values())) / np.sqrt(500)
    assert np.median(widths) == pytest.approx(exact, rel=0.2)


@pytest.fixture(scope="module")
def with_stalls():
    samples = wakeups(known(every="400ms", time="3ms"), 30_000, cost_us=1)
    return calibrate([run_of(samples, interval_ns=10**6)])


def test_stalls_are_recovered_apart_from_the_costs(with_stalls):
    stall = with_stalls.stalls["long_delays"]
    assert stall.every_interval_ns[0] < 400e6 < stall.every_interval_ns[1]
    assert stall.mean_ns == pytest.approx(3e6, rel=0.25)
    assert path_mean(with_stalls.profile, HALTED) == pytest.approx(20_000, rel=0.03)


def test_ten_times_the_interrupts_leave_stall_time_unchanged(with_stalls):
    slow, fast = (
        periodic(with_stalls.profile, jobs, period_us=5_000_000 // jobs).cores[0].time_ns
        for jobs in (1000, 10_000)
    )
    assert slow["stall"] == fast["stall"] > 0
    assert fast["host_isr"] == pytest.approx(10 * slow["host_isr"], rel=0.1)


def test_stalls_seen_as_gaps_are_not_also_a_cost():
    truth = known(every="2ms", time="60us")
    gaps = run_of([60_000] * 5000, "gap", duration_ns=10**10)
    measured = wakeups(truth, 10_000, cost_us=1)
    result = calibrate([run_of(measured), gaps])
    assert set(result.stalls) == {"gaps"}
    assert result.stalls["gaps"].every_ns == 2e6
    assert measured.mean() > 21_300
    assert path_mean(result.profile, HALTED) == pytest.approx(20_000, rel=0.02)


@pytest.mark.parametrize(
    ("stress", "found"), [("none", "idle_delays"), ("cpu", "long_delays")], ids=["alike", "unlike"]
)
def test_long_delays_that_a_spinning_thread_never_saw_spare_running_jobs(stress, found):
    samples = wakeups(known(every="400ms", time="3ms"), 100_000, cost_us=1)
    quiet = Series.from_samples([], quantity="gap", duration_ns=10**10)
    runs = [
        run_of(samples, vcpu_state="halted", interval_ns=10**6, conditions={"stress": "none"}),
        Run(name="watch", series={"gap": quiet}, conditions={"stress": stress}),
    ]
    result = calibrate(runs)
    assert set(result.stalls) == {found}
    again = wakeups(result.profile, 100_000, cost_us=1, seed=5)
    assert (again > 500_000).mean() == pytest.approx((samples > 500_000).mean(), rel=0.3)
    busy = {"duration": "10s", "vms": {"guest": {"tasks": {"spin": {"busy": True}}}}}
    (core,) = simulate(Scenario.from_document(busy), profile=result.profile).cores
    assert (core.time_ns.get("stall", 0) > 0) == (found == "long_delays")


def test_a_watch_without_gaps_adds_no_stall():
    empty = Series.from_samples([], quantity="gap", duration_ns=10**9)
    assert not calibrate([run_of(skewed(5000)), Run(name="quiet", series={"gap": empty})]).stalls


def test_perturbed_profiles_follow_the_intervals_and_ranges():
    profile = calibrate([run_of(skewed(10_000, 0.6, 100))]).profile
    random = np.random.default_rng(0)
    draws = [perturbed(profile, random) for _ in range(200)]
    means = [draw.totals[TO_HANDLER].cases[0].time.expectation for draw in draws]
    stated = profile.totals[TO_HANDLER].cases[0].mean_interval
    assert np.quantile(means, [0.025, 0.975]) == pytest.approx(stated, rel=0.04)
    switches = [draw.costs["vcpu_switch"].time.expectation for draw in draws]
    low, high = profile.costs["vcpu_switch"].range
    assert low <= min(switches) < 2 * low and 0.9 * high < max(switches) <= high
    kept = perturbed(profile, random, assumed=False)
    assert kept.costs["vcpu_switch"] == profile.costs["vcpu_switch"]


def test_a_perturbed_profile_varies_its_stalls_and_can_be_simulated(with_stalls):
    draws = [perturbed(with_stalls.profile, np.random.default_rng(seed)) for seed in range(30)]
    every = [draw.stalls["long_delays"].cases[0].every for draw in draws]
    assert 0.05 < np.std(every) / np.mean(every) < 0.2
    assert np.median(wakeups(draws[0], 200)) == pytest.approx(19_500, rel=0.1)
