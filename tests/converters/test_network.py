"""Network cards become interrupts with a back end, and scripts of xl commands are read."""

import pytest

from hyperlag.model.base.errors import InputError
from hyperlag.model.scenario.system import resolve

MS = 10**6
THREAD = '{"tasks": {"t": {"run": 100, "timer": {"ref": "unique", "period": 1000}}}}'


def routes(scenario):
    return [(line.vm, line.via) for line in scenario.interrupts.values()]


def test_a_vif_passes_through_dom0_or_its_driver_domain(converted):
    config = "name = 'plc'\nvif = ['bridge=br0', 'mac=02:00:00:00:00:01, backend=net', 'backend=0']"
    scenario = converted(plc_cfg=config, work_json=THREAD).scenario
    assert routes(scenario) == [("plc", "Domain-0"), ("plc", "net"), ("plc", "Domain-0")]
    assert list(scenario.vms["plc"].tasks) == ["t"]
    assert sum("the rate of plc-net" in text for text in resolve(scenario).unknowns) == 3
    described = converted(plc_cfg=config, net_cfg="name = 'net'\nvcpus = 2").scenario
    assert described.vms["net"].vcpus == 2


def test_an_interface_passes_through_vhost_where_the_emulator_runs(converted):
    domain = """<domain type='{}'><name>plc</name><vcpu cpuset='2'>1</vcpu>
      <cputune><emulatorpin cpuset='1'/></cputune>
      <devices><interface type='bridge'/><interface type='hostdev'/></devices></domain>"""
    scenario = converted(a_xml=domain.format("kvm")).scenario
    assert routes(scenario) == [("plc", "plc-vhost")]
    vhost = scenario.vms["plc-vhost"]
    assert (vhost.kind, vhost.cores, vhost.tasks) == ("process", (1,), {})
    assert routes(converted(a_xml=domain.format("xen")).scenario) == [("plc", "Domain-0")]
    assert routes(converted(a_xml=domain.format("lxc")).scenario) == []


def test_a_script_overrides_the_configuration_that_it_follows(converted):
    script = """#!/bin/sh
    xl create /etc/xen/plc.cfg
    sudo xl vcpu-pin 0 all 0  # dom0
    xl vcpu-pin plc all 1-2
    xl sched-rtds --domain=plc -v 0 -p 5000 -b1000 -e 0 -v 1 -p 5000 -b 1000 -e 0
    """
    result = converted(setup_sh=script, plc_cfg="name = 'plc'\nvcpus = 2\ncpus = '3'")
    plc, dom0 = (result.scenario.vms[name] for name in ("plc", "Domain-0"))
    assert (plc.cores, plc.budget, plc.period, plc.extratime) == ((1, 2), MS, 5 * MS, False)
    assert dom0.cores == (0,)
    assert any("xl create" in note for note in result.ignored)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("xl vcpu-pin $GUEST 0 1", "nothing here is evaluated"),
        ("xl vcpu-pin a 0", "does not take these arguments"),
        ("xl sched-credit -d a -w", "no option with a value"),
        ("xl sched-credit -d 'a -w 5", "a quote is open"),
        ("xl sched-credit -d a -w 5\nxl sched-rtds -d a -p 10 -b 10", "runs rtds here and credit"),
    ],
)
def test_a_doubtful_command_is_refused(converted, line, message):
    with pytest.raises(InputError, match=f"line .: .*{message}"):
        converted(setup_sh=line)
