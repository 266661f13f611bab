"""Neighbours in the machine, the bounds and the verdicts. Times are microseconds."""

import os

import pytest
from support.neighbours import BOARD, random_neighbours
from support.random_scenarios import HOSTS, compare, compare_misses
from support.systems import HALTED_US, MS, US, WITH_PATH, breakdown, latencies, responses

from hyperlag import InputError, ReferenceModel, analyze, parse_scenario, simulate
from hyperlag.cli.report.worst import explain
from hyperlag.model.simulation.run import run_once

EXAMPLES = int(os.environ.get("HYPERLAG_EXAMPLES", "8"))
PAIR = """
duration = "20ms"
phasing = "aligned"
platform = { profile = "ideal", cores = 4 }
[vms.control]
cores = [0]
tasks.loop = { period = "20ms", offset = "1ms", cost = "4ms", load = "none", slowdown.factor = 2 }
[vms.linux]
cores = [1]
tasks.batch = { busy = true, load = "memory" }
"""
LOOP, BATCH = "vms.control.tasks.loop", "vms.linux.tasks.batch"
SENSOR = {"interrupts.sensor": {"vm": "control", "period": "20ms", "offset": "15ms"}} | WITH_PATH


def pair(*changes):
    scenario = parse_scenario(PAIR)
    for settings in changes:
        scenario = scenario.with_settings(settings)
    return scenario


def run(*changes, profile=None):
    return run_once(pair(*changes), profile, keep_jobs=True, trace=(0, 20 * MS))


def burst(offset, cost, load="memory"):
    task = {"period": "20ms", "offset": offset, "cost": cost, "load": load}
    return task | {"slowdown": {"factor": 1}}


def beside(count, **task):
    tasks = {"batch": {"busy": True} | task}
    return {f"vms.n{core}": {"cores": [core], "tasks": tasks} for core in range(2, 2 + count)}


def test_a_loaded_neighbour_slows_a_job_by_its_own_factor_and_is_named():
    result = run()
    assert breakdown(result, "control.loop") == {"own_work": 4000, "interference": 4000}
    assert result.tasks["control.loop"].worst_job.interference_ns == {"linux": 4 * MS}
    assert result.cores[0].interference_ns == {"linux": 4 * MS}
    assert "from linux" in explain("control.loop", result.tasks["control.loop"])
    assert [span.source for span in result.trace if span.cause == "interference"] == ["linux"]
    found = analyze(pair()).tasks["control.loop"]
    assert found.terms_ns == {"own_work": 4 * MS, "interference": 4 * MS}


@pytest.mark.parametrize(
    ("neighbour", "response"),
    [
        (burst("2ms", "2ms"), 5000),  # half speed for 2 ms in the middle of the job
        (burst("0ms", "2ms"), 4500),
        (burst("4ms", "9ms"), 5000),
        (burst("5ms", "9ms"), 4000),
        (burst("2ms", "2ms", "none"), 4000),
    ],
)
def test_a_neighbour_presses_only_while_it_runs(neighbour, response):
    assert responses(run({BATCH: neighbour}), "control.loop") == [response]


@pytest.mark.parametrize("neighbour", [{"busy": True, "load": "memory"}, burst("0ms", "1ms")])
def test_mean_interference_agrees_with_a_simulation(neighbour):
    often = {} if "busy" in neighbour else {"period": "2100us"}
    scenario = pair({BATCH: neighbour | often, "duration": "1s"})
    simulated = run_once(scenario).cores[0].time_ns["interference"] / 1e9
    assert analyze(scenario).overhead["interference"] == pytest.approx(simulated, rel=0.03)


def test_a_cameras_mean_frame_time_includes_interference():
    camera = {"vm": "control", "releases": "loop", "period": "5ms", "capture": "1us"}
    scenario = pair({"cameras.eye": camera, LOOP: {"cost": "4ms", "slowdown": {"factor": 2}}})
    assert analyze(scenario).cameras["eye"].frame_time_ns == pytest.approx(8 * MS, rel=0.01)


def test_a_neighbour_on_the_same_core_does_not_press():
    shared = {"hypervisor.scheduler": "fp", "vms.control.priority": 2, "vms.linux.priority": 1}
    shared["vms.linux.cores"] = [0]
    assert responses(run(shared), "control.loop") == [4000]
    assert analyze(pair(shared)).tasks["control.loop"].bound_ns == 4 * MS


def test_bounds_count_no_more_neighbours_than_can_run_at_once():
    def bound(settings):
        return analyze(pair(settings)).tasks["control.loop"].bound_ns / MS

    second = {"vms.linux.tasks.more": {"busy": True, "load": "memory"}}
    assert bound(second) == 8  # one vCPU
    assert bound(second | {"vms.linux.vcpus": 2, "vms.linux.cores": [1, 2]}) == 12
    one_core = {"hypervisor.scheduler": "edf", "vms.n2.cores": [1]}
    for vm, budget in (("control", "10ms"), ("linux", "1ms"), ("n2", "1ms")):
        one_core |= {f"vms.{vm}.budget": budget, f"vms.{vm}.period": "10ms"}
    terms = analyze(pair(beside(1, load="memory"), one_core)).tasks["control.loop"].terms_ns
    assert terms["interference"] == 4 * MS


def test_blame_follows_the_kinds_of_load():
    result = run(beside(1, load="cpu"), profile=BOARD)
    blame = result.tasks["control.loop"].worst_job.interference_ns
    assert blame["linux"] == pytest.approx(2 * blame["n2"], abs=2)


@pytest.mark.parametrize(
    ("colours", "factor"),
    [
        ({}, 2),
        ({"vms.linux.coloured": True}, 2),
        ({"vms.control.coloured": True}, 1.5),
        ({"vms.control.coloured": True, "hypervisor.coloured": True}, 1.25),
    ],
)
def test_the_interrupt_path_slows_less_with_each_colouring(colours, factor):
    result = run(SENSOR, colours, profile=BOARD)
    assert latencies(result, "sensor") == [factor * HALTED_US]
    line = result.interrupts["sensor"]
    assert (line.interference_ns.max, line.waiting_ns.max) == ((factor - 1) * HALTED_US * US, 0)
    assert (
        analyze(pair(SENSOR, colours), BOARD).interrupts["sensor"].bound_ns >= line.latency_ns.max
    )


def test_direct_delivery_needs_only_the_guests_colours():
    direct = SENSOR | {"hypervisor.delivery": "direct", "hypervisor.vwfi": "native"}
    direct["platform.costs.direct_delivery"] = "4us"
    assert latencies(run(direct, profile=BOARD), "sensor") == [8]
    assert latencies(run(direct, {"hypervisor.coloured": True}, profile=BOARD), "sensor") == [8]
    assert latencies(run(direct, {"vms.control.coloured": True}, profile=BOARD), "sensor") == [5]


def test_a_halted_guests_late_wake_up_is_blamed_on_the_neighbour():
    result = run(WITH_PATH, {f"{LOOP}.slowdown.factor": 1}, profile=BOARD)
    lost = {"interrupt_path": HALTED_US, "interference": HALTED_US}
    assert breakdown(result, "control.loop") == {"own_work": 4000} | lost


def test_colours_do_not_keep_a_vms_own_vcpus_apart():
    own = {BATCH + ".load": "none", "vms.control.vcpus": 2, "vms.control.cores": [0, 2]}
    own |= {"vms.control.tasks.hog": {"busy": True, "load": "memory"}}
    result = run(own, {"vms.control.coloured": True}, profile=BOARD)
    assert responses(result, "control.loop") == [8000]
    assert any("share its colours" in warning for warning in result.warnings)


def test_an_ideal_platform_with_nothing_stated_has_no_interference():
    unstated = pair({f"{LOOP}.slowdown": None, f"{LOOP}.load": None, f"{BATCH}.load": None})
    assert simulate(unstated).tasks["control.loop"].response_ns.max == 4 * MS
    assert analyze(unstated).tasks["control.loop"].bound_ns == 4 * MS


def test_a_load_that_the_profile_lacks_is_refused():
    with pytest.raises(InputError, match=r"tasks\.batch\.load.*memory"):
        analyze(pair({f"{BATCH}.load": "memroy"}))


def test_the_reference_model_refuses_interference_and_only_that():
    with pytest.raises(InputError, match="interference"):
        ReferenceModel(pair())
    quiet = ReferenceModel(pair({f"{BATCH}.load": "none"}))
    assert quiet.run().responses_ns["control.loop"] == [4 * MS]


@pytest.mark.parametrize("judge", [simulate, analyze])
def test_an_unstated_slowdown_is_a_range_and_one_measurement_settles_it(judge):
    board = {"platform.profile": "zcu104-xen", "duration": "1s", f"{LOOP}.deadline": "6ms"}
    open_ended = judge(pair(board, {f"{LOOP}.slowdown": None}))
    assert open_ended.verdict == "inconclusive"
    assert "for control.loop, its slowdown is not stated" in open_ended.reason
    assert any("slowdown is not stated" in text for text in open_ended.assumptions)
    assert judge(pair(board, {f"{LOOP}.slowdown.factor": 1.1})).verdict == "met"
    assert judge(pair(board, {f"{LOOP}.slowdown": None, f"{BATCH}.load": "none"})).verdict == "met"


@pytest.mark.parametrize("judge", [simulate, analyze])
def test_five_busy_vms_on_an_imx95_allow_no_wake_up_within_100_us(judge):
    board = {"platform.profile": "imx95-xen", "platform.cores": 6, "duration": "1s"}
    board |= {LOOP: {"period": "1ms", "cost": "1us", "deadline": "100us"}, f"{BATCH}.load": None}
    assert judge(pair(board, beside(4))).verdict != "met"


@pytest.mark.parametrize("host", HOSTS)
def test_no_response_exceeds_its_bound_and_the_ledger_adds_up(host):
    bounded = pressed = 0
    for seed in range(EXAMPLES):
        scenario = random_neighbours(seed, host)
        rows, broken = compare(scenario, BOARD)
        assert not broken, seed
        bounded += sum(row[2] is not None for row in rows)
        result = run_once(scenario, BOARD)
        for core in result.cores:
            assert sum(core.time_ns.values()) == result.duration_ns
            assert sum(core.interference_ns.values()) == core.time_ns["interference"]
            pressed += core.time_ns["interference"]
        for job in filter(None, (task.worst_job for task in result.tasks.values())):
            assert min(job.breakdown_ns.values()) >= 0, seed
            assert sum(job.breakdown_ns.values()) == job.response_ns
            assert sum(job.interference_ns.values()) == job.breakdown_ns["interference"]
        for line in result.interrupts.values():
            assert not line.latency_ns.count or line.waiting_ns.min >= 0, seed
    assert bounded
    assert pressed


def test_no_miss_ratio_is_significantly_above_its_bound():
    for seed in range(EXAMPLES // 2):
        assert not compare_misses(random_neighbours(seed, "null", True), BOARD)[1], seed


def test_both_engines_agree():
    scenario = random_neighbours(3, "rtds").with_settings({"phasing": "aligned"})
    assert simulate(scenario, BOARD, engine="simpy") == simulate(scenario, BOARD)


def test_tasks_pinned_to_one_vcpu_are_not_neighbours():
    def bound(vcpu):
        batch = {"period": "20ms", "cost": "1ms", "load": "memory", "priority": 0, "vcpus": [vcpu]}
        scenario = pair(
            {"vms.linux": None, "vms.control.vcpus": 2, "vms.control.cores": None},
            {"vms.control.pinning": [[0], [1]], "vms.control.tasks.batch": batch},
            {f"{LOOP}.vcpus": [0], f"{LOOP}.priority": 1},
        )
        return analyze(scenario).tasks["control.loop"].bound_ns

    assert (bound(0), bound(1)) == (4 * MS, 8 * MS)


def test_nothing_is_met_while_something_is_unmodelled():
    assert analyze(pair()).verdict == "met"
    lacking = analyze(pair({"unmodelled": ["the GPU's queue"]}))
    assert lacking.verdict == "inconclusive"
    assert "the GPU's queue" in lacking.reason
