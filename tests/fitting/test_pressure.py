"""Pressure curves, recovered from runs whose truth is known."""

import pytest

from hyperlag import Setup, calibrate
from hyperlag.model.measurements.runs import Run, Series, save_run
from hyperlag.model.platform.profile import load_profile


def run(time, quantity="timer_wakeup", series="latency", **conditions):
    samples = Series.from_samples([time * 0.9, time, time * 1.1] * 10, quantity=quantity)
    return Run(name=str(conditions), conditions=conditions, series={series: samples})


LATENCIES = [run(time, neighbours=n) for n, time in ((0, 10_000), (1, 20_000), (3, 80_000))]


def test_a_memory_probe_places_the_knee():
    probes = [
        run(time, "work", f"probe-{kib}", neighbours=n, working_set_kib=kib)
        for kib, times in {16: [1000] * 4, 128: [1000, 1000, 1500, 6000]}.items()
        for n, time in enumerate(times)
    ]
    assert calibrate(LATENCIES).profile.interference.path.typical[1] < 5
    profile = calibrate(LATENCIES + probes).profile
    assert profile.interference.path.typical == pytest.approx([2, 2.6, 8], rel=0.01)
    assert profile.interference.path.worst == pytest.approx([2.2, 8.8, 8.8], rel=0.01)
    assert profile.interference.work.worst == pytest.approx([1, 1.5, 6], rel=0.01)
    assert profile.conditions == {"neighbours": 0}


def test_loaded_work_is_in_the_curve_and_not_also_in_a_table():
    runs = [run(time, "work", neighbours=n) for n, time in ((0, 1000), (2, 1500))]
    profile = calibrate(runs).profile
    assert profile.interference.work.typical == pytest.approx([1.5]) and not profile.slowdown


def test_colouring_is_fitted_apart_from_what_it_costs():
    plain = [run(t, neighbours=n, colouring="off") for n, t in ((0, 10_000), (3, 110_000))]
    coloured = [run(t, neighbours=n, colouring="guests") for n, t in ((0, 20_000), (3, 50_000))]
    shield = calibrate(plain + coloured).profile.interference.path.coloured["guests"]
    assert (shield.alone, shield.share) == pytest.approx((0.1, 0.3), rel=0.01)


def test_a_number_that_counts_no_neighbours_defaults_to_its_dearest():
    runs = [run(time, celsius=heat) for heat, time in ((20, 10_000), (50, 30_000), (80, 20_000))]
    assert calibrate(runs).profile.conditions == {"celsius": 50}
    assert calibrate(runs, Setup(conditions={"celsius": 20})).profile.conditions == {"celsius": 20}


def test_words_become_kinds_of_load(cli, tmp_path):
    for kind, time in (("none", 10_000), ("cpu", 20_000), ("memory", 50_000)):
        save_run(run(time, stress=kind), tmp_path / f"{kind}.json")
    output = tmp_path / "board.toml"
    assert 'no run has the condition "stres"' in str(
        cli("calibrate", tmp_path, "--loads", "stres=2", "-o", output)
    )
    assert cli("calibrate", tmp_path, "--loads", "stress=2", "-o", output).status == 0
    profile = load_profile(output)
    assert profile.interference.path.loads == pytest.approx({"cpu": 0.25, "memory": 1}, abs=0.01)
    assert profile.conditions == {"stress": "none"}
