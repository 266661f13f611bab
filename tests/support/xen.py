"""Short scenarios for Xen's schedulers, and who ran when. Times are in milliseconds."""

from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.simulation.run import run_once


def hog(at=0, vcpus=1, **settings):
    tasks = {f"t{index}": {"busy": True, "offset": f"{at}ms"} for index in range(vcpus)}
    return {"vcpus": vcpus, "tasks": tasks, **settings}


def job(at, cost, every=10_000, **settings):
    task = {"offset": f"{at}ms", "cost": f"{cost}ms", "period": f"{every}ms"}
    return {"tasks": {"t0": task}, **settings}


def run(scheduler, duration, vms, cores=1, **settings):
    """VMs that are due together wake in the order of their names."""
    document = {
        "duration": f"{duration}ms",
        "platform": {"cores": cores},
        "hypervisor": {"scheduler": scheduler, **settings},
        "vms": vms,
    }
    return run_once(Scenario.from_document(document), trace=(0, duration * 10**6))


def turns(result, vm):
    """Each unbroken run as (core, start, end), to the microsecond."""
    found = []
    for span in sorted(result.trace, key=lambda span: span.start_ns):
        if span.cause == "work" and span.vcpu == f"{vm}/0":
            start, end = round(span.start_ns / 1e6, 3), round(span.end_ns / 1e6, 3)
            if found and (found[-1][0], found[-1][2]) == (span.core, start):
                start = found.pop()[1]
            found.append((span.core, start, end))
    return found


def shares(result):
    return [vm.cpu_share for vm in result.vms.values()]
