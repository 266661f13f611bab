"""Where each vCPU may run, and the host scheduler's settings with their defaults filled in."""

from dataclasses import dataclass, replace

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.scenario.guests import Vm
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.schedulers.base import Scheduler

DEFAULT_POOL = "default"


@dataclass(frozen=True)
class ResolvedVcpu:
    vm: str
    index: int
    pool: str
    cores: tuple[int, ...]
    """Its affinity after shielding. Where cores are dedicated, the one that it owns."""


@dataclass(frozen=True)
class ResolvedPool:
    name: str
    cores: tuple[int, ...]
    scheduler: Scheduler
    vcpus: tuple[ResolvedVcpu, ...]
    """In the order of the file."""

    @property
    def key(self) -> str:
        """Its table in the file, for messages."""
        return _key(self.name)

    @property
    def vms(self) -> list[str]:
        return list(dict.fromkeys(vcpu.vm for vcpu in self.vcpus))

    @property
    def is_shared(self) -> bool:
        """Whether it has more vCPUs than they have cores."""
        return len(self.vcpus) > len({core for vcpu in self.vcpus for core in vcpu.cores})


def _key(pool: str) -> str:
    return "hypervisor" if pool == DEFAULT_POOL else f"pools.{pool}"


def with_host_defaults(vm: Vm, host: Scheduler, where: str) -> Vm:
    """The VM with the scheduler's defaults, and with the keys that only the scheduler declares."""
    scheduler = host.for_class(vm.scheduling_class)
    defaults = {k: v for k, v in scheduler.vm_defaults(vm).items() if getattr(vm, k) is None}
    own = vm.settings_for(host.vm_settings, where) if host.vm_settings.model_fields else ()
    return vm.model_copy(update=defaults | dict(own))


def check_core(scenario: Scenario, key: str, cores: tuple[int, ...]) -> None:
    count = scenario.platform.cores
    if cores and max(cores) >= count:
        raise InputError(
            f"{scenario.where}: {key}: there is no core {max(cores)}, as cores count from 0 to "
            f"{count - 1}; choose one of those, or raise platform.cores"
        )


def _pool_cores(scenario: Scenario) -> dict[str, tuple[int, ...]]:
    owners: dict[int, str] = {}
    for name, pool in scenario.pools.items():
        if name == DEFAULT_POOL:
            raise InputError(f"{scenario.where}: pools.{name}: that is [hypervisor]; rename it")
        check_core(scenario, f"pools.{name}.cores", pool.cores)
        for core in pool.cores:
            if owners.setdefault(core, name) != name:
                raise InputError(
                    f"{scenario.where}: pools.{name}.cores: core {core} is also in pool "
                    f'"{owners[core]}"; give it to one of them'
                )
    rest = tuple(core for core in range(scenario.platform.cores) if core not in owners)
    return {DEFAULT_POOL: rest} | {name: pool.cores for name, pool in scenario.pools.items()}


def _affinities(scenario: Scenario, name: str, cores: tuple[int, ...]) -> list[tuple[int, ...]]:
    vm = scenario.vms[name]
    key = f"vms.{name}.{'pinning' if vm.pinning else 'cores'}"
    if not cores:
        raise InputError(
            f'{scenario.where}: vms.{name}: every core is in a named pool; add pool = "NAME"'
        )
    # With no affinity given, shielding takes the last cores and leaves the host core 0.
    default = cores[-vm.vcpus :] if vm.shielded else cores
    affinities = list(vm.pinning or [vm.cores or default] * vm.vcpus)
    for affinity in set(affinities):
        check_core(scenario, key, affinity)
        if outside := set(affinity) - set(cores):
            raise InputError(
                f"{scenario.where}: {key}: core {min(outside)} is outside the VM's pool; "
                f'choose from {list(cores)}, or set "pool"'
            )
    return affinities


def _with_system_wide(scenario: Scenario, scheduler: Scheduler) -> Scheduler:
    tables = {DEFAULT_POOL: scenario.hypervisor, **scenario.pools}
    for key in scheduler.system_wide:
        stated = {getattr(t, key): _key(n) for n, t in tables.items() if key in t.model_fields_set}
        if len(stated) > 1:
            first, second, *_ = stated.values()
            raise InputError(
                f"{scenario.where}: {second}.{key}: differs from {first}.{key}, but one value "
                "holds for all pools; state it once, under [hypervisor]"
            )
        if stated:
            scheduler = scheduler.model_copy(update={key: next(iter(stated))})
    return scheduler


def place(scenario: Scenario) -> tuple[ResolvedPool, ...]:
    """Every pool that has cores, the default one first."""
    if sum(vm.vcpus for vm in scenario.vms.values()) > limits.VCPUS:
        raise InputError(f"{scenario.where}: vms: more than {limits.VCPUS} vCPUs; use fewer")
    pool_cores = _pool_cores(scenario)
    wanted: dict[str, list[tuple[int, ...]]] = {}
    for name, vm in scenario.vms.items():
        if (vm.pool or DEFAULT_POOL) not in pool_cores:
            remedy = suggest(str(vm.pool), scenario.pools)
            raise InputError(f'{scenario.where}: vms.{name}.pool: no pool "{vm.pool}"; {remedy}')
        wanted[name] = _affinities(scenario, name, pool_cores[vm.pool or DEFAULT_POOL])
    shields = {
        core: name
        for name, affinities in wanted.items()
        if scenario.vms[name].shielded
        for affinity in affinities
        for core in affinity
    }
    members: dict[str, list[ResolvedVcpu]] = {name: [] for name in pool_cores}
    for name, affinities in wanted.items():
        pool = scenario.vms[name].pool or DEFAULT_POOL
        for index, affinity in enumerate(affinities):
            cores = tuple(core for core in affinity if shields.get(core, name) == name)
            if not cores:
                raise InputError(
                    f'{scenario.where}: vms.{name}: the shield of "{shields[affinity[0]]}" leaves '
                    "it no core; add a core, or change the affinities"
                )
            members[pool].append(ResolvedVcpu(name, index, pool, cores))
    pools = []
    for name, cores in pool_cores.items():
        given = scenario.pools.get(name, scenario.hypervisor)
        scheduler = _with_system_wide(scenario, given.described(f"{scenario.where}: {_key(name)}"))
        own = [
            replace(v, cores=scheduler.reachable(v.cores, scenario.vms[v.vm].scheduling_class))
            for v in members[name]
        ]
        vcpus = tuple(scheduler.place(own, scenario.where))
        if cores:
            pools.append(ResolvedPool(name, cores, scheduler.completed(vcpus, scenario.vms), vcpus))
    return tuple(pools)
