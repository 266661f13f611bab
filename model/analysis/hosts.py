"""From a vCPU's host scheduler to its guarantee, or to an estimate where it gives none."""

from hyperlag.model.analysis.sharing import Sharing
from hyperlag.model.scenario.placement import ResolvedVcpu
from hyperlag.model.theory.demand import NoBound, attempt, need
from hyperlag.model.theory.supply import Guarantee, Periodic

MOST_VCPUS = 256
"""That can meet on a core. The work is quadratic in them."""


def guarantee(sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
    scheduler, premise = sharing.layout.scheduler(vcpu), sharing.workload.premise
    if len(sharing.layout.vcpus_on(vcpu.cores)) > MOST_VCPUS:
        raise NoBound(f"more than {MOST_VCPUS} vCPUs share its cores")
    sharing.check_guest(vcpu)
    found = attempt(scheduler.guarantee, sharing, vcpu)
    budgeted = scheduler.has_budget(sharing.system.vms[vcpu.vm])
    short = isinstance(found, NoBound) or found.shortfall
    if budgeted and (premise.supply == "periodic" or (premise.estimate and short)):
        budget, period = sharing.reservation(vcpu)
        supply = Periodic(budget, period, period)
        shortfall = str(found) if isinstance(found, NoBound) else found.shortfall
        return Guarantee(supply.describe(), supply, (), shortfall)
    return need(found)
