"""Colouring in `tune` and `export`."""

from hyperlag import load_scenario
from hyperlag.model.converters.export import export
from hyperlag.model.studies.tuning.search import tune

BOTH = {"vms.control.coloured": True, "hypervisor.coloured": True}


def neighbours(settings=None):
    return load_scenario("neighbours", {"duration": "200ms"} | (settings or {}))


def test_tune_colours_a_vm_only_where_nothing_else_will_do():
    tuned = tune(neighbours(), by="bound")
    assert (tuned.verdict, tuned.settings["vms.control.coloured"]) == ("met", True)
    assert "hypervisor.coloured" not in tuned.settings
    assert tune(neighbours(), by="bound", keep=["colouring"]).scenario is None
    roomy = tune(neighbours({"vms.control.tasks.loop.deadline": "10ms"}), by="bound")
    assert (roomy.verdict, roomy.settings) == ("met", {})


def test_xen_gets_colours_that_do_not_overlap():
    text = "\n".join(export(neighbours(BOTH)).lines)
    assert "llc-coloring=on xen-llc-colors=0 dom0-llc-colors=1-8" in text
    assert 'control: llc_colors = ["9-15"]' in text
    assert 'linux: llc_colors = ["1-8"]' in text
    assert "llc" not in "\n".join(export(neighbours()).lines)


def test_colouring_that_cannot_be_written_is_listed():
    linux = {"platform.profile": "kv260-kvm", "hypervisor.scheduler": "linux"}
    omitted = export(neighbours(BOTH | linux)).not_exported
    assert ["hypervisor.coloured", "vms.control.coloured"] in [each.keys for each in omitted]
