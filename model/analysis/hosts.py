"""From a vCPU's host scheduler to its guarantee, or to an estimate where it gives none."""

from dataclasses import replace
from fractions import Fraction

from hyperlag.model.analysis import linux, servers, slots
from hyperlag.model.analysis.means import CREDIT2_ROUND, FAIR_SLICE
from hyperlag.model.analysis.sharing import Guarantee, Sharing
from hyperlag.model.scenario.placement import ResolvedVcpu
from hyperlag.model.theory.demand import NoBound, attempt, need
from hyperlag.model.theory.supply import DEDICATED, Periodic

MOST_VCPUS = 256
"""That can meet on a core. The work is quadratic in them."""
_RULES = {
    "null": lambda sharing, vcpu: Guarantee("a whole core", DEDICATED),
    "fp": servers.fixed_priority,
    "edf": servers.earliest_deadline,
    "rtds": servers.rtds,
    "arinc653": slots.time_table,
    "hellfire": slots.hellfire,
    "fifo": linux.real_time,
    "rr": linux.real_time,
    "deadline": linux.deadline,
}


def has_budget(sharing: Sharing, vcpu: ResolvedVcpu) -> bool:
    real_time = sharing.layout.rule(vcpu) == "hellfire" and sharing.system.vms[vcpu.vm].budget
    return bool(real_time) or sharing.layout.is_server(vcpu)


def guarantee(sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
    rule, premise = sharing.layout.rule(vcpu), sharing.workload.premise
    if len(sharing.layout.vcpus_on(vcpu.cores)) > MOST_VCPUS:
        raise NoBound(f"more than {MOST_VCPUS} vCPUs share its cores")
    if rule not in _RULES:
        if premise.estimate:
            return _fair_share(sharing, vcpu)
        name = "Linux's fair class" if rule == "fair" else f"the {rule} scheduler"
        raise NoBound(f"{name} shares time by weight and guarantees none of it")
    found = attempt(_RULES[rule], sharing, vcpu)
    short = isinstance(found, NoBound) or found.shortfall
    if has_budget(sharing, vcpu) and (premise.supply == "periodic" or (premise.estimate and short)):
        budget, period = sharing.reservation(vcpu)
        supply = Periodic(budget, period, period)
        shortfall = str(found) if isinstance(found, NoBound) else found.shortfall
        return Guarantee(servers.describe(supply), supply, (), shortfall)
    return need(found)


def _fair_share(sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
    """One turn in each round, as if every neighbour were busy. Nothing enforces this."""
    layout, vms = sharing.layout, sharing.system.vms
    vm, settings, rule = vms[vcpu.vm], layout.pool_of(vcpu).settings, layout.rule(vcpu)
    peers = [other for other in layout.vcpus_on(vcpu.cores) if layout.rule(other) == rule]
    weights = {
        peer: vms[peer.vm].weight or round(1024 / 1.25 ** vms[peer.vm].nice) for peer in peers
    }
    share = min(Fraction(len(vcpu.cores) * weights[vcpu], sum(weights.values())), Fraction(1))
    turn = {"credit": settings.timeslice, "credit2": CREDIT2_ROUND}.get(rule, FAIR_SLICE)
    period = turn * max(2, len(peers) // len(vcpu.cores))
    cap = Fraction(vm.cpus or 0) if rule == "fair" else Fraction(vm.cap, 100)
    if cap and cap / vm.vcpus < share:
        share = cap / vm.vcpus
        period = max(period, vm.quota_period if rule == "fair" else 0)
    budget = max(1, round(share * period))
    urgent = [other for other in sharing.preemptors(vcpu) if other not in weights]
    found = Guarantee("a share by weight", DEDICATED, sharing.crowd(vcpu, urgent, len(vcpu.cores)))
    return found if share == 1 else replace(found, supply=Periodic(budget, period, budget))
