"""A scenario's scheduling settings as lines for the real system. Nothing is run."""

from dataclasses import dataclass, field

from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.colours import COLOURS, ColourPlan, coloured_keys, plan_colours
from hyperlag.model.platform.profile import PARTITIONING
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
    has_colours: bool = False
    """Whether the lines hold the scenario's colouring."""

    def colours(self) -> ColourPlan | None:
        """For a tool that can write them; None if there are none that it should write."""
        scenario = self.system.scenario
        if not coloured_keys(scenario) or self.system.costs.profile.hypervisor in PARTITIONING:
            return None
        if (plan := plan_colours(scenario)) is not None:
            self.has_colours = True
            self.warnings.append(
                f"the colours are equal parts of {COLOURS}; scale them to your cache, and give no "
                "VM a larger share of the memory than of the colours"
            )
        return plan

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
    if (keys := coloured_keys(scenario)) and not exporter.has_colours:
        exporter.warnings.append(
            f"not exported: {', '.join(keys)}; the results hold only once you give each of these "
            "cache colours that nothing else has, in the hypervisor's own configuration"
        )
    return Export(tool, lines[1:] if lines[:1] == [""] else lines, exporter.warnings)
