"""A scenario's scheduling settings as lines for the real system. Nothing is run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from shlex import quote
from xml.sax.saxutils import escape

from hyperlag.model.base.cpusets import write_cpu_set
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.units import format_duration
from hyperlag.model.converters.draft import FIRST_POOL, XEN_SCHEDULERS
from hyperlag.model.scenario.guests import Vm
from hyperlag.model.scenario.placement import DEFAULT_POOL, ResolvedPool
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System, resolve


@dataclass(frozen=True)
class Export:
    tool: str
    lines: list[str]
    warnings: list[str]


@dataclass
class _Writer:
    system: System
    warnings: list[str] = field(default_factory=list)

    def microseconds(self, key: str, nanoseconds: int | None, up: bool = False) -> int:
        """Budgets round up and periods down, so that a guest never gets less."""
        whole, rest = divmod(nanoseconds or 0, 1000)
        whole += up and rest > 0
        if rest:
            self.warnings.append(f"{key} is rounded to {whole} us, the tool's resolution")
        return whole

    def xl(self) -> Iterator[str]:
        yield f"# On Xen's command line: {' '.join(self._boot_options())}"
        for pool in self.system.pools:
            yield from self._xl_pool(pool)
        for name, vm in self.system.vms.items():
            pool, domain = self.system.pool_of(name), quote(name)
            yield from ("", f"# {name}: vcpus = {vm.vcpus} in its configuration")
            if pool.name != DEFAULT_POOL:
                yield f"xl cpupool-migrate {domain} {quote(pool.name)}"
            for vcpu in self.system.vcpus[name]:
                yield f"xl vcpu-pin {domain} {vcpu.index} {write_cpu_set(vcpu.cores)}"
            scheduler = pool.settings.scheduler
            if scheduler == "rtds":
                period = self.microseconds(f"vms.{name}.period", vm.period)
                budget = min(self.microseconds(f"vms.{name}.budget", vm.budget, up=True), period)
                options = f"-p {period} -b {budget} -e {vm.extratime:d}"
                yield f"xl sched-rtds -d {domain} -v all {options}"
            elif scheduler in ("credit", "credit2"):
                yield f"xl sched-{scheduler} -d {domain} -w {vm.weight} -c {vm.cap}"

    def _boot_options(self) -> Iterator[str]:
        hypervisor = self.system.scenario.hypervisor
        yield f"sched={hypervisor.scheduler}"
        if self.system.vwfi == "native":
            yield "vwfi=native"
        if "timer_slop" in hypervisor.model_fields_set:
            yield f"timer_slop={hypervisor.timer_slop}"
        if "cap_period" in hypervisor.model_fields_set:
            yield f"credit2_cap_period_ms={hypervisor.cap_period // 10**6}"

    def _xl_pool(self, pool: ResolvedPool) -> Iterator[str]:
        settings, cores = pool.settings, write_cpu_set(pool.cores)
        name = FIRST_POOL if pool.name == DEFAULT_POOL else pool.name
        if pool.name != DEFAULT_POOL:
            yield f"xl cpupool-cpu-remove {FIRST_POOL} {cores}"
            literal = name.replace("\\", "\\\\").replace('"', '\\"')
            keys = {"name": literal, "sched": settings.scheduler, "cpus": cores}
            yield "xl cpupool-create " + " ".join(quote(f'{k}="{v}"') for k, v in keys.items())
        if settings.scheduler in ("credit", "credit2"):
            line = f"xl sched-{settings.scheduler} -s -p {quote(name)}"
            line += f" -r {self.microseconds(f'{pool.key}.ratelimit', settings.ratelimit)}"
            if settings.scheduler == "credit":
                delay = self.microseconds(f"{pool.key}.migration_delay", settings.migration_delay)
                line += f" -t {settings.timeslice // 10**6} -m {delay}"
            yield line
        if settings.scheduler == "arinc653":
            self.warnings.append("xl cannot set an ARINC 653 table, so it is given as a comment")
            frame = format_duration(settings.major_frame)
            yield f"# For xc_sched_arinc653_schedule_set, a major frame of {frame}:"
            for slot in settings.slots:
                yield f"#   {slot.vm or 'idle'}, vCPU {slot.vcpu}: {slot.length} ns"

    def _linux_host(self) -> Iterator[str]:
        settings = self.system.pools[0].settings
        stated = settings.model_fields_set
        if stated & {"rt_runtime", "rt_period"}:
            unlimited = settings.rt_runtime == settings.rt_period
            runtime = -1 if unlimited else self.microseconds("rt_runtime", settings.rt_runtime)
            period = self.microseconds("rt_period", settings.rt_period)
            yield f"sysctl kernel.sched_rt_period_us={period} kernel.sched_rt_runtime_us={runtime}"
        if "rr_timeslice" in stated:
            yield f"sysctl kernel.sched_rr_timeslice_ms={max(settings.rr_timeslice // 10**6, 1)}"
        if "halt_poll" in stated:
            yield f"echo {settings.halt_poll} > /sys/module/kvm/parameters/halt_poll_ns"
        if settings.hrtick:
            yield "echo HRTICK_DL > /sys/kernel/debug/sched/features"
        if settings.threaded_irqs:
            yield "# On the kernel's command line: threadirqs"
        for name, vm in self.system.vms.items():
            if vm.shielded:
                cores = write_cpu_set({c for vcpu in self.system.vcpus[name] for c in vcpu.cores})
                yield f"# On the kernel's command line: isolcpus=domain,managed_irq,{cores}"

    def _quota(self, name: str, vm: Vm) -> tuple[int, int] | None:
        if vm.cpus is None or vm.scheduling_class != "fair":
            return None
        period = self.microseconds(f"vms.{name}.quota_period", vm.quota_period)
        return round(vm.cpus * period), period

    def chrt(self) -> Iterator[str]:
        yield from self._linux_host()
        for number, (name, vm) in enumerate(self.system.vms.items()):
            yield from ("", f"# {name}: set TID_{number}_N to the thread of its vCPU N")
            for vcpu in self.system.vcpus[name]:
                thread = f'"${{TID_{number}_{vcpu.index}:?}}"'
                if vm.scheduling_class != "deadline":
                    yield f"taskset -pc {write_cpu_set(vcpu.cores)} {thread}"
                elif len(vcpu.cores) < self.system.scenario.platform.cores:
                    yield f"# First move it to a cpuset partition of {write_cpu_set(vcpu.cores)}"
                yield f"chrt {_chrt_options(vm)} {thread}"
                if vm.scheduling_class == "fair" and vm.nice:
                    yield f"renice -n {vm.nice} -p {thread}"
            group = f'"${{CGROUP_{number}:?}}"'
            if quota := self._quota(name, vm):
                yield f"echo {quota[0]} {quota[1]} > {group}/cpu.max"
            if vm.scheduling_class == "fair" and vm.weight:
                # cgroup v2 counts the default weight as 100.
                yield f"echo {max(round(vm.weight * 100 / 1024), 1)} > {group}/cpu.weight"

    def libvirt(self) -> Iterator[str]:
        if host := list(self._linux_host()):
            self.warnings.append(f"the host also needs: {'; '.join(host)}")
        for name, vm in self.system.vms.items():
            if vm.scheduling_class == "deadline" or vm.nice:
                raise InputError(
                    f"{self.system.scenario.where}: vms.{name}: libvirt sets neither the deadline "
                    "class nor nice values; use --to chrt"
                )
            yield f"<domain type='{'kvm' if vm.kind == 'vm' else 'lxc'}'>"
            yield f"  <name>{escape(name)}</name>"
            yield from (f"  <vcpu>{vm.vcpus}</vcpu>", "  <cputune>")
            yield from (f"    {line}" for line in self._cputune(name, vm))
            yield from ("  </cputune>", "</domain>")

    def _cputune(self, name: str, vm: Vm) -> Iterator[str]:
        for vcpu in self.system.vcpus[name]:
            yield f"<vcpupin vcpu='{vcpu.index}' cpuset='{write_cpu_set(vcpu.cores)}'/>"
        if vm.scheduling_class != "fair":
            policy = f"scheduler='{vm.scheduling_class}' priority='{vm.priority}'"
            yield f"<vcpusched vcpus='{write_cpu_set(range(vm.vcpus))}' {policy}/>"
        elif vm.weight:
            yield f"<shares>{vm.weight}</shares>"
        if quota := self._quota(name, vm):
            yield f"<global_period>{quota[1]}</global_period>"
            yield f"<global_quota>{quota[0]}</global_quota>"


def _chrt_options(vm: Vm) -> str:
    if vm.scheduling_class == "deadline":
        times = f"--sched-runtime {vm.budget} --sched-deadline {vm.deadline}"
        return f"--deadline {times} --sched-period {vm.period} --pid 0"
    if vm.scheduling_class == "fair":
        return "--other --pid 0"
    return f"--{vm.scheduling_class} --pid {vm.priority}"


_TOOLS: dict[str, tuple[tuple[str, ...], Callable[[_Writer], Iterator[str]]]] = {
    "xl": (XEN_SCHEDULERS, _Writer.xl),
    "chrt": (("linux",), _Writer.chrt),
    "libvirt": (("linux",), _Writer.libvirt),
}


def export(scenario: Scenario, tool: str | None = None) -> Export:
    """By default `xl` for Xen's schedulers and `chrt` for Linux."""
    writer = _Writer(resolve(scenario))
    tool = tool or ("chrt" if writer.system.pools[0].settings.scheduler == "linux" else "xl")
    schedulers, write = _TOOLS[tool]
    for pool in writer.system.pools:
        if pool.settings.scheduler not in schedulers:
            raise InputError(
                f"{scenario.where}: {pool.key}.scheduler: {tool} has no settings for "
                f"{pool.settings.scheduler}; it sets {', '.join(schedulers)}, so choose one of "
                "those, or another --to"
            )
    lines = list(write(writer))
    return Export(tool, lines[1:] if lines[0] == "" else lines, writer.warnings)
