"""A scenario's scheduling settings as lines for the real system. Nothing is run."""

from dataclasses import dataclass, field

from hyperlag.model.base.errors import InputError
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.schedulers.table import SCHEDULERS


@dataclass(frozen=True)
class Export:
    tool: str
    lines: list[str]
    warnings: list[str]


@dataclass
class Exporter:
    """What a scheduler writes its lines from, and where it notes what they cannot say."""

    system: System
    warnings: list[str] = field(default_factory=list)

    def microseconds(self, key: str, nanoseconds: int, up: bool = False) -> int:
        """Budgets round up and periods down, so that a guest never gets less."""
        whole, rest = divmod(nanoseconds, 1000)
        whole += up and rest > 0
        if rest:
            self.warnings.append(f"{key} is rounded to {whole} us, the tool's resolution")
        return whole


def export(scenario: Scenario, tool: str | None = None) -> Export:
    """By default for the first pool's own tool: `xl` for Xen's schedulers, `chrt` for Linux."""
    exporter = Exporter(resolve(scenario))
    pools = exporter.system.pools
    for pool in pools:
        where, scheduler = f"{scenario.where}: {pool.key}.scheduler", pool.scheduler
        if tool is None and not scheduler.export_tools:
            able = [name for name, each in SCHEDULERS.items() if each.export_tools]
            raise InputError(
                f"{where}: {scheduler.not_provided('an export')}; choose one of {', '.join(able)}"
            )
        tool = tool or scheduler.export_tools[0]
        if tool not in scheduler.export_tools:
            able = [name for name, each in SCHEDULERS.items() if tool in each.export_tools]
            raise InputError(
                f"{where}: {tool} has no settings for {scheduler.name}; it sets "
                f"{', '.join(able) or 'no scheduler'}, so choose one of those, or another --to"
            )
    assert tool is not None
    lines = list(pools[0].scheduler.export(exporter, tool))
    return Export(tool, lines[1:] if lines[:1] == [""] else lines, exporter.warnings)
