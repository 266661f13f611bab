"""Dividing the cache's colours among a scenario's VMs, for an export."""

from dataclasses import dataclass

from hyperlag.model.scenario.schema import Scenario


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
