"""A machine that is reset for another phasing is the machine that a new build would give."""

from dataclasses import replace
from random import Random

import pytest

from hyperlag import RankedPolicy, load_scenario
from hyperlag.model.schedulers.table import SCHEDULERS
from hyperlag.model.simulation.run import prepare
from hyperlag.model.simulation.runs import Phasing
from tests.support.random_scenarios import random_scenario


def assert_resets_are_exact(scenario, random):
    maker, lengths = prepare(scenario, None, None, keep_jobs=True)
    order = tuple(random.sample(sorted(scenario.vms), len(scenario.vms)))
    for number in range(5):
        clocks = [clock for clock in lengths.timing.clocks if random.random() < 0.7]
        offsets = {clock.key: random.randrange(clock.period or 10**6) for clock in clocks}
        phasing = Phasing(random.randrange(10**7, 6 * 10**7), number, offsets, order)
        trace = (0, 10**7) if number == 2 else None
        assert (
            maker.run(phasing, trace=trace).counts
            == replace(maker).run(phasing, trace=trace).counts
        )
    assert maker.borrow(phasing) is maker.borrow(phasing)


@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 60), marks=pytest.mark.slow)])
@pytest.mark.parametrize("host", sorted(SCHEDULERS))
def test_random_systems(host, seeds):
    for seed in seeds:
        assert_resets_are_exact(random_scenario(seed, host), Random(seed))


@pytest.mark.parametrize("name", ["zcu104-drive", "study-camera", "neighbours"])
def test_bundled_systems(name):
    assert_resets_are_exact(load_scenario(name), Random(1))


def test_a_policy_of_the_user_is_made_anew_for_each_run():
    class Own(RankedPolicy):
        def rank_of(self, unit):
            return 0

    maker, _ = prepare(load_scenario("edf"), None, {"default": Own}, keep_jobs=False)
    builds = [maker.borrow(Phasing(10**6, 1)) for _ in range(3)]
    assert len({id(build.machine.pools[0].policy) for build in builds}) == 3
