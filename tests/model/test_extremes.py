"""Scenarios that are legal, and large or surprising."""

import pytest

from hyperlag import Scenario, simulate
from hyperlag.model.base import limits
from hyperlag.model.scenario.placement import place

TASK = {"period": "1ms", "cost": "100us"}


def test_null_places_1024_vcpus_and_moves_one_aside():
    vms = {"wide": {"vcpus": 1023}, "pinned": {"cores": [0]}}
    (pool,) = place(Scenario.from_document({"platform": {"cores": 1024}, "vms": vms}))
    assert pool.vcpus[-1].cores == (0,)
    assert len({vcpu.cores for vcpu in pool.vcpus}) == 1024


def test_overloaded_tasks_share_the_room_for_waiting_jobs(monkeypatch):
    monkeypatch.setattr(limits, "WAITING_JOBS", 40)
    tasks = {name: TASK | {"cost": "1s"} for name in "abcd"}
    result = simulate(
        Scenario.from_document(
            {"duration": "50ms", "phasing": "aligned", "vms": {"vm": {"tasks": tasks}}}
        )
    )
    assert [(task.skipped, task.missed) for task in result.tasks.values()] == [(40, 50)] * 4
    assert "with 10 jobs waiting" in result.warnings[0]


def warnings(hypervisor, vm):
    vms = {"vm": vm | {"tasks": {"t": TASK}}}
    document = {"duration": "1ms", "hypervisor": hypervisor, "vms": vms}
    return " ".join(simulate(Scenario.from_document(document)).warnings)


@pytest.mark.parametrize(
    ("scheduler", "vm", "warned"),
    [
        ("rtds", {"extratime": False}, True),
        ("rtds", {"extratime": True}, False),
        ("credit2", {"cap": 50}, True),
        ("credit2", {}, False),
        ("fp", {"budget": "1ms", "period": "2ms"}, True),
        ("fp", {}, False),
    ],
)
def test_native_vwfi_is_a_trap_under_a_budget_even_on_an_own_core(scheduler, vm, warned):
    assert ("looks busy" in warnings({"scheduler": scheduler, "vwfi": "native"}, vm)) == warned


def test_linux_names_the_class_that_would_read_a_setting():
    assert 'class = "fifo"' in warnings({"scheduler": "linux"}, {"priority": 50})
