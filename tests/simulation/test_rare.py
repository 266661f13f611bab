"""Estimates of rare misses, against probabilities that are known exactly."""

import math
import pickle
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from support.rare_cases import CASES, document, normal, prepared, rivals

from hyperlag.cli.report.rare import exceedance_plot
from hyperlag.cli.report.style import figure_bytes
from hyperlag.cli.terminal.requirements import show_rare_misses
from hyperlag.model.measurements.samples import Samples
from hyperlag.model.measurements.tails import extrapolate
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.simulation.rare.batches import run_batch
from hyperlag.model.simulation.rare.data_limits import readings_of
from hyperlag.model.simulation.rare.estimate import estimate_misses
from hyperlag.model.simulation.rare.sampler import Sampler
from hyperlag.model.simulation.rare.windows import plan_window
from hyperlag.model.simulation.runs import Phasing
from hyperlag.model.studies.check import check
from hyperlag.model.studies.estimates import assess_estimate

QUICK = ("two-stalls", "jitter", "slow-rival", "hidden-tail")
UNHURRIED = 3600


def estimate(given, **options):
    return estimate_misses(*prepared(given), UNHURRIED, **{"explain": False} | options)


def sampled(times):
    return {"distribution": "samples", "values": [f"{round(time)}ns" for time in times]}


def exponential_samples(count):
    return np.random.default_rng(1).exponential(20_000, count)


@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in CASES],
)
def test_an_estimate_comes_close_to_the_exact_probability(name):
    given, exact = CASES[name]
    found = estimate(given).probability
    assert found.converged
    assert found.low / 1.15 < exact < found.high * 1.15
    assert found.high < 2.5 * found.low


def test_a_window_may_outlast_the_jitter_that_its_snapshot_held():
    plan = plan_window(*prepared(CASES["jitter"][0]), Phasing(0, 0)).with_past(600_000_000)
    batch = run_batch(replace(Sampler(plan, (1,)).order(0), starts=2))
    assert np.median(batch.responses) == pytest.approx(400_000, abs=60_000)


def test_a_miss_is_explained(capsys):
    given, exact = CASES["two-causes"]
    found, requirement = estimate(given, explain=True), prepared(given)[1]
    shares = {frozenset(cause.sources): cause.share for cause in found.causes}
    assert shares[frozenset(["cost of vm.target"])] == pytest.approx(2e-8 / exact, abs=0.12)
    together = frozenset(f"cost of vm.rival{index}" for index in range(4))
    assert shares[together] == pytest.approx(1 - 2e-8 / exact, abs=0.12)
    for chance, base in ((1e-2, 500), (1e-5, 500), (1e-11, 1100)):
        score = stats.norm.isf(chance if base == 500 else chance / 2e-8)
        assert found.curve.time_at(chance) / 1000 == pytest.approx(base + 20 * score, abs=22)
    last = found.timeline.spans[-1]
    assert (last.cause, last.end_ns) == ("work", found.timeline.due_ns + requirement.time_ns)
    show_rare_misses("vm.target", found)
    assert "the cost of vm.target alone" in capsys.readouterr().out
    assert b"required: 1e-09" in figure_bytes(exceedance_plot(requirement, found))


def test_batches_give_the_same_in_any_order_and_process():
    def elsewhere(function, orders):
        copies = [pickle.loads(pickle.dumps(order)) for order in reversed(orders)]
        return [pickle.loads(pickle.dumps(function(order))) for order in copies][::-1]

    given = CASES["sporadic"][0]
    assert estimate(given, mapper=elsewhere) == estimate(given)


def test_a_system_with_neighbours_and_samples_can_go_to_another_process():
    given = document(
        {"period": "1ms", "cost": sampled(exponential_samples(200))},
        platform={"profile": "zcu104-xen", "cores": 2},
        vms={"linux": {"tasks": {"load": {"busy": True, "load": "memory"}}}},
    )
    high = readings_of(*prepared(given)).high
    copy = pickle.loads(pickle.dumps(high))
    assert copy.neighbours.at_worst
    assert copy.tasks["vm.target"].work[0].maximum > 10 * exponential_samples(200).max()


def test_an_estimate_that_has_not_converged_is_never_met():
    system, requirement = prepared(CASES["jitter"][0])
    requirement = replace(requirement, probability=0.5)
    assessed = assess_estimate(requirement, estimate_misses(system, requirement, 0))
    assert assessed.verdict == "inconclusive"
    assert "has not converged" in assessed.reason


@pytest.mark.slow
def test_a_negligible_probability_gets_an_upper_limit():
    given = document({"period": "1ms", "cost": normal(100, 10)}, rivals(1, "1ms", normal(100, 10)))
    found = estimate(given).probability
    assert found.converged
    assert found.estimate == 0 < found.high < 1e-11


@pytest.mark.slow
def test_check_gives_the_estimate_as_json():
    given, exact = CASES["two-stalls"]
    answer = check(Scenario.from_document(given), seconds=UNHURRIED, remedies=False).to_json()
    found = answer["tasks"]["vm.target"]
    assert answer["verdict"] == "failed"
    assert found["miss_probability"]["estimate"] == pytest.approx(exact, rel=0.3)
    assert found["rare_misses"]["causes"][0]["sources"] == ["arrivals of stall smi on core 0"]


def test_samples_are_no_maximum_and_their_limit_widens_the_interval():
    times = exponential_samples(1000)
    given = document({"period": "1ms", "cost": sampled(times), "deadline": "300us"})
    found = estimate(given)
    assert times.max() < 200_000
    assert found.probability.low < math.exp(-15) < found.probability.high
    (limit,) = found.data_limits
    assert (limit.samples, limit.independent, found.measured_down_to) == (1000, True, 1e-3)
    assessed = assess_estimate(prepared(given)[1], found)
    assert assessed.verdict == "inconclusive"
    assert "measure the cost of vm.target for longer" in assessed.reason


def test_samples_that_drift_are_not_taken_as_independent():
    times = exponential_samples(1000) + 50 * np.arange(1000)
    (limit,) = readings_of(*prepared(document({"period": "1ms", "cost": sampled(times)}))).limits
    assert limit.independent is False
    assert "trend" in limit.finding


def test_jitter_that_may_count_raises_the_upper_limit():
    given = CASES["jitter"][0]
    target = {
        k: v for k, v in given["vms"]["vm"]["tasks"]["target"].items() if k != "deadline_from"
    }
    readings = readings_of(*prepared(document(target)))
    assert readings.best.tasks["vm.target"].counted_jitter == 0
    assert readings.high.tasks["vm.target"].counted_jitter == 200_000


@pytest.mark.parametrize("count", [20, 2000])
def test_an_extrapolation_brackets_the_truth_and_keeps_a_stated_maximum(count):
    samples = Samples.model_validate(sampled(exponential_samples(count)))
    chances = np.array([0.5, 1e-2, 1e-6, 1e-9])
    found = extrapolate(samples, count)
    low, best, high = (each.quantile(1 - chances) for each in (found.low, found.best, found.high))
    truth = -20_000 * np.log(chances)
    assert (low <= np.minimum(best, truth)).all()
    assert (np.maximum(best, truth) <= high).all()
    assert extrapolate(samples, count, most=250_000).high.maximum == 250_000
