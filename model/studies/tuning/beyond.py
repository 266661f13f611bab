"""What gives way first when the value is raised past the capacity."""

from collections import Counter
from dataclasses import dataclass, replace

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.verdicts import Verdict
from hyperlag.model.scenario.requirements import Kind
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import resolve
from hyperlag.model.studies.check import Check, check
from hyperlag.model.studies.grid import Settings
from hyperlag.model.studies.tuning.candidates import needs, pinned
from hyperlag.model.studies.tuning.climb import Climb, Fit
from hyperlag.model.studies.tuning.quantities import Value

_SECONDS = 10


@dataclass(frozen=True)
class LimitingFactor:
    """What gives way first at the next value, under the same settings."""

    value: Value
    verdict: Verdict
    """It can be met, where that rests on less margin or weaker evidence than was asked for."""
    subject: str | None
    """None where the host refuses the value, or the system fails as a whole."""
    kind: Kind | None
    reason: str


def beyond_capacity(
    climb: Climb, step: int, found: Fit, refuted: dict[int, Check]
) -> LimitingFactor:
    following = min(n for n in (*climb.fits, *refuted) if n > step)
    value, scenario = climb.quantity.value(following), climb.question.scenario
    ran_out = following in climb.fits and climb.fits[following].ran_out
    try:
        if following not in refuted:
            last = scenario.with_settings(climb.quantity.settings(step))
            larger = scenario.with_settings(climb.quantity.settings(following))
            settings = dict(found.settings or {})
            for name in larger.vms.keys() - last.vms.keys():
                settings |= _like_its_copies(name, last.with_settings(settings), larger, settings)
            larger, workers = larger.with_settings(settings), climb.question.workers
            refuted[following] = check(larger, seconds=_SECONDS, remedies=False, workers=workers)
    except InputError as error:
        reason = climb.fits[following].reason or str(error)
        return LimitingFactor(value, "inconclusive" if ran_out else "failed", None, None, reason)
    first = first_to_fail(value, refuted[following])
    if ran_out and first.verdict == "met":
        return replace(first, reason="it passes `check`, but the time ran out to seek its margin")
    return first


def _like_its_copies(name: str, tuned: Scenario, larger: Scenario, settings: Settings) -> Settings:
    """A further copy goes on the emptiest cores, with the settings of a copy that is there."""
    system, vm = resolve(tuned), larger.vms[name]
    loads, needed = Counter[int](), needs(system)
    for other, vcpus in system.vcpus.items():
        load = needed[other].load / len(vcpus) if other in needed else 1
        loads.update({core: load for vcpu in vcpus for core in vcpu.cores})
    stem = name.rstrip("0123456789")
    copies = [other for other in tuned.vms if other.rstrip("0123456789") == stem]
    cores = sorted(vm.cores or system.pool_of(copies[0]).cores, key=loads.__getitem__)[: vm.vcpus]
    model = max(copies, key=lambda other: system.vcpus[other][0].cores == (cores[0],))
    own = {
        path.replace(f"vms.{model}.", f"vms.{name}.", 1): value
        for path, value in settings.items()
        if path.startswith(f"vms.{model}.")
    }
    return own | (pinned(name, cores) if f"vms.{name}.cores" in own and not vm.pinning else {})


def first_to_fail(value: Value, checked: Check) -> LimitingFactor:
    """A failure, or else a requirement that has lost its bound, or else the least margin."""
    failed = [each for each in checked.requirements if each.verdict == "failed"]
    if checked.verdict == "failed" and not failed:
        return LimitingFactor(value, "failed", None, None, checked.reason)
    unbounded = [each for each in checked.analysis.requirements if each.verdict != "met"]
    first = min(failed or unbounded or checked.requirements, key=lambda each: each.margin or 0)
    reason = first.named_conclusion.reason
    if checked.verdict == "met" and unbounded:
        reason = f"{first.subject} has no bound within its limit, though no miss was found"
    elif checked.verdict == "met":
        reason = f"{first.subject} keeps {first.margin or 0:.1%} of its limit, below the margin"
    return LimitingFactor(value, checked.verdict, first.subject, first.kind, reason)
