"""Threaded interrupts, expressed as what they are: real-time processes of the host."""

from dataclasses import replace

from hyperlag.model.scenario import guests
from hyperlag.model.scenario.placement import ResolvedVcpu
from hyperlag.model.scenario.system import System
from hyperlag.model.scenario.workload import ResolvedTask


def thread_name(line: str) -> str:
    """Of both the process and its task. No VM can have this name, because of the dot."""
    return f"irq.{line}"


def with_interrupt_threads(system: System) -> System:
    """Add a process for each threaded line. Such a line stays on its thread's core."""
    vms, vcpus = dict(system.vms), dict(system.vcpus)
    tasks, lines = dict(system.tasks), dict(system.lines)
    pools = []
    for pool in system.pools:
        threads: list[ResolvedVcpu] = []
        for line in system.lines.values() if pool.scheduler.threads_interrupts() else ():
            core = line.core
            if core is None and line.vm is not None:
                core = vcpus[line.vm][line.given.vcpu].cores[0]
            if core not in pool.cores:
                continue
            name = thread_name(line.name)
            settings = {"kind": "process", "class": "fifo", "priority": line.given.thread_priority}
            vms[name] = guests.Vm.model_validate(settings)
            vcpus[name] = (ResolvedVcpu(name, 0, pool.name, (core,)),)
            threads += vcpus[name]
            work = [line.handler if line.vm is None else system.costs["irq_thread"]]
            work += [line.capture] if line.capture else []
            tasks[name] = ResolvedTask(
                name, name, guests.Task(), "interrupt", None, None, None, 0, (*work,), (), False
            )
            lines[line.name] = replace(line, core=core)
        pools.append(replace(pool, vcpus=(*pool.vcpus, *threads)))
    return replace(system, pools=tuple(pools), vms=vms, vcpus=vcpus, tasks=tasks, lines=lines)
