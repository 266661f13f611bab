"""Which measurement would improve a profile most, the most useful first."""

from collections.abc import Iterator, Sequence

from hyperlag.calibration.fitting import paths
from hyperlag.calibration.fitting.evidence import Measurement
from hyperlag.model.platform.profile import Profile

_ENOUGH_FOR_A_TAIL = 10_000
_FOR_COSTS = {
    "host_isr": "Measure the timer wake-up latency (cyclictest -h, or the timer_wakeup probe): "
    "the whole interrupt path is assumed.",
    "after_exit": "Measure the wake-up beside a busy task (vcpu_state running): busy and idle "
    "cores wake at different speeds, and the busy path is assumed.",
    "host_scheduling": "Measure the wake-up of a halted vCPU (vcpu_state halted): its scheduling "
    "stage is assumed.",
    "guest_wakeup": "Measure from the timer to the task, as cyclictest does: the guest's own "
    "handler and wake-up are assumed.",
    "task_switch": "Measure a task switch (the task_switch probe), if a VM runs several tasks.",
    "vcpu_switch": "Measure a wake-up beside another busy vCPU, if VMs are to share a core.",
}


def advise(measurements: Sequence[Measurement], profile: Profile) -> list[str]:
    missing = [name for name in _FOR_COSTS if profile.costs[name].basis == "assumed"]
    if "host_isr" in missing:
        missing = ["host_isr"]
    irrelevant = {"after_exit", "vcpu_switch"} if profile.kind != "vm" else set()
    irrelevant |= {"host_scheduling", "vcpu_switch"} if profile.vwfi == "native" else set()
    for_costs = [_FOR_COSTS[name] for name in missing if name not in irrelevant]
    return [*_on_samples(measurements), *for_costs, *_on_coverage(measurements, profile)]


def _on_samples(measurements: Sequence[Measurement]) -> Iterator[str]:
    timed = [m for m in measurements if m.quantity in (*paths.END_TO_END, "frame_time")]
    latencies = [m for m in timed if m.quantity != "frame_time"]
    if any(measurement.is_summary for measurement in timed):
        yield "Record a histogram or raw samples: a summary leaves the shape of the tail open."
    if latencies and (fewest := min(m.count for m in latencies)) < _ENOUGH_FOR_A_TAIL:
        yield f"Run longer: {fewest} samples show nothing rarer than about 1 in {fewest}."
    if any(part.series.overflows for m in timed for part in m.parts):
        yield "Widen the histogram (cyclictest -h): some samples overflowed it."


def _on_coverage(measurements: Sequence[Measurement], profile: Profile) -> Iterator[str]:
    latencies = [m for m in measurements if m.quantity in paths.END_TO_END]
    if not latencies:
        return
    if not any(m.quantity == "gap" for m in measurements):
        yield "Watch for gaps with a spinning thread (the gap probe): it measures stalls directly."
    if all(len({part.run_number for part in m.parts}) == 1 for m in latencies):
        yield "Repeat each run: the intervals now allow only for the noise within one."
    if len({str(m.conditions) for m in latencies}) == 1:
        yield "Measure under the load that the other cores will carry, and give it as a condition."
    for name in sorted({n for m in latencies for n in m.conditions}):
        values = {v for m in latencies if not isinstance(v := m.conditions.get(name, ""), str)}
        if len(values) == 2:
            yield f"Measure near {name} = {sum(values) / 2:g}: two values cannot show the bend."
    if profile.kind == "vm" and not any(m.quantity == "stages" for m in measurements):
        yield "Trace the host, if you need the stages one by one: only their sum is measured."
