"""One core for each vCPU: Xen's null scheduler, Jailhouse and Bao."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from hyperlag.model.base.errors import InputError
from hyperlag.model.schedulers import partitions
from hyperlag.model.schedulers.base import (
    Candidate,
)
from hyperlag.model.schedulers.xen import XenScheduler
from hyperlag.model.theory.demand import Arrivals
from hyperlag.model.theory.supply import (
    DEDICATED,
    Guarantee,
)

if TYPE_CHECKING:
    from hyperlag.model.analysis.sharing import Sharing
    from hyperlag.model.converters.export import Exporter
    from hyperlag.model.machine.policies.base import Policy
    from hyperlag.model.scenario.guests import Vm
    from hyperlag.model.scenario.placement import ResolvedVcpu
    from hyperlag.model.studies.tuning.candidates import Planner


class NullScheduler(XenScheduler):
    name = "null"
    hypervisor = None
    dedicated = True
    needs_hypervisor = False
    export_tools = ("xl", "jailhouse", "bao")

    def place(self, vcpus: list[ResolvedVcpu], where: str) -> list[ResolvedVcpu]:
        """Give each vCPU its own core, moving earlier ones aside where their affinity allows."""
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
                    f"{where}: vms.{vcpu.vm}: vCPU {vcpu.index} would never run, because the "
                    "null scheduler gives each vCPU a core of its own and none is left; add cores, "
                    "or choose another hypervisor.scheduler"
                )
            while (previous := came_from[core]) is not None:
                owner[core], core = owner[previous], previous
            owner[core] = index
        own = {index: core for core, index in owner.items()}
        return [replace(v, cores=(own[index],)) for index, v in enumerate(vcpus)]

    def policy(self) -> Policy:
        from hyperlag.model.machine.policies.null import Null

        return Null()

    def timers(self, cores: int) -> Iterable[Arrivals]:
        return ()

    def guarantee(self, sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
        return Guarantee("a whole core", DEDICATED)

    def candidates(self, planner: Planner) -> Iterable[Candidate]:
        return Candidate(), Candidate({"hypervisor.vwfi": "native"})

    def export(self, exporter: Exporter, tool: str) -> Iterable[str]:
        writers = {"jailhouse": partitions.jailhouse, "bao": partitions.bao}
        return writers[tool](exporter) if tool in writers else super().export(exporter, tool)

    def linux_class(self, vm: Vm) -> Literal["fifo"]:
        return "fifo"
