import json

import pytest

from hyperlag import InputError, compare, parse_scenario

RIG = """
duration = "400ms"
platform.profile = "ideal"
hypervisor.scheduler = "fp"
vms.control = { priority = 2, tasks.loop = { period = "10ms", cost = "1ms", deadline = "2ms" } }
vms.linux = { priority = 1, tasks.build.busy = true }
"""
COST = "vms.control.tasks.loop.cost"
SLOTS = {"hypervisor.scheduler": "arinc653", "vms.*.budget": "5ms", "vms.*.priority": None}


def compared(variants, **options):
    return compare(parse_scenario(RIG), variants, seconds=1000, **options)


def test_the_only_variant_that_is_met_is_recommended():
    result = compared({"slots": SLOTS, "priority": {}})
    assert (result.recommended, result.verdict, result.cautions) == ("priority", "met", ())
    document = json.loads(json.dumps(result.to_json()))
    assert document["variants"]["slots"]["verdict"] == "failed"
    best = document["variants"]["priority"]
    assert best["requirements"][0]["margin"] == best["least_margin"] == 0.5
    assert best["cpu"]["left_over"] == pytest.approx(0.9, abs=0.01)


def test_nothing_is_recommended_unless_it_is_met():
    result = compared({"late": {COST: "3ms"}, "unknown": {"platform.profile": None}})
    assert (result.recommended, result.verdict) == (None, "inconclusive")
    assert 'the nearest is "unknown"' in result.reason


@pytest.mark.parametrize("order", [1, -1])
def test_the_margin_decides_and_then_the_cpu_in_any_order(order):
    capped = {"vms.linux.budget": "5ms", "vms.linux.period": "10ms"}
    variants = [("a", {COST: "1.5ms"}), ("b", capped), ("c", {})]
    result = compared(dict(variants[::order]))
    assert (result.recommended, result.alike) == ("c", ())
    assert '"b" it has more CPU left over, 0.90 against 0.50' in result.reason
    assert '"a" it has a larger least margin, 50.0% against 25.0%' in result.reason


def test_variants_that_differ_too_little_cannot_be_told_apart():
    result = compared({"a": {}, "b": {COST: "1.002ms"}, "c": {COST: "1.1ms"}})
    assert result.alike == (("a", "b"),)
    assert 'cannot be told apart from "b"' in result.reason


def test_other_boards_cores_and_requirements_are_pointed_out():
    def cautions(first, second):
        base = {"vms.linux": None, "hypervisor.scheduler": "null", "vms.control.priority": None}
        variants = {"a": base | {"platform.profile": first}, "b": base | second}
        return " ".join(compared(variants).cautions)

    assert "boards" not in cautions("zcu104-xen", {"platform.profile": "zcu104-jailhouse"})
    other = {"platform.profile": "ultrazed-xen", "platform.cores": 2}
    text = cautions("zcu104-xen", other | {"vms.control.tasks.loop.deadline": "9ms"})
    assert 'different boards ("a" on the Xilinx ZCU104; "b" on the UltraZed-EG)' in text
    assert "different numbers of cores" in text
    assert "not have the same requirements" in text


def test_tuning_saves_a_variant_from_a_poor_default():
    result = compared({"inverted": {"vms.linux.priority": 3}, "late": {COST: "3ms"}}, tune=True)
    assert result.recommended == "inverted"
    assert result.variants["inverted"].tuned
    assert "found no settings" in result.variants["late"].tuning_note


def test_a_limit_on_misses_counts_in_the_least_margin():
    window = {"vms.control.tasks.loop.max_misses": {"at_most": 2, "in_any": 10}}
    result = compared({"never": window, "always": window | {COST: "3ms"}})
    assert [each.least_margin for each in result.variants.values()] == [1, -4]


def test_a_faulty_variant_is_named():
    with pytest.raises(InputError, match=r'variant "b": .*budgt'):
        compared({"a": {}, "b": {"vms.control.budgt": "1ms"}})
    with pytest.raises(InputError, match="takes 2 to 64 variants"):
        compared({"a": {}})


def test_the_command_shows_margins_and_its_choice(cli, tmp_path):
    (tmp_path / "rig.toml").write_text(RIG)
    variants = ("--variant", f"slow:{COST}=1.5ms", "--variant", "quick:")
    outcome = cli("compare", tmp_path / "rig.toml", *variants, "--check")
    assert outcome.status == 0
    assert "25%" in outcome.out
    assert "Recommended: quick." in outcome.out
    assert cli("compare", tmp_path / "rig.toml").status == 2
