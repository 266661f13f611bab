import pytest

from hyperlag.model.base.cpusets import parse_cpu_set, write_cpu_set
from hyperlag.model.base.errors import InputError

MS = 10**6
CONFIG = """\
# The motor controller
name = "motor"   # not "this"
kernel = "/boot/motor#2.bin"; vcpus = 0x2
cpus = "1-3,^2"
cpu_weight = 512
disk = [ 'phy:/dev/a,xvda,w',   # the root
         'phy:/dev/b,xvdb,w', ]
"""
RTDS = """\
root@board:~# xl sched-rtds -v all
Cpupool Pool-0: sched=RTDS
Name                                ID VCPU    Period    Budget  Extratime
Domain-0                             0    0     10000      4000        yes
(XEN) timer 3 fired late
motor                                7    0      1000       250         no
motor                                7    1      1000       250         no
"""
VCPUS = """\
Name                                ID  VCPU   CPU State   Time(s) Affinity (Hard / Soft)
Domain-0                             0     0    0   r--     101.5  0 / all
motor                                7     0    2   -b-       3.0  2 / all
motor                                7     1    3   -b-       2,5  3 / 2-3
motor                                7     2    -   --p       0.0  all / all
"""


@pytest.mark.parametrize(
    ("text", "cores"),
    [("0-3,^2", "0-1,3"), ("all,^0", "1-7"), ("^1,1", "1"), (" 5 , 2 ", "2,5"), ("any cpu", "0-7")],
)
def test_lists_of_cores(text, cores):
    assert write_cpu_set(parse_cpu_set(text, "here").within(range(8))) == cores


def test_a_configuration(converted):
    result = converted(a_cfg=CONFIG)
    vm = result.scenario.vms["motor"]
    assert (vm.vcpus, vm.cores, vm.weight) == (2, (1, 3), 512)
    assert (result.scenario.platform.cores, result.scenario.hypervisor.scheduler) == (4, "credit2")
    assert [note.split(": ")[1] for note in result.ignored] == ["disk", "kernel"]
    assert any("placeholder" in note for note in result.filled_in)
    assert "kernel: no part of CPU scheduling" in " ".join(result.text.replace("#", "").split())


def test_a_list_of_cpus_pins_each_vcpu_in_turn(converted):
    vm = converted(a_cfg='name="a"\nvcpus=3\ncpus=[2, "0-1"]').scenario.vms["a"]
    assert vm.pinning == ((2,), (0, 1), (0, 1, 2))


def test_the_running_system_overrides_the_configuration_in_any_order(converted):
    for files in (
        {"a_cfg": CONFIG, "b": RTDS, "c": VCPUS},
        {"c": VCPUS, "b": RTDS, "a_cfg": CONFIG},
    ):
        result = converted(**files)
        vm = result.scenario.vms["motor"]
        assert result.scenario.hypervisor.scheduler == "rtds"
        assert (vm.vcpus, vm.pinning, vm.weight) == (2, ((2,), (3,)), None)
        assert (vm.budget, vm.period, vm.extratime) == (250_000, MS, False)
        for ignored in ("vCPU 2, which is offline", "soft affinity of motor", "motor: weight"):
            assert any(ignored in note for note in result.ignored)


@pytest.mark.parametrize(
    "saved",
    [
        RTDS.replace("\n", "\r\n").encode("utf-16"),
        b"\xef\xbb\xbf" + RTDS.encode(),
        "".join(f"> > {line}\n" for line in RTDS.splitlines()),
        RTDS.replace("Budget  Extratime", "Budget\nExtratime"),
        RTDS.replace("  ", "\t").replace(" ", "\xa0").replace("\n", "\n\n"),
    ],
)
def test_output_as_people_paste_it(converted, saved):
    assert converted(b=saved).scenario.vms == converted(b=RTDS).scenario.vms


def test_unequal_vcpus_keep_their_own_budgets(converted):
    vms = converted(b=RTDS.replace("1      1000       250", "1      2000       900")).scenario.vms
    assert (vms["motor-vcpu0"].budget, vms["motor-vcpu1"].budget) == (250_000, 900_000)


def test_the_constants_of_plain_sched_rtds_override_nothing(converted):
    plain = "Cpupool Pool-0: sched=RTDS\nName ID Period Budget Extratime\nrt 1 10000 4000 yes\n"
    result = converted(a_cfg='name="rt"\nvcpus=1\nperiod=5000\nextratime=0', b=plain)
    vm = result.scenario.vms["rt"]
    assert (vm.budget, vm.period, vm.extratime) == (None, 5 * MS, False)
    assert any("-v all" in note for note in result.ignored)


def test_xl_reads_no_budget_from_a_configuration(converted):
    result = converted(a_cfg='name="rt"\nvcpus=1\nperiod=10000\nbudget=8000')
    assert (result.scenario.hypervisor.scheduler, result.scenario.vms["rt"].budget) == (
        "rtds",
        None,
    )
    assert any("budget: xl reads no such key" in note for note in result.ignored)


def pinned(*affinities):
    rows = (f"vm{n} {n} 0 {cpus[0]} -b- 1.5 {cpus} / all\n" for n, cpus in enumerate(affinities))
    return "Name ID VCPU CPU State Time(s) Affinity (Hard / Soft)\n" + "".join(rows)


SMT_OFF = "nr_cpus : 4\nmax_cpu_id : 7\nxen_commandline : smt=off\n"


@pytest.mark.parametrize(
    ("host", "affinity", "cores"),
    [
        (SMT_OFF, "2,4,6", (1, 2, 3)),
        (SMT_OFF, "6", (3,)),
        (SMT_OFF, "2-3", (1,)),
        (SMT_OFF.replace("smt=off", "no-smt"), "2", (1,)),
        (SMT_OFF.replace("smt=off", "smt=on"), "2", (2,)),
        (SMT_OFF.replace(": 7", ": 3"), "2", (2,)),
        (SMT_OFF, "3", (3,)),
        ("Name CPU list\nPool-0 0,1,4,5\n", "4-5", (2, 3)),
    ],
)
def test_gaps_in_the_cpu_numbers_are_closed(converted, host, affinity, cores):
    result = converted(a=host, b=pinned("0", affinity))
    assert (result.scenario.platform.cores, result.scenario.vms["vm1"].cores) == (4, cores)


def test_gaps_that_no_file_explains_are_refused(converted):
    with pytest.raises(InputError, match="cpupool-list -c"):
        converted(a="nr_cpus : 4\n", b=pinned("0", "5"))


def test_the_command_line_reaches_every_pool(converted):
    scenario = converted(
        a_cfg='name="motor"\npool="fair"',
        pool_cfg='name="fair"\nsched="credit2"\ncpus=["1"]',
        info="nr_cpus : 2\nxen_scheduler : null\n"
        "xen_commandline : timer_slop=0 credit2_cap_period_ms=5 sched_ratelimit_us=0\n",
    ).scenario
    pool = scenario.pools["fair"]
    assert (pool.timer_slop, pool.cap_period, pool.ratelimit) == (0, 5 * MS, 0)


def test_rtds_before_extratime_existed(converted):
    vm = converted(b="Name ID Period Budget\nold 1 5000 2000\n").scenario.vms["old"]
    assert (vm.budget, vm.period, vm.extratime) == (2 * MS, 5 * MS, False)


@pytest.mark.parametrize(
    ("above", "scheduler"),
    [
        ("Cpupool Pool-0: tslice=5ms ratelimit=500us", "credit"),
        ("Cpupool Pool-0: ratelimit=500us", "credit2"),
        ("$ sudo xl sched-credit -d web", "credit"),
    ],
)
def test_the_two_credit_schedulers_are_told_apart(converted, above, scheduler):
    scenario = converted(b=f"{above}\nName ID Weight Cap\nweb server 2.0 4 128 50\n").scenario
    vm = scenario.vms["web server 2-0"]
    assert (scenario.hypervisor.scheduler, vm.weight, vm.cap) == (scheduler, 128, 50)
    assert scenario.hypervisor.ratelimit == (500_000 if "=" in above else MS)


def test_pools_and_the_host(converted):
    scenario = converted(
        a_cfg='name="motor"\npool="fast"',
        pool_cfg='name="fast"\nsched="null"\ncpus=["4","5"]',
        info="nr_cpus : 6\nxen_scheduler : credit\nxen_commandline : vwfi=native timer_slop=0\n",
    ).scenario
    host = scenario.hypervisor
    assert (scenario.platform.cores, host.scheduler) == (6, "credit")
    assert (host.vwfi, host.timer_slop) == ("native", 0)
    assert (scenario.pools["fast"].cores, scenario.vms["motor"].pool) == ((4, 5), "fast")


def test_a_pool_takes_the_cores_that_its_guests_run_on(converted):
    pooled = RTDS.replace("Pool-0", "rt").replace("Domain-0", "#")
    scenario = converted(b=pooled, c=VCPUS).scenario
    assert (scenario.pools["rt"].cores, scenario.pools["rt"].scheduler) == ((2, 3), "rtds")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('name="a"\nvcpus = __import__("os").system("x")', "line 2"),
        ('import os\nname="a"', "line 1"),
        ('name="a"\ncpus="node:1"', "NUMA"),
        ('name="a"\ncpus="3-1"', "3-1"),
        ('name="a"\nvcpus=99999', "vcpus"),
        ('name="a"\nvcpus="two"', "two"),
        ("name=\u201ca\u201d", "curly"),
        ('name="a"\ndisk=' + "[" * 10_000, "line 2"),
        ('name="a"\nslice=5', "SEDF"),
        ('name="a"\ncap=300', "cap 300"),
        (RTDS + "motor 7 2 1000\n", "line 8"),
        (RTDS + "Cpupool Pool-0: ratelimit=0us", "credit2 here and rtds"),
        ("Name ID Period Slice Latency Extra Weight\na 1 100 0 0 1 0", "slice"),
        ("", "empty"),
        ("Dear all,", "format"),
        (b"\x7fELF\0\0\1name=1", "NUL"),
        ("#" * (5 << 20), "limit"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_refusals_name_the_cause(converted, text, named):
    with pytest.raises(InputError, match=named):
        converted(a_cfg=text)
