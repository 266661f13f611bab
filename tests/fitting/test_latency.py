"""Whatever the evidence, each measured sum comes back, and nothing is counted twice."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.fitting import (
    HALTED,
    LEVELS,
    RUNNING,
    path_mean,
    path_quantiles,
    run_of,
    skewed,
    wakeups,
)

from hyperlag.calibration.fitting.calibrate import calibrate
from hyperlag.calibration.fitting.setup import Setup
from hyperlag.model.base.errors import InputError
from hyperlag.model.platform.profile import COSTS


def stage(median, *costs, state="running", seed=9):
    return run_of(skewed(median, 0.1, 300, seed), "stages", costs=costs, vcpu_state=state)


@pytest.mark.parametrize(
    ("cost_us", "period_us", "busy"), [(5, 200, False), (4000, 10_000, False), (100, 1000, True)]
)
def test_a_task_sees_the_latency_that_was_measured(cost_us, period_us, busy):
    samples = skewed(20_000)
    profile = calibrate([run_of(samples)]).profile
    simulated = wakeups(profile, 4000, cost_us, period_us=period_us, busy=busy)
    simulated = simulated - busy * profile.costs["task_switch"].time.expectation
    assert simulated.mean() == pytest.approx(samples.mean(), rel=0.02)
    assert np.quantile(simulated, LEVELS) == pytest.approx(np.quantile(samples, LEVELS), rel=0.05)


def test_busy_and_idle_wakeups_stay_apart():
    idle, busy = skewed(30_000, 0.5), skewed(9000, 0.2, seed=1)
    runs = [
        run_of(idle, vcpu_state="halted"),
        run_of(busy, vcpu_state="running"),
        run_of(skewed(2000, 0.02), "task_switch"),
        run_of(skewed(1300, 0.02), "exit_round_trip"),
    ]
    profile = calibrate(runs).profile
    for samples, beside_load in ((idle, False), (busy, True)):
        simulated = wakeups(profile, 4000, busy=beside_load)
        assert np.quantile(simulated, LEVELS) == pytest.approx(np.quantile(samples, LEVELS), 0.06)
    # The trap fixes the way in; the way out also takes what the two sums cannot share.
    assert path_mean(profile, ["before_entry", "vm_entry"]) == pytest.approx(1300 * 20 / 45, 0.02)
    assert 1300 * 25 / 45 <= path_mean(profile, ["vm_exit", "after_exit"]) < 1300


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(500, 20_000), st.floats(0, 0.7)), min_size=4, max_size=4))
def test_both_sums_hold_however_the_other_evidence_conflicts(shapes):
    idle, busy, inner, traced = (skewed(*shape, 300, seed) for seed, shape in enumerate(shapes))
    runs = [
        run_of(idle, vcpu_state="halted"),
        run_of(busy, vcpu_state="running"),
        run_of(inner, "interrupt_latency", vcpu_state="halted"),
        run_of(traced, "stages", costs=("host_isr",), vcpu_state="running"),
    ]
    profile = calibrate(runs).profile
    for samples, names in ((idle, HALTED), (busy, RUNNING)):
        measured = np.quantile(samples, LEVELS, method="inverted_cdf")
        assert path_quantiles(profile, names) == pytest.approx(measured, rel=0.04)


def test_a_traced_stage_is_measured_and_the_rest_inferred():
    total = skewed(10_000)
    runs = [run_of(total, "interrupt_latency", vcpu_state="running"), stage(3000, "host_isr")]
    profile = calibrate(runs).profile
    assert profile.costs["host_isr"].basis == "measured"
    assert path_mean(profile, ["host_isr"]) == pytest.approx(3015, rel=0.03)
    assert profile.costs["vm_exit"].basis == "inferred"
    assert profile.costs["host_scheduling"].basis == "assumed"


def test_stages_that_tracing_inflated_count_as_shares():
    runs = [
        run_of(skewed(6000, 0.1), "interrupt_latency", vcpu_state="running"),
        stage(3000, "vm_exit", "after_exit", seed=1),
        stage(6000, "host_isr", seed=2),
        stage(3000, "host_scheduling", "before_entry", "vm_entry", seed=3),
    ]
    profile = calibrate(runs).profile
    assert path_mean(profile, ["host_isr"]) == pytest.approx(3000, rel=0.05)
    assert profile.costs["host_isr"].basis == "inferred"


def test_traces_alone_keep_each_state_s_sum():
    runs = [
        stage(1000, "host_isr"),
        stage(4000, "host_isr", state="halted", seed=1),
        stage(2000, "host_scheduling", state="halted", seed=2),
    ]
    profile = calibrate(runs).profile
    assert path_mean(profile, ["host_isr"]) == pytest.approx(1000, rel=0.03)
    assert path_mean(profile, ["host_isr", "host_scheduling"]) == pytest.approx(6000, rel=0.03)


def test_the_guest_s_part_is_the_quickest_native_wakeup():
    native, guest = skewed(6000, 0.2), skewed(18_000, 0.3, seed=1)
    profile = calibrate([run_of(guest)], native=[run_of(native)]).profile
    in_guest = path_mean(profile, ["guest_handler", "guest_wakeup"])
    assert in_guest == pytest.approx(native.min(), rel=0.03)
    assert path_mean(profile, HALTED) == pytest.approx(guest.mean(), rel=0.01)


def test_a_vcpu_switch_is_a_difference():
    path = ("vm_exit", "after_exit", "host_isr", "host_scheduling", "before_entry", "vm_entry")
    runs = [
        run_of([3000] * 50, "interrupt_latency", vcpu_state="running"),
        run_of([5000] * 50, "interrupt_latency", vcpu_state="halted"),
        run_of([12_000] * 50, "stages", costs=(*path, "vcpu_switch"), vcpu_state="halted"),
    ]
    profile = calibrate(runs).profile
    assert profile.costs["vcpu_switch"].basis == "inferred"
    assert path_mean(profile, [*path, "vcpu_switch"]) == pytest.approx(12_000, rel=0.01)


@pytest.mark.parametrize("setup", [Setup(kind="container"), Setup(vwfi="native")], ids=str)
def test_other_kinds_of_guest_return_the_measurement_too(setup):
    samples = skewed(5000, 0.1)
    profile = calibrate([run_of(samples)], setup).profile
    assert wakeups(profile, 1000).mean() == pytest.approx(samples.mean(), rel=0.02)


def test_no_cost_is_silently_zero():
    profile = calibrate([run_of(skewed(5000))]).profile
    assert set(COSTS) - set(profile.costs) == {
        name for name in COSTS if name.startswith(("frame_", "back_end"))
    }
    assert {profile.costs[name].basis for name in HALTED} == {"inferred"}
    assert profile.costs["vm_exit"].basis == profile.costs["vcpu_switch"].basis == "assumed"


def test_a_condition_of_one_state_alone_leaves_the_other_intact():
    runs = [run_of(skewed(8000, 0.1), vcpu_state="running", conditions={"stress": "none"})]
    for sleep, median in {100: 10_000, 300: 15_000, 1000: 20_000, 4000: 26_000}.items():
        when = {"stress": "none", "sleep_us": sleep}
        runs.append(run_of(skewed(median, 0.1), vcpu_state="halted", conditions=when))
    result = calibrate(runs)
    assert "logarithmic" in result.findings[0]
    for sleep, median in ((300, 15_000), (2000, 23_000)):
        assert path_mean(result.profile, HALTED, sleep_us=sleep) == pytest.approx(median, rel=0.03)
        assert path_mean(result.profile, RUNNING, sleep_us=sleep) == pytest.approx(8000, rel=0.02)


def test_load_is_interpolated_convexly_and_measured_values_stay():
    def at(load):
        return run_of(skewed(1e5 / (6.5 - load), 0.1, 500), conditions={"Aggressors": str(load)})

    profile = calibrate([at(5), at(1), at(3)]).profile
    assert profile.conditions == {"aggressors": 1}
    for load in (1, 2, 3, 4, 5):
        truth = at(load).series["0"].stats.mean
        assert path_mean(profile, HALTED, aggressors=load) == pytest.approx(truth, rel=0.01)


def test_unlike_runs_are_not_pooled_unless_asked():
    runs = [
        run_of(skewed(5000, seed=n)).model_copy(update={"provenance": {"kernel": kernel}})
        for n, kernel in enumerate(("6.1", "6.12-rt"))
    ]
    with pytest.raises(InputError, match=r"differ in kernel.*--pool-unlike"):
        calibrate(runs)
    assert calibrate(runs, Setup(pool_unlike=True)).measurements[0].count == 8000


def test_repeats_that_disagree_draw_a_warning_and_widen_the_interval():
    def fit(*medians):
        return calibrate([run_of(skewed(m, seed=n), name=f"r{n}") for n, m in enumerate(medians)])

    alike, unlike = fit(7000, 7000, 7000), fit(7000, 7000, 20_000)
    assert not alike.warnings
    assert "repeats disagree" in unlike.warnings[0] and "r2" in unlike.warnings[0]
    widths = [np.ptp(result.costs["host_isr"].interval_ns) for result in (alike, unlike)]
    assert widths[1] > 20 * widths[0]


def test_the_same_data_counts_once():
    samples = skewed(5000)
    result = calibrate([run_of(samples), run_of(samples, name="copy")])
    assert result.measurements[0].count == len(samples)
    assert "same data" in result.warnings[0]


def test_an_interrupt_latency_within_a_wakeup_is_never_made_shorter():
    inner, outer = skewed(5000, 0.45), skewed(22_000, 0.1)
    runs = [run_of(inner, "interrupt_latency"), run_of(outer)]
    profile = calibrate(runs).profile
    assert (path_quantiles(profile, HALTED[:-2]) > 0.98 * np.quantile(inner, LEVELS)).all()
    assert path_quantiles(profile, HALTED) == pytest.approx(np.quantile(outer, LEVELS), rel=0.02)


def test_an_interrupt_latency_that_gives_way_to_its_wakeup_draws_a_warning():
    def warnings(spread):
        inner = run_of(skewed(5000, spread), "interrupt_latency", vcpu_state="halted")
        return calibrate([inner, run_of(skewed(20_000, 0.1), vcpu_state="halted")]).warnings

    assert not warnings(0.1)
    assert "halted_interrupt_latency is off" in warnings(0.5)[0]
