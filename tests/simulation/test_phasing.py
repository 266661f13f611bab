"""Offsets that a scenario leaves out are drawn and searched; those that it states are kept."""

import json
import shlex

import pytest
from support.phased import HOSTS, further_phasings, phased_scenario, reordered
from support.sketch import HOG, MS, alone, task

from hyperlag import InputError, RankedPolicy, Simulation, analyze, parse_scenario, simulate
from hyperlag.model.simulation.run import run_once

SLOTS = """
duration = "1s"
platform.profile = "ideal"
hypervisor.scheduler = "arinc653"
vms.control = { budget = "5ms", tasks.loop = { period = "10ms", cost = "1ms", deadline = "2ms" } }
vms.linux = { budget = "5ms", tasks.build.busy = true }
"""
SERVERS = """
duration = "200ms"
platform.profile = "ideal"
hypervisor.scheduler = "rtds"
[vms.a]
budget = "4ms"
period = "10ms"
tasks.loop = { period = "10ms", cost = "1ms", deadline = "2ms" }
[vms.b]
budget = "4ms"
period = "10ms"
tasks.job = { period = "10ms", cost = "3ms" }
"""
LOOP = "vms.control.tasks.loop"
UNKNOWN = {"phasing": "unknown", "duration": "100ms", "platform": {"profile": "ideal"}}


def slots(settings=None):
    return parse_scenario(SLOTS).with_settings(settings or {})


def test_half_of_all_phasings_miss_their_slot():
    result = simulate(slots(), keep_jobs=True)
    loop = result.tasks["control.loop"]
    assert (result.verdict, result.meets_deadlines) == ("failed", False)
    assert loop.miss_ratio == pytest.approx(0.5, abs=0.02)
    low, high = loop.miss_ratio_interval
    assert 0.3 < low < 0.4 and 0.6 < high < 0.7  # 64 trials, not thousands
    assert loop.response_ns.max == 6 * MS
    assert len(loop.jobs.due_ns) == loop.completed == loop.response_ns.count
    assert list(loop.jobs.due_ns) == sorted(loop.jobs.due_ns)
    assert sum(result.cores[0].time_ns.values()) == result.duration_ns
    assert loop.released == pytest.approx(result.duration_ns / (10 * MS), rel=0.01)
    assert result.vms["linux"].cpu_share == 0.5


@pytest.mark.parametrize("settings", [{f"{LOOP}.offset": "0ms"}, {"phasing": "aligned"}])
def test_a_known_phasing_runs_once(settings):
    result = simulate(slots(settings))
    assert (result.verdict, result.duration_ns) == ("met", 1000 * MS)
    assert result.tasks == run_once(slots()).tasks


def test_the_search_finds_a_window_that_no_draw_hits():
    # Only a job due within 1 us after 4.999 ms waits for the next slot with all its work undone.
    result = simulate(slots({f"{LOOP}.cost": "1us", f"{LOOP}.deadline": "5000.5us"}))
    loop = result.tasks["control.loop"]
    assert (result.verdict, loop.miss_ratio) == ("failed", 0)
    assert loop.missed > 0 < loop.miss_ratio_interval[1]


def test_the_search_reaches_a_blackout_and_blocking():
    served = alone(
        {"t": task(10, 1), **HOG["tasks"]}, "edf", {"budget": 4, "period": 10}, **UNKNOWN
    )
    found = simulate(served).phasing.tasks["vm.t"]
    assert (found.own_ns, found.worst_ns) == (MS, analyze(served).tasks["vm.t"].bound_ns)
    tasks = {
        "t": task(10, 1, deadline=3.99999),
        "low": task(20, 5, sections=[{"at": 1, "length": 3}]),
    }
    assert simulate(alone(tasks, **UNKNOWN)).verdict == "failed"


def test_a_tick_has_an_unknown_phase_too():
    guest = {"tick": "10ms", "tick_handler": "1ms"}
    loop = {"t": task(10, 1, deadline=1.5)}
    result = simulate(alone(loop, vm=guest, **UNKNOWN))
    assert "vms.vm.tick_offset" in result.phasing.tasks["vm.t"].settings
    assert result.tasks["vm.t"].miss_ratio == pytest.approx(0.15, abs=0.1)


def test_the_order_of_the_file_changes_nothing():
    scenario = parse_scenario(SERVERS)
    result, turned = simulate(scenario), simulate(reordered(scenario))
    assert result.verdict == turned.verdict == "failed"
    assert result.tasks["a.loop"].miss_ratio == turned.tasks["a.loop"].miss_ratio > 0.1


def test_vm_order_breaks_a_tie():
    tied = parse_scenario(SERVERS).with_settings({"phasing": "aligned"})
    orders = ["a", "b"], ["b", "a"]
    results = (simulate(tied.with_settings({"vm_order": order})) for order in orders)
    assert [result.tasks["a.loop"].miss_ratio for result in results] == [0, 1]
    with pytest.raises(InputError, match="each VM once"):
        tied.with_settings({"vm_order": ["a"]})


def test_the_printed_options_replay_the_worst_job_and_the_trace_shows_it(cli, tmp_path):
    path, trace = tmp_path / "servers.toml", tmp_path / "trace.json"
    path.write_text(SERVERS)
    text = cli("simulate", path, "--trace", trace).out
    options = shlex.split(text.split("worst, add:")[1].split("\n\n")[0].replace("\\\n", ""))
    worst = cli("simulate", path, "--json").json["tasks"]["a.loop"]["worst_job"]
    again = cli("simulate", path, "--json", *options).json
    assert (again["phasing"]["drawn"], again["tasks"]["a.loop"]["worst_job"]) == (1, worst)
    events = json.loads(trace.read_text())["traceEvents"]
    ends = [e["ts"] + e["dur"] for e in events if e["name"] == "a.loop" and "dur" in e]
    assert pytest.approx((worst["due_ns"] + worst["response_ns"]) / 1000) in ends


def test_search_phasing_moves_stated_offsets_and_its_failure_counts(cli, tmp_path):
    (tmp_path / "slots.toml").write_text(SLOTS)
    command = "simulate", tmp_path / "slots.toml", "--set", f"{LOOP}.offset=0ms", "--check"
    assert (cli(*command).status, cli(*command, "--search-phasing").status) == (0, 1)


@pytest.mark.parametrize(
    ("period", "verdict"), [("10.001ms", "failed"), ("10000001ns", "inconclusive")]
)
def test_nearly_equal_periods_drift_into_each_other(period, verdict):
    scenario = parse_scenario(f"""
        platform.profile = "ideal"
        vms.a.tasks.x = {{ period = "{period}", cost = "1ms", offset = "0ms", priority = 2 }}
        [vms.a.tasks.y]
        period = "10ms"
        cost = "1ms"
        deadline = "1.5ms"
        offset = "5ms"
    """)
    assert simulate(scenario).verdict == verdict
    assert simulate(scenario.with_settings({"duration": "1s"})).verdict == "inconclusive"


class Earliest(RankedPolicy):
    def rank_of(self, unit):
        return unit.deadline


def test_a_single_run_cannot_answer_for_other_phasings():
    scenario = slots()
    assert Simulation(scenario).run().verdict == "inconclusive"
    assert simulate(scenario, policies={"vms.control": Earliest()}).verdict == "inconclusive"
    assert simulate(scenario, policies={"vms.control": Earliest}).verdict == "failed"


@pytest.mark.parametrize("host", HOSTS)
def test_what_is_met_holds_in_any_phasing_and_order(host):
    """With each deadline at its bound, any run past a bound is a miss."""
    scenario = phased_scenario(0, host).with_settings({"duration": "120ms"})
    bounds = {name: found.bound_ns for name, found in analyze(scenario).tasks.items()}
    keys = {f"vms.{name.replace('.', '.tasks.')}.deadline": b for name, b in bounds.items() if b}
    at_bounds = scenario.with_settings({key: f"{bound}ns" for key, bound in keys.items()})
    assert simulate(scenario).verdict == simulate(reordered(scenario)).verdict
    if analyze(at_bounds).verdict == "met":
        assert simulate(at_bounds).verdict == "met"
        assert not any(run.failed for run in further_phasings(at_bounds, 10))
