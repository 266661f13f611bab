"""Analysing a scenario from start to end."""

from dataclasses import replace
from typing import get_args

from hyperlag.model.analysis import sizing as sizes
from hyperlag.model.analysis.assumptions import STALL_RISK, Assumptions, SupplyModel
from hyperlag.model.analysis.findings import AnalysisBuilder
from hyperlag.model.analysis.means import Means
from hyperlag.model.analysis.probability import CUT_OFF, miss_probability
from hyperlag.model.analysis.results import Analysis, ChainBound, TaskBound, VmSupply
from hyperlag.model.analysis.solver import solve
from hyperlag.model.analysis.topology import Topology
from hyperlag.model.analysis.verdicts import overloads
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.verdicts import Conclusion, worst
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.guests import Vm
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import System, resolve

_MOST_PLACEMENTS = 64
_INDEPENDENCE = (
    "Miss probabilities take the costs of jobs as independent, overheads at their maxima, and an "
    f"unbounded cost as ending where it is exceeded with probability {CUT_OFF:g}."
)


def analyze(
    scenario: Scenario,
    profile: Profile | None = None,
    *,
    supply: SupplyModel = "scheduler",
    stall_risk: float = STALL_RISK,
    probabilities: bool = False,
    sensitivity: bool = False,
    sizing: bool = False,
    estimates: bool = True,
) -> Analysis:
    """Bound every task, interrupt and chain, whatever the offsets.

    `profile` stands in for the one that the scenario names. `supply="periodic"` takes each budget
    as a periodic resource, whoever shares the core; "workload" is the tightest, and relies on every
    guest keeping to its stated tasks. `stall_risk` is the probability with which stalls
    may exceed what the bounds allow for. The last three add slower results: miss
    probabilities; whether `schedulable` survives the ranges of assumed costs; budgets and slack.
    Without `estimates`, a missing bound comes with its reason alone, which is quicker.
    """
    if supply not in get_args(SupplyModel):
        raise InputError(f'unknown supply "{supply}"; {suggest(supply, get_args(SupplyModel))}')
    if not 1e-30 <= stall_risk <= 0.1:
        raise InputError(f"the stall risk {stall_risk:g} is out of range; use 1e-30 to 0.1")
    system = resolve(scenario, profile)
    layout, premise = Topology(system), Assumptions(supply, stall_risk)
    findings, means = AnalysisBuilder(layout, premise, estimates), Means(layout)
    tasks = {name: findings.task(name) for name in system.tasks}
    vms = {name: findings.vm(name) for name in system.vms}
    interrupts = {name: findings.interrupt(name) for name in system.lines}
    estimated = any(task.estimate_ns for task in tasks.values())
    estimated |= any(line.estimate_ns for line in interrupts.values())
    premises = findings.premises(estimated)
    if probabilities:
        tasks = {name: _with_probability(findings, name, task) for name, task in tasks.items()}
        methods = {task.miss_probability.method for task in tasks.values() if task.miss_probability}
        premises += [_INDEPENDENCE] if methods - {None, "response bound"} else []
    if sensitivity:
        tasks = _with_sensitivity(findings, tasks)
    if sizing:
        vms = {name: _with_sizes(system, name, vm, premise) for name, vm in vms.items()}
        for name, task in tasks.items():
            tasks[name] = replace(task, cost_slack_ns=sizes.slack_for(system, name, premise))
    chains = {name: findings.chain(name) for name in scenario.chains}
    conclusion = _conclude(system, findings, tasks, chains)
    return Analysis(
        verdict=conclusion.verdict,
        reason=conclusion.reason,
        profile=system.costs.profile.name,
        tasks=tasks,
        interrupts=interrupts,
        chains=chains,
        vms=vms,
        cameras={
            name: means.camera(name, findings.likely_share(camera.vm))
            for name, camera in scenario.cameras.items()
        },
        overhead=means.overhead(),
        premises=tuple(premises),
        assumed_costs=tuple(cost.name for cost in findings.costs if cost.basis == "assumed"),
        warnings=system.warnings,
    )


def _conclude(
    system: System,
    findings: AnalysisBuilder,
    tasks: dict[str, TaskBound],
    chains: dict[str, ChainBound],
) -> Conclusion:
    subjects: dict[str, TaskBound | ChainBound] = {f"chains.{n}": c for n, c in chains.items()}
    # Of equal verdicts the first is reported, so put a bound beyond its deadline first.
    ranked = sorted((subjects | tasks).items(), key=lambda item: (item[1].schedulable, item[0]))
    conclusions = [
        Conclusion(found.verdict, f"{name}: {found.verdict_reason}")
        for name, found in ranked
        if found.verdict
    ]
    conclusion = worst(conclusions)
    if conclusion.verdict != "met":
        return worst([conclusion, *overloads(system)])
    if risk := _placement_risk(system, findings.premise.with_margins()):
        return Conclusion("inconclusive", f'{risk}; set "cores" on the VMs')
    return Conclusion("met", findings.verdicts.grounds())


def _placement_risk(system: System, premise: Assumptions) -> str | None:
    """Where cores differ and the file's order hands them out, try each VM in each place."""
    vms = list(system.scenario.vms.items())

    def placed(order: list[tuple[str, Vm]]) -> System:
        try:
            scenario = system.scenario.model_copy(update={"vms": dict(order)})
            return resolve(scenario, system.costs.profile)
        except InputError:  # the host could not place them in this order
            return system

    stalls = any(stall.cores for stall in system.costs.stalls)
    differ = stalls or any(line.core is not None for line in system.lines.values())
    if not differ or placed(vms[::-1]).vcpus == system.vcpus:
        return None
    if len(vms) > _MOST_PLACEMENTS:
        return "the cores differ, and too many VMs could be given any of them"
    for first in range(1, len(vms)):
        if unmet := solve(Topology(placed(vms[first:] + vms[:first])), premise).unmet():
            return f"{min(unmet)}: it holds on only some of the cores that its VM may be given"
    return None


def _with_probability(findings: AnalysisBuilder, name: str, found: TaskBound) -> TaskBound:
    task, risk = findings.system.tasks[name], findings.risk
    probability = miss_probability(task, findings.calm, findings.stalled, risk)
    return replace(found, miss_probability=probability)


def _with_sensitivity(
    findings: AnalysisBuilder, tasks: dict[str, TaskBound]
) -> dict[str, TaskBound]:
    # Higher costs can only overturn a yes, and lower ones a no.
    dearest = cheapest = findings.verdicts.dearest
    if findings.verdicts.assumed and not all(task.schedulable for task in tasks.values()):
        cheapest = solve(findings.layout, replace(findings.premise, assumed_at="low"))
    return {
        name: replace(
            task,
            survives_assumed_costs=dearest.meets(name)
            if task.schedulable
            else not cheapest.meets(name),
        )
        for name, task in tasks.items()
    }


def _with_sizes(system: System, name: str, found: VmSupply, premise: Assumptions) -> VmSupply:
    timed = any(task.deadline for task in system.tasks.values() if task.vm == name)
    if not (timed and sizes.takes_budget(system, name)):
        return found
    period = system.vms[name].period
    least = sizes.budget_for(system, name, period, premise, sizes.RESOLUTION) if period else None
    return replace(found, least_budget_ns=least, cheapest=sizes.period_for(system, name, premise))
