"""A Linux host's settings as shell commands, or as libvirt's XML."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING
from xml.sax.saxutils import escape

from hyperlag.model.base.cpusets import write_cpu_set
from hyperlag.model.base.errors import InputError
from hyperlag.model.schedulers.base import (
    MILLISECOND,
)

if TYPE_CHECKING:
    from hyperlag.model.converters.export import Exporter
    from hyperlag.model.scenario.guests import Vm
    from hyperlag.model.schedulers.linux import LinuxScheduler


def _host(linux: LinuxScheduler, exporter: Exporter) -> Iterator[str]:
    stated = linux.model_fields_set
    if stated & {"rt_runtime", "rt_period"}:
        unlimited = linux.rt_runtime == linux.rt_period
        runtime = -1 if unlimited else exporter.microseconds("rt_runtime", linux.rt_runtime)
        period = exporter.microseconds("rt_period", linux.rt_period)
        yield f"sysctl kernel.sched_rt_period_us={period} kernel.sched_rt_runtime_us={runtime}"
    if "rr_timeslice" in stated:
        yield f"sysctl kernel.sched_rr_timeslice_ms={max(linux.rr_timeslice // MILLISECOND, 1)}"
    if "halt_poll" in stated:
        yield f"echo {linux.halt_poll} > /sys/module/kvm/parameters/halt_poll_ns"
    if linux.hrtick:
        yield "echo HRTICK_DL > /sys/kernel/debug/sched/features"
    if linux.threaded_irqs:
        yield "# On the kernel's command line: threadirqs"
    for name, vm in exporter.system.vms.items():
        if vm.shielded:
            cores = write_cpu_set({c for vcpu in exporter.system.vcpus[name] for c in vcpu.cores})
            yield f"# On the kernel's command line: isolcpus=domain,managed_irq,{cores}"


def _quota(exporter: Exporter, name: str, vm: Vm) -> tuple[int, int] | None:
    if vm.cpus is None or vm.scheduling_class != "fair":
        return None
    period = exporter.microseconds(f"vms.{name}.quota_period", vm.quota_period)
    return round(vm.cpus * period), period


def chrt(linux: LinuxScheduler, exporter: Exporter) -> Iterator[str]:
    yield from _host(linux, exporter)
    for number, (name, vm) in enumerate(exporter.system.vms.items()):
        yield from ("", f"# {name}: set TID_{number}_N to the thread of its vCPU N")
        for vcpu in exporter.system.vcpus[name]:
            thread = f'"${{TID_{number}_{vcpu.index}:?}}"'
            if vm.scheduling_class != "deadline":
                yield f"taskset -pc {write_cpu_set(vcpu.cores)} {thread}"
            elif len(vcpu.cores) < exporter.system.scenario.platform.cores:
                yield f"# First move it to a cpuset partition of {write_cpu_set(vcpu.cores)}"
            yield f"chrt {_chrt_options(vm)} {thread}"
            if vm.scheduling_class == "fair" and vm.nice:
                yield f"renice -n {vm.nice} -p {thread}"
        group = f'"${{CGROUP_{number}:?}}"'
        if quota := _quota(exporter, name, vm):
            yield f"echo {quota[0]} {quota[1]} > {group}/cpu.max"
        if vm.scheduling_class == "fair" and (weight := _stated_weight(exporter, name)):
            # cgroup v2 counts the default weight as 100.
            yield f"echo {max(round(weight * 100 / 1024), 1)} > {group}/cpu.weight"


def libvirt(linux: LinuxScheduler, exporter: Exporter) -> Iterator[str]:
    if host := list(_host(linux, exporter)):
        exporter.warnings.append(f"the host also needs: {'; '.join(host)}")
    for name, vm in exporter.system.vms.items():
        if vm.scheduling_class == "deadline" or vm.nice:
            raise InputError(
                f"{exporter.system.scenario.where}: vms.{name}: libvirt sets neither the deadline "
                "class nor nice values; use --to chrt"
            )
        yield f"<domain type='{'kvm' if vm.kind == 'vm' else 'lxc'}'>"
        yield f"  <name>{escape(name)}</name>"
        yield from (f"  <vcpu>{vm.vcpus}</vcpu>", "  <cputune>")
        yield from (f"    {line}" for line in _cputune(exporter, name, vm))
        yield from ("  </cputune>", "</domain>")


def _cputune(exporter: Exporter, name: str, vm: Vm) -> Iterator[str]:
    for vcpu in exporter.system.vcpus[name]:
        yield f"<vcpupin vcpu='{vcpu.index}' cpuset='{write_cpu_set(vcpu.cores)}'/>"
    if vm.scheduling_class != "fair":
        policy = f"scheduler='{vm.scheduling_class}' priority='{vm.priority}'"
        yield f"<vcpusched vcpus='{write_cpu_set(range(vm.vcpus))}' {policy}/>"
    elif weight := _stated_weight(exporter, name):
        yield f"<shares>{weight}</shares>"
    if quota := _quota(exporter, name, vm):
        yield f"<global_period>{quota[1]}</global_period>"
        yield f"<global_quota>{quota[0]}</global_quota>"


def _stated_weight(exporter: Exporter, name: str) -> int | None:
    """One that comes from a nice value is the thread's own, and not the cgroup's."""
    return exporter.system.scenario.vms[name].weight


def _chrt_options(vm: Vm) -> str:
    if vm.scheduling_class == "deadline":
        times = f"--sched-runtime {vm.budget} --sched-deadline {vm.deadline}"
        return f"--deadline {times} --sched-period {vm.period} --pid 0"
    if vm.scheduling_class == "fair":
        return "--other --pid 0"
    return f"--{vm.scheduling_class} --pid {vm.priority}"
