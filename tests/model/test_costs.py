"""How a profile's costs follow conditions, and what a result says of them."""

import pytest

from hyperlag import InputError, Profile, parse_scenario, simulate
from hyperlag.model.platform.costs import Costs, Platform
from hyperlag.model.platform.profile import STAGES
from hyperlag.model.scenario.system import resolve

SCENARIO = parse_scenario("""
duration = "5s"
vms.vm.tasks.spin.busy = true
interrupts.irq = { vm = "vm", period = "1ms", offset = "1ms" }
""")


def profile(**tables):
    return Profile.from_document({"name": "board", **tables})


def uniform(low, high):
    return {"distribution": "uniform", "min": low, "max": high}


BY_LOAD = profile(
    conditions={"load": 1, "stress": "cpu"},
    costs={
        "host_isr": {
            "basis": "measured",
            "cases": [
                {"when": {"stress": "cpu", "load": 1}, "time": uniform("1us", "3us")},
                {"when": {"stress": "cpu", "load": 3}, "time": uniform("3us", "9us")},
                {"when": {"stress": "memory", "load": 1}, "time": "20us"},
            ],
        }
    },
)


def under(**conditions):
    return resolve(SCENARIO.with_settings({"platform.conditions": conditions}), BY_LOAD)


def test_numbers_are_interpolated_quantile_by_quantile():
    system = under(load=2)
    distribution = system.costs["host_isr"].distribution
    assert (distribution.minimum, distribution.maximum, system.warnings) == (2000, 6000, ())


def test_outside_the_calibrated_range_there_is_a_warning():
    system = under(load=5)
    assert system.costs["host_isr"].maximum == 15_000
    assert "outside the calibrated range, 1 to 3" in system.warnings[0]


def test_words_select_in_any_case_and_an_unknown_one_is_refused():
    assert under(Stress="Memory").costs["host_isr"].maximum == 20_000
    with pytest.raises(InputError, match=r'conditions\.stress.*did you mean "memory"'):
        under(stress="memry")
    with pytest.raises(InputError, match=r'conditions\.lode.*did you mean "load"'):
        under(lode=2)
    for wrong in ({"load": "heavy"}, {"stress": 3}):
        with pytest.raises(InputError, match="was not calibrated for"):
            under(**wrong)


def test_a_misspelt_word_does_not_fall_back_on_the_general_case():
    cases = [{"time": "1us"}, {"when": {"stress": "memory"}, "time": "9us"}]
    board = profile(costs={"host_isr": {"basis": "measured", "cases": cases}})
    with pytest.raises(InputError, match='did you mean "memory"'):
        resolve(SCENARIO.with_settings({"platform.conditions.stress": "memroy"}), board)


def test_the_ideal_profile_holds_under_any_conditions():
    ideal = SCENARIO.with_settings({"platform": {"profile": "ideal", "conditions": {"load": 3}}})
    assert resolve(ideal).unknowns == []


def test_a_condition_that_nobody_chose_takes_its_dearest_case():
    cases = [{"when": {"stress": word}, "time": f"{len(word)}us"} for word in ("cpu", "memory")]
    board = profile(costs={"host_isr": {"basis": "measured", "cases": cases}})
    assert resolve(SCENARIO, board).costs["host_isr"].maximum == 6000


def test_shares_of_a_total_keep_its_distribution():
    total = {"distribution": "table", "values": ["1us", "101us"], "probabilities": [0.9, 0.1]}
    running = [stage for stage in STAGES if stage != "host_scheduling"]
    shared = profile(
        totals={"sum": {"basis": "measured", "time": total}},
        costs={stage: {"basis": "inferred", "share": 0.2, "of": "sum"} for stage in running},
    )
    latencies = simulate(SCENARIO, profile=shared, keep_jobs=True).interrupts["irq"].latencies_ns
    assert set(latencies.tolist()) == {1000, 101_000}
    assert (latencies > 1000).mean() == pytest.approx(0.1, abs=0.02)


def test_a_result_lists_the_assumed_costs_that_it_used_and_no_others():
    assumed = {"basis": "assumed", "time": "1us", "reason": "a guess", "range": ["0us", "2us"]}
    board = profile(costs={"vm_exit": assumed, "user_exit": assumed, "vcpu_switch": assumed})
    listed = {cost.name: cost for cost in simulate(SCENARIO, profile=board).assumed_costs}
    assert listed["vm_exit"].range_ns == (0, 2000)
    assert "taken as zero" in listed["host_isr"].reason
    assert not {"user_exit", "vcpu_switch", "message_copy", "direct_delivery"} & set(listed)
    assert simulate(SCENARIO).assumed_costs == ()


def test_an_assumed_cost_must_say_why():
    with pytest.raises(InputError, match=r'costs\.vm_exit.*"reason"'):
        profile(costs={"vm_exit": {"basis": "assumed", "time": "1us"}})


@pytest.mark.parametrize(
    ("name", "times", "value", "expected"),
    [
        ("load", (9, 5), 40, 5),
        ("load", (5, 9), 40, 17),
        ("load", (1, 9), 5, 1),
        ("pixels", (6, 8), 5, 5),
        ("pixels", (2, 10), 5, 1),
    ],
)
def test_no_trend_is_extrapolated_towards_zero(name, times, value, expected):
    cases = [
        {"when": {name: at}, "time": f"{us}us"} for at, us in zip((10, 20), times, strict=True)
    ]
    entry = {"basis": "measured", "cases": cases}
    profile = Profile.from_document({"name": "p", "costs": {"host_isr": entry}})
    costs = Costs(profile, Platform(conditions={name: value}), "here")
    assert costs["host_isr"].expectation == 1000 * expected
