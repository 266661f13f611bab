"""`count`, and `*` in paths."""

import pytest

from hyperlag import InputError, Scenario, parse_scenario, simulate

FLEET = """
platform = { profile = "ideal", cores = 4 }
hypervisor.scheduler = "fp"
[vms.ied]
count = 2
tasks.protect = { cost = "100us", releases = "ied.trip" }
tasks.trip = { cost = "10us" }
[vms.gateway]
tasks.report = { cost = "10us", waits_for = "ied.trip", deadline = "1ms" }
[interrupts.sample]
vm = "ied"
period = "1ms"
releases = "protect"
[chains.fault]
tasks = ["ied.protect", "ied.trip"]
"""


def test_each_copy_has_its_own_interrupts_and_chains():
    fleet = parse_scenario(FLEET)
    assert {name: line.vm for name, line in fleet.interrupts.items()} == {
        "sample0": "ied0",
        "sample1": "ied1",
    }
    assert fleet.chains["fault1"].tasks == ("ied1.protect", "ied1.trip")
    assert fleet.vms["ied1"].tasks["protect"].releases == ("ied1.trip",)
    assert fleet.vms["gateway"].tasks["report"].waits_for == ("ied0.trip", "ied1.trip")
    result = simulate(fleet.with_settings({"duration": "10ms", "phasing": "aligned"}))
    assert result.tasks["ied1.protect"].response_ns.max == 100_000


def test_the_count_can_be_changed_after_other_settings_and_is_saved():
    fleet = parse_scenario(FLEET).with_settings({"vms.*.tasks.protect.cost": "50us"})
    larger = parse_scenario(fleet.to_toml()).with_settings({"vms.ied.count": 3})
    assert list(larger.vms) == ["ied0", "ied1", "ied2", "gateway"]
    assert larger.to_document()["vms"]["ied2"]["tasks"]["protect"]["cost"] == "50us"


def test_one_copy_can_be_set_in_any_order():
    settings = {"vms.ied2.cores": [3], "interrupts.sample0.jitter": "1us", "vms.ied.count": 3}
    fleet = parse_scenario(FLEET).with_settings(settings)
    assert [vm.cores for vm in fleet.vms.values()] == [None, None, (3,), None]
    assert parse_scenario(fleet.to_toml()).to_document() == fleet.to_document()


def test_a_change_to_the_copies_in_python_is_not_lost():
    fleet = parse_scenario(FLEET)
    pinned = fleet.vms["ied0"].model_copy(update={"cores": (1,)})
    changed = fleet.model_copy(update={"vms": fleet.vms | {"ied0": pinned}})
    assert changed.with_settings({"seed": 2}).vms["ied0"].cores == (1,)


def test_a_scenario_built_in_python_is_copied_too():
    vm = {"count": 3, "tasks": {"t": {"period": "1ms", "cost": "1us"}}}
    built = Scenario(duration="5ms", platform={"cores": 3}, vms={"a": vm})
    assert list(simulate(built).tasks) == ["a0.t", "a1.t", "a2.t"]


def test_slots_and_the_order_take_each_copy():
    slots = [{"vm": "ied", "length": "1ms"}, {"vm": "gateway", "length": "2ms"}]
    fleet = parse_scenario(FLEET).with_settings(
        {"hypervisor": {"scheduler": "arinc653", "slots": slots}, "vm_order": ["gateway", "ied"]}
    )
    assert [slot.vm for slot in fleet.hypervisor.slots] == ["ied0", "ied1", "gateway"]
    assert fleet.vm_order == ("gateway", "ied0", "ied1")


def test_a_wildcard_takes_part_of_a_name_and_removes_keys():
    fleet = parse_scenario(FLEET).with_settings({"vms.g*.priority": 7})
    assert [vm.priority for vm in fleet.vms.values()] == [None, None, 7]
    assert fleet.with_settings({"vms.*.priority": None}).vms["gateway"].priority is None


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"vms.*.tasks.protct.cost": "1us"}, "matches nothing"),
        ({"vms.ied2.cores": [0]}, 'no "ied2" in vms'),
        ({"vms.ied.count": 0}, "vms.ied.count"),
        ({"vms.ied.count": 1024}, "1025 VMs, over the limit"),
        ({"vms.gateway.count": 3, "chains.fault.tasks.1": "gateway.report"}, "counts differ"),
    ],
)
def test_refusals(settings, words):
    with pytest.raises(InputError, match=words):
        parse_scenario(FLEET).with_settings(settings)


def test_a_copy_may_not_take_the_name_of_another_vm():
    with pytest.raises(InputError, match='two entries are named "ied1"'):
        parse_scenario(FLEET + "[vms.ied1]\n")
