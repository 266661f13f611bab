import pytest

from hyperlag.model.base.errors import InputError


def domain(tuning, vcpu="<vcpu>2</vcpu>", driver="kvm"):
    return (
        f'<?xml version="1.0" encoding="UTF-16"?>\n<domain type="{driver}"><name>plc</name>\n'
        f"<memory>1</memory>{vcpu}<cputune>{tuning}</cputune></domain>"
    )


def test_pinning_and_class(converted):
    result = converted(
        a_xml=domain(
            "<vcpupin vcpu='1' cpuset='5'/><emulatorpin cpuset='7'/>"
            "<vcpusched vcpus='0-1' scheduler='rr' priority='40'/>",
            vcpu="<vcpu current='2' cpuset='1-3,^2'>8</vcpu>",
        )
    )
    vm = result.scenario.vms["plc"]
    assert (vm.vcpus, vm.pinning) == (2, ((1, 3), (5,)))
    assert (vm.scheduling_class, vm.priority) == ("rr", 40)
    assert (result.scenario.platform.cores, result.scenario.hypervisor.scheduler) == (8, "linux")
    assert "<emulatorpin>" in result.ignored[0]


@pytest.mark.parametrize(
    ("driver", "tuning", "limits"),
    [
        ("kvm", "<quota>-1</quota><period>5000</period>", (None, None, 10**8)),
        ("kvm", "<quota>25000</quota>", (None, 0.25, 10**8)),
        ("lxc", "<quota>150000</quota>", (1.5, None, 10**8)),
        (
            "kvm",
            "<global_quota>3000</global_quota><global_period>10000</global_period>",
            (0.3, None, 10**7),
        ),
        ("kvm", "<quota>60000</quota><global_quota>90000</global_quota>", (0.9, 0.6, 10**8)),
        ("kvm", "<quota>17592186044415</quota>", (None, None, 10**8)),
    ],
)
def test_a_quota_is_per_vcpu_unless_global_or_a_containers(converted, driver, tuning, limits):
    vm = converted(a_xml=domain(tuning, driver=driver)).scenario.vms["plc"]
    assert (vm.cpus, vm.cpus_per_vcpu, vm.quota_period) == limits


@pytest.mark.parametrize(
    ("shares", "weights"), [((100, 50), [1024, 512]), ((100, 20000), [100, 20000])]
)
def test_shares_are_cgroup_v2s_unless_too_large_for_it(converted, shares, weights):
    files = {f"s{n}_xml": f"<cputune><shares>{n}</shares></cputune>" for n in shares}
    assert [vm.weight for vm in converted(**files).scenario.vms.values()] == weights


@pytest.mark.parametrize(
    ("tuning", "starves"),
    [
        ("<emulatorpin cpuset='3'/>", True),
        ("<iothreadpin iothread='1' cpuset='3'/>", True),
        ("<emulatorpin cpuset='3'/><emulatorsched scheduler='fifo' priority='5'/>", True),
        ("<emulatorpin cpuset='3'/><emulatorsched scheduler='fifo' priority='6'/>", False),
        ("<emulatorpin cpuset='2-3'/>", False),
        ("", False),
    ],
)
def test_a_thread_with_no_core_beside_real_time_vcpus_starves(converted, tuning, starves):
    vcpu = "<vcpupin vcpu='0' cpuset='3'/><vcpusched vcpus='0' scheduler='fifo' priority='5'/>"
    assert ("starves" in converted(a_xml=domain(vcpu + tuning)).text) == starves


def test_a_housekeeping_vcpu_stays_in_the_fair_class(converted):
    tuning = "<shares>200</shares><vcpusched vcpus='1' scheduler='fifo' priority='9'/>"
    vms = converted(a_xml=domain(tuning)).scenario.vms
    assert [(vm.scheduling_class, vm.weight) for vm in vms.values()] == [
        ("fair", 2048),
        ("fifo", None),
    ]


def test_a_fragment_is_named_after_its_file(converted):
    vms = converted(part_xml="<vcpupin vcpu='2' cpuset='3'/>").scenario.vms
    assert vms["part"].vcpus == 3


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('<!DOCTYPE d [<!ENTITY x SYSTEM "other.txt">]>\n<domain>&x;</domain>', "DOCTYPE"),
        (domain("<vcpupin>"), "line 3"),
        (domain("", driver="vmware"), "vmware"),
        (domain("<vcpusched vcpus='0' scheduler='lottery'/>"), "lottery"),
        (domain("<vcpusched vcpus='0' scheduler='fifo'/>"), "priority"),
        ("<?xml version='1.0'?><network/>", "<network>"),
    ],
)
def test_refusals_name_the_cause(converted, text, named):
    with pytest.raises(InputError, match=named):
        converted(a_xml=text)


def test_two_kinds_of_host_do_not_mix(converted):
    with pytest.raises(InputError, match="one host at a time"):
        converted(a_xml=domain(""), b_cfg="name='b'")


def test_a_part_of_a_split_guest_gets_its_part_of_the_quota(converted):
    tuning = (
        "<global_period>50000</global_period><global_quota>40000</global_quota>"
        "<vcpusched vcpus='1' scheduler='fifo' priority='1'/>"
    )
    assert converted(a_xml=domain(tuning)).scenario.vms["plc-vcpu0"].cpus == pytest.approx(0.4)
