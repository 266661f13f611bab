import pytest
import simpy
from support.systems import HALTED_US, MS, US, WITH_PATH

from hyperlag.model.base.errors import InputError
from hyperlag.model.machine.policies.base import Policy
from hyperlag.model.machine.policies.ranked import RankedPolicy
from hyperlag.model.scenario.schema import parse_scenario
from hyperlag.model.simulation.environment import WATCHABLE_STAGES, Simulation
from hyperlag.model.simulation.run import simulate

SCENARIO = parse_scenario("""
duration = "10ms"
vms.vm.tasks.t = { cost = "100us", deadline = "1ms" }
interrupts.irq = { vm = "vm", arrival = "external", releases = "t", handler = "5us" }
""").with_settings(WITH_PATH)


def test_a_process_raises_an_interrupt_and_follows_it_to_the_jobs_end():
    simulation = Simulation(SCENARIO)
    seen = {}

    def device(environment):
        yield environment.timeout(MS)
        simulation.raise_interrupt("irq")
        for stage in WATCHABLE_STAGES:
            yield simulation.stage("irq", stage)
            seen[stage] = (environment.now - MS) / US
        seen["job"] = (yield simulation.completion("vm.t")).elapsed_ns / US

    simulation.environment.process(device(simulation.environment))
    result = simulation.run()
    assert list(seen.values()) == [1, 1, 9, 25, 57, HALTED_US, 126, 126, 226]
    assert result.tasks["vm.t"].response_ns.max == 226 * US


def test_external_interrupts_equal_periodic_ones_at_the_same_times():
    environment = simpy.Environment()
    simulation = Simulation(SCENARIO, environment)

    def device():
        while True:
            simulation.raise_interrupt("irq")
            simulation.raise_interrupt("irq")
            yield environment.timeout(MS)

    environment.process(device())
    environment.run(until=20 * MS)
    periodic = {"interrupts.irq.arrival": "periodic", "interrupts.irq.period": "1ms"}
    expected = simulate(SCENARIO.with_settings(periodic | {"interrupts.irq.burst": 2}))
    result = simulation.run()
    assert (result.interrupts, result.cores) == (expected.interrupts, expected.cores)
    assert result.tasks["vm.t"].histogram == expected.tasks["vm.t"].histogram


def test_a_closed_loop_raises_from_a_completion():
    simulation = Simulation(SCENARIO.with_settings({"platform.costs": {}}))

    def client():
        while True:
            simulation.raise_interrupt("irq")
            yield simulation.completion("vm.t")

    simulation.environment.process(client())
    assert simulation.run().tasks["vm.t"].completed == 10_000 // 105


def test_unknown_names_are_refused():
    with pytest.raises(InputError, match='did you mean "host_isr"'):
        Simulation(SCENARIO).stage("irq", "hostisr")


class Newest(RankedPolicy):
    def rank_of(self, unit):
        return -unit.deadline


class Restless(Policy):
    def wake(self, unit, now):
        self.set_until(unit.last, now)

    def choose(self, processor, now):
        processor.until = now


def test_a_policy_in_plain_python_schedules_a_guest():
    scenario = parse_scenario("""
        duration = "10ms"
        phasing = "aligned"
        vms.vm.tasks.a = { period = "10ms", cost = "2ms" }
        vms.vm.tasks.b = { period = "10ms", cost = "2ms", offset = "1ms" }
    """)
    assert simulate(scenario).tasks["vm.a"].response_ns.max == 2 * MS
    assert simulate(scenario, policies={"vms.vm": Newest()}).tasks["vm.a"].response_ns.max == 4 * MS


def test_a_policy_cannot_stop_the_clock():
    scenario = parse_scenario('duration = "1us"\nvms.vm.tasks.a.busy = true')
    assert simulate(scenario, policies={"default": Restless()}).vms["vm"].cpu_share == 0
