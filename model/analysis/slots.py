"""What a vCPU is guaranteed by a time table (ARINC 653) or by Hellfire's quanta."""

from hyperlag.model.analysis.servers import describe
from hyperlag.model.analysis.sharing import Guarantee, Sharing
from hyperlag.model.base.units import format_duration
from hyperlag.model.scenario.placement import ResolvedVcpu
from hyperlag.model.theory.demand import ONCE, Arrivals, Load, NoBound
from hyperlag.model.theory.response import Contest, Peer, response_bound
from hyperlag.model.theory.supply import DEDICATED, Leftover, Nested, Periodic, SlotSupply, Supply


def _slot_overhead(sharing: Sharing, vcpu: ResolvedVcpu) -> int:
    """A slot begins with the switch, behind whatever stage the last one left half done."""
    dispatch = sharing.host.dispatch(frozenset(vcpu.cores))
    if sharing.layout.neighbours(vcpu):
        return 2 * dispatch
    reloads = sharing.layout.rule(vcpu) == "hellfire"
    return dispatch + reloads * sharing.workload.price("vcpu_switch")


def _late_switch(overhead: int) -> tuple[Load, ...]:
    """A vCPU that wakes inside its slot pays for the switch only then."""
    return (Load("switches", ONCE, overhead),) if overhead else ()


def time_table(sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
    settings = sharing.layout.pool_of(vcpu).settings
    overhead = _slot_overhead(sharing, vcpu)
    slots, end = [], 0
    for slot in settings.slots:
        start, end = end, end + slot.length
        if (slot.vm, slot.vcpu) == (vcpu.vm, vcpu.index) and start + overhead < end:
            slots.append((start + overhead, end))
    if not slots or not settings.major_frame:
        raise NoBound("the switch at the start of its slot can take the whole slot")
    share = format_duration(sum(end - start for start, end in slots))
    model = f"time table: {share} in every {format_duration(settings.major_frame)}"
    return Guarantee(model, SlotSupply(tuple(slots), settings.major_frame), _late_switch(overhead))


def hellfire(sharing: Sharing, vcpu: ResolvedVcpu) -> Guarantee:
    layout, vms = sharing.layout, sharing.system.vms
    settings, vm = layout.pool_of(vcpu).settings, vms[vcpu.vm]
    quantum, others = settings.quantum, layout.neighbours(vcpu)
    if settings.fast_delivery and vm.preemptible:
        for other in others:
            kinds = {source.kind for source in layout.sources_of(other)}
            if not vms[other.vm].budget and kinds & {"device", "message"}:
                raise NoBound(
                    f'with fast delivery an interrupt for "{other.vm}" can take any of its quanta; '
                    "set preemptible = false"
                )
    overhead = _slot_overhead(sharing, vcpu)
    if overhead >= quantum:
        raise NoBound("the switch at the start of its quantum can take the whole quantum")
    real_time = [other for other in others if vms[other.vm].budget]
    if vm.budget:
        quanta, model = _real_time(sharing, vcpu, real_time)
    else:
        turns = len(others) - len(real_time) + 1
        left = Leftover(DEDICATED, tuple(_quanta(sharing, other) for other in real_time))
        if left.rate == 1 and turns == 1:
            quanta, model = DEDICATED, "every quantum"
        else:
            quanta = Nested(Periodic(quantum, turns * quantum, quantum), left)
            model = f"round robin: one in {turns} of the quanta that real-time vCPUs leave"
    if overhead:
        quanta = Nested(Periodic(quantum - overhead, quantum, quantum - overhead), quanta)
    return Guarantee(model, quanta, _late_switch(overhead))


def _quanta(sharing: Sharing, vcpu: ResolvedVcpu) -> Load:
    """A real-time vCPU is given its quanta whether it has work or not."""
    budget, period = sharing.reservation(vcpu)
    return Load("other_vms", Arrivals(period), budget)


def _real_time(
    sharing: Sharing, vcpu: ResolvedVcpu, others: list[ResolvedVcpu]
) -> tuple[Supply, str]:
    vms = sharing.system.vms
    peers = [
        Peer(_quanta(sharing, other), (vms[vcpu.vm].deadline or 0) - (vms[other.vm].deadline or 0))
        for other in others
    ]
    within = response_bound(Contest(_quanta(sharing, vcpu), DEDICATED, (), tuple(peers))).total
    supply = Periodic(*sharing.reservation(vcpu), within)
    if within > supply.period:
        raise NoBound("the other real-time vCPUs can take its quanta")
    return supply, describe(supply)
