"""Tasks that wait for several others, and the time from a job's start to its finish."""

import pytest

from hyperlag.model.analysis import analyze
from hyperlag.model.base.errors import InputError
from hyperlag.model.scenario.schema import parse_scenario
from hyperlag.model.simulation.run import run_once, simulate

US, MS = 1000, 1_000_000
VOTER = """
duration = "1s"
phasing = "aligned"
platform = { profile = "ideal", cores = 3 }
vms.a.tasks.job = { period = "10ms", cost = "1ms" }
vms.b.tasks.job = { period = "10ms", cost = "3ms" }
vms.voter.tasks.vote = { waits_for = ["a.job", "b.job"], cost = "1ms", deadline = "2ms" }
chains.c = { tasks = ["a.job", "voter.vote"], deadline = "10ms" }
"""


def voter(settings=None):
    return parse_scenario(VOTER).with_settings(settings or {})


def test_one_vote_follows_the_slower_replica():
    result, bounds = simulate(voter()), analyze(voter())
    assert result.tasks["voter.vote"].completed == 100
    assert result.tasks["voter.vote"].response_ns.max == 1 * MS
    assert result.chains["c"].latency_ns.max == bounds.chains["c"].bound_ns == 4 * MS
    assert bounds.chains["c"].terms_ns["joined"] == 2 * MS
    assert result.verdict == bounds.verdict == "met"


def test_each_chain_through_a_join_counts_from_its_own_start():
    chain = {"tasks": ["b.job", "voter.vote"]}
    scenario = voter({"vms.b.tasks.job.offset": "2ms", "chains.d": chain})
    result, bounds = run_once(scenario), analyze(scenario)
    for chain, latency in (("c", 6 * MS), ("d", 4 * MS)):
        assert result.chains[chain].latency_ns.max == bounds.chains[chain].bound_ns == latency


def test_replicas_of_unknown_phase_can_be_a_period_apart():
    scenario = voter({"phasing": "unknown", "chains.c.deadline": "13.9ms"})
    result = simulate(scenario)
    assert result.verdict == "failed"
    assert 13 * MS < result.chains["c"].latency_ns.max <= analyze(scenario).chains["c"].bound_ns


def test_the_results_of_a_faster_task_pile_up():
    scenario = voter({"vms.b.tasks.job.period": "20ms"})
    result = run_once(scenario)
    assert result.tasks["voter.vote"].completed == 50
    assert result.chains["c"].missed == 99
    assert "different periods" in analyze(scenario).chains["c"].reason


def test_a_job_waits_for_the_message_that_is_still_on_its_way():
    slow = {"platform.costs.message_copy_per_kib": "5ms", "vms.a.tasks.job.message_bytes": 1024}
    assert run_once(voter(slow)).chains["c"].latency_ns.max == (1 + 5 + 1) * MS


def test_a_fork_and_join_within_one_guest():
    scenario = parse_scenario("""
        platform.profile = "ideal"
        chains.c = { tasks = ["g.fork", "g.left", "g.join"] }
        [vms.g.tasks]
        fork = { period = "10ms", cost = "1ms", releases = ["left", "right"], priority = 4 }
        left = { cost = "1ms", priority = 3 }
        right = { cost = "2ms", priority = 2 }
        join = { cost = "1ms", waits_for = ["left", "right"], priority = 1 }
    """)
    assert run_once(scenario).chains["c"].latency_ns.max == 5 * MS
    assert analyze(scenario).chains["c"].bound_ns >= 5 * MS


def test_start_to_finish_leaves_out_the_wait_but_not_preemption():
    result = run_once(
        parse_scenario("""
        duration = "100ms"
        [vms.g.tasks]
        fast = { period = "5ms", cost = "1ms" }
        slow = { period = "20ms", cost = "5ms" }
    """)
    )
    assert result.tasks["g.slow"].response_ns.max == 7 * MS
    assert result.tasks["g.slow"].start_to_finish_ns.max == 6 * MS
    assert result.to_json()["tasks"]["g.fast"]["start_to_finish_ns"]["mean"] == 1 * MS


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"vms.voter.tasks.vote.waits_for": ["a.job", "b.jb"]}, 'no task "b.jb"'),
        ({"vms.voter.tasks.vote.waits_for": ["a.job", "a.job"]}, "twice"),
        ({"vms.voter.tasks.vote.waits_for": ["a.job", "vote"]}, "loop"),
        ({"vms.voter.tasks.vote.period": "1ms"}, 'remove "period"'),
        ({"vms.b.tasks.job": {"busy": True}}, "finishes no job"),
        ({"vms.a.tasks.job.releases": "voter.vote"}, "one source of jobs"),
    ],
)
def test_a_join_that_cannot_work_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        run_once(voter(settings))
