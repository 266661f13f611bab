"""Requirements through every command. Times are generous, so that no verdict depends on them."""

import time
from dataclasses import replace

import pytest

from hyperlag import (
    InputError,
    RankedPolicy,
    analyze,
    check,
    parse_scenario,
    simulate,
    tune,
)
from hyperlag.model.scenario.requirements import ProbabilityInterval, Requirement, decide
from hyperlag.model.studies.evidence import TimeLimit, gather
from hyperlag.model.studies.remedies import with_remedies

US = 1000
FLOW = """
duration = "200ms"
platform = { profile = "ideal", cores = 3 }
vms.a.tasks.t = { period = "2ms", cost = "300us", offset = "0us" }
vms.b.tasks.t = { period = "5ms", cost = "1100us", offset = "450us" }
vms.c.tasks.t = { period = "3ms", cost = "700us", offset = "1250us" }
chains.flow = { tasks = ["a.t", "b.t", "c.t"], communication = "implicit" }
"""
WINDOW = """
duration = "200ms"
phasing = "aligned"
platform.profile = "ideal"
vms.a.tasks.burst = { period = "20ms", cost = "1700us", priority = 2 }
[vms.a.tasks.loop]
period = "1ms"
cost = "400us"
priority = 1
overrun = "abort"
max_misses = { at_most = 2, in_any = 10 }
"""
RARE = """
duration = "4s"
platform.profile = "ideal"
[vms.a.tasks.loop]
period = "1ms"
deadline = "500us"
cost = { distribution = "table", values = ["100us", "600us"], probabilities = [0.98, 0.02] }
"""
LINE = """
duration = "50ms"
platform = { profile = "ideal", costs = { host_isr = "5us" } }
vms.a = {}
interrupts.i = { vm = "a", period = "1ms", offset = "0ms", deadline = "5us" }
"""
UNKNOWN_OFFSETS = {f"vms.{vm}.tasks.t.offset": None for vm in "abc"}
ONE_MISS = {"vms.a.tasks.loop.max_misses.at_most": 1}


class FirstComeFirstServed(RankedPolicy):
    def rank_of(self, unit):
        return 0


def scenario(text, *changes):
    return parse_scenario(text).with_settings({k: v for each in changes for k, v in each.items()})


def of(result, subject):
    (found,) = (each for each in result.requirements if each.subject == subject)
    return found


def enumerated(logical):
    """The longest age and reaction in FLOW, from lists of each job's read and write."""
    jobs = [
        [(at, at + (period if logical else cost)) for at in range(offset, 150_000, period)]
        for period, cost, offset in ((2000, 300, 0), (5000, 1100, 450), (3000, 700, 1250))
    ]
    written = [(write, read) for read, write in jobs[0]]
    for task in jobs[1:]:
        seen = [(w, [value for at, value in written if at <= read]) for read, w in task]
        written = [(write, values[-1]) for write, values in seen if values]
    reads = [read for read, _ in jobs[0] if read < 100_000]
    reactions = [next(at for at, value in written if value > read) - read for read in reads]
    return max(at - value for at, value in written if at < 100_000) * US, max(reactions) * US


@pytest.mark.parametrize("communication", ["implicit", "let"])
def test_age_and_reaction_are_those_of_the_enumerated_jobs(communication):
    given = scenario(FLOW, {"chains.flow.communication": communication})
    chain, bounds = simulate(given).chains["flow"], analyze(given).chains["flow"]
    age, reaction = enumerated(communication == "let")
    assert (chain.age_ns.max, chain.reaction_ns.max) == (age, reaction)
    assert age <= bounds.age_bound_ns < 1.2 * age
    assert reaction <= bounds.reaction_bound_ns < 1.2 * reaction


@pytest.mark.parametrize("communication", ["implicit", "let"])
@pytest.mark.parametrize("kind", ["age", "reaction"])
def test_the_search_reaches_the_bound_where_clocks_are_not_in_step(communication, kind):
    given = scenario(FLOW, UNKNOWN_OFFSETS, {"chains.flow.communication": communication})
    bound = getattr(analyze(given).chains["flow"], f"{kind}_bound_ns")
    limit = f"chains.flow.max_{kind}"
    assert simulate(given.with_settings({limit: f"{bound - 10}ns"})).verdict == "failed"
    assert analyze(given.with_settings({limit: f"{bound}ns"})).verdict == "met"


def test_the_search_lets_a_reader_start_just_before_its_more_urgent_writer():
    given = parse_scenario("""
        duration = "100ms"
        platform = { profile = "ideal", cores = 2 }
        vms.a.tasks.sense = { period = "4ms", cost = "60us", priority = 2 }
        vms.a.tasks.loop = { period = "4ms", cost = "500us", priority = 1 }
        vms.b.tasks.act = { period = "4ms", cost = "300us" }
        [chains.c]
        tasks = ["a.sense", "a.loop", "b.act"]
        communication = "implicit"
        max_age = "8859us"  # two periods and the three costs, less a microsecond
    """)
    assert simulate(given).verdict == "failed"
    close = given.with_settings({"chains.c.max_age": "8900us"})
    assert "a search can overlook" in simulate(close).reason


@pytest.mark.parametrize(("overrun", "misses"), [("queue", 2), ("abort", 1), ("skip", 3)])
def test_a_window_counts_late_aborted_and_dropped_jobs(overrun, misses):
    changes = {"vms.a.tasks.loop.overrun": overrun}
    if overrun == "abort":  # the second job just fits once the first is gone
        changes["vms.a.tasks.burst.cost"] = "1600us"
    assert simulate(scenario(WINDOW, changes)).tasks["a.loop"].worst_window == misses


def test_a_window_spans_two_bursts_only_if_it_is_long_enough():
    def worst(jobs):
        given = scenario(WINDOW, {"vms.a.tasks.loop.max_misses.in_any": jobs})
        return simulate(given).tasks["a.loop"].worst_window

    assert [worst(20), worst(21), worst(22)] == [2, 3, 4]


def test_allowed_misses_fail_no_command():
    given = scenario(WINDOW)
    assert simulate(given).tasks["a.loop"].missed == 20
    assert [each(given).verdict for each in (simulate, analyze, check)] == ["met"] * 3


def test_a_failure_comes_with_a_run_that_replays_and_a_remedy_that_works():
    given = scenario(WINDOW, ONE_MISS, {"phasing": "unknown"})
    found = of(check(given, seconds=600), "a.loop")
    assert (found.verdict, found.evidence, found.value) == ("failed", "simulation", 2)
    replayed = simulate(given.with_settings(found.replay))
    assert (replayed.phasing.drawn, replayed.tasks["a.loop"].worst_window) == (1, 2)
    assert check(given.with_settings(found.remedy_settings)).verdict == "met"


def test_one_failure_leaves_no_other_requirement_unexamined():
    changes = {"vms.a.tasks.t.deadline": "100us", "chains.flow.max_age": "8ms"}
    given = scenario(FLOW, changes)
    assert of(simulate(given), "chains.flow").verdict == "inconclusive"
    result = check(given, seconds=600, remedies=False)
    assert [each.verdict for each in result.requirements] == ["failed", "met", "met", "met"]
    assert of(result, "chains.flow").evidence == "simulation"


def test_check_lengthens_a_run_that_is_too_short():
    given = scenario(FLOW, {"chains.flow.max_age": "8ms", "duration": "15ms"})
    assert simulate(given).verdict == "inconclusive"
    assert check(given, seconds=600).verdict == "met"


def test_nothing_is_met_by_a_simulation_that_had_no_time():
    result = check(scenario(FLOW, {"chains.flow.max_age": "8ms"}), seconds=1e-9)
    assert result.verdict == "inconclusive"
    assert "--time" in of(result, "chains.flow").remedy


@pytest.mark.parametrize(("limit", "verdict"), [(0.05, "met"), (0.005, "failed")])
def test_a_miss_probability_by_bound_and_by_counting(limit, verdict):
    given = scenario(RARE, {"vms.a.tasks.loop.max_miss_probability": limit})
    bounded = of(analyze(given), "a.loop")
    assert bounded.verdict == simulate(given).verdict == verdict
    assert bounded.miss_probability.low <= 0.02 + 1e-9
    assert bounded.miss_probability.high >= 0.02 - 1e-9
    own_policy = {"vms.a": FirstComeFirstServed}  # which no bound covers
    counted = of(simulate(given, policies=own_policy), "a.loop")
    assert (counted.verdict, counted.evidence) == (verdict, "simulation")
    assert counted.miss_probability.low < 0.02 < counted.miss_probability.high


def test_few_samples_show_no_small_probability():
    cost = {"distribution": "samples", "values": [f"{100 + n % 20}us" for n in range(200)]}
    changes = {"vms.a.tasks.loop.cost": cost, "vms.a.tasks.loop.max_miss_probability": 1e-9}
    given = scenario(RARE, changes, {"duration": "100ms"})
    assert analyze(given).verdict == simulate(given).verdict == "inconclusive"


@pytest.mark.parametrize("subject", ["vms.a.tasks.loop", "interrupts.i"])
@pytest.mark.parametrize(
    ("profile", "limit", "stated", "verdict", "evidence", "words"),
    [
        ("zcu104-xen", 0.1, None, "met", "bound", "at most"),
        ("zcu104-xen", 1e-5, None, "met", "estimate", "extrapolation, with the fitted tail of 200"),
        ("zcu104-xen", 1e-9, None, "inconclusive", "bound", "200 samples cannot show"),
        ("zcu104-xen", 1e-12, 3, "met", "bound", "passes 3 times its largest sample"),
        ("zcu104-xen", 1e-9, 1000, "inconclusive", "bound", ""),
        ("kv260-kvm", 1e-9, None, "met", "estimate", "extrapolation"),
    ],
)
def test_a_probability_on_a_board_claims_no_more_than_its_samples_show(
    subject, profile, limit, stated, verdict, evidence, words
):
    text = """
    vms.a.tasks.loop = { period = "2ms", cost = "300us", deadline = "1.9ms" }
    interrupts.i = { vm = "a", period = "2ms", deadline = "1.6ms" }
    """
    platform = {"profile": profile, "sample_limit": stated}
    given = scenario(text, {"platform": platform, f"{subject}.max_miss_probability": limit})
    found = next(e for e in analyze(given).requirements if e.kind == "miss_probability")
    assert (found.verdict, found.evidence) == (verdict, evidence)
    assert words in found.reason
    assert (found.miss_probability.high <= limit) == (verdict == "met")


def test_too_few_samples_of_a_board_come_with_what_would_settle_it():
    text = 'vms.a.tasks.loop = { period = "1ms", cost = "300us", max_miss_probability = 1e-9 }'
    given = scenario(text, {"platform.profile": "zcu104-xen", "duration": "20ms"})
    findings = gather(given, None, TimeLimit(0))
    assert findings.conclusion.verdict == "inconclusive"
    assert "it has 200 samples, and 3.0e+09" in findings.conclusion.reason
    (found,) = with_remedies(findings, TimeLimit(time.monotonic() + 600))
    assert found.remedy_settings == {"platform.sample_limit": 100}


def test_the_interval_of_a_met_probability_is_within_its_limit():
    limit = Requirement("tasks", "a.loop", "miss_probability", 500 * US, 1e-9)
    bracket = ProbabilityInterval(5e-10, 0, 5e-10)
    met = replace(limit.assessed("met", "estimate", ""), miss_probability=bracket)
    found = decide([met, limit.estimated(ProbabilityInterval(1e-11, 1e-12, 2e-9), "estimate", "")])
    assert found.miss_probability == ProbabilityInterval(1e-11, 1e-12, 5e-10)


@pytest.mark.parametrize(("deadline", "verdict"), [("5us", "met"), ("4999ns", "failed")])
def test_an_interrupts_deadline(deadline, verdict):
    result = check(scenario(LINE, {"interrupts.i.deadline": deadline}), remedies=False)
    assert result.verdict == of(result, "interrupts.i").verdict == verdict
    assert result.simulation.interrupts["i"].missed == 50 * (verdict == "failed")


def test_an_interrupt_that_never_arrives_has_missed():
    hog = {"hypervisor.scheduler": "fp", "vms.hog": {"priority": 2, "tasks": {"t": {"busy": True}}}}
    result = simulate(scenario(LINE, hog, {"vms.a.priority": 1, "phasing": "aligned"}))
    assert (result.verdict, result.interrupts["i"].missed) == ("failed", 50)


def test_tune_sizes_a_budget_for_an_age():
    given = parse_scenario("""
        platform.profile = "ideal"
        hypervisor.scheduler = "edf"
        vms.a.tasks.read = { period = "10ms", cost = "100us", priority = 2 }
        vms.a.tasks.write = { period = "10ms", cost = "100us", priority = 1 }
        chains.c = { tasks = ["a.read", "a.write"], communication = "implicit", max_age = "14ms" }
    """)
    tuned = tune(given, by="bound", seconds=600, keep=["priorities"])
    assert tuned.verdict == "met"
    assert analyze(tuned.scenario).chains["c"].age_bound_ns <= 0.9 * 14_000 * US


def test_the_commands(cli, tmp_path):
    (path := tmp_path / "rig.toml").write_text(WINDOW)
    met = cli("check", path, "--json")
    assert (met.status, met.json["verdict"]) == (0, "met")
    assert {"subject", "kind", "verdict", "evidence", "reason"} <= {*met.json["requirements"][0]}
    failed = cli("check", path, "--set", "vms.a.tasks.loop.max_misses.at_most=1", "--time", 600)
    assert failed.status == 1
    assert "--set vms.a.tasks.loop.priority=3" in failed.out
    assert cli("check", path, "--time", "nan").status == 2
    vary = "vms.a.tasks.loop.max_misses.at_most=1,2"
    points = cli("sweep", path, "--vary", vary, "-j", 1, "--json").json["points"]
    assert [point["verdict"] for point in points] == ["failed", "met"]


@pytest.mark.slow
def test_the_page_lists_the_requirements(cli, tmp_path):
    (path := tmp_path / "rig.toml").write_text(WINDOW)
    assert cli("simulate", path, "--report", tmp_path / "page.html").status == 0
    assert "2 in 10" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("text", "changes", "message"),
    [
        (WINDOW, {"vms.a.tasks.loop.max_misses.at_most": 10}, "lets every job miss"),
        (WINDOW, {"vms.a.tasks.loop.max_miss_probability": 0}, "max_miss_probability"),
        (LINE, {"interrupts.i.deadline": None, "interrupts.i.max_miss_probability": 0.1}, "needs"),
        (FLOW, {"chains.flow.deadline": "9ms"}, '"max_age" or "max_reaction"'),
        (FLOW, {"chains.flow.communication": None}, 'give the chain a "communication"'),
        (FLOW, {"chains.flow.communication": None, "chains.flow.max_age": "9ms"}, "add communi"),
        (FLOW, {"vms.b.tasks.t": {"busy": True}}, "never writes"),
    ],
)
def test_a_requirement_that_means_nothing_is_refused(text, changes, message):
    with pytest.raises(InputError, match=message):
        analyze(scenario(text, changes))
