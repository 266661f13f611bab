"""What Xen's schedulers share: the timer's slop, and the export as xl commands."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from shlex import quote
from typing import TYPE_CHECKING, ClassVar

from hyperlag.model.base.cpusets import write_cpu_set
from hyperlag.model.base.description import Duration
from hyperlag.model.base.errors import InputError
from hyperlag.model.schedulers.base import (
    MILLISECOND,
    Scheduler,
)

if TYPE_CHECKING:
    from hyperlag.model.converters.export import Exporter
    from hyperlag.model.scenario.guests import Vm
    from hyperlag.model.scenario.placement import ResolvedPool
    from hyperlag.model.scenario.system import System


FIRST_POOL = "Pool-0"


class XenScheduler(Scheduler):
    vm_keys: ClassVar[tuple[str, ...]] = ()
    hypervisor: ClassVar[str | None] = "xen"
    export_tools = ("xl",)
    needs_hypervisor = True

    def xl_pool(self, exporter: Exporter, pool: ResolvedPool, name: str) -> Iterable[str]:
        """The commands that set the pool which Xen knows by `name`."""
        return ()

    def xl_domain(self, exporter: Exporter, name: str, vm: Vm) -> Iterable[str]:
        return ()

    def export(self, exporter: Exporter, tool: str) -> Iterator[str]:
        system = exporter.system
        yield f"# On Xen's command line: {' '.join(_boot_options(system))}"
        if colours := exporter.colours():
            dom0 = colours.own.get("dom0") or colours.own.get("Domain-0", colours.shared)
            yield (
                "# And, from Xen 4.20 on arm64 with CONFIG_LLC_COLORING: llc-coloring=on "
                f"xen-llc-colors={write_cpu_set(colours.hypervisor)} "
                f"dom0-llc-colors={write_cpu_set(dom0)}"
            )
        for pool in system.pools:
            yield from () if pool.is_default else _create(pool)
            name = FIRST_POOL if pool.is_default else pool.name
            yield from _scheduler_of(pool).xl_pool(exporter, pool, name)
        for name, vm in system.vms.items():
            pool, domain = system.pool_of(name), quote(name)
            yield from ("", f"# {name}: vcpus = {vm.vcpus} in its configuration")
            if colours:  # a domain that names no colours gets them all
                own = write_cpu_set(colours.own.get(name, colours.shared))
                yield f'# {name}: llc_colors = ["{own}"] in its configuration'
            if not pool.is_default:
                yield f"xl cpupool-migrate {domain} {quote(pool.name)}"
            for vcpu in system.vcpus[name]:
                yield f"xl vcpu-pin {domain} {vcpu.index} {write_cpu_set(vcpu.cores)}"
            yield from _scheduler_of(pool).xl_domain(exporter, name, vm)


class TimedXenScheduler(XenScheduler):
    """One that ends turns by a timer."""

    system_wide: ClassVar[tuple[str, ...]] = ("timer_slop",)

    timer_slop: Duration = 50_000
    """credit, credit2, rtds: the shortest time for which Xen sets the hardware timer. One value
    holds for all pools."""


def _scheduler_of(pool: ResolvedPool) -> XenScheduler:
    if not isinstance(pool.scheduler, XenScheduler):
        raise InputError(pool.scheduler.not_provided("an export beside Xen's own pools"))
    return pool.scheduler


def _boot_options(system: System) -> Iterator[str]:
    hypervisor = system.scenario.hypervisor
    stated = {key: value for key, value in hypervisor if key in hypervisor.model_fields_set}
    yield f"sched={hypervisor.scheduler}"
    if system.vwfi == "native":
        yield "vwfi=native"
    if "timer_slop" in stated:
        yield f"timer_slop={stated['timer_slop']}"
    if "cap_period" in stated:
        yield f"credit2_cap_period_ms={stated['cap_period'] // MILLISECOND}"


def _create(pool: ResolvedPool) -> Iterator[str]:
    cores = write_cpu_set(pool.cores)
    yield f"xl cpupool-cpu-remove {FIRST_POOL} {cores}"
    literal = pool.name.replace("\\", "\\\\").replace('"', '\\"')
    keys = {"name": literal, "sched": pool.scheduler.name, "cpus": cores}
    yield "xl cpupool-create " + " ".join(quote(f'{k}="{v}"') for k, v in keys.items())
