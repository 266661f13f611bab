"""Where each vCPU may run, and the host scheduler's settings with their defaults filled in."""

from dataclasses import dataclass

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.scenario.guests import Vm
from hyperlag.model.scenario.host import Scheduling, Slot
from hyperlag.model.scenario.schema import Scenario

DEFAULT_POOL = "default"
_MILLISECOND = 1_000_000


@dataclass(frozen=True)
class ResolvedVcpu:
    vm: str
    index: int
    pool: str
    cores: tuple[int, ...]
    """Its affinity after shielding. Under `null`, the one core that it owns."""


@dataclass(frozen=True)
class ResolvedPool:
    name: str
    cores: tuple[int, ...]
    settings: Scheduling
    """Under `arinc653`, `slots` and `major_frame` are filled in."""
    vcpus: tuple[ResolvedVcpu, ...]
    """In the order of the file."""

    @property
    def key(self) -> str:
        """Its table in the file, for messages."""
        return "hypervisor" if self.name == DEFAULT_POOL else f"pools.{self.name}"


def with_host_defaults(vm: Vm, scheduler: str) -> Vm:
    """The VM with the real system's defaults for its reservation, weight and priority."""
    defaults: dict[str, int | None] = {}
    if scheduler == "rtds":
        defaults = {"budget": 4 * _MILLISECOND, "period": 10 * _MILLISECOND}
    elif scheduler in ("credit", "credit2"):
        defaults = {"weight": 256}
    elif scheduler == "fp":
        defaults = {"priority": 0}
    elif scheduler == "linux" and vm.scheduling_class in ("fifo", "rr"):
        defaults = {"priority": 80}  # above interrupt threads, which is why one asks for the class
    if scheduler in ("hellfire", "linux"):
        defaults["deadline"] = vm.period
    return vm.model_copy(update={k: v for k, v in defaults.items() if getattr(vm, k) is None})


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


def _own_cores(scenario: Scenario, vcpus: list[ResolvedVcpu]) -> list[ResolvedVcpu]:
    """Give each vCPU a core of its own, moving earlier ones aside where their affinity allows."""
    owner: dict[int, int] = {}
    for index, vcpu in enumerate(vcpus):
        came_from: dict[int, int | None] = dict.fromkeys(vcpu.cores)
        frontier = sorted(vcpu.cores, key=owner.__contains__)  # free cores first
        for core in frontier:
            if core not in owner:
                break
            for other in vcpus[owner[core]].cores:
                if other not in came_from:
                    came_from[other] = core
                    frontier.append(other)
        else:
            raise InputError(
                f"{scenario.where}: vms.{vcpu.vm}: vCPU {vcpu.index} would never run, because the "
                "null scheduler gives each vCPU a core of its own and none is left; add cores, or "
                "choose another hypervisor.scheduler"
            )
        while (previous := came_from[core]) is not None:
            owner[core], core = owner[previous], previous
        owner[core] = index
    own = {index: core for core, index in owner.items()}
    return [ResolvedVcpu(v.vm, v.index, v.pool, (own[index],)) for index, v in enumerate(vcpus)]


def _with_table(scenario: Scenario, settings: Scheduling, vcpus: list[ResolvedVcpu]) -> Scheduling:
    slots = settings.slots or tuple(
        Slot.model_construct(
            vm=vcpu.vm, vcpu=vcpu.index, length=scenario.vms[vcpu.vm].budget or 10 * _MILLISECOND
        )
        for vcpu in vcpus
    )
    frame = settings.major_frame or sum(slot.length for slot in slots)
    return settings.model_copy(update={"slots": slots, "major_frame": frame})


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
        settings: Scheduling = scenario.pools.get(name) or scenario.hypervisor
        vcpus = members[name]
        if settings.scheduler == "null":
            vcpus = _own_cores(scenario, vcpus)
        elif settings.scheduler == "arinc653":
            settings = _with_table(scenario, settings, vcpus)
        if cores:
            pools.append(ResolvedPool(name, cores, settings, tuple(vcpus)))
    return tuple(pools)
