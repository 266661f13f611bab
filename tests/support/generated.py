"""Random scenarios that use every feature of the machine, for property tests."""

from hypothesis import assume
from hypothesis import strategies as st

from hyperlag.model.base.errors import InputError
from hyperlag.model.platform.profile import COSTS
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import resolve

SCHEDULERS = ["null", "fp", "edf", "credit", "credit2", "rtds", "arinc653", "hellfire", "linux"]
OVERHEADS = [name for name in COSTS if not name.startswith("frame_")]


def us(value):
    return f"{value}us"


def times(low, high, step=1):
    """A coarse step makes things happen at the same instant."""
    return st.integers(low // step, high // step).map(lambda count: us(count * step))


def costs(low, high, step=1):
    spread = times(low, high, step).map(
        lambda top: {"distribution": "uniform", "min": us(low), "max": top}
    )
    return times(low, high, step) | spread


def optional(required=None, **keys):
    return st.fixed_dictionaries(required or {}, optional=keys)


def sections(vcpus):
    kinds = [{"kind": "non_preemptible"}, {"kind": "interrupts_off"}]
    kinds += [{"kind": "lock", "lock": "bus"}] if vcpus == 1 else []
    return st.builds(
        lambda kind, at, length: [kind | {"at": at, "length": length}],
        st.sampled_from(kinds),
        times(0, 200, 100),
        times(100, 500, 100),
    )


def job_keys(vcpus, plain):
    keys = {
        "deadline": times(500, 6000, 500),
        "priority": st.integers(0, 3),
        "overrun": st.sampled_from(["queue", "skip", "abort"]),
    }
    if not plain:
        keys |= {"sections": sections(vcpus), "exits": st.just({"kernel": 2, "user": 1})}
    return keys


def tasks(vcpus, plain):
    periodic = optional(
        {"period": times(1000, 6000, 500), "cost": costs(100, 2000, 100)},
        offset=times(0, 3000, 500),
        jitter=times(0, 2000, 500),
        extra_gap=costs(0, 1000, 500),
        **job_keys(vcpus, plain),
    )
    busy = optional({"busy": st.just(True)}, offset=times(0, 3000, 500))
    return st.lists(st.one_of(periodic, periodic, busy), min_size=1, max_size=3)


def host_settings(scheduler):
    return {
        "credit": optional(
            timeslice=st.sampled_from(["1ms", "5ms"]), ratelimit=times(0, 1000, 500)
        ),
        "credit2": optional(ratelimit=times(0, 1000, 500)),
        "hellfire": optional({"quantum": st.just("1ms")}, fast_delivery=st.booleans()),
        "linux": optional(
            {"rt_period": st.just("10ms"), "rt_runtime": st.sampled_from(["9ms", "10ms"])},
            kernel=st.sampled_from(["6.1", "6.12"]),
            hz=st.just(1000),
            rr_timeslice=st.just("2ms"),
            hrtick=st.booleans(),
            halt_poll=times(0, 2000, 1000),
            threaded_irqs=st.booleans(),
        ),
    }.get(scheduler, st.just({}))


def vm_settings(scheduler):
    reservation = st.fixed_dictionaries(
        {"budget": times(1000, 3000, 1000), "period": times(3000, 8000, 1000)}
    )
    shares = optional(weight=st.sampled_from([64, 256, 1024]), cap=st.sampled_from([0, 30]))
    return {
        "fp": st.builds(dict, reservation | st.just({}), priority=st.integers(0, 2)),
        "edf": reservation,
        "rtds": st.builds(dict, reservation, extratime=st.booleans()),
        "credit": shares,
        "credit2": shares,
        "arinc653": st.fixed_dictionaries({"budget": times(1000, 3000, 1000)}),
        "hellfire": st.builds(dict, reservation | st.just({}), preemptible=st.booleans()),
        "linux": st.one_of(
            optional({"quota_period": st.just("5ms")}, nice=st.integers(-5, 5), cpus=st.just(0.4)),
            optional({"class": st.sampled_from(["fifo", "rr"])}, priority=st.integers(49, 51)),
            st.builds(lambda keys: keys | {"class": "deadline"}, reservation),
        ),
    }.get(scheduler, st.just({}))


def add_devices(draw, document, cores, plain):
    names = list(document["vms"])
    for index in range(draw(st.integers(0, 2))):
        arrival = optional(jitter=times(0, 1000, 500)) | st.just({"arrival": "poisson"})
        device = draw(arrival) | draw(
            optional(
                {"period": times(1000, 4000, 500)},
                burst=st.integers(1, 3),
                burst_gap=times(0, 100, 50),
                core=st.integers(0, cores - 1),
                handler=costs(0, 100, 50),
            )
        )
        vm = draw(st.sampled_from([*names, None]))
        if vm is not None:
            keys = job_keys(document["vms"][vm]["vcpus"], plain)
            served = draw(optional({"cost": costs(0, 500, 100)}, **keys))
            document["vms"][vm]["tasks"][f"served{index}"] = served
            device |= {"vm": vm, "releases": f"served{index}"}
            due = {"deadline": device["period"]} if "arrival" in device else {}
            served |= due | served
            if draw(st.booleans()):
                other = draw(st.sampled_from(names))
                document["vms"][other]["tasks"][f"next{index}"] = {"cost": "100us", **due}
                served["releases"] = f"{other}.next{index}"
                chain = {"tasks": [f"{vm}.served{index}", served["releases"]], "deadline": "2ms"}
                document.setdefault("chains", {})[f"chain{index}"] = chain
        document.setdefault("interrupts", {})[f"line{index}"] = device


@st.composite
def scenarios(draw, scheduler, plain=False):
    """`plain` leaves out costs, sections and whatever else blurs a policy's own rule."""
    vcpus = draw(st.lists(st.integers(1, 2), min_size=1, max_size=3))
    cores = sum(vcpus) if scheduler == "null" else draw(st.integers(1, 3))
    document = {
        "duration": "40ms",
        "phasing": "aligned",
        "seed": draw(st.integers(0, 9)),
        "platform": {"cores": cores},
        "hypervisor": {"scheduler": scheduler} | draw(host_settings(scheduler)),
        "vms": {},
    }
    for index, count in enumerate(vcpus):
        vm = {"vcpus": count, "scheduler": draw(st.sampled_from(["fp", "edf"]))}
        vm |= draw(vm_settings(scheduler))
        if scheduler != "null":
            vm |= draw(optional(cores=st.lists(st.integers(0, cores - 1), min_size=1, max_size=2)))
        if not plain:
            vm |= draw(
                optional(
                    kind=st.sampled_from(["vm", "process"]),
                    delivery=st.sampled_from(["reinject", "posted", "direct"]),
                    tick=times(1000, 4000, 1000),
                )
            )
        vm["tasks"] = {f"t{n}": task for n, task in enumerate(draw(tasks(count, plain)))}
        document["vms"][f"vm{index}"] = vm
    add_devices(draw, document, cores, plain)
    if not plain:
        usual = draw(st.sampled_from(["0us", "10us", "50us"]))
        unusual = draw(st.dictionaries(st.sampled_from(OVERHEADS), costs(0, 100, 50), max_size=4))
        stall = {"every": "5ms", "length": "300us"}
        stalls = st.booleans().map(lambda idle: {"firmware": stall | {"idle_only": idle}})
        document["platform"] |= draw(optional(stalls=stalls))
        document["platform"]["costs"] = dict.fromkeys(OVERHEADS, usual) | unusual
        document["hypervisor"]["vwfi"] = draw(st.sampled_from(["trap", "trap", "native"]))
    scenario = Scenario.from_document(document)
    try:
        resolve(scenario)
    except InputError:  # SCHED_DEADLINE's admission test
        assume(scheduler != "linux")
        raise
    return scenario
