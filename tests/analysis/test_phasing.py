import pytest
from support.sketch import HOG, MS, alone, task

from hyperlag.model.analysis import analyze
from hyperlag.model.base.errors import InputError
from hyperlag.model.simulation.run import simulate
from hyperlag.model.studies.phasing import search_phasing


def test_the_search_finds_the_blackout_and_says_how():
    scenario = alone({"t": task(10, 1), **HOG["tasks"]}, "edf", {"budget": 4, "period": 10})
    found = search_phasing(scenario, trials=40).tasks["vm.t"]
    assert (found.own_ns, found.worst_ns) == (MS, 7 * MS)
    assert found.worst_ns == analyze(scenario).tasks["vm.t"].bound_ns
    assert simulate(scenario.with_settings(found.settings)).tasks["vm.t"].response_ns.max == 7 * MS


def test_the_search_finds_blocking():
    tasks = {"t": task(10, 1), "low": task(20, 5, sections=[{"at": 1, "length": 3}])}
    found = search_phasing(alone(tasks), trials=80).tasks["vm.t"]
    assert (found.own_ns, found.worst_ns) == (MS, 4 * MS - 1)


def test_nothing_worse_leaves_no_settings():
    search = search_phasing(alone({"t": task(10, 1)}), trials=5)
    assert search.to_json()["tasks"] == {"vm.t": {"own_ns": MS, "worst_ns": MS, "settings": {}}}
    with pytest.raises(InputError, match="trials"):
        search_phasing(alone({"t": task(10, 1)}), trials=0)
