"""Hand-worked schedules of Xen's credit scheduler."""

import pytest
from support.xen import hog, job, run, shares, turns

from hyperlag.model.machine.policies.base import Processor, Unit
from hyperlag.model.machine.policies.credit import (
    OVER,
    UNDER,
    Books,
    CreditAccount,
    Domain,
)


@pytest.mark.parametrize(("wakes", "starts"), [(9, 30), (11, 11)])
def test_a_boost_preempts_only_once_a_tick_has_ended_the_other_boost(wakes, starts):
    result = run("credit", 40, {"a": hog(), "b": job(wakes, 1)})
    assert turns(result, "b") == [(0, starts, starts + 1)]


def test_a_boost_waits_for_the_end_of_the_rate_limit():
    vms = {"a": hog(), "b": job(12, 1), "c": job(13.2, 1)}
    assert turns(run("credit", 20, vms), "c") == [(0, 14, 15)]
    assert turns(run("credit", 20, vms, ratelimit=0), "c") == [(0, 13.2, 14.2)]


def test_an_idle_core_steals_a_waker_and_nobody_is_preempted():
    result = run("credit", 20, {"a": hog(), "b": job(0, 1), "c": job(15, 1)}, cores=2)
    assert turns(result, "a") == [(0, 0, 20)]
    assert turns(result, "c") == [(1, 15, 16)]


def test_a_vcpu_displaced_by_a_pinned_one_waits_beside_an_idle_core():
    result = run("credit", 20, {"a": hog(), "b": job(15, 1, cores=[0])}, cores=2)
    assert turns(result, "a") == [(0, 0, 15), (0, 16, 20)]
    assert turns(result, "b") == [(0, 15, 16)]


@pytest.mark.parametrize(("wakes", "turn"), [(5, (0, 6, 7)), (5.5, (1, 5.5, 6.5))])
def test_domains_start_on_the_first_core_and_queue_there_if_they_wake_together(wakes, turn):
    assert turns(run("credit", 9, {"a": job(5, 1), "b": job(wakes, 1)}, cores=2), "b") == [turn]


def test_a_tick_moves_the_running_vcpu_off_a_core_that_a_pinned_one_waits_for():
    result = run("credit", 30, {"a": hog(), "b": hog(at=1, cores=[0])}, cores=2)
    # The first tick only makes "a" active.
    assert turns(result, "a") == [(0, 0, 20), (1, 20, 30)]
    assert turns(result, "b") == [(0, 20, 30)]


@pytest.mark.parametrize(("delay", "resumes"), [("0ms", (1, 17, 24)), ("5ms", (0, 19, 24))])
def test_a_core_that_falls_idle_steals_unless_the_vcpu_is_cache_hot(delay, resumes):
    vms = {"a": hog(), "b": job(0, 17), "c": job(15, 4)}
    result = run("credit", 24, vms, cores=2, migration_delay=delay)
    assert turns(result, "a") == [(0, 0, 15), resumes]


def test_a_pinned_vcpu_is_never_stolen():
    vms = {"a": hog(cores=[0]), "b": hog(cores=[0])}
    assert shares(run("credit", 600, vms, cores=2)) == pytest.approx([0.5, 0.5])


def test_stealing_evens_out_three_vcpus_on_two_cores():
    result = run("credit", 3000, {name: hog() for name in "abc"}, cores=2)
    assert shares(result) == pytest.approx([2 / 3] * 3, abs=0.03)


def test_weight_counts_for_each_vcpu():
    result = run("credit", 3000, {"a": hog(vcpus=3), "b": hog()}, cores=2)
    assert shares(result) == pytest.approx([1.5, 0.5], abs=0.03)


def test_a_cap_is_for_the_whole_vm_and_holds_on_idle_cores():
    result = run("credit", 6000, {"a": hog(vcpus=2, cap=50)}, cores=2)
    assert shares(result) == pytest.approx([0.5], abs=0.02)


def test_a_parked_vcpu_waits_for_whole_accounting_periods():
    result = run("credit", 400, {"a": job(0, 40, cap=10)})
    (_, _, parked), (_, unparked, _) = turns(result, "a")
    assert (unparked - parked) % 30 == 0
    waits = result.tasks["a.t0"].worst_job.breakdown_ns
    assert waits["throttled"] == (unparked - parked) * 10**6 >= 150 * 10**6


def books_of(*domains):
    """One active vCPU for each (weight, cap, credit), listed in this order."""
    books, accounts = Books(30_000_000), []
    for weight, cap, credit in reversed(domains):
        account = CreditAccount(Unit(0, "", [Processor(0)], 1), Domain(weight, cap))
        account.credit = credit
        books.activate(account)
        accounts.insert(0, account)
    return books, accounts


def test_accounting_shares_by_weight_and_carries_the_debt():
    books, (light, heavy) = books_of((256, 0, -250), (512, 0, -100))
    books.settle(1)
    assert (light.credit, light.unit.rank) == (-150, OVER)
    assert (heavy.credit, heavy.unit.rank) == (100, UNDER)
    books.settle(1)  # 300 and the debt of 50, in thirds that round up
    assert (light.credit, heavy.credit, heavy.active) == (-33, (100 + 234) // 2, False)


def test_a_capped_domain_moves_ahead_so_that_its_surplus_reaches_the_others():
    books, (free, capped) = books_of((256, 0, -150), (256, 10, 0))
    books.settle(1)
    assert (free.credit, capped.credit) == (0, 30)
    books.settle(1)
    assert (free.credit, capped.credit) == (270, 60)
