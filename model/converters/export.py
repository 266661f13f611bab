"""A scenario's settings as lines for the real system, and what those cannot say. Nothing is run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from hyperlag.model.base.errors import InputError
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import ResolvedInterrupt, System, resolve
from hyperlag.model.scenario.warnings import hypervisor_mismatches
from hyperlag.model.schedulers.table import SCHEDULERS

_TOOLS_OF = {
    "xen": ("xl",),
    "kvm": ("chrt", "libvirt"),
    "jailhouse": ("jailhouse",),
    "bao": ("bao",),
}
_COMMENTS = {"libvirt": "<!-- {} -->", "jailhouse": "// {}", "bao": "// {}"}
_INSIDE_GUESTS = ("scheduler", "scheduler_settings", "tick", "tasks")
_CONTROL_NAMES = ("dom0", "domain-0", "domain0", "root")


@dataclass(frozen=True)
class ColourPlan:
    hypervisor: range
    shared: range
    """For the control domain and for every VM that is not coloured."""
    own: dict[str, range]

    def of(self, vm: str | None) -> range:
        return self.shared if vm is None else self.own.get(vm, self.shared)


def coloured_keys(scenario: Scenario) -> list[str]:
    keys = [f"vms.{name}.coloured" for name, vm in scenario.vms.items() if vm.coloured]
    return ["hypervisor.coloured"] * scenario.hypervisor.coloured + keys


def plan_colours(scenario: Scenario, count: int) -> ColourPlan | None:
    """Equal parts, after one colour for the hypervisor. None if the colours are too few."""
    names = [name for name, vm in scenario.vms.items() if vm.coloured]
    first = int(scenario.hypervisor.coloured)
    if not (size := (count - first) // (len(names) + 1)):
        return None
    end = count - size * len(names)
    own = {name: range(end + size * n, end + size * (n + 1)) for n, name in enumerate(names)}
    return ColourPlan(range(1), range(first, end), own)


@dataclass(frozen=True)
class Omission:
    keys: list[str]
    remedy: str


@dataclass(frozen=True)
class Export:
    tool: str
    lines: list[str]
    """They end with `not_exported`, as comments."""
    warnings: list[str]
    not_exported: list[Omission]


@dataclass
class Exporter:
    """What a scheduler writes its lines from, and where it notes what they cannot say."""

    system: System
    warnings: list[str] = field(default_factory=list)
    omitted: dict[str, list[str]] = field(default_factory=dict)
    """Keys, by their remedy."""
    colour_plan: ColourPlan | None = None

    def omit(self, key: str, remedy: str, warn: bool = False) -> None:
        """With `warn` where the real system would not start, or not be the one analysed."""
        self.omitted.setdefault(remedy, []).append(key)
        if warn:
            self.warnings.append(f"{key}: {remedy}")

    @property
    def control_vm(self) -> str | None:
        """The VM that starts the others: Xen's Domain-0, or Jailhouse's root cell."""
        return next((name for name in self.system.vms if name.casefold() in _CONTROL_NAMES), None)

    def cores_of(self, vm: str) -> set[int]:
        return {core for vcpu in self.system.vcpus[vm] for core in vcpu.cores}

    def devices(self) -> Iterator[tuple[str, ResolvedInterrupt]]:
        """Each with its table in the scenario."""
        for name, line in self.system.lines.items():
            table = "cameras" if name in self.system.scenario.cameras else "interrupts"
            yield f"{table}.{name}", line

    def omit_routing(self, key: str, line: ResolvedInterrupt) -> None:
        """Where the hypervisor sends a physical interrupt to the core of the vCPU that takes it."""
        device = line.given
        taker, index = (device.via, device.via_vcpu) if device.via else (line.vm, device.vcpu)
        if taker is None:
            self.omit(key, "it belongs to no VM, so nothing here sets its core")
            return
        self.omit(
            key, f"give the device to {taker}, and direct its interrupt at vCPU {index} there"
        )
        if device.via:
            self.omit(f"{key}.via", f"serve {line.vm} from a back end in {device.via}")
        if line.core is not None and (line.core,) != self.system.vcpus[taker][index].cores:
            remedy = "the interrupt follows its vCPU instead; remove the key, and analyse again"
            self.omit(f"{key}.core", remedy, warn=True)

    def colours(self, count: int) -> ColourPlan | None:
        """For a tool that writes them, and sees so many on a Zynq UltraScale+."""
        if coloured_keys(self.system.scenario):
            self.colour_plan = plan_colours(self.system.scenario, count)
        if self.colour_plan:
            self.warnings.append(
                f"the colours are equal parts of {count}; scale them to your cache, and give no "
                "VM a larger share of the memory than of the colours"
            )
        return self.colour_plan

    def rounded(self, key: str, exact: float, unit: str, up: bool = False) -> int:
        """Budgets round up and periods down, so that a guest never gets less."""
        whole, rest = divmod(exact, 1)
        whole = int(whole) + (up and rest > 0)
        if rest:
            self.omit(key, f"rounded to {whole} {unit}, the tool's resolution", warn=True)
        return whole

    def microseconds(self, key: str, nanoseconds: int, up: bool = False) -> int:
        return self.rounded(key, nanoseconds / 1000, "us", up)


def export(scenario: Scenario, tool: str | None = None) -> Export:
    """By default for the tool of the first pool's scheduler, or of the profile's hypervisor."""
    system = resolve(scenario)
    tool = _checked(system, tool)
    mismatches = hypervisor_mismatches(system.pools, system.vms, system.costs.profile)
    exporter = Exporter(system, list(mismatches))
    lines = list(system.pools[0].scheduler.export(exporter, tool))
    _omit_the_rest(exporter, tool)
    omissions = [Omission(keys, remedy) for remedy, keys in exporter.omitted.items()]
    lines += _closing_list(omissions, tool)
    return Export(tool, lines[1:] if lines[:1] == [""] else lines, exporter.warnings, omissions)


def _checked(system: System, tool: str | None) -> str:
    profile = system.costs.profile
    for pool in system.pools:
        where, scheduler = f"{system.scenario.where}: {pool.key}.scheduler", pool.scheduler
        if tool is None and not scheduler.export_tools:
            able = [name for name, each in SCHEDULERS.items() if each.export_tools]
            raise InputError(
                f"{where}: {scheduler.not_provided('an export')}; choose one of {', '.join(able)}"
            )
        if tool is None and profile.hypervisor and not scheduler.hypervisor:
            own = set(scheduler.export_tools).intersection(_TOOLS_OF.get(profile.hypervisor, ()))
            if not own:
                raise InputError(
                    f'{where}: profile "{profile.name}" is of {profile.hypervisor}, which has no '
                    f"settings for {scheduler.label}; name its own scheduler, or give --to"
                )
            tool = min(own)
        tool = tool or scheduler.export_tools[0]
        if tool not in scheduler.export_tools:
            able = [name for name, each in SCHEDULERS.items() if tool in each.export_tools]
            raise InputError(
                f"{where}: {tool} has no settings for {scheduler.name}; it sets "
                f"{', '.join(able) or 'no scheduler'}, so choose one of those, or another --to"
            )
    assert tool is not None
    return tool


def _omit_the_rest(exporter: Exporter, tool: str) -> None:
    """What no tool sets."""
    system = exporter.system
    scenario, profile = system.scenario, system.costs.profile
    if profile.hypervisor and tool not in _TOOLS_OF.get(profile.hypervisor, ()):
        remedy = f"its costs are those of {profile.hypervisor}; analyse again with one that fits"
        exporter.omit("platform.profile", remedy, warn=True)
    if exporter.colour_plan is None and (keys := coloured_keys(scenario)):
        remedy = "the results hold only once it has cache colours that nothing else has"
        for key in keys:
            exporter.omit(key, remedy, warn=True)
    deliveries = [(f"vms.{name}", vm.delivery) for name, vm in system.vms.items()]
    deliveries += [(key, line.given.delivery) for key, line in exporter.devices()]
    for key, delivery in deliveries:
        if delivery not in (None, "reinject"):
            remedy = f"make sure that your hardware and hypervisor give {delivery} delivery"
            exporter.omit(f"{key}.delivery", remedy)
    for key, line in exporter.devices():
        if line.given.via_priority is not None:
            exporter.omit(f"{key}.via_priority", "give the back end's thread this priority")
        if line.capture:
            exporter.omit(f"{key}.capture_core", "pin the capture's thread to this core")
    for name, vm in system.vms.items():
        for key in _INSIDE_GUESTS:
            if key in vm.model_fields_set and getattr(vm, key):
                exporter.omit(f"vms.{name}.{key}", "set inside the guest")


def _closing_list(omissions: Iterable[Omission], tool: str) -> list[str]:
    texts = [f"  {', '.join(each.keys)}: {each.remedy}" for each in omissions]
    if tool == "libvirt":  # XML allows no two hyphens in a comment
        texts = [text.replace("--", "- -").replace("--", "- -") for text in texts]
    texts = ["Not exported:", *(texts or ["  nothing"])]
    return ["", *map(_COMMENTS.get(tool, "# {}").format, texts)]
