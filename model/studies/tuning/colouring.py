"""The colourings that could shield the VMs with deadlines from their neighbours."""

from collections.abc import Iterable, Iterator

from hyperlag.model.scenario.system import System, resolve
from hyperlag.model.studies.grid import Settings

_ABLE = ("xen", "jailhouse", "bao")


def colourings(system: System, vms: Iterable[str]) -> Iterator[Settings]:
    """The guests; then the hypervisor too. Each only if it lessens some interference."""
    profile, scenario = system.costs.profile, system.scenario
    names = (profile.hypervisor, *(pool.scheduler.hypervisor for pool in system.pools))
    named = next(filter(None, names), None)
    if not system.neighbours.act or named not in _ABLE:
        return
    guests: Settings = {f"vms.{vm}.coloured": True for vm in vms}
    before = _losses(system)
    for settings in (guests, guests | {"hypervisor.coloured": True}):
        after = _losses(resolve(scenario.with_settings(settings), profile))
        if any(after.get(subject, (0, 0)) < loss for subject, loss in before.items()):
            before = after
            yield settings


def _losses(system: System) -> dict[str, tuple[float, float]]:
    return {each.subject: (each.worst, each.typical) for each in system.neighbours.exposures}
