"""What analyze concludes, and that nothing unknown takes its most favourable reading."""

import numpy as np
import pytest
from support.sketch import HOG, MS, US, alone, sketch, task

from hyperlag import InputError, Profile, analyze, least_budget, load_profile, parse_scenario

IDEAL = {"profile": "ideal"}


def ideal(tasks, **document):
    return alone(tasks, platform=IDEAL, phasing="unknown", **document)


def test_only_a_named_profile_gives_met():
    unnamed = alone({"t": task(0.1, 0.099)})
    for scenario in (
        unnamed,
        unnamed.with_settings({"seed": 2}),
        parse_scenario(unnamed.to_toml()),
    ):
        found = analyze(scenario)
        assert (found.verdict, found.schedulable) == ("inconclusive", True)
        assert "platform.profile" in found.reason
    assert analyze(unnamed, load_profile(unnamed.platform.profile)).verdict == "inconclusive"
    assert analyze(unnamed, load_profile("ideal")).verdict == "met"
    named = unnamed.with_settings({"platform.profile": "ideal"})
    assert analyze(named).verdict == analyze(parse_scenario(named.to_toml())).verdict == "met"


def test_check_passes_only_what_is_met(cli, tmp_path):
    file = tmp_path / "loop.toml"
    file.write_text(alone({"t": task(1, 0.5)}).to_toml())
    unknown = cli("analyze", file, "--check", "--json")
    assert (unknown.status, unknown.json["verdict"]) == (1, "inconclusive")
    assert cli("analyze", file, "--check", "--set", "platform.profile=ideal").status == 0


def test_nothing_to_judge_is_not_met():
    assert analyze(ideal(HOG["tasks"])).verdict == "inconclusive"


GUESSED = Profile.from_document(
    {
        "name": "guessed",
        "costs": {
            "guest_handler": {
                "basis": "assumed",
                "time": "1us",
                "range": ["0us", "10us"],
                "reason": "a guess",
            }
        },
    }
)


@pytest.mark.parametrize(("deadline", "verdict"), [("205us", "inconclusive"), ("220us", "met")])
def test_chains_and_interrupts_are_held_against_assumed_ranges(deadline, verdict):
    scenario = sketch(
        vms={
            "a": {"tasks": {"s": {"cost": 0.1, "releases": "b.t", "load": "none"}}, "cores": [0]},
            "b": {"tasks": {"t": {"cost": 0.1, "load": "none"}}, "cores": [1]},
        },
        platform={"cores": 2},
        interrupts={"irq": {"vm": "a", "period": 10, "releases": "s"}},
        chains={"c": {"tasks": ["a.s", "b.t"], "deadline": deadline}},
    )
    found = analyze(scenario, GUESSED)
    chain = found.chains["c"]
    assert (chain.bound_ns, chain.bound_with_margins_ns) == (202 * US, 220 * US)
    assert (chain.schedulable, chain.verdict, found.verdict) == (True, verdict, verdict)
    second = scenario.with_settings({"interrupts.other": {"vm": "a", "period": "10ms"}})
    latency = analyze(second, GUESSED).interrupts["irq"]
    assert (latency.bound_ns, latency.bound_with_margins_ns) == (1 * US, 10 * US)


def test_a_poisson_tasks_deadline_is_its_least_gap():
    line = {"vm": "vm", "arrival": "poisson", "period": 100, "releases": "rx"}
    tasks = {"rx": {"cost": 0.02, "releases": "log"}, "log": {"cost": 0.02}}
    found = analyze(ideal(tasks, interrupts={"can": line | {"min_gap": "130us"}}))
    assert [each.deadline_ns for each in found.tasks.values()] == [130 * US] * 2
    with pytest.raises(InputError, match=r"tasks\.rx.*min_gap"):
        analyze(ideal(tasks, interrupts={"can": line}))


@pytest.mark.parametrize(
    ("origin", "bound", "verdict"),
    [(None, 300, "inconclusive"), ("nominal", 750, "failed"), ("actual", 300, "met")],
)
@pytest.mark.parametrize("timer", [True, False])
def test_jitter_must_hold_for_both_readings(timer, origin, bound, verdict):
    source = {"period": 1, "jitter": 0.45}
    job = {"cost": 0.3, "deadline": 0.65, "deadline_from": origin} | (source if timer else {})
    lines = {} if timer else {"irq": source | {"vm": "vm", "releases": "t"}}
    found = analyze(ideal({"t": job}, interrupts=lines), probabilities=True)
    result = found.tasks["vm.t"]
    assert (result.bound_ns, found.verdict) == (bound * US, verdict)
    assert sum(result.terms_ns.values()) == result.bound_ns
    assert (result.miss_probability.value == 0) == (verdict == "met")


def test_a_chain_counts_the_jitter_of_its_first_task():
    tasks = {"s": task(10, 1, jitter=2, releases="t"), "t": {"cost": 1, "priority": 9}}
    scenario = ideal(tasks, chains={"c": {"tasks": ["vm.s", "vm.t"], "deadline": 3.5}})
    assert analyze(scenario).verdict == "inconclusive"
    assert analyze(scenario.with_settings({"chains.c.deadline": "5ms"})).verdict == "met"


@pytest.fixture
def sampled(tmp_path):
    values = [*np.random.default_rng(1).integers(200, 400, 99), 470]
    (tmp_path / "costs.csv").write_text("\n".join(["cost_us", *map(str, values)]))

    def judge(deadline, **more):
        cost = {"distribution": "samples", "file": str(tmp_path / "costs.csv"), **more}
        found = analyze(ideal({"t": task(10, cost, deadline=deadline)}), probabilities=True)
        return found, found.tasks["vm.t"].miss_probability.value

    return judge


def test_the_largest_sample_is_not_a_maximum(sampled):
    close, probability = sampled(0.49)
    assert (close.verdict, probability) == ("inconclusive", pytest.approx(1 / 101))
    assert "100 samples" in close.reason
    ample, probability = sampled(2)
    assert (ample.verdict, probability) == ("met", pytest.approx(1 / 101))
    assert "100 samples" in ample.reason
    assert sampled(0.45)[0].verdict == "failed"


def test_a_stated_maximum_is_one(sampled):
    within, probability = sampled(0.49, max="480us")
    assert (within.verdict, within.tasks["vm.t"].bound_ns, probability) == ("met", 480 * US, 0)
    beyond, probability = sampled(0.49, max="600us")
    assert (beyond.verdict, probability) == ("inconclusive", pytest.approx(1 / 101))
    with pytest.raises(InputError, match="max is below a sample"):
        sampled(1, max="400us")


@pytest.mark.parametrize(
    ("limit", "verdict"), [(None, "inconclusive"), ("100us", "met"), ("1ms", "inconclusive")]
)
def test_the_longest_stall_seen_is_not_a_maximum(tmp_path, limit, verdict):
    (tmp_path / "stalls.csv").write_text("stall_us\n" + "100\n" * 50)
    length = {"distribution": "samples", "file": str(tmp_path / "stalls.csv"), "max": limit}
    platform = IDEAL | {"stalls": {"firmware": {"every": "1000s", "length": length}}}
    assert analyze(alone({"t": task(10, 0.1, deadline=0.25)}, platform=platform)).verdict == verdict


@pytest.mark.parametrize(("deadline", "verdict"), [(0.151, "inconclusive"), (0.3, "met")])
def test_a_profiles_largest_sample_is_not_a_maximum(deadline, verdict):
    time = {"distribution": "uniform", "min": "10us", "max": "50us"}
    cost = {"basis": "measured", "time": time, "samples": 700}
    board = Profile.from_document({"name": "board", "costs": {"host_isr": cost}})
    found = analyze(alone({"t": task(1, 0.1, deadline=deadline)}), board, probabilities=True)
    assert found.verdict == verdict
    assert found.tasks["vm.t"].miss_probability.value == pytest.approx(1 / 701)


@pytest.mark.parametrize("profile", ["ultrazed-xen", "imx95-xen", "zcu104-jailhouse", "zhang-kvm"])
def test_ample_slack_is_met_on_a_bundled_profile(profile):
    assert analyze(alone({"t": task(2, 0.3)}, platform={"profile": profile})).verdict == "met"


def test_a_bound_under_stress_takes_the_worst_slowdown():
    work = {"basis": "measured", "cases": [{"factor": 1.33, "worst": 2.09}]}
    profile = Profile.from_document({"name": "board", "slowdown": {"work": work}})
    found = analyze(alone({"t": task(10, 1, deadline=1.6)}), profile)
    assert found.tasks["vm.t"].terms_ns["own_work"] == pytest.approx(2.09 * MS, rel=0.01)
    assert found.verdict == "inconclusive"


def test_extrapolated_conditions_are_not_met():
    platform = {"profile": "imx95-xen", "conditions": {"aggressors": 9}}
    found = analyze(alone({"t": task(100, 1)}, platform=platform))
    assert (found.schedulable, found.verdict) == (True, "inconclusive")


SLOTS = {"slots": [{"vm": "vm", "length": 5}, {"length": 5}]}


@pytest.mark.parametrize(
    ("scenario", "verdict"),
    [
        (ideal({"t": task(10, 3, deadline=2)}), "failed"),
        (ideal({"a": task(4, 2), "b": task(6, 2.5)}), "failed"),
        (ideal({"a": task(4, 3), "b": task(6, 3)}, vm={"scheduler": "edf"}), "failed"),
        (ideal({n: task(9, 2, deadline=3) for n in "ab"}, vm={"scheduler": "edf"}), "failed"),
        (ideal({"t": task(9, 1), "hog": {"busy": True, "priority": 1}}), "failed"),
        (ideal({"t": task(10, 1, deadline=4)}, host="arinc653", hypervisor=SLOTS), "failed"),
        # Each of these never misses, which the bounds cannot see.
        (
            ideal({"t": task(10, 1, deadline=4, offset=0)}, host="arinc653", hypervisor=SLOTS),
            "inconclusive",
        ),
        (
            ideal({"a": task(9, 2, deadline=3, offset=0), "b": task(9, 2, deadline=3, offset=4)}),
            "inconclusive",
        ),
        (ideal({"t": task(10, 1)}, host="credit2", vm={"cap": 50}), "inconclusive"),
    ],
)
def test_failed_needs_a_miss_to_be_shown(scenario, verdict):
    assert analyze(scenario).verdict == verdict


def test_budgets_that_cannot_all_be_given_are_not_met():
    guest = {"budget": 8, "period": 10, "tasks": {"t": task(100, 60)}}
    found = analyze(sketch("edf", platform=IDEAL, vms={"a": guest, "b": guest}), supply="periodic")
    assert (found.schedulable, found.verdict) == (True, "inconclusive")


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_no_vm_is_lucky_in_the_core_that_it_is_given(order):
    vms = {name: {"tasks": {"t": task(1, {"a": 0.5, "b": 0.05}[name])}} for name in order}
    noise = {"noise": {"period": 1, "handler": "600us", "core": 0}}
    scenario = sketch(platform=IDEAL | {"cores": 2}, vms=vms, interrupts=noise)
    assert analyze(scenario).verdict == "inconclusive"
    assert analyze(scenario.with_settings({"vms.a.cores": [1]})).verdict == "met"


def test_a_task_that_convert_made_up_is_not_met():
    assert "convert" in analyze(ideal({"placeholder": task(10, 0.1)})).reason


def test_a_busy_task_may_start_late_unless_its_offset_is_known():
    platform = IDEAL | {"costs": {"host_scheduling": "10us", "vm_exit": "1us"}}
    scenario = alone(
        {"t": task(1, 0.01), "u": task(0.1, 0.01), **HOG["tasks"]},
        platform=platform,
        phasing="unknown",
    )
    unknown = analyze(scenario).tasks["vm.t"].bound_ns
    for known in ({"phasing": "aligned"}, {"vms.vm.tasks.hog.offset": "0ms"}):
        assert analyze(scenario.with_settings(known)).tasks["vm.t"].bound_ns < unknown
    assert (
        analyze(scenario.with_settings({"vms.vm.tasks.hog.offset": "1ms"})).tasks["vm.t"].bound_ns
        == unknown
    )


def test_an_aligned_task_is_not_failed_for_a_phasing_that_it_never_has():
    scenario = ideal({"t": task(10, 1, deadline=4)}, host="arinc653", hypervisor=SLOTS)
    assert analyze(scenario.with_settings({"phasing": "aligned"})).verdict == "inconclusive"


def test_the_least_budget_is_enough_for_met():
    scenario = alone({"t": task(10, 1, jitter=2)}, "edf", {"budget": 1, "period": 2})
    budget = least_budget(scenario, "vm", 2 * MS, GUESSED, supply="scheduler")
    for less, met in ((0, True), (US, False)):
        sized = scenario.with_settings({"vms.vm.budget": f"{budget - less}ns"})
        assert (analyze(sized, GUESSED).verdict == "met") == met
