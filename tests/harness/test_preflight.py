import pytest

from hyperlag.calibration.harness.linux_target import Facts, interpret

CPUS = "/sys/devices/system/cpu"
TUNED = f"""system:Linux
release:6.1.0-rt
version:#1 SMP PREEMPT_RT Mon Jan 1
uid:0
model name\t: Intel(R) Atom(TM) CPU E3825
flags\t: fpu vmx
Cpus_allowed_list:\t0-1
{CPUS}/online:0-3
{CPUS}/isolated:3
{CPUS}/cpufreq/policy0/scaling_governor:performance
{CPUS}/cpu0/cpuidle/state1/latency:1
{CPUS}/cpu0/cpuidle/state2/latency:1200
{CPUS}/cpu0/cpuidle/state2/disable:1
/sys/devices/system/clocksource/clocksource0/current_clocksource:tsc
/proc/sys/kernel/sched_rt_period_us:1000000
/proc/sys/kernel/sched_rt_runtime_us:-1
/proc/stat:cpu 100 0 100 9000 0 0 0 0 0 0
/proc/stat:cpu 101 0 100 9099 0 0 0 0 0 0
"""


def survey(old="", new=""):
    assert old in TUNED
    return interpret(Facts.parse(TUNED.replace(old, new)))


def test_a_tuned_machine_has_no_findings():
    found = survey()
    assert (found.findings, found.emulated, found.cores) == ((), False, (0, 1, 3))
    assert found.provenance["preemption"] == "PREEMPT_RT"
    assert found.provenance["hypervisor"] == "none detected"


@pytest.mark.parametrize(
    ("old", "new", "check", "figure"),
    [
        ("governor:performance", "governor:schedutil", "governor", "schedutil"),
        ("disable:1", "disable:0", "idle states", "1200 us"),
        ("runtime_us:-1", "runtime_us:950000", "RT throttling", "950000"),
        ("9099 0 0 0 0", "9099 0 0 0 20", "steal time", "0.2%"),
        ("101 0 100 9099", "160 0 100 9040", "other work", "60%"),
        ("uid:0", "uid:1000", "rights", "real-time"),
        ("clocksource:tsc", "clocksource:hpet", "clock", "hpet"),
        ("uid:0", f"uid:0\n{CPUS}/smt/active:1", "SMT", "sibling"),
        ("Intel(R) Atom(TM) CPU E3825", "QEMU TCG CPU version 2.5+", "emulation", "emulated"),
    ],
)
def test_each_fault_is_found_alone(old, new, check, figure):
    (finding,) = survey(old, new).findings
    assert (finding.check, figure in finding.problem) == (check, True)


@pytest.mark.parametrize(
    ("lines", "hypervisor", "emulated"),
    [
        ("model name: QEMU Virtual CPU\n/x/available_clocksource:kvm-clock tsc", "kvm", False),
        ("model name: QEMU Virtual CPU\n/x/sys_vendor:QEMU", "qemu", True),
        ("model name: AMD EPYC\nvirt:qemu", "qemu", True),
        ("CPU part: 0xd03\ntree:xen,xen-4.17 xen,xen", "xen", False),
        ("flags: fpu hypervisor", "unknown", False),
    ],
)
def test_hypervisors_and_emulators(lines, hypervisor, emulated):
    found = interpret(Facts.parse(lines))
    assert (found.provenance["hypervisor"], found.emulated) == (hypervisor, emulated)
