"""What Xen's schedulers share: the timer's slop, and the export as xl commands."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from shlex import quote
from typing import TYPE_CHECKING, ClassVar

from hyperlag.model.base.cpusets import write_cpu_set
from hyperlag.model.base.description import Duration
from hyperlag.model.base.errors import InputError
from hyperlag.model.schedulers.base import Scheduler

if TYPE_CHECKING:
    from hyperlag.model.converters.export import Exporter
    from hyperlag.model.scenario.guests import Vm
    from hyperlag.model.scenario.placement import ResolvedPool


FIRST_POOL = "Pool-0"
DOM0 = "Domain-0"
_COLOURS = 16
"""Of a 1 MiB cache with 16 ways and 4 KiB pages, as on a Zynq UltraScale+."""


class XenScheduler(Scheduler):
    vm_keys: ClassVar[tuple[str, ...]] = ()
    hypervisor: ClassVar[str | None] = "xen"
    export_tools: ClassVar[tuple[str, ...]] = ("xl",)
    needs_hypervisor = True

    def boot_options(self) -> Iterable[str]:
        """Its system-wide settings, for Xen's command line."""
        return ()

    def xl_pool(self, exporter: Exporter, pool: ResolvedPool, name: str) -> Iterable[str]:
        """The commands that set the pool which Xen knows by `name`."""
        return ()

    def xl_domain(self, exporter: Exporter, name: str, vm: Vm, domain: str) -> Iterable[str]:
        """The commands that set a VM; `domain` is its name as xl's argument."""
        return ()

    def xl_bystander(self) -> Iterable[str]:
        """The commands that keep a Domain-0 on a spare core from upsetting its pool."""
        return ()

    def export(self, exporter: Exporter, tool: str) -> Iterable[str]:
        return _XlScript(exporter).lines()


class TimedXenScheduler(XenScheduler):
    """One that ends turns by a timer."""

    system_wide: ClassVar[tuple[str, ...]] = ("timer_slop",)

    timer_slop: Duration = 50_000
    """credit, credit2, rtds: the shortest time for which Xen sets the hardware timer. One value
    holds for all pools."""

    def boot_options(self) -> Iterator[str]:
        if "timer_slop" in self.model_fields_set:
            yield f"timer_slop={self.timer_slop}"


def _scheduler_of(pool: ResolvedPool) -> XenScheduler:
    if not isinstance(pool.scheduler, XenScheduler):
        raise InputError(pool.scheduler.not_provided("an export beside Xen's own pools"))
    return pool.scheduler


def _spare_cores(pool: ResolvedPool) -> list[int]:
    if pool.scheduler.one_vcpu_at_a_time and pool.vcpus:
        return []
    return sorted(set(pool.cores).difference(*(vcpu.cores for vcpu in pool.vcpus)))


class _XlScript:
    """Domain-0 cannot leave the pool that Xen boots with, so its pool becomes Pool-0."""

    def __init__(self, exporter: Exporter) -> None:
        self.exporter, self.system, self.dom0 = exporter, exporter.system, exporter.control_vm
        self.colours = exporter.colours(_COLOURS)
        if self.dom0 is None:
            pools = self.system.pools
            self.first = next((pool for pool in pools if _spare_cores(pool)), pools[0])
            self.dom0_cores = [tuple(_spare_cores(self.first)[:1]) or self.first.cores]
        else:
            self.first = self.system.pool_of(self.dom0)
            self.dom0_cores = [vcpu.cores for vcpu in self.system.vcpus[self.dom0]]

    def lines(self) -> Iterator[str]:
        yield from self._boot()
        yield from ("", "# Before any guest starts:")
        # From the last, as under null a vCPU stops while another holds the core that it moves to.
        for index, cores in reversed(list(enumerate(self.dom0_cores))):
            yield f"xl vcpu-pin {DOM0} {index} {write_cpu_set(cores)}"
        for pool in self.system.pools:
            yield from () if pool is self.first else self._create(pool)
            yield from _scheduler_of(pool).xl_pool(self.exporter, pool, self._name_of(pool))
        yield from self._unstated_dom0() if self.dom0 is None else self._settings(self.dom0)
        for name in self.system.vms:
            yield from () if name == self.dom0 else self._guest(name)
        for key, line in self.exporter.devices():
            self.exporter.omit_routing(key, line)

    def _name_of(self, pool: ResolvedPool) -> str:
        if pool is self.first:
            return FIRST_POOL
        return f"{pool.name}-1" if pool.name == FIRST_POOL else pool.name

    def _boot(self) -> Iterator[str]:
        system = self.system
        options = [f"sched={self.first.scheduler.name}"]
        if system.vwfi == "native" or system.scenario.hypervisor.vwfi:
            options.append(f"vwfi={system.vwfi}")
        options += (
            option for pool in system.pools for option in _scheduler_of(pool).boot_options()
        )
        options.append(f"dom0_max_vcpus={len(self.dom0_cores)}")
        if all(cores == (index,) for index, cores in enumerate(self.dom0_cores)):
            options.append("dom0_vcpus_pin")
        yield f"# On Xen's command line: {' '.join(dict.fromkeys(options))}"
        if self.colours:
            yield (
                "# And, from Xen 4.20 on arm64 with CONFIG_LLC_COLORING: llc-coloring=on "
                f"xen-llc-colors={write_cpu_set(self.colours.hypervisor)} "
                f"dom0-llc-colors={write_cpu_set(self.colours.of(self.dom0))}"
            )
        yield f"# The host's cores: {write_cpu_set(range(system.scenario.platform.cores))}"

    def _create(self, pool: ResolvedPool) -> Iterator[str]:
        cores = write_cpu_set(pool.cores)
        yield f"xl cpupool-cpu-remove {FIRST_POOL} {cores}"
        keys = {"name": self._name_of(pool), "sched": pool.scheduler.name, "cpus": cores}
        words = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in keys.items())
        yield f"xl cpupool-create {' '.join(map(quote, words))}"

    def _unstated_dom0(self) -> Iterator[str]:
        scheduler, key = _scheduler_of(self.first), f"vms.{DOM0}"
        if spare := _spare_cores(self.first):
            self.exporter.omit(key, f"it gets core {spare[0]}, and its load was not analysed")
            yield from scheduler.xl_bystander()
            return
        if scheduler.dedicated:
            outcome = "a guest will never run"
        elif scheduler.has_slots:
            outcome = "it stops once the table is set"
        else:
            outcome = "it takes time from the guests"
        remedy = 'add a core or a VM named "dom0", or boot the guests without one (dom0less)'
        self.exporter.omit(key, f"it has no core to itself, so {outcome}; {remedy}", warn=True)

    def _settings(self, name: str) -> Iterable[str]:
        scheduler = _scheduler_of(self.system.pool_of(name))
        domain = DOM0 if name == self.dom0 else quote(name)
        return scheduler.xl_domain(self.exporter, name, self.system.vms[name], domain)

    def _guest(self, name: str) -> Iterator[str]:
        pool, vcpus = self.system.pool_of(name), self.system.vcpus[name]
        affinities = [write_cpu_set(vcpu.cores) for vcpu in vcpus]
        keys: dict[str, object] = {"vcpus": len(vcpus)}
        # Until it is moved and pinned, it would wait for a core, or take another guest's.
        if self.first.scheduler.dedicated or pool.scheduler.dedicated:
            keys |= {} if pool is self.first else {"pool": self._name_of(pool)}
            keys["cpus"] = affinities
        if self.colours:  # a domain that names no colours gets them all
            keys["llc_colors"] = [write_cpu_set(self.colours.of(name))]
        yield ""
        for key, value in keys.items():
            yield f"# {name}: {key} = {json.dumps(value, ensure_ascii=False)} in its configuration"
        if pool is not self.first and "pool" not in keys:
            yield f"xl cpupool-migrate {quote(name)} {quote(self._name_of(pool))}"
        for index, cores in enumerate(affinities):
            yield f"xl vcpu-pin {quote(name)} {index} {cores}"
        yield from self._settings(name)
