"""Hand-worked schedules of Xen's credit2."""

import pytest
from support.xen import hog, job, run, shares, turns


def test_two_equal_vcpus_settle_into_turns_of_10_ms():
    # At 20 both are out of credit: "a" keeps the core through the reset, for the shortest turn.
    result = run("credit2", 45, {"a": hog(), "b": hog()})
    assert turns(result, "a") == [(0, 0, 1), (0, 11, 20.5), (0, 30.5, 40.5)]


def test_three_equal_vcpus_take_turns_of_the_rate_limit():
    result = run("credit2", 7, {name: hog() for name in "abc"})
    assert turns(result, "a") == [(0, 0, 1), (0, 3, 4), (0, 6, 7)]


@pytest.mark.parametrize(("wakes", "starts"), [(0.9, 10), (0.97, 1.47), (1.1, 1.1)])
def test_a_wake_up_inside_the_rate_limit_is_not_tried_again(wakes, starts):
    # In the limit's last 50 us the core is tickled, and "a" gets one more shortest turn.
    result = run("credit2", 12, {"a": hog(), "b": job(wakes, 0.1)})
    assert turns(result, "b")[0][1] == pytest.approx(starts)


def test_a_waker_takes_an_idle_core():
    result = run("credit2", 5, {"a": hog(), "b": job(0, 1), "c": job(2, 1)}, cores=2)
    assert turns(result, "a") == [(0, 0, 5)]
    assert turns(result, "c") == [(1, 2, 3)]


def test_a_waker_prefers_its_own_core_to_one_with_less_credit():
    result = run("credit2", 6, {"a": hog(at=2), "b": hog(), "c": job(4, 1)}, cores=2)
    assert turns(result, "c") == [(0, 4, 5)]


@pytest.mark.parametrize(("rival_starts", "turn"), [(3.4, [(1, 4, 4.1)]), (3.6, [])])
def test_a_waker_moves_only_for_a_lead_of_500_us(rival_starts, turn):
    # "a" starts with the waker, on its core, and has as much credit.
    vms = {"a": hog(at=4), "b": hog(at=rival_starts), "c": job(4, 0.1)}
    result = run("credit2", 5, vms, cores=2, ratelimit=0)
    assert [found for found in turns(result, "c") if found[1] == 4] == turn


def test_weights_divide_several_cores():
    vms = {"a": hog(weight=512), "b": hog(), "c": hog(), "d": hog(), "e": hog()}
    result = run("credit2", 1000, vms, cores=2)
    assert shares(result) == pytest.approx([2 / 3] + [1 / 3] * 4, abs=0.02)


def test_the_most_unequal_weights_still_let_both_run():
    light, heavy = shares(run("credit2", 1000, {"a": hog(weight=1), "b": hog(weight=65535)}))
    # The floor forgives the rest of its debt: it gets one rate limit in every two resets.
    assert 0 < light < 0.06
    assert light + heavy == pytest.approx(1)


def test_a_cap_parks_the_vcpu_until_the_next_period():
    result = run("credit2", 30, {"a": job(0, 9, cap=40)})
    assert turns(result, "a") == [(0, 0, 4), (0, 10, 14), (0, 20, 21)]
    assert result.tasks["a.t0"].worst_job.breakdown_ns["throttled"] == 12_000_000


def test_an_overrun_of_the_cap_is_repaid():
    # The rate limit stretches a budget of 0.2 ms to 1 ms, which takes five periods to earn.
    result = run("credit2", 200, {"a": hog(cap=2)})
    assert shares(result) == pytest.approx([0.02], abs=0.001)
    assert turns(result, "a")[:2] == [(0, 0, 1), (0, 50, 51)]


def test_the_vcpus_of_a_vm_share_its_cap():
    result = run("credit2", 100, {"a": hog(vcpus=2, cap=120)}, cores=2, cap_period="5ms")
    assert shares(result) == pytest.approx([1.2], abs=0.001)
    assert turns(result, "a")[:2] == [(0, 0, 3), (0, 5, 8)]


def test_cores_that_decide_at_one_instant_leave_none_idle_beside_a_waiting_vcpu():
    vms = {
        "a": job(1, 1, every=2, weight=128),
        "b": hog(weight=512, cap=20),
        "c": job(2, 1, every=20, weight=128, cap=20),
        "d": job(1, 1, every=5),
        "e": job(1, 1, every=2, weight=128),
        "f": job(0, 9, every=20, weight=512),
    }
    spans = run("credit2", 38, vms, cores=2).trace
    assert [span.cause for span in spans if span.start_ns <= 37e6 < span.end_ns] == ["work"] * 2
