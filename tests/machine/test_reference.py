"""The SimPy reference model against hand calculation, and against the machine job by job."""

import os
from pathlib import Path
from textwrap import indent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hyperlag import InputError, ReferenceModel, Scenario
from hyperlag.model.simulation.run import run_once

EXAMPLES = int(os.environ.get("HYPERLAG_EXAMPLES", "25"))
COSTS = {
    "wire": 1, "idle_exit": 2, "vm_exit": 4, "after_exit": 8, "host_isr": 16,
    "host_scheduling": 32, "before_entry": 64, "vm_entry": 128, "guest_handler": 256,
    "guest_wakeup": 512, "task_switch": 1024, "vcpu_switch": 2048, "scheduler_tick": 4096,
}  # fmt: skip


def scenario(vms, costs=None, **document):
    platform = {"profile": "ideal", "costs": {n: f"{ns}ns" for n, ns in (costs or {}).items()}}
    return Scenario.from_document(
        {"duration": "3ms", "phasing": "aligned", "platform": platform, "vms": vms} | document
    )


def test_a_halted_guest_pays_no_exit_and_a_running_one_no_scheduling():
    line = {"vm": "a", "period": "1ms", "offset": "500us"}
    halted = scenario({"a": {}}, COSTS, interrupts={"line": line})
    assert ReferenceModel(halted).run().latencies_ns["line"] == [1 + 2 + 16 + 32 + 64 + 128] * 3
    running = halted.with_settings({"vms.a.tasks.spin": {"busy": True}})
    assert ReferenceModel(running).run().latencies_ns["line"] == [1 + 4 + 8 + 16 + 64 + 128] * 3


def test_a_job_waits_for_its_vcpus_next_budget():
    vm = {"budget": "300us", "period": "1ms", "tasks": {"t": {"period": "3ms", "cost": "700us"}}}
    model = ReferenceModel(scenario({"a": vm}, hypervisor={"scheduler": "edf"}))
    assert model.run().responses_ns == {"a.t": [2_100_000]}


def test_interrupts_that_leave_their_wires_together_land_in_the_order_of_their_names():
    lines = {
        "a": {"vm": "a", "period": "1ms", "offset": "1ms"},
        "b": {"vm": "a", "period": "1ms"},
    }
    both = scenario({"a": {}}, {"wire": 1000, "guest_handler": 50}, interrupts=lines)
    assert ReferenceModel(both).run().latencies_ns == {"a": [1000] * 2, "b": [1000, 1050, 1050]}
    assert list(run_once(both, keep_jobs=True).interrupts["b"].latencies_ns) == [1000, 1050, 1050]


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"vms.a.vcpus": 2, "platform.cores": 2}, "vms.a.vcpus"),
        ({"vms.a.tasks.t.jitter": "1us"}, "vms.a.tasks.t.jitter"),
        ({"hypervisor.scheduler": "linux"}, "Linux"),
        ({"hypervisor.delivery": "direct"}, "direct"),
        ({"platform.stalls.smi": {"every": "1s", "length": "1ms"}}, "stalls"),
        ({"phasing": "unknown"}, "no offset"),
    ],
)
def test_what_it_does_not_model_is_refused(settings, named):
    plain = scenario({"a": {"tasks": {"t": {"period": "1ms", "cost": "1us"}}}})
    with pytest.raises(InputError, match=named):
        ReferenceModel(plain.with_settings(settings))


def microseconds(low, high):
    """Round times, which make many things fall due at one instant, and odd ones."""
    round_times = st.integers(-(-low // 50), high // 50).map(lambda n: 50 * n)
    return (round_times | st.integers(low, high)).map("{}us".format)


@st.composite
def covered_scenarios(draw, scheduler):
    cores = draw(st.integers(1, 3))
    fixed = st.sampled_from(["0us", "5us", "10us", "50us"]) | st.integers(1, 30_000).map(
        "{}ns".format
    )
    cost = fixed | st.just({"distribution": "exponential", "mean": "9us"})
    platform = draw(
        st.fixed_dictionaries({"costs": st.dictionaries(st.sampled_from(list(COSTS)), cost)})
        | st.fixed_dictionaries({"costs": st.fixed_dictionaries(dict.fromkeys(COSTS, cost))})
        | st.just({"profile": "zhang-kvm", "profile_stalls": False})
    )
    document = {
        "duration": "40ms",
        "phasing": "aligned",
        "seed": draw(st.integers(0, 9)),
        "platform": {"profile": "ideal", "cores": cores} | platform,
        "hypervisor": {"scheduler": scheduler},
        "vms": {},
        "interrupts": {},
    }
    if scheduler == "credit":
        document["hypervisor"] |= {"timeslice": "3ms", "ratelimit": draw(microseconds(100, 1000))}
    work = microseconds(10, 900) | st.just({"distribution": "exponential", "mean": "300us"})
    for name in "abcd"[: draw(st.integers(1, 4))]:
        vm = document["vms"][name] = {
            "scheduler": draw(st.sampled_from(["fp", "edf"])),
            "tasks": {},
        }
        vm["cores"] = sorted(draw(st.sets(st.integers(0, cores - 1), min_size=1)))
        if scheduler in ("edf", "rtds"):
            vm |= {
                "budget": draw(microseconds(200, 1500)),
                "period": draw(microseconds(1500, 5000)),
            }
        elif scheduler == "fp":
            vm["priority"] = draw(st.integers(1, 3))
        else:
            vm |= {"weight": draw(st.integers(64, 512)), "cap": draw(st.sampled_from([0, 0, 40]))}
        for index in range(draw(st.integers(1, 3))):
            timing = {
                "period": draw(microseconds(1000, 8000)),
                "offset": draw(microseconds(0, 900)),
            }
            task = vm["tasks"][f"t{index}"] = {"cost": draw(work), "load": "none"}
            if draw(st.booleans()):
                task |= timing
                continue
            line = {"vm": name, "releases": f"t{index}", **timing}
            line |= draw(st.fixed_dictionaries({}, optional={"core": st.integers(0, cores - 1)}))
            document["interrupts"][f"{name}{index}"] = line
        if draw(st.booleans()):
            vm["tasks"]["spin"] = {"busy": True, "load": "none"}
    return Scenario.from_document(document)


@pytest.mark.parametrize("scheduler", ["edf", "credit", "fp", "credit2", "rtds"])
def test_it_agrees_with_the_machine_job_by_job(scheduler):
    @settings(max_examples=EXAMPLES)
    @given(covered_scenarios(scheduler))
    def agree(scenario):
        reference = ReferenceModel(scenario).run()
        machine = run_once(scenario, keep_jobs=True)
        responses = {name: list(t.jobs.response_ns) for name, t in machine.tasks.items()}
        latencies = {name: list(line.latencies_ns) for name, line in machine.interrupts.items()}
        assert reference.responses_ns == responses, scenario.to_toml()
        assert reference.latencies_ns == latencies, scenario.to_toml()

    agree()


def test_the_manual_quotes_the_model_as_it_is():
    root = Path(__file__).parents[2]
    page = (root / "docs/explanation/model.md").read_text()
    quoted = page.split("```py\n")[1].split("```")[0]
    assert indent(quoted, "    ") in (root / "model/simulation/reference/processes.py").read_text()
