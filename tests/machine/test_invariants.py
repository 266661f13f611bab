"""What must hold for every policy, on random scenarios."""

import os
import pickle
import subprocess
import sys
from collections import defaultdict
from itertools import pairwise

import pytest
from hypothesis import given, settings
from support.generated import SCHEDULERS, scenarios

from hyperlag.model import machine
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.scenario.system import resolve
from hyperlag.model.simulation.build import Build
from hyperlag.model.simulation.run import simulate

EXAMPLES = int(os.environ.get("HYPERLAG_EXAMPLES", "25"))
every_scheduler = pytest.mark.parametrize("scheduler", SCHEDULERS)


def for_random(scheduler, check, plain=False):
    @settings(max_examples=EXAMPLES)
    @given(scenarios(scheduler, plain))
    def run(scenario):
        check(scenario)

    run()


def assert_time_adds_up(result):
    for core in result.cores:
        assert min(core.time_ns.values()) >= 0
        assert sum(core.time_ns.values()) == result.duration_ns
    work = sum(core.time_ns["work"] for core in result.cores) / result.duration_ns
    assert sum(vm.cpu_share for vm in result.vms.values()) <= work + 1e-9
    for task in result.tasks.values():
        assert task.completed + task.aborted + task.skipped <= task.released
        assert task.longest_miss_run <= task.missed <= task.released
        if task.worst_job is not None:
            assert min(task.worst_job.breakdown_ns.values()) >= 0
            assert sum(task.worst_job.breakdown_ns.values()) == task.worst_job.response_ns
    for line in result.interrupts.values():
        if line.latency_ns.count:
            parts = [*line.stages_ns.values(), line.delay_ns, line.interference_ns, line.waiting_ns]
            assert line.waiting_ns.min >= 0
            assert sum(part.mean for part in parts) == pytest.approx(line.latency_ns.mean)


def assert_nothing_is_in_two_places(scenario, result):
    affinity = {
        f"{vcpu.vm}/{vcpu.index}": vcpu.cores
        for vcpus in resolve(scenario).vcpus.values()
        for vcpu in vcpus
    }
    places = defaultdict(list)
    for span in result.trace:
        if span.vcpu:
            places["vcpu", span.vcpu].append(span)
            assert span.core in affinity.get(span.vcpu, [span.core])
        if span.cause == "work":
            places["task", span.subject].append(span)
    for spans in places.values():
        spans.sort(key=lambda span: span.start_ns)
        assert all(first.end_ns <= second.start_ns for first, second in pairwise(spans))


@every_scheduler
def test_accounts_places_and_engines(scheduler):
    def check(scenario):
        whole = (0, scenario.duration)
        result = simulate(scenario, trace=whole)
        assert_time_adds_up(result)
        assert_nothing_is_in_two_places(scenario, result)
        assert simulate(scenario, trace=whole) == result
        assert simulate(scenario, trace=whole, engine="simpy") == result

    for_random(scheduler, check)


def could_use(scheduler, unit, processor):
    """Whether the policy's own rules say that this waiting vCPU should fill this idle core."""
    if unit.throttled or not unit.may_run_on(processor):
        return False
    if scheduler in ("arinc653", "hellfire"):
        return scheduler == "arinc653" and unit.last is processor
    # These move threads between cores only now and then, so only the vCPU's own core is certain.
    return len(unit.allowed) == 1 or scheduler not in ("credit", "credit2", "linux")


@every_scheduler
def test_no_core_idles_and_no_guest_errs_against_its_policy(scheduler):
    def check(scenario):
        built = Build(resolve(scenario)).machine
        now = 0
        while now < scenario.duration:
            now = built.step(now)
            for pool in built.pools:
                waiting = [u for u in pool.policy.units if u.runnable and u.processor is None]
                for processor in pool.policy.processors:
                    if processor.unit is None:
                        assert not any(could_use(scheduler, unit, processor) for unit in waiting)
                    else:
                        assert processor.unit.runnable
            for guest in built.guests:
                ready = [unit for unit in guest.policy.units if unit.runnable]
                running = [unit.rank for unit in ready if unit.processor is not None]
                assert sorted(running) == sorted(unit.rank for unit in ready)[: len(guest.vcpus)]
                assert all(vcpu.unit.runnable for vcpu in guest.vcpus if vcpu.task is not None)

    for_random(scheduler, check, plain=True)


@pytest.mark.parametrize("scheduler", ["null", "edf", "linux"])
def test_the_order_of_tasks_and_interrupts_changes_nothing(scheduler):
    def check(scenario):
        document = scenario.to_document()
        for table, key in [
            (document, "interrupts"),
            *((v, "tasks") for v in document["vms"].values()),
        ]:
            table[key] = dict(reversed(table.get(key, {}).items()))
        turned, result = simulate(Scenario.from_document(document)), simulate(scenario)
        assert (turned.tasks, turned.interrupts) == (result.tasks, result.interrupts)

    if scheduler == "linux":
        for_random(scheduler, lambda s: check(s.with_settings({"hypervisor.threaded_irqs": False})))
    else:
        for_random(scheduler, check)


def test_adding_a_task_leaves_other_draws_alone():
    def check(scenario):
        cost = {"distribution": "exponential", "mean": "100us"}
        added = {
            "cores": [scenario.platform.cores],
            "tasks": {"a": {"period": "1ms", "cost": cost, "load": "none"}},
        }
        larger = scenario.with_settings(
            {"platform.cores": scenario.platform.cores + 1, "vms.added": added}
        )
        before, after = simulate(scenario), simulate(larger)
        assert after.tasks.pop("added.a").completed
        for name, line in before.interrupts.items():
            assert after.interrupts[name].latency_ns == line.latency_ns
        for name, task in before.tasks.items():
            same = after.tasks[name]
            assert (same.response_ns, same.worst_job) == (task.response_ns, task.worst_job)

    for_random("null", check)


def test_the_compiled_machine_is_not_stale():
    assert not machine.STALE, "model/machine changed since it was compiled; run `make install`"


@pytest.mark.skipif(not machine.COMPILED, reason="the machine is not compiled here")
def test_compiled_equals_plain_python():
    drawn = []
    for scheduler in SCHEDULERS:
        for_random(scheduler, drawn.append)
    program = (
        "import pickle, sys; from hyperlag.model import machine; assert not machine.COMPILED;"
        "from hyperlag.model.simulation.run import simulate;"
        "pickle.dump([simulate(s) for s in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)"
    )
    plain = subprocess.check_output(
        [sys.executable, "-c", program],
        input=pickle.dumps(drawn),
        env=os.environ | {"HYPERLAG_PURE": "1"},
    )
    assert pickle.loads(plain) == [simulate(scenario) for scenario in drawn]
