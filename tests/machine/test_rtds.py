"""Hand-worked schedules of Xen's RTDS."""

import pytest
from support.xen import hog, job, run, shares, turns

from hyperlag.model.base.files import bundled
from hyperlag.model.scenario.schema import load_scenario
from hyperlag.model.simulation.run import run_once


def server(budget, period, extratime=False):
    return {"budget": f"{budget}ms", "period": f"{period}ms", "extratime": extratime}


def test_the_earliest_deadlines_get_the_cores():
    vms = {"a": hog(**server(3, 10)), "b": hog(**server(3, 10)), "c": hog(**server(2, 5))}
    result = run("rtds", 10, vms, cores=2)
    assert [turn[1:] for turn in turns(result, "c")] == [(0, 2), (5, 7)]
    assert turns(result, "a") == [(1, 0, 3)]
    assert turns(result, "b") == [(0, 2, 5)]


def test_a_waker_preempts_the_latest_deadline():
    vms = {"a": hog(**server(20, 20)), "b": hog(**server(30, 30)), "c": job(2, 1, **server(1, 5))}
    result = run("rtds", 10, vms, cores=2)
    assert turns(result, "a") == [(0, 0, 10)]
    assert turns(result, "b") == [(1, 0, 2), (1, 3, 10)]


def test_a_displaced_vcpu_moves_to_an_idle_core():
    vms = {"a": hog(**server(20, 20)), "b": job(2, 1, cores=[0], **server(1, 5))}
    assert turns(run("rtds", 10, vms, cores=2), "a") == [(0, 0, 2), (1, 2, 10)]


def test_an_equal_deadline_waits_for_the_next_call_of_the_scheduler():
    vms = {"a": hog(**server(4, 10)), "b": job(1, 1, **server(4, 10))}
    assert turns(run("rtds", 10, vms), "b") == [(0, 4, 5)]


def test_two_budgets_run_back_to_back_and_the_wait_is_named():
    result = run("rtds", 30, {"a": job(6, 9, **server(4, 10))})
    assert turns(result, "a") == [(0, 6, 14), (0, 20, 21)]
    assert result.tasks["a.t0"].worst_job.breakdown_ns["throttled"] == 6_000_000


def test_blocking_keeps_what_is_left_of_the_budget():
    result = run("rtds", 12, {"a": job(0, 3, every=5, **server(4, 10))})
    assert turns(result, "a") == [(0, 0, 3), (0, 5, 6), (0, 10, 12)]


def test_extratime_runs_only_behind_every_budget():
    vms = {"a": hog(**server(1, 10, extratime=True)), "b": job(3, 2, **server(5, 50))}
    assert turns(run("rtds", 10, vms), "a") == [(0, 0, 3), (0, 5, 10)]


@pytest.mark.parametrize(("extratime", "starts"), [(False, [0, 5, 10, 15, 20]), (True, [0, 20])])
def test_the_extratime_of_one_vcpu_can_hold_up_the_refill_of_another(extratime, starts):
    # "c" wakes while "a" is demoted, so it heads the list of refills with a deadline of 20.
    vms = {
        "a": hog(**server(1, 4, extratime)),
        "b": hog(**server(1, 5)),
        "c": hog(at=1.5, **server(5, 20)),
    }
    assert [start for _, start, _ in turns(run("rtds", 22, vms, cores=3), "b")] == starts


@pytest.mark.parametrize(("slop", "share"), [("50us", 0.05), ("0us", 0.01)])
def test_a_budget_below_the_timer_slop_overruns(slop, share):
    result = run("rtds", 10, {"a": hog(**server(0.01, 1))}, timer_slop=slop)
    assert shares(result) == pytest.approx([share])


def reported(offset, settings):
    timing = {"duration": "50ms", "vms.control.tasks.loop.offset": f"{offset}ms"}
    path = bundled("scenarios", "report-rtds-phasing.toml")
    return run_once(load_scenario(path, timing | settings)).tasks["control.loop"]


def longest_response(settings):
    return max(reported(half / 2, settings).response_ns.max for half in range(20))


CHORES = {"vms.control.tasks.chores": {"period": "50ms", "cost": "5.5ms", "offset": "10.5ms"}} | {
    f"vms.neighbours.tasks.hog{n:02}.offset": "20ms" for n in range(1, 13)
}


def test_the_reported_task_alone_in_its_vm_waits_only_for_one_round_of_neighbours():
    assert longest_response({}) == 4_000_000 + 12 * 1_000_000 // 4


def test_the_reported_task_misses_once_its_budget_is_spent_before_its_release():
    # Due at 26.5 with no budget; refilled at 30; behind the neighbours until 33; done at 37.
    task = reported(6.5, CHORES)
    assert (task.missed, task.worst_job.due_ns) == (1, 26_500_000)
    waits = {cause: ns for cause, ns in task.worst_job.breakdown_ns.items() if ns}
    assert waits == {"throttled": 3_500_000, "other_vms": 3_000_000, "own_work": 4_000_000}


def test_what_protects_the_reported_task():
    assert reported(0, CHORES).response_ns.max <= 7_000_000
    finer = {"vms.control.period": "2ms", "vms.control.budget": "1ms"}
    assert longest_response(CHORES | finer) <= 10_000_000
    assert longest_response(CHORES | {"vms.control.extratime": True}) <= 7_000_000
