"""What `export` writes is the system that was analysed, or it lists the difference."""

import os
import re
import shlex
import subprocess
from collections import Counter
from random import Random

import pytest
from defusedxml.ElementTree import fromstring

from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.export import export
from hyperlag.model.scenario.guests import Vm
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import resolve

TOOLS = {
    "xl": ("ideal", ("null", "credit", "credit2", "rtds", "arinc653")),
    "libvirt": ("ideal", ("linux",)),
    "jailhouse": ("zcu104-jailhouse", ("null",)),
    "bao": ("zcu104-bao", ("null",)),
}
NAMES = ("a", "plc 1", "it's $(b)", 'q"--<&>', "mötor")
INSIDE = {"scheduler", "scheduler_settings", "tasks", "tick", "tick_offset", "tick_handler"}
PLACEMENT = {"cores", "pinning", "pool", "shielded"}


def scenario(host, platform=None, interrupts=None, **vms):
    tables = {"platform": {"cores": 4} | (platform or {}), "hypervisor": host, "vms": vms}
    return Scenario.from_document(tables | {"interrupts": interrupts or {}})


def listed(result):
    return {key for omission in result.not_exported for key in omission.keys}


def some_of(random, chance, **choices):
    return {key: random.choice(each) for key, each in choices.items() if random.random() < chance}


def random_pool(random, scheduler):
    choices = {
        "credit": {
            "timeslice": ["5ms"],
            "ratelimit": ["0us", "150.5us"],
            "migration_delay": ["1ms"],
        },
        "credit2": {"ratelimit": ["500us"], "cap_period": ["20ms"], "timer_slop": ["0ns"]},
        "rtds": {"timer_slop": ["0ns"]},
        "linux": {"kernel": ["6.12"], "rt_runtime": ["1s"], "isolcpus": [[1]], "hz": [1000]}
        | {"halt_poll": ["0ns"], "threaded_irqs": [True], "rr_timeslice": ["5ms"]},
    }
    return {"scheduler": scheduler} | some_of(random, 0.4, **choices.get(scheduler, {}))


def random_vm(random, scheduler, cores):
    def affinity():
        return sorted(random.sample(cores, random.randint(1, len(cores))))

    vcpus = random.choice([1, 1, 2])
    pinning = {"pinning": [affinity() for _ in range(vcpus)]}
    vm = {"vcpus": vcpus} | random.choice([{}, {"cores": affinity()}, pinning])
    vm |= some_of(random, 0.15, shielded=[True], coloured=[True], delivery=["direct"])
    if scheduler == "rtds":
        return vm | some_of(
            random, 0.7, budget=["1ms", "250.2us"], period=["5ms", "4000.9us"], extratime=[False]
        )
    if scheduler == "linux":
        vm["kind"] = random.choice(["vm", "vm", "vm", "container", "process"])
        if random.random() < 0.4:
            return (
                vm | {"class": random.choice(["fifo", "rr"])} | some_of(random, 0.7, priority=[7])
            )
        quotas = {"cpus": [0.25, 1 / 3], "cpus_per_vcpu": [0.2], "quota_period": ["20ms"]}
        return vm | some_of(random, 0.4, weight=[512, 500, 4096], **quotas)
    return vm | ({} if scheduler == "null" else some_of(random, 0.5, weight=[64], cap=[30]))


def random_system(seed, tool):
    random, (profile, schedulers) = Random(seed), TOOLS[tool]
    while True:
        count = random.randint(2, 6)
        first = random.randint(1, count) if len(schedulers) > 1 else count
        host = random_pool(random, random.choice(schedulers))
        host |= some_of(random, 0.2, coloured=[True])
        host |= {} if tool == "libvirt" else some_of(random, 0.3, vwfi=["native", "trap"])
        document = {"hypervisor": host, "pools": {}, "vms": {}}
        document["platform"] = {"cores": count, "profile": profile}
        homes = [({}, host["scheduler"], list(range(first)))]
        if rest := list(range(first, count)):
            pool = document["pools"]["rt 'pool'"] = random_pool(random, random.choice(schedulers))
            pool["cores"] = rest
            homes.append(({"pool": "rt 'pool'"}, pool["scheduler"], rest))
        control = random.choice(["dom0", "Domain-0"])
        for name in random.sample([*NAMES, control], random.randint(1, 3)):
            label, scheduler, cores = random.choice(homes)
            document["vms"][name] = label | random_vm(random, scheduler, cores)
        try:
            return resolve(Scenario.from_document(document))
        except InputError:
            continue


def described(system, names):
    """Each setting that the results rest on, by key. `names` maps a VM to its name in keys."""
    settings = {"hypervisor.coloured": system.scenario.hypervisor.coloured}
    settings["hypervisor.vwfi"] = system.vwfi
    for own, name in names.items():
        vm, pool = system.vms[own], system.pool_of(own)
        read = {*system.scheduler_of(own).vm_keys, "vcpus", "kind", "coloured", "delivery"}
        if not (vm.cpus or vm.cpus_per_vcpu):
            read.discard("quota_period")
        for key in read:
            settings[f"vms.{name}.{key}".replace("scheduling_class", "class")] = getattr(vm, key)
        cores = [vcpu.cores for vcpu in system.vcpus[own]]
        settings[f"vms.{name}.pinning"] = cores
        settings[f"vms.{name}.pool"] = (pool.cores, pool.scheduler.name)
        settings |= {(name, key): value for key, value in pool.scheduler}
    return settings


def unlisted_differences(system, on_list, back, names, tally):
    """`names` maps each VM that came back to its name in `system`."""
    before = described(system, {name: name for name in names.values()})
    for key, value in described(back, names).items():
        path = key if isinstance(key, str) else f"{system.pool_of(key[0]).key}.{key[1]}"
        table, _, last = path.rpartition(".")
        # Another class reads other keys, and a root cell with more cores has more to pin.
        causes = {
            path,
            f"{table}.class" * (key not in before),
            f"{table}.vcpus" * (last == "pinning"),
        }
        # The only VM without colours of its own is left with colours that no other has.
        if before.get(key) == value or (last == "coloured" and value):
            tally["same"] += 1
        elif causes & on_list:
            tally["listed"] += 1
        else:
            yield path, before.get(key), value


@pytest.mark.parametrize("tool", TOOLS)
def test_export_then_convert_gives_the_same_system_or_lists_the_difference(converted, tool):
    tally = Counter()
    examples = 60 if TOOLS[tool][0] == "ideal" else 15  # a board's profile is slow to load
    for seed in range(int(os.environ.get("HYPERLAG_EXAMPLES", examples))):
        system = random_system(seed, tool)
        result = export(system.scenario, tool)
        on_list, text = listed(result), "\n".join(result.lines)
        if any(re.search("never run|no core is left", warning) for warning in result.warnings):
            with pytest.raises(InputError, match=r"would never run|take all its CPUs"):
                converted(exported=text)
            continue
        names = {name: name for name in system.vms if f"vms.{name}" not in on_list}
        if not names:
            continue
        count = system.scenario.platform.cores
        options = {"cores": count} if tool in ("libvirt", "bao") else {}  # these name no host
        options["settings"] = {"platform.profile": system.scenario.platform.profile}
        back = resolve(converted(options, exported=text).scenario)
        if tool == "xl" and "dom0" in names:
            names["Domain-0"] = names.pop("dom0")
        if tool == "bao":
            names = {f"vm{index}": name for index, name in enumerate(names)}
        assert {f"vms.{name}" for name in back.vms.keys() ^ names.keys()} <= on_list, seed
        assert back.scenario.platform.cores == count
        assert not list(unlisted_differences(system, on_list, back, names, tally)), seed
    assert tally["same"] > 4 * tally["listed"] > 0


def test_the_round_trip_knows_every_key_of_a_vm():
    """A new key must be exported, listed, or named here as having no part in an export."""
    host = {"scheduling_class", "nice", "cpus", "cpus_per_vcpu", "quota_period", "priority"}
    host |= {"budget", "period", "deadline", "extratime", "weight", "cap"}
    others = {"vcpus", "kind", "coloured", "delivery", "preemptible", "count"}
    assert not Vm.model_fields.keys() - host - others - INSIDE - PLACEMENT


def test_xl_lines_keep_names_as_words_and_round_safely():
    name = "a; $(b) 'c'"
    vm = {"budget": "250.2us", "period": "1000.9us", "extratime": False, "cores": [1, 2]}
    result = export(scenario({"scheduler": "rtds", "vwfi": "native"}, **{name: vm}))
    commands = [shlex.split(line, comments=True) for line in result.lines]
    assert [words for words in commands if name in words] == [
        ["xl", "vcpu-pin", name, "0", "1-2"],
        ["xl", "sched-rtds", "-d", name, "-v", "all", "-p", "1000", "-b", "251", "-e", "0"],
    ]
    assert "sched=rtds vwfi=native" in result.lines[0]
    assert len(result.warnings) == 2
    assert "xl sched-rtds -d Domain-0 -v all -p 10000 -b 10000 -e 0" in result.lines


def test_dom0_is_sized_and_moved_before_any_guest():
    lines = export(scenario({}, rtos={"cores": [0]}, dom0={"vcpus": 2, "cores": [1, 2]})).lines
    assert lines[0].endswith("sched=null dom0_max_vcpus=2")
    pins = [line.removeprefix("xl vcpu-pin ") for line in lines if line.startswith("xl ")]
    assert pins == ["Domain-0 1 2", "Domain-0 0 1", "rtos 0 0"]
    assert "xl vcpu-pin Domain-0 0 3" in export(scenario({}, a={"vcpus": 3})).lines
    assert "a guest will never run" in export(scenario({}, a={"vcpus": 4})).warnings[0]


def test_an_interrupt_that_xen_cannot_hold_on_a_core_is_listed():
    lines = {
        name: {"vm": "a", "period": "1ms", "core": core} for name, core in (("x", 1), ("y", 2))
    }
    result = export(scenario({}, interrupts=lines, a={"cores": [1]}))
    assert {key for key in listed(result) if key.endswith(".core")} == {"interrupts.y.core"}
    assert result.lines[-len(result.not_exported) - 1] == "# Not exported:"


@pytest.mark.parametrize("present", [(950_000, 10**6), (-1, 10**6), (900, 1000)])
@pytest.mark.parametrize("wanted", [(95_000, 100_000), (1_900_000, 2_000_000), (-1, 50_000)])
def test_the_kernel_accepts_each_sysctl_in_turn(present, wanted):
    runtime, period = wanted
    host = {"rt_runtime": f"{period if runtime < 0 else runtime}us", "rt_period": f"{period}us"}
    text = "\n".join(export(scenario({"scheduler": "linux"} | host, a={})).lines)
    values = dict(zip(("runtime", "period"), present, strict=True))
    for key, value in re.findall(r"kernel\.sched_rt_(\w+)_us=(\S+)", text):
        values[key] = int(value)
        assert values["runtime"] <= values["period"]
    assert tuple(values.values()) == wanted


def test_chrt_lines_set_the_fair_server_quotas_and_interrupts():
    host = {"scheduler": "linux", "kernel": "6.12", "fair_server_runtime": "0ms"}
    host |= {"threaded_irqs": True, "isolcpus": [2]}
    vms = {
        "a": {"class": "deadline", "budget": "1ms", "period": "4ms", "cores": [2]},
        "b": {"kind": "container", "cpus": 0.5, "weight": 2048, "cores": [0, 1]},
        "c": {"class": "fifo", "shielded": True},
    }
    device = {"vm": "c", "period": "1ms", "thread_priority": 90}
    result = export(scenario(host, interrupts={"adc": device}, **vms))
    text = "\n".join(result.lines)
    for part in (
        "threadirqs isolcpus=domain,2-3 irqaffinity=0-2",
        'fair_server/cpu*; do echo 0 > "$cpu"/runtime; echo 1000000000 > "$cpu"/period; done',
        "--sched-runtime 1000000 --sched-deadline 4000000 --sched-period 4000000",
        'echo 50000 100000 > "${CGROUP_1:?}"/cpu.max',
        'echo 200 > "${CGROUP_1:?}"/cpu.weight',
        'echo 3 > /proc/irq/"${IRQ_0:?}"/smp_affinity_list\nchrt -f -p 90',
    ):
        assert part in text
    assert listed(result) == {"hypervisor.kernel", "hypervisor.hz", "vms.a.cores"}
    subprocess.run(["sh", "-n"], input=text, text=True, check=True)  # its syntax; nothing is run


def test_libvirt_gives_a_container_one_quota_and_keeps_the_emulator_off_real_time_cores():
    vms = {"c--d": {"kind": "container", "vcpus": 2, "cpus": 0.5, "tasks": {"t": {"busy": True}}}}
    vms["rt"] = {"class": "fifo", "cores": [2, 3]}
    lines = export(scenario({"scheduler": "linux"}, **vms), "libvirt").lines
    container, guest = fromstring(f"<file>{''.join(lines)}</file>")
    assert [(each.tag, each.text) for each in container.find("cputune")] == [
        ("period", "100000"),
        ("quota", "50000"),
    ]
    assert guest.find("cputune/emulatorpin").get("cpuset") == "0-1"


@pytest.mark.parametrize(
    ("hypervisor", "cores", "colours"),
    [
        ("jailhouse", ["0xf", "0xc"], ["0x1fe", "0xfe00"]),
        ("bao", ["0x3", "0xc"], ["0x1", "0x1e", "0xe0"]),
    ],
)
def test_partitions_are_written_in_their_own_terms(hypervisor, cores, colours):
    vms = {"root": {"vcpus": 2, "cores": [0, 1]}, "rtos": {"vcpus": 2, "coloured": True}}
    result = export(scenario({"coloured": True}, {"profile": f"zcu104-{hypervisor}"}, **vms))
    text = "\n".join(result.lines)
    assert result.tool == hypervisor
    assert re.findall(r"\.(?:cpus = \{|cpu_affinity =) (\w+)", text) == cores
    assert re.findall(r"\.colors = (\w+)", text) == colours
    assert ("hypervisor.coloured" in listed(result)) == (hypervisor == "jailhouse")


def test_what_has_no_such_tool_is_refused():
    with pytest.raises(InputError, match="not provided by the hellfire"):
        export(scenario({"scheduler": "hellfire"}, a={}))
    on_kvm = scenario({}, {"profile": "kv260-kvm"}, a={})
    with pytest.raises(InputError, match="is of kvm"):
        export(on_kvm)
    assert "platform.profile" in listed(export(on_kvm, "xl"))
