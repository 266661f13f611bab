import json

import pytest
from support.capacity import against_exhaustive

from hyperlag import Scenario, analyze, check, load_scenario, maximize, parse_scenario, tune
from hyperlag.model.base.errors import InputError
from hyperlag.model.studies.tuning.climb import Question, fit
from hyperlag.model.studies.tuning.cpu_limit import CpuLimit

FLEET = """duration = "200ms"
platform = { profile = "ideal", cores = 2 }
hypervisor.scheduler = "fp"
vms.ied = { count = 2, tasks.protect = { period = "1ms", cost = "300us" } }
"""
SENSOR = """vms.rtos.tasks.read.cost = "250us"
interrupts.sensor = { vm = "rtos", period = "1ms", releases = "read" }
"""


def fleet(**settings):
    return parse_scenario(FLEET).with_settings(
        {k.replace("__", "."): v for k, v in settings.items()}
    )


@pytest.mark.parametrize(
    ("cost", "margin", "count"), [("300us", None, 3), ("250us", None, 4), ("250us", 0.1, 3)]
)
def test_a_bound_needs_no_margin_unless_one_is_asked_for(cost, margin, count):
    scenario = fleet(vms__ied__tasks__protect__cost=cost, platform__cores=1)
    found = maximize(scenario, "vms.ied.count", margin=margin)
    assert (found.value, found.verdict, found.beyond.value) == (count, "met", count + 1)
    assert found.beyond.verdict == ("met" if margin else "failed")
    assert found.beyond.subject.endswith(".protect")
    assert check(scenario.with_settings(found.settings)).reason == found.reason


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("interrupts.sensor.rate", "4kHz"),
        ("interrupts.sensor.period", "250us"),
        ("vms.ied.tasks.protect.rate", "1.666kHz"),
        ("vms.*.tasks.protect.cost", "500us"),
    ],
)
def test_rates_periods_and_costs(path, value):
    scenario = parse_scenario(FLEET + SENSOR) if "sensor" in path else fleet(platform__cores=1)
    found = maximize(scenario, path)
    assert found.value == value
    assert analyze(scenario.with_settings(found.settings)).verdict == "met"


def test_it_comes_down_from_a_count_that_the_host_refuses():
    found = maximize(fleet(hypervisor__scheduler="null", vms__ied__count=9), "vms.ied.count")
    assert (found.value, "none is left" in found.beyond.reason) == (2, True)


def test_stated_affinities_and_shields_are_kept():
    wide = {"platform__cores": 4, "vms__ied__cores": [1, 3]}
    found = maximize(fleet(**wide), "vms.ied.count", by="bound")
    assert (found.value, {vm.cores for vm in found.scenario.vms.values()}) == (6, {(1,), (3,)})
    assert maximize(fleet(**wide, vms__ied__shielded=True), "vms.ied.count").value == 2


def test_vms_that_are_linked_or_have_two_vcpus_are_placed_too():
    scenario = parse_scenario(
        FLEET
        + """vms.log = { vcpus = 2, tasks.write.busy = true }
        vms.gate.tasks.send = { period = "10ms", cost = "10us", releases = "sink.take" }
        vms.sink.tasks.take.cost = "10us"
        """
    )
    found = maximize(scenario, "vms.ied.count", by="bound")
    assert (found.value, found.verdict) == (6, "met")


def test_the_verdict_is_never_better_than_that_of_check():
    found = maximize(fleet(platform__profile=None, platform__cores=1), "vms.ied.count")
    assert (found.value, found.verdict) == (3, "inconclusive")
    none = maximize(fleet(vms__ied__tasks__protect__cost="2ms"), "vms.ied.count")
    assert (none.value, none.verdict, none.settings) == (None, "failed", {})
    assert "more than its deadline" in none.reason


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("vms.iad.count", 'did you mean "ied"'),
        ("vms.ied.tasks.protect.cots", "cost"),
        ("vms.ied.tasks.protect.deadline", "no value to start from"),
        ("vms.ied.budget", "chooses that itself"),
        ("vms.ied.scheduler", "no number, time or rate"),
    ],
)
def test_a_path_that_cannot_be_raised(path, message):
    with pytest.raises(InputError, match=message):
        maximize(fleet(), path)


def test_plain_tune_finds_a_packing_that_balancing_the_load_misses():
    costs = {"a": 500, "b": 500, "c": 330, "d": 330, "e": 330}
    vms = {n: {"tasks": {"t": {"period": "1ms", "cost": f"{us}us"}}} for n, us in costs.items()}
    found = tune(Scenario.from_document(fleet().as_written() | {"vms": vms}), margin=0)
    cores = {name: vm.cores for name, vm in found.scenario.vms.items()}
    assert (found.verdict, cores["a"], cores["c"]) == ("met", cores["b"], cores["e"])


def test_the_command_replays_and_writes_its_answer(cli, tmp_path):
    source, target = tmp_path / "fleet.toml", tmp_path / "full.toml"
    source.write_text(FLEET)
    slots = ["--set", "hypervisor.scheduler=arinc653", "--set", "platform.cores=1"]
    asked = ["--maximize", "vms.ied.count", "--by", "bound"]
    found = cli("tune", source, *slots, *asked, "-o", target, "--json").json
    assert found["set"]["vms.ied.count"] == len(load_scenario(target).vms) == 3
    replay = [f"--set={path}={json.dumps(value)}" for path, value in found["set"].items()]
    assert cli("check", source, *slots, *replay).status == 0
    assert cli("tune", source, *asked, "--miss-ratio", "0.1").status == 2


def test_simulation_goes_on_where_there_is_no_bound():
    scenario = fleet(hypervisor__scheduler="credit2", vms__ied__tasks__protect__cost="600us")
    found = maximize(scenario.with_settings({"vms.ied.cap": 100}), "vms.ied.count", keep=["caps"])
    assert (found.value, found.verdict, found.beyond.verdict) == (2, "met", "failed")
    assert (found.criterion, found.by_bound) == ("simulation", None)


@pytest.mark.parametrize("number", [2, 7, 10])
def test_it_equals_exhaustive_search(number):
    assert against_exhaustive(number)[0] == "equal"


def test_when_the_time_is_spent_the_best_value_so_far_is_checked(monkeypatch):
    def fit_in_time(question, value, *others):
        if value["vms.ied.count"] > 4:
            question.limit.charge(1e6)
        return fit(question, value, *others)

    monkeypatch.setattr("hyperlag.model.studies.tuning.climb.fit", fit_in_time)
    found = maximize(fleet(), "vms.ied.count")  # six would fit
    assert (found.value, found.verdict, found.beyond.value) == (4, "met", 5)
    assert "more may fit" in found.notes[0]
    assert found.beyond.verdict != "met" or "time ran out" in found.beyond.reason


def test_cores_with_different_budget_periods_are_put_together_under_rtds():
    """Extratime on one core would put off the refills on the others."""
    loop = {"period": "10ms", "cost": "1ms"}
    scenario = Scenario.from_document(
        {
            "platform": {"profile": "ideal", "cores": 2},
            "hypervisor": {"scheduler": "rtds"},
            "vms": {
                "drive": {"count": 2, "cores": [0], "tasks": {"loop": loop | {"deadline": "3ms"}}},
                "linux": {"cores": [1], "period": "7ms", "tasks": {"build": {"busy": True}}},
            },
        }
    )
    question = Question(scenario, "bound", True, 0, "scheduler", frozenset(), 600, CpuLimit(600))
    found = fit(question, {}, None)
    assert found.settings["vms.linux.extratime"] is False
    assert analyze(scenario.with_settings(found.settings)).verdict == "met"
