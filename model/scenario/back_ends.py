"""A device with `via`, as an interrupt and a task of the VM whose back end handles it first."""

from dataclasses import replace

from hyperlag.model.platform.interference import NO_LOAD
from hyperlag.model.scenario.guests import Task
from hyperlag.model.scenario.system import System, with_interrupt_threads
from hyperlag.model.scenario.workload import ResolvedTask, in_guest


def back_end_name(via: str, line: str) -> str:
    """Of both the task and the physical interrupt. No task or device of a file has two dots."""
    return f"{via}.back_end.{line}"


def with_kernel_threads(system: System) -> System:
    """Add what no file lists as a task: back ends, and the host's threads for interrupts.

    The device's own line is left as the notification that the back end sends to the guest.
    """
    tasks, lines = dict(system.tasks), dict(system.lines)
    serving: set[str] = set()
    for line in system.lines.values():
        device = line.given
        if device.via is None or line.back_end is None:
            continue
        name = back_end_name(device.via, line.name)
        given = Task(priority=device.via_priority, load=NO_LOAD)
        if (
            given.priority is not None
            and system.guest_scheduler(device.via).orders_tasks_by == "class"
        ):
            given = given.model_copy(update={"scheduling_class": "fifo"})
        priority = 0 if given.priority is None else given.priority  # defaults follow below
        work = (line.back_end,)
        tasks[name] = ResolvedTask(
            name, device.via, given, "interrupt", name, line.period, None, priority, work, (), False
        )
        physical = {"vm": device.via, "vcpu": device.via_vcpu, "via": None, "handler": None}
        lines[name] = replace(
            line,
            name=name,
            given=device.model_copy(update=physical),
            vm=device.via,
            delivery=system.vms[device.via].delivery or line.delivery,
            handler=system.costs["guest_handler"],
            task=name,
            back_end=None,
        )
        lines[line.name] = replace(line, core=None)
        serving.add(device.via)
    for vm in serving:
        own = in_guest(system.scenario, vm, [task for task in tasks.values() if task.vm == vm])
        tasks |= {task.name: task for task in own}
    return with_interrupt_threads(replace(system, tasks=tasks, lines=lines))
