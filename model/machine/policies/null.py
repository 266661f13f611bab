"""One core for each vCPU: Xen's null scheduler, Jailhouse and Bao."""

from mypy_extensions import i64

from hyperlag.model.machine.policies.base import Policy, Processor, Unit


class Null(Policy):
    """Each unit's affinity is the one processor that it owns."""

    def start(self) -> None:
        self.needs_plan = self.keeps_accounts = False

    def wake(self, unit: Unit, now: i64) -> None:
        unit.last.planned = unit
        self.tickle(unit.last)

    def choose(self, processor: Processor, now: i64) -> Unit | None:
        unit = processor.planned
        return unit if unit is not None and unit.runnable else None
