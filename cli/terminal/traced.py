"""The threads of a converted trace, with their traced and predicted responses."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from hyperlag.cli.terminal.output import paragraph, say, table

if TYPE_CHECKING:
    from hyperlag.calibration.traced.comparison import ThreadComparison


def show_threads(threads: Mapping[str, "ThreadComparison"]) -> None:
    from hyperlag.model.base.cpusets import write_cpu_set
    from hyperlag.model.base.units import format_duration

    if not threads:
        return
    found, responses = [], []
    for name, thread in threads.items():
        task, cost = name.partition(".")[2], thread.cost_ns
        wakers = ", ".join(thread.woken_by) if cost.count else "-"
        place = thread.scheduling, write_cpu_set(thread.cores)
        found.append([task, thread.pattern, wakers, *place, format_duration(cost.mean)])
        if cost.count:
            traced, predicted = thread.traced_response_ns, thread.predicted_response_ns
            times = traced.p50, predicted.p50, traced.p99, predicted.p99, traced.max, predicted.max
            responses.append([task, f"{cost.count:,}", *map(format_duration, times)])
    say()
    table("", ("Task", "Released", "Woken by", "Class", "Cores", ">Mean cost"), found)
    if responses:
        figures = [f">{at} {by}" for at in ("Median", "99%", "Max") for by in ("traced", "model")]
        title = "Responses in the trace, and simulated with its offsets and no hypervisor:"
        table(title, ("Task", ">Jobs", *figures), responses)
    if low := [name.partition(".")[2] for name, thread in threads.items() if thread.optimistic]:
        paragraph(
            f"The model is too optimistic for {', '.join(low)}: the trace's median or 99% is more "
            "than a fifth longer. A profile adds wake-up latency and stalls, and sections "
            "add locks. Costs that rise together, in slow spells, are not modelled."
        )
