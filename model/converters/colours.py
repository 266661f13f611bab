"""Dividing the cache's colours among a scenario's VMs, for an export."""

from dataclasses import dataclass

from hyperlag.model.scenario.schema import Scenario

COLOURS = 16
"""Of a 1 MiB cache with 16 ways and 4 KiB pages, as on a Zynq UltraScale+."""


@dataclass(frozen=True)
class ColourPlan:
    hypervisor: range
    shared: range
    """For the control domain and for every VM that is not coloured."""
    own: dict[str, range]


def coloured_keys(scenario: Scenario) -> list[str]:
    keys = [f"vms.{name}.coloured" for name, vm in scenario.vms.items() if vm.coloured]
    return ["hypervisor.coloured"] * scenario.hypervisor.coloured + keys


def plan_colours(scenario: Scenario) -> ColourPlan | None:
    """Equal parts, after one colour for the hypervisor. None if the colours are too few."""
    names = [name for name, vm in scenario.vms.items() if vm.coloured]
    first = int(scenario.hypervisor.coloured)
    if not (size := (COLOURS - first) // (len(names) + 1)):
        return None
    end = COLOURS - size * len(names)
    own = {name: range(end + size * n, end + size * (n + 1)) for n, name in enumerate(names)}
    return ColourPlan(range(1), range(first, end), own)
