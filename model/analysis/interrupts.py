"""When each source's interrupts fall due at worst, and what one costs."""

from hyperlag.model.analysis.sources import InterruptSource
from hyperlag.model.analysis.workload import Workload, line_arrivals
from hyperlag.model.theory.demand import ONCE, Arrivals, Load, divide_up


def due_times(source: InterruptSource, workload: Workload) -> Arrivals:
    task = source.task
    if source.line:
        return line_arrivals(source.line, workload.premise)
    if task is None:
        return Arrivals(workload.system.vms[str(source.vm)].tick or 1)
    if source.kind == "start":
        return ONCE
    if source.kind != "ipi":
        return workload.arrivals(task)
    if task.release == "busy":
        return ONCE
    # The guest may move a job when one arrives, when one ends, and when a section ends.
    jobs = workload.arrivals(task).delayed(workload.feedback("response", task.name))
    moves = 2 + len(task.given.sections)
    return Arrivals(jobs.period, jobs.jitter + (jobs.burst - 1) * jobs.gap, jobs.burst * moves)


def wire(source: InterruptSource, workload: Workload) -> int:
    return workload.price("wire") if source.kind == "device" else 0


def handling(source: InterruptSource, workload: Workload) -> int:
    """Its handler, and the guest's wake-up if it releases a job."""
    wakeup = workload.price("guest_wakeup") if source.releases else 0
    return workload.premise.worst(source.handler, source.name) + wakeup


def service(source: InterruptSource, workload: Workload) -> dict[str, int]:
    """The host's work for it that every path shares."""
    if source.kind == "message" and source.task:
        size = workload.system.tasks[str(source.task.releaser)].given.message_bytes
        rounded = workload.system.costs["message_copy_per_kib"].scale != 1
        per_kib = workload.price("message_copy_per_kib") + rounded if size else 0
        return {"host_isr": workload.price("message_copy") + divide_up(per_kib * size, 1024)}
    stages = {"host_isr": workload.price("host_isr")}
    if source.line and source.line.capture:
        stages["capture"] = workload.premise.worst(source.line.capture, source.name)
    return stages


def load(
    cause: str, source: InterruptSource, workload: Workload, cost: int, delay: int = 0
) -> list[Load]:
    """A free interrupt is no load, even where its arrivals have no worst case."""
    return [Load(cause, due_times(source, workload).delayed(delay), cost)] if cost else []
