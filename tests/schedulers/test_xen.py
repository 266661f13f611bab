"""What holds for Xen as a whole: its limits, its system-wide settings and untrapped waits."""

import pytest
from support.xen import hog, job, run, shares, turns

from hyperlag import analyze
from hyperlag.model.base.errors import InputError
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import resolve
from hyperlag.model.simulation.run import run_once


def two_pools(host, pool):
    document = {
        "platform": {"profile": "ideal", "cores": 2},
        "hypervisor": host,
        "pools": {"second": pool | {"cores": [1]}},
        "vms": {"a": job(0, 1), "b": job(0, 1, pool="second")},
    }
    return resolve(Scenario.from_document(document))


def test_a_system_wide_setting_reaches_every_pool():
    system = two_pools({"scheduler": "null", "cap_period": "5ms"}, {"scheduler": "credit2"})
    assert (system.pools[1].scheduler.cap_period, system.warnings) == (5_000_000, ())
    system = two_pools({"scheduler": "rtds"}, {"scheduler": "credit", "timer_slop": "1us"})
    assert system.pools[0].scheduler.timer_slop == 1000


@pytest.mark.parametrize(
    ("host", "pool", "named"),
    [
        ({"timer_slop": "1us"}, {"timer_slop": "2us"}, "pools.second.timer_slop: differs"),
        ({"cap_period": "1ms"}, {"cap_period": "2ms"}, "pools.second.cap_period: differs"),
        ({"cap_period": "1.5ms"}, {}, "whole milliseconds"),
        ({"scheduler": "credit", "migration_delay": "101ms"}, {}, "migration_delay.*100 ms"),
    ],
)
def test_settings_that_xen_cannot_have(host, pool, named):
    with pytest.raises(InputError, match=named):
        two_pools({"scheduler": "credit2"} | host, {"scheduler": "credit2"} | pool)


@pytest.mark.parametrize(
    ("stated", "doubts"), [({}, 1), ({"xen_version": "4.9"}, 1), ({"xen_version": "4.18"}, 0)]
)
def test_two_arinc_653_tables_need_xen_4_18(stated, doubts):
    table = {"scheduler": "arinc653"}
    assert len(two_pools(table | stated, table).unknowns) == doubts


@pytest.mark.parametrize("scheduler", ["credit", "credit2"])
@pytest.mark.parametrize(("vwfi", "share"), [("trap", 1), ("native", 0.5)])
def test_under_native_vwfi_a_vcpu_with_no_task_holds_its_core(scheduler, vwfi, share):
    result = run(scheduler, 600, {"a": hog(), "idle": {}}, vwfi=vwfi)
    assert shares(result) == pytest.approx([share, 0], abs=0.01)


@pytest.mark.parametrize(("vwfi", "response"), [("trap", 10**6), ("native", None)])
def test_the_bound_counts_a_vcpu_with_no_task(vwfi, response):
    scenario = Scenario.from_document(
        {
            "duration": "30ms",
            "hypervisor": {"scheduler": "fp", "vwfi": vwfi},
            "vms": {"a": job(0, 1, 10, priority=1), "idle": {"priority": 2}},
        }
    )
    assert run_once(scenario).tasks["a.t0"].response_ns.max == response
    assert analyze(scenario).tasks["a.t0"].bound_ns == response


def test_turns_drift_by_the_latency_of_the_timer():
    document = {
        "duration": "100ms",
        "platform": {"profile": "ideal", "costs": {"scheduler_tick": "3us"}},
        "hypervisor": {"scheduler": "credit"},
        "vms": {"a": hog(), "b": hog()},
    }
    result = run_once(Scenario.from_document(document), trace=(0, 10**8))
    assert turns(result, "b")[0][1] == 30.006  # a late timer, and then its cost
