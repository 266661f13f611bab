"""A restored machine has the future that it had when the snapshot was taken."""

import numpy as np
import pytest
from hypothesis import given, settings
from support.generated import SCHEDULERS, scenarios

from hyperlag.model.machine.snapshot import Snapshot
from hyperlag.model.scenario.system import resolve
from hyperlag.model.simulation.build import Build
from hyperlag.model.simulation.streams import law_of, packed


def future(build, now):
    build.keep_samples()
    build.keep_trace(0, build.machine.horizon)
    build.machine.run(now, 10**6)
    build.machine.close()
    return build.trace.spans, [task.outcomes.samples for task in build.tasks.values()]


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_restored_machine_repeats_itself(scheduler):
    @settings(max_examples=5)
    @given(scenarios(scheduler))
    def check(scenario):
        build = Build(resolve(scenario))
        for draws in filter(law_of, Snapshot(build.machine).draws):
            values = packed(np.concatenate([draws.refill() for _ in range(8)]))
            draws.load(values, 0, len(values))
            draws.refill = None
        now = build.machine.run(0, 40)
        snapshot = Snapshot(build.machine)
        first = future(build, now)
        snapshot.restore()
        assert future(build, now) == first

    check()


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_a_running_machine_lets_go_of_no_part(scheduler):
    """The compiled code relies on this, and does not count references from local variables."""

    def parts(machine):
        return {id(load.__self__): load for load, _ in Snapshot(machine).objects}

    @settings(max_examples=3)
    @given(scenarios(scheduler))
    def check(scenario):
        machine, now = Build(resolve(scenario)).machine, 0
        before = parts(machine)
        for steps in (1, 2, 5, 10, 30, 1000):
            now = machine.run(now, steps)
            after = parts(machine)
            assert before.keys() <= after.keys()
            before = after

    check()
