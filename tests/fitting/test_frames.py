import numpy as np
import pytest
from support.fitting import path_mean, run_of, skewed

from hyperlag.calibration.fitting.bundled import bundled_run, only
from hyperlag.calibration.fitting.calibrate import calibrate
from hyperlag.calibration.fitting.cases import LINEAR, SMOOTHING, choose_trend
from hyperlag.calibration.fitting.single_costs import costs_under
from hyperlag.model.platform.profile import load_profile

WORK = ("frame_capture", "frame_processing")
PIXELS = (20_000, 50_000, 100_000, 200_000, 300_000, 500_000, 900_000)


def test_waiting_for_the_camera_is_no_cpu_time():
    profile = load_profile("minnowboard-docker")
    assert path_mean(profile, ["frame_interval"]) == pytest.approx(33.7e6, rel=1e-3)
    assert path_mean(profile, WORK, pixels=160 * 120) < 25e6


def test_a_floor_above_the_camera_s_interval_is_work():
    profile = load_profile("minnowboard-kvm")
    assert path_mean(profile, ["frame_interval"]) == pytest.approx(33.7e6, rel=1e-3)
    assert path_mean(profile, WORK, pixels=160 * 120) == pytest.approx(41.7e6, rel=0.01)


def test_a_camera_s_rate_is_recognised_when_it_is_not_stated():
    run = bundled_run("minnowboard/native")
    series = {
        name: one.model_copy(update={"interval_ns": None}) for name, one in run.series.items()
    }
    profile = calibrate([run.model_copy(update={"series": series})]).profile
    assert path_mean(profile, ["frame_interval"]) == pytest.approx(33.72e6, rel=1e-3)


def test_three_resolutions_and_native_give_the_others():
    kvm, three = bundled_run("minnowboard/kvm"), ("320x240", "640x480", "1280x720")
    profile = calibrate([only(kvm, three)], native=[bundled_run("minnowboard/native")]).profile
    errors = [
        max(path_mean(profile, WORK, **one.conditions), path_mean(profile, ["frame_interval"]))
        / one.stats.mean
        - 1
        for name, one in kvm.series.items()
        if name not in three
    ]
    assert np.abs(errors).mean() < 0.10


def test_the_maxima_of_the_runs_set_the_tail():
    profile, covered = load_profile("minnowboard-kvm"), 0
    for one in bundled_run("minnowboard/kvm").series.values():
        costs = costs_under(profile, one.conditions)
        ends = costs["frame_processing"].distribution.quantile(np.array([0.1, 0.9]) ** (1 / 490))
        low, high = ends + costs["frame_capture"].expectation
        covered += low <= one.stats.max <= high
    assert 11 <= covered <= 16  # an 80% interval, on 17 runs


def test_parts_timed_apart_are_fitted_apart_and_one_bad_run_moves_nothing():
    runs = []
    for pixels in PIXELS:
        disturbed = 1.5 if pixels == 200_000 else 1
        parts = {
            "frame_capture": 6 * pixels,
            "frame_processing": (1e5 + 9 * pixels) * disturbed,
            "frame_drawing": 50_000,
        }
        for quantity, median in parts.items():
            runs.append(run_of(skewed(median, 0.02, 99), quantity, conditions={"pixels": pixels}))
    profile = calibrate(runs).profile
    assert profile.costs["frame_capture"].basis == "measured"
    assert "frame_interval" not in profile.costs
    assert path_mean(profile, ["frame_capture"], pixels=250_000) == pytest.approx(1.5e6, rel=0.01)
    assert path_mean(profile, ["frame_processing"], pixels=250_000) == pytest.approx(2.4e6, 0.01)


def test_a_real_bend_beats_the_line():
    x = np.arange(1.0, 16)
    assert choose_trend(x, 10 + x**3, SMOOTHING | LINEAR).name == "monotone regression"
    assert choose_trend(x, 10 + x * 3, SMOOTHING | LINEAR).name == "median regression"


def test_power_follows_the_frame_rate_and_busy_cores():
    runs = [
        run_of(
            [1e9 / rate] * 5,
            "frame_time",
            conditions={"pixels": 10**6 // rate, "busy_cores": cores},
            power_watts=3 + 0.8 * cores + 0.02 * rate,
        )
        for rate in (5, 10, 20)
        for cores in (1, 2)
    ]
    power = calibrate(runs).profile.power
    fitted = power.base_watts, power.watts_per_busy_core, power.joules_per_frame
    assert fitted == pytest.approx((3, 0.8, 0.02))


def test_one_odd_resolution_widens_only_its_neighbours_intervals():
    cases = load_profile("minnowboard-docker").costs["frame_processing"].cases
    smallest, largest = (
        np.ptp(c.mean_interval) / c.time.expectation for c in (cases[0], cases[-1])
    )
    assert largest < 0.1 < 0.5 < smallest
