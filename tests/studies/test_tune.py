import pytest

from hyperlag.model.analysis import analyze
from hyperlag.model.scenario.schema import Scenario, load_scenario, parse_scenario
from hyperlag.model.simulation.run import simulate
from hyperlag.model.studies.tuning import criteria
from hyperlag.model.studies.tuning.candidates import Planner
from hyperlag.model.studies.tuning.search import tune

MS = 10**6
BUSY = {"tasks": {"batch": {"busy": True}}}


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(criteria, "SEARCH_EVENTS", 150)
    monkeypatch.setattr(criteria, "CONFIRM_EVENTS", 400)
    monkeypatch.setattr(criteria, "CONFIRM_PHASINGS", 48)


def system(scheduler, tasks, control=(), linux=(), cores=1, **host):
    """Tasks as (period, cost) in milliseconds, beside a busy neighbour."""
    tables = {f"t{n}": {"period": f"{p}ms", "cost": f"{c}ms"} for n, (p, c) in enumerate(tasks)}
    return Scenario.from_document(
        {
            "platform": {"cores": cores, "profile": "ideal"},
            "hypervisor": {"scheduler": scheduler, **host},
            "vms": {"linux": BUSY | dict(linux), "control": {"tasks": tables, **dict(control)}},
        }
    )


@pytest.mark.parametrize(("guest", "least"), [("edf", 3_750_000), ("fp", 4_250_000)])
def test_shin_and_lees_least_budgets_survive_other_seeds_and_phases(guest, least):
    server = {"budget": "1ms", "period": "5ms"}
    scenario = system("edf", [(7, 3), (12, 3)], server | {"scheduler": guest}, server)
    tuned = tune(scenario, supply="periodic", keep=["periods"], margin=0).scenario
    assert (tuned.vms["control"].budget, tuned.vms["linux"].budget) == (least, 5 * MS - least)
    assert simulate(tuned.with_settings({"seed": 1000, "duration": "1s"})).meets_deadlines


def test_a_period_changes_only_when_that_pays():
    server = {"budget": "1ms", "period": "5ms"}
    kept = tune(system("edf", [(7, 3), (12, 3)], server, server), supply="periodic", margin=0)
    assert kept.scenario.vms["control"].period == 5 * MS
    changed = tune(system("edf", [(1, 0.2)], server, server))
    assert changed.scenario.vms["control"].period <= MS
    assert changed.reserved_after < 0.3


@pytest.mark.parametrize(
    "scenario",
    [
        system("rtds", [(2, 0.4)]),
        system("edf", [(2, 0.4)]),
        system("arinc653", [(2, 0.4)]),
        system("fp", [(2, 0.4)], linux={"priority": 5}),
        system("linux", [(2, 0.4)], {"cpus": 0.1}),
        system("hellfire", [(20, 2)]),
    ],
    ids=lambda scenario: scenario.hypervisor.scheduler,
)
def test_each_scheduler_with_a_guarantee_is_tuned_by_bound(scenario):
    result = tune(scenario)
    assert (result.criterion, bool(result.changes)) == ("bound", True)
    tuned = scenario.with_settings(result.settings)
    assert result.verdict == analyze(tuned).verdict == "met"
    task = analyze(tuned).tasks["control.t0"]
    assert 1 - task.bound_ns / task.deadline_ns == result.margin >= 0.1 - 1e-9
    assert simulate(tuned.with_settings({"duration": "1s"})).vms["linux"].cpu_share > 0.45


def test_credit_is_tuned_by_simulation_with_seeds_that_the_search_never_saw():
    scenario = system("credit2", [(1, 0.2)])
    assert not simulate(scenario.with_settings({"duration": "200ms"})).meets_deadlines
    result = tune(scenario)
    assert (result.criterion, result.verdict, result.margin >= 0.1) == ("simulation", "met", True)
    assert result.scenario.hypervisor.ratelimit < MS
    assert result.confirmation.seed != scenario.seed


def test_settings_that_pass_only_in_most_phasings_are_not_offered():
    """b's job, or the rate limit behind it, makes a late whenever it comes just before."""
    scenario = parse_scenario(
        """platform.profile = "ultrazed-xen"
        hypervisor.scheduler = "credit2"
        vms.a.tasks.loop = { period = "10ms", cost = "1ms", deadline = "1.5ms" }
        vms.b.tasks.loop = { period = "10ms", cost = "300us", deadline = "2ms" }
        vms.b.tasks.slow = { period = "50ms", cost = "300us" }
        vms.linux.tasks.build.busy = true"""
    )
    result = tune(scenario)
    assert (result.scenario, result.verdict) == (None, "failed")


def test_a_margin_that_one_task_cannot_have_is_said_and_kept_for_the_others():
    document = system("edf", [(10, 1)], cores=2).to_document()
    document["vms"]["tight"] = {"tasks": {"t": {"period": "1ms", "cost": "950us"}}}
    scenario = Scenario.from_document(document)
    result = tune(scenario)
    assert (result.verdict, 0 < result.margin <= 0.05 + 1e-9) == ("met", True)
    assert "no settings were found that leave 10% of every deadline: tight.t" in result.notes[-1]
    assert analyze(result.scenario).tasks["control.t0"].bound_ns <= 9 * MS


def test_without_a_bound_the_host_still_guarantees_its_service():
    cost = {"distribution": "normal", "mean": "2ms", "std": "100us"}
    vms = {f"ied{n}": {"tasks": {"t": {"period": "10ms", "cost": cost}}} for n in range(3)}
    host = {"hypervisor": {"scheduler": "linux"}, "platform": {"profile": "ideal", "cores": 4}}
    result = tune(Scenario.from_document(host | {"vms": vms}))
    assert (result.criterion, result.verdict) == ("simulation", "met")
    assert {vm.scheduling_class for vm in result.scenario.vms.values()} == {"fifo"}


def test_budgets_allow_for_the_top_of_an_assumed_range(tmp_path):
    cost = 'basis = "assumed", time = "1us", range = ["0us", "300us"], reason = "-"'
    (tmp_path / "p.toml").write_text(f'name = "p"\ncosts.guest_wakeup = {{ {cost} }}')
    scenario = system("edf", [(2, 0.4)])
    result = tune(scenario.with_settings({"platform.profile": str(tmp_path / "p.toml")}))
    assert (result.verdict, result.reserved_after >= 0.35) == ("met", True)
    unnamed = tune(scenario.with_settings({"platform.profile": None}))
    assert (unnamed.scenario is not None, unnamed.verdict) == (True, "inconclusive")


def test_an_allowed_miss_ratio_costs_less_than_a_guarantee():
    cost = {"distribution": "table", "values": ["1ms", "6ms"], "probabilities": [0.98, 0.02]}
    scenario = system("edf", [(10, 1)]).with_settings({"vms.control.tasks.t0.cost": cost})
    relaxed = tune(scenario, miss_ratio=0.2, keep=["periods"])
    assert relaxed.reserved_after < 0.6 <= tune(scenario).reserved_after
    (ratio,) = [f for f in relaxed.confirmation.figures if f.metric == "miss_ratio"]
    assert (0 < ratio.value < 0.2, relaxed.verdict) == (True, "met")


def test_a_chain_across_vms_raises_both_budgets():
    first = {"period": "20ms", "cost": "1ms", "releases": "b.t"}
    document = {
        "platform": {"profile": "ideal"},
        "hypervisor": {"scheduler": "edf"},
        "vms": {"a": {"tasks": {"t": first}}, "b": {"tasks": {"t": {"cost": "1ms"}}}},
        "chains": {"c": {"tasks": ["a.t", "b.t"], "deadline": "8ms"}},
    }
    result = tune(Scenario.from_document(document), by="bound")
    assert 6 * MS <= analyze(result.scenario).chains["c"].bound_ns <= 7.2 * MS


def test_settings_that_already_pass_are_not_lost_when_the_search_finds_nothing(monkeypatch):
    monkeypatch.setattr(Planner, "candidates", lambda self, pinnings: iter(()))
    server = {"budget": "500us", "period": "1ms"}
    result = tune(system("edf", [(10, 1)], server, server))
    assert (result.scenario is not None, result.changes) == (True, ())


def test_guest_priorities_and_pinning_are_searched():
    inverted = {"vms.control.tasks.t0.priority": 1, "vms.control.tasks.t1.priority": 2}
    tasks = (
        tune(system("null", [(2, 1), (20, 5)], cores=2).with_settings(inverted))
        .scenario.vms["control"]
        .tasks
    )
    assert tasks["t0"].priority > tasks["t1"].priority
    crowded = system("fp", [(2, 1)], {"cores": [0]}, {"cores": [0], "priority": 9}, cores=2)
    vms = tune(crowded, keep=["priorities"]).scenario.vms
    assert vms["control"].cores != vms["linux"].cores


@pytest.mark.parametrize(
    ("tasks", "impossible", "named"),
    [
        ([(1, 2)], True, "more than its deadline"),
        ([(2, 1.5), (4, 2)], True, "1.25 cores"),
        ([(4, 2), (6, 3)], False, "even with a core for each vCPU, control.t1"),
    ],
)
def test_what_binds(tasks, impossible, named):
    result = tune(system("rtds", tasks))
    assert (result.scenario, result.impossible) == (None, impossible)
    assert named in result.binding[0]


def test_the_command_keeps_comments_and_paths(cli, rig, tmp_path):
    (tmp_path / "p.toml").write_text('name = "p"\n')
    target = tmp_path / "tuned" / "rig.toml"
    done = cli("tune", rig, "--set", "platform.profile=p.toml", "-o", target, "--json")
    text, tuned = target.read_text(), load_scenario(target)
    assert text.startswith("# My rig.")
    assert f'"{done.json["set"]["vms.control.budget"]}"  # agreed with the safety team' in text
    assert '# tuned; was "1ms"' in text
    assert tuned.to_document()["vms"] == done.json["scenario"]["vms"]
    assert cli("tune", rig, "-o", target).status == 2
    assert cli("tune", rig, "--miss-ratio", "nan").status == 2
    assert cli("tune", rig, "--margin", "10").status == 2
    assert cli("tune", rig, "--margin", "25%", "--json").json["margin"] >= 0.25 - 1e-9
    hopeless = ["--set", "vms.control.tasks.loop.cost=3ms", "-o", tmp_path / "none.toml"]
    assert (cli("tune", rig, *hopeless).status, cli("tune", rig, *hopeless, "--check").status) == (
        0,
        1,
    )
    assert not (tmp_path / "none.toml").exists()


def test_a_scenario_that_extends_another_still_does(cli, rig, tmp_path):
    child, target = tmp_path / "child.toml", tmp_path / "out" / "tuned.toml"
    child.write_text('extends = "rig.toml"\nvms = { linux = { vcpus = 1 } }\n')
    found = cli("tune", child, "-o", target, "--json").json["scenario"]
    assert 'extends = "../rig.toml"' in target.read_text()
    assert load_scenario(target).to_document() == found


@pytest.mark.slow
def test_a_budget_leaves_room_for_a_crowd_of_poisson_arrivals():
    text = """
    platform.profile = "ideal"
    hypervisor.scheduler = "rtds"
    vms.b = { extratime = false, budget = "2ms", period = "10ms", tasks.b.busy = true }
    vms.a = { extratime = false, tasks.t = { cost = "100us", deadline = "5ms" } }
    interrupts.i = { vm = "a", arrival = "poisson", period = "2ms", releases = "t" }
    """
    found = tune(parse_scenario(text))
    assert found.verdict == "met"
    # Once in a billion times, 17 come within 5 ms.
    tuned = parse_scenario(text).with_settings(found.settings).vms["a"]
    assert 0.1 < tuned.budget / tuned.period < 0.4
