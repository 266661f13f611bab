"""Xen's ARINC 653 scheduler: a repeating table of slots."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import BeforeValidator, Field

from hyperlag.model.base.description import Description, PositiveDuration
from hyperlag.model.base.errors import suggest
from hyperlag.model.base.units import format_duration, write_duration
from hyperlag.model.schedulers.base import (
    MILLISECOND,
    Candidate,
)
from hyperlag.model.schedulers.guarantees import (
    late_switch,
    slot_overhead,
)
from hyperlag.model.schedulers.xen import XenScheduler
from hyperlag.model.theory.demand import Arrivals, NoBound
from hyperlag.model.theory.supply import (
    Guarantee,
    SlotSupply,
)

if TYPE_CHECKING:
    from hyperlag.model.analysis.sharing import Sharing
    from hyperlag.model.converters.export import Exporter
    from hyperlag.model.machine.policies.base import Policy
    from hyperlag.model.scenario.guests import Vm
    from hyperlag.model.scenario.placement import ResolvedPool, ResolvedVcpu
    from hyperlag.model.scenario.system import System
    from hyperlag.model.studies.tuning.candidates import Planner


class Slot(Description):
    vm: str | None = None
    """Left out, the slot is idle."""
    vcpu: int = Field(default=0, ge=0)
    """Which of the VM's vCPUs runs."""
    length: PositiveDuration
    """How long the slot lasts."""


def _release(given: object) -> str:
    text = str(given).strip()
    if isinstance(given, float) and len(text.partition(".")[2]) < 2:
        raise ValueError('is ambiguous as a number; put it in quotes, like "4.20"')
    if not re.fullmatch(r"[0-9]{1,3}\.[0-9]{1,3}(\.[0-9]{1,3})?", text):
        raise ValueError('is not a release of Xen; write it like "4.18"')
    return text


class Arinc653Scheduler(XenScheduler):
    name = "arinc653"
    vm_keys = ("budget",)
    has_slots = one_vcpu_at_a_time = True
    unlisted_settings = "xl does not print the table of {pool}; write its slots"
    system_wide = ("xen_version",)

    xen_version: Annotated[str, BeforeValidator(_release)] = "4.17"
    """arinc653: Xen's release, like "4.18". Earlier ones cannot run more than one table."""
    major_frame: PositiveDuration | None = None
    """arinc653: the table's length; by default the sum of its slots."""
    slots: tuple[Slot, ...] = Field(default=(), max_length=64)
    """arinc653: the table; by default each vCPU in turn, for its budget or else 10 ms."""

    @property
    def frame(self) -> int:
        return self.major_frame or sum(slot.length for slot in self.slots)

    def completed(self, vcpus: Sequence[ResolvedVcpu], vms: Mapping[str, Vm]) -> Self:
        slots = self.slots or tuple(
            Slot.model_construct(vm=v.vm, vcpu=v.index, length=vms[v.vm].budget or 10 * MILLISECOND)
            for v in vcpus
        )
        return self.model_copy(update={"slots": slots})

    def problems(self, pool: ResolvedPool, vms: Mapping[str, Vm]) -> Iterator[str]:
        if sum(slot.length for slot in self.slots) > self.frame:
            yield f"{pool.key}.major_frame: is shorter than its slots; lengthen it"
        members = {(vcpu.vm, vcpu.index) for vcpu in pool.vcpus}
        for index, slot in enumerate(self.slots):
            if slot.vm is not None and (slot.vm, slot.vcpu) not in members:
                yield (
                    f'{pool.key}.slots.{index}: the pool has no vCPU {slot.vcpu} of "{slot.vm}"; '
                    + suggest(slot.vm, pool.vms)
                )
        for vm, index in sorted(members - {(slot.vm, slot.vcpu) for slot in self.slots}):
            yield f'{pool.key}.slots: vCPU {index} of "{vm}" would never run; give it a slot'

    def warnings(self, system: System, pool: ResolvedPool) -> Iterator[str]:
        if len(pool.cores) > 1 and len(pool.vcpus) > 1:
            yield (
                f"{pool.key}: an ARINC 653 table runs one vCPU at a time, however many cores it "
                "has; give each core a pool with a table of its own, which needs Xen 4.18"
            )

    def unknowns(self, system: System, pool: ResolvedPool) -> Iterator[str]:
        tables = [each for each in system.pools if isinstance(each.scheduler, Arinc653Scheduler)]
        release = tuple(map(int, self.xen_version.split(".")))
        if len(tables) > 1 and pool is tables[0] and release < (4, 18):
            yield (
                "before Xen 4.18, ARINC 653 pools share one position in their tables and upset "
                "each other's slots; use one pool, or a later Xen and set hypervisor.xen_version"
            )

    def host_policy(self, pool: ResolvedPool, vms: Mapping[str, Vm]) -> Policy:
        from hyperlag.model.machine.policies.arinc653 import Arinc653

        indices = {(vcpu.vm, vcpu.index): index for index, vcpu in enumerate(pool.vcpus)}
        slots = [(-1 if s.vm is None else indices[s.vm, s.vcpu], s.length) for s in self.slots]
        rest = self.frame - sum(length for _, length in slots)
        return Arinc653([*slots, (-1, rest)] if rest else slots)

    def timers(self, cores: int) -> Iterator[Arrivals]:
        if self.frame:
            yield Arrivals(self.frame, burst=(len(self.slots) + 1) * cores)

    def mean_timer_rates(
        self, pool: ResolvedPool, busy: float, contended: int
    ) -> tuple[float, float]:
        rate = len(self.slots) / self.frame if self.slots else 0
        return rate, rate * (len(pool.vcpus) > 1)

    def recurring(self, pool: ResolvedPool) -> Iterator[tuple[str, int, int]]:
        yield f"{pool.key}.slots", self.frame, len(self.slots)

    def cycle(self, pool: ResolvedPool) -> tuple[int, tuple[int, ...]]:
        return self.frame, (0, *accumulate(slot.length for slot in self.slots))

    def guarantee(self, sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
        overhead = slot_overhead(sharing, vcpu)
        slots, end = [], 0
        for slot in self.slots:
            start, end = end, end + slot.length
            if (slot.vm, slot.vcpu) == (vcpu.vm, vcpu.index) and start + overhead < end:
                slots.append((start + overhead, end))
        if not slots:
            raise NoBound("the switch at the start of its slot can take the whole slot")
        share = format_duration(sum(end - start for start, end in slots))
        model = f"time table: {share} in every {format_duration(self.frame)}"
        return Guarantee(model, SlotSupply(tuple(slots), self.frame), late_switch(overhead))

    def candidates(self, planner: Planner) -> Iterable[Candidate]:
        return planner.budgets_for_all()

    def period_of(self, vm: Vm) -> int:
        return self.frame

    def reserved_cores(self, name: str, vm: Vm) -> float:
        return sum(slot.length for slot in self.slots if slot.vm == name) / self.frame

    def budget_settings(
        self, pool: ResolvedPool, budgets: Mapping[str, int], periods: Mapping[str, int]
    ) -> dict[str, object]:
        slots = [
            {"vm": vcpu.vm, "length": write_duration(budgets[vcpu.vm])}
            | ({"vcpu": vcpu.index} if vcpu.index else {})
            for vcpu in pool.vcpus
        ]
        frame = write_duration(max(periods.values()))
        return {f"{pool.key}.major_frame": frame, f"{pool.key}.slots": slots}

    def xl_pool(self, exporter: Exporter, pool: ResolvedPool, name: str) -> Iterator[str]:
        if not self.slots:
            return
        remedy = "xl cannot set an ARINC 653 table, so it is given as a comment"
        exporter.omit(f"{pool.key}.slots", remedy, warn=True)
        exporter.omit(f"{pool.key}.major_frame", remedy)
        if "xen_version" in self.model_fields_set:
            exporter.omit(f"{pool.key}.xen_version", f"run Xen {self.xen_version}")
        frame = f"{self.frame} ns"
        yield f"# For xc_sched_arinc653_schedule_set on {name}, a major frame of {frame}:"
        for slot in self.slots:
            yield f"#   {slot.vm or 'idle'}, vCPU {slot.vcpu}: {slot.length} ns"
