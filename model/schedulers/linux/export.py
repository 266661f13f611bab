"""A Linux host's settings as shell commands, or as libvirt's XML."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING
from xml.sax.saxutils import escape

from hyperlag.model.base.cpusets import write_cpu_set
from hyperlag.model.base.errors import InputError
from hyperlag.model.schedulers.base import MILLISECOND

if TYPE_CHECKING:
    from hyperlag.model.converters.export import Exporter
    from hyperlag.model.scenario.guests import Vm
    from hyperlag.model.schedulers.linux import LinuxScheduler

_DEBUGFS = "/sys/kernel/debug/sched"
_DEFAULT_WEIGHT, _DEFAULT_CGROUP_WEIGHT = 1024, 100
Step = tuple[list[str], list[str]]
"""Keys of the scenario, and the commands that set them."""


def _variable(name: str) -> str:
    """The shell stops if the user has not set it."""
    return f'"${{{name}:?}}"'


def _real_time_limits(linux: LinuxScheduler, exporter: Exporter) -> Step:
    """The kernel checks each value against the present other one, so each runtime goes first."""
    keys, lines = ["rt_runtime", "rt_period"], ["sysctl kernel.sched_rt_runtime_us=-1"]
    period = exporter.microseconds("hypervisor.rt_period", linux.rt_period)
    lines.append(f"sysctl kernel.sched_rt_period_us={period}")
    if linux.has_fair_server:
        keys += ["fair_server_runtime", "fair_server_period"]
        writes = [("runtime", 0), ("period", linux.fair_server_period)]
        writes += [("runtime", linux.fair_server_runtime)] if linux.fair_server_runtime else []
        body = "; ".join(f'echo {value} > "$cpu"/{file}' for file, value in writes)
        lines.append(f"for cpu in {_DEBUGFS}/fair_server/cpu*; do {body}; done")
    if linux.rt_runtime < linux.rt_period:
        runtime = exporter.microseconds("hypervisor.rt_runtime", linux.rt_runtime, up=True)
        lines.append(f"sysctl kernel.sched_rt_runtime_us={min(runtime, period)}")
    return [f"hypervisor.{key}" for key in keys], lines


def _host(linux: LinuxScheduler, exporter: Exporter) -> Iterator[Step]:
    """Defaults that the results rest on are written too, as distributions change them."""
    stated, vms = linux.model_fields_set, exporter.system.vms.values()
    classes = {vm.scheduling_class for vm in vms}
    limits = any(key.startswith(("rt_", "fair_server_")) for key in stated)
    if limits or classes != {"fair"} or linux.threaded_irqs:
        yield _real_time_limits(linux, exporter)
    if "rr_timeslice" in stated or "rr" in classes:
        key = "hypervisor.rr_timeslice"
        turn = exporter.rounded(key, linux.rr_timeslice / MILLISECOND, "ms", up=True)
        yield [key], [f"sysctl kernel.sched_rr_timeslice_ms={turn}"]
    if "halt_poll" in stated or any(vm.kind == "vm" for vm in vms):
        line = f"echo {linux.halt_poll} > /sys/module/kvm/parameters/halt_poll_ns"
        yield ["hypervisor.halt_poll"], [line]
    if linux.hrtick:
        yield ["hypervisor.hrtick"], [f"echo HRTICK_DL > {_DEBUGFS}/features"]


def _interrupts(linux: LinuxScheduler, exporter: Exporter) -> Iterator[tuple[str, str, list[str]]]:
    """Each device's table, the variables that the user must set, and its commands."""
    for number, (key, line) in enumerate(exporter.devices()):
        device, irq, thread = line.given, f"IRQ_{number}", f"IRQ_THREAD_{number}"
        taker, index = (device.via, device.via_vcpu) if device.via else (line.vm, device.vcpu)
        cores: tuple[int, ...] = (line.core,) if line.core is not None else ()
        if taker is not None and not cores:
            cores = exporter.system.vcpus[taker][index].cores
        if len(cores) > 1 and not linux.threaded_irqs:
            remedy = (
                "Linux does not move an interrupt with its vCPU; state the key, and analyse again"
            )
            exporter.omit(f"{key}.core", remedy)
        if device.via:
            remedy = f"the threads of {device.via} are those of the back end, such as vhost"
            exporter.omit(f"{key}.via", remedy)
        if line.vm is not None and device.vcpu:
            exporter.omit(f"{key}.vcpu", "set inside the guest")
        target = write_cpu_set(cores[:1] if linux.threaded_irqs else cores)
        lines = [f"echo {target} > /proc/irq/{_variable(irq)}/smp_affinity_list"]
        needs = f"stop irqbalance, and set {irq} to its number in /proc/interrupts"
        if linux.threaded_irqs:
            needs += f" and {thread} to its thread"
            lines.append(f"chrt -f -p {device.thread_priority} {_variable(thread)}")
        yield key, needs, lines


def _boot_options(linux: LinuxScheduler, exporter: Exporter) -> str:
    system = exporter.system
    exporter.omit("hypervisor.kernel", f"run Linux {linux.kernel}")
    exporter.omit("hypervisor.hz", f"build it with CONFIG_HZ={linux.hz}")
    for pool in system.pools[1:]:
        exporter.omit(pool.key, "one kernel has one set of settings; the first pool's are written")
    isolated, shielded = set(linux.isolcpus), set[int]()
    for name, vm in system.vms.items():
        if not vm.shielded:
            continue
        shielded |= exporter.cores_of(name)
        if all(len(vcpu.cores) == 1 for vcpu in system.vcpus[name]):
            isolated |= exporter.cores_of(name)
        else:
            remedy = "isolcpus would stop its vCPUs from moving; give it a cpuset partition"
            exporter.omit(f"vms.{name}.shielded", remedy)
    options = ["threadirqs"] if linux.threaded_irqs else []
    if isolated:
        flags = "domain,managed_irq" if isolated <= shielded else "domain"
        options.append(f"isolcpus={flags},{write_cpu_set(isolated)}")
    if shielded and (others := set(range(system.scenario.platform.cores)) - shielded):
        options.append(f"irqaffinity={write_cpu_set(others)}")
    return " ".join(options)


def _quota(exporter: Exporter, name: str, key: str) -> tuple[int, int] | None:
    vm = exporter.system.vms[name]
    if (cpus := getattr(vm, key)) is None or vm.scheduling_class != "fair":
        return None
    period = exporter.microseconds(f"vms.{name}.quota_period", vm.quota_period)
    return exporter.microseconds(f"vms.{name}.{key}", round(cpus * period * 1000), up=True), period


def _cgroup_weight(exporter: Exporter, name: str) -> int | None:
    """For cgroup v2. A weight that comes from a nice value is the thread's own."""
    vm = exporter.system.scenario.vms[name]
    if vm.weight is None or vm.scheduling_class != "fair":
        return None
    weight = max(round(vm.weight * _DEFAULT_CGROUP_WEIGHT / _DEFAULT_WEIGHT), 1)
    if (real := round(weight * _DEFAULT_WEIGHT / _DEFAULT_CGROUP_WEIGHT)) != vm.weight:
        exporter.omit(f"vms.{name}.weight", f"rounded to {real}, as cgroup v2 counts in hundredths")
    return weight


def chrt(linux: LinuxScheduler, exporter: Exporter) -> Iterator[str]:
    if options := _boot_options(linux, exporter):
        yield f"# On the kernel's command line: {options}"
    for _, lines in _host(linux, exporter):
        yield from lines
    for number, name in enumerate(exporter.system.vms):
        yield from ("", f"# {name}: set TID_{number}_N to the thread of its vCPU N")
        yield from _threads(exporter, name, number)
        yield from _cgroups(exporter, name, number)
    for key, needs, lines in _interrupts(linux, exporter):
        yield from ("", f"# {key}: {needs}", *lines)


def _threads(exporter: Exporter, name: str, number: int) -> Iterator[str]:
    vm = exporter.system.vms[name]
    for vcpu in exporter.system.vcpus[name]:
        thread, cores = _variable(f"TID_{number}_{vcpu.index}"), write_cpu_set(vcpu.cores)
        if vm.scheduling_class != "deadline":
            yield f"taskset -pc {cores} {thread}"
        elif len(vcpu.cores) < exporter.system.scenario.platform.cores:
            remedy = f"first move vCPU {vcpu.index} to a cpuset partition of {cores}"
            exporter.omit(f"vms.{name}.cores", remedy, warn=True)
        yield f"chrt {_chrt_options(vm)} {thread}"
        if vm.scheduling_class == "fair" and vm.nice:
            yield f"renice -n {vm.nice} -p {thread}"


def _cgroups(exporter: Exporter, name: str, number: int) -> Iterator[str]:
    group, lines = f"CGROUP_{number}", []
    if weight := _cgroup_weight(exporter, name):
        lines.append(f"echo {weight} > {_variable(group)}/cpu.weight")
    if quota := _quota(exporter, name, "cpus"):
        lines.append(f"echo {quota[0]} {quota[1]} > {_variable(group)}/cpu.max")
    if lines:
        yield from (f"# and {group} to the folder of its cgroup", *lines)
    if quota := _quota(exporter, name, "cpus_per_vcpu"):
        yield f"# and {group}_N to the folder of a cgroup that holds only vCPU N"
        for index in range(exporter.system.vms[name].vcpus):
            yield f"echo {quota[0]} {quota[1]} > {_variable(f'{group}_{index}')}/cpu.max"


def _chrt_options(vm: Vm) -> str:
    if vm.scheduling_class == "deadline":
        times = f"--sched-runtime {vm.budget} --sched-deadline {vm.deadline}"
        return f"--deadline {times} --sched-period {vm.period} --pid 0"
    if vm.scheduling_class == "fair":
        return "--other --pid 0"
    return f"--{vm.scheduling_class} --pid {vm.priority}"


def libvirt(linux: LinuxScheduler, exporter: Exporter) -> Iterator[str]:
    if options := _boot_options(linux, exporter):
        for key in ("isolcpus", "threaded_irqs"):
            exporter.omit(f"hypervisor.{key}", f"boot the host with {options}")
    for keys, lines in _host(linux, exporter):
        for key in keys:
            exporter.omit(key, f"run on the host: {'; '.join(lines)}")
    for key, needs, lines in _interrupts(linux, exporter):
        exporter.omit(key, f"{needs}, then run: {'; '.join(lines)}")
    for name, vm in exporter.system.vms.items():
        if vm.kind == "process":
            exporter.omit(f"vms.{name}", "a process is no domain; export it to chrt", warn=True)
            continue
        if vm.scheduling_class == "deadline" or vm.nice:
            raise InputError(
                f"{exporter.system.scenario.where}: vms.{name}: libvirt sets neither the deadline "
                "class nor nice values; use --to chrt"
            )
        is_vm = vm.kind == "vm"
        cpuset = "" if is_vm else f" cpuset='{write_cpu_set(exporter.cores_of(name))}'"
        yield from (
            f"<domain type='{'kvm' if is_vm else 'lxc'}'>",
            f"  <name>{escape(name)}</name>",
        )
        yield from (f"  <vcpu{cpuset}>{vm.vcpus}</vcpu>", "  <cputune>")
        tuning = _kvm_tuning(exporter, name, vm) if is_vm else _lxc_tuning(exporter, name, vm)
        yield from (f"    {line}" for line in tuning)
        if weight := _cgroup_weight(exporter, name):
            yield f"    <shares>{weight}</shares>"
        yield from ("  </cputune>", "</domain>")


def _quota_elements(exporter: Exporter, name: str, key: str, prefix: str) -> Iterator[str]:
    if quota := _quota(exporter, name, key):
        yield f"<{prefix}period>{quota[1]}</{prefix}period>"
        yield f"<{prefix}quota>{quota[0]}</{prefix}quota>"


def _kvm_tuning(exporter: Exporter, name: str, vm: Vm) -> Iterator[str]:
    system = exporter.system
    for vcpu in system.vcpus[name]:
        yield f"<vcpupin vcpu='{vcpu.index}' cpuset='{write_cpu_set(vcpu.cores)}'/>"
    # QEMU's own thread starves under a real-time vCPU, and was not analysed beside one.
    urgent = [
        n for n, each in system.vms.items() if each.scheduling_class != "fair" or each.shielded
    ]
    if cores := set(range(system.scenario.platform.cores)).difference(
        *map(exporter.cores_of, urgent)
    ):
        yield from [f"<emulatorpin cpuset='{write_cpu_set(cores)}'/>"] if urgent else ()
    else:
        remedy = "no core is free of real-time or shielded vCPUs, so its emulator thread can starve"
        exporter.omit(f"vms.{name}.emulatorpin", remedy, warn=True)
    if vm.scheduling_class != "fair":
        policy = f"scheduler='{vm.scheduling_class}' priority='{vm.priority}'"
        yield f"<vcpusched vcpus='{write_cpu_set(range(vm.vcpus))}' {policy}/>"
    yield from _quota_elements(exporter, name, "cpus_per_vcpu", "")
    yield from _quota_elements(exporter, name, "cpus", "global_")


def _lxc_tuning(exporter: Exporter, name: str, vm: Vm) -> Iterator[str]:
    """The LXC driver has no vCPU threads, and applies <quota> to the whole container."""
    unset = ["pinning"] if len({vcpu.cores for vcpu in exporter.system.vcpus[name]}) > 1 else []
    if vm.scheduling_class != "fair":
        unset += ["class", "priority"]
    elif vm.cpus_per_vcpu:
        unset.append("cpus_per_vcpu")
    for key in unset:
        remedy = "libvirt does not set it for a container's threads; export it to chrt"
        exporter.omit(f"vms.{name}.{key}", remedy, warn=True)
    yield from _quota_elements(exporter, name, "cpus", "")
