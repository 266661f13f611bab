import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from support.sketch import HOG, MS, alone, sketch, table, task

from hyperlag.model.analysis import analyze
from hyperlag.model.analysis.convolution import Masses, RandomTime, add_up, moving_together
from hyperlag.model.analysis.exceedance import JobStream, MissProblem, carry_in, inflation
from hyperlag.model.simulation.run import simulate
from hyperlag.model.theory.demand import Arrivals
from hyperlag.model.theory.supply import DEDICATED


def probability(scenario, name="vm.t", **options):
    return analyze(scenario, probabilities=True, **options).tasks[name].miss_probability


def stream(period, values, probabilities=(1,)):
    cost = RandomTime.of(np.array(values, dtype=float), np.array(probabilities, dtype=float))
    return JobStream(Arrivals(period), cost, lifetime=period)


@pytest.mark.parametrize(
    ("rivals", "own", "expected"),
    [
        ([stream(40, [10, 25], [0.9, 0.1])], stream(44, [30]), (0.1, 1, 0.19)),
        (
            [stream(20, [2, 20], [0.9, 0.1]), stream(100, [2, 100], [0.9, 0.1])],
            stream(20, [10]),
            (0.19, 0.3439, 0.61258),
        ),
    ],
)
def test_the_task_sets_of_chen_and_others(rivals, own, expected):
    deadline = own.arrivals.period
    problem = MissProblem(own, rivals, DEDICATED, 0, deadline)
    synchronous = min(
        add_up([s.cost.masses.times(s.arrivals.count(t)) for s in (own, *rivals)]).exceedance(t)
        for t in range(1, deadline + 1)
    )
    found = synchronous, carry_in(problem), inflation(problem)
    assert found == pytest.approx(expected, abs=1e-5)


def test_releasing_together_is_not_the_worst_case():
    tasks = {
        "high": task(4, table([1, 2.5], [0.9, 0.1]), overrun="abort"),
        "t": task(8, 3, deadline=4.4, offset=1.6, overrun="abort"),
    }
    scenario = alone(tasks, duration="40s")
    assert probability(scenario).value == pytest.approx(0.19)
    low, high = simulate(scenario).tasks["vm.t"].miss_ratio_interval
    assert 0.15 < low < 0.19 < high


def test_the_largest_draws_equal_brute_force():
    values, chances = [1, 4, 6], [0.5, 0.3, 0.2]
    found = Masses.of(np.array(values, dtype=float), np.array(chances)).largest(2, 4)
    for limit in range(13):
        expected = sum(
            np.prod([chances[i] for i in draws])
            for draws in product(range(3), repeat=4)
            if sum(sorted(values[i] for i in draws)[2:]) > limit
        )
        assert found.exceedance(limit) == pytest.approx(expected, abs=1e-15)


def test_a_probability_of_1e_minus_12_keeps_its_digits():
    rare = table([1, 6], [1 - 1e-6, 1e-6])
    tasks = {"high": task(100, rare, deadline=10, priority=2), "t": task(100, rare, deadline=10)}
    assert probability(alone(tasks)).value == pytest.approx(1e-12, rel=0.02, abs=0)


def test_queued_jobs_follow_the_ruin_probability():
    """The backlog walks up or down by 1 ms, so a job is late with probability 0.2 / 0.8."""
    found = probability(alone({"t": task(2, table([1, 3], [0.8, 0.2]))}))
    assert found.method == "backlog"
    assert 0.25 <= found.value <= 0.26


def test_an_unbounded_cost_has_a_probability_though_no_bound():
    cost = {"distribution": "exponential", "mean": "500us"}
    found = probability(alone({"t": task(10, cost, overrun="abort")}))
    assert np.exp(-20) <= found.value <= 1.05 * np.exp(-20)


def test_stalls_enter_as_a_random_load():
    stalls = {"smi": {"every": "1s", "length": "5ms"}}
    scenario = alone({"t": task(2, 0.5)}, platform={"stalls": stalls}, duration="20s")
    seen = simulate(scenario).tasks["vm.t"].miss_ratio_interval
    assert seen[0] <= probability(scenario).value <= 4 * seen[1]


def test_a_server_takes_its_blackout_from_the_deadline():
    tasks = {"t": task(20, table([1, 3], [0.99, 0.01]), deadline=8), **HOG["tasks"]}
    scenario = alone(tasks, "edf", {"budget": 4, "period": 10})
    assert probability(scenario).value == pytest.approx(0.01, rel=0.02)


def test_what_it_cannot_cover_is_declined():
    tasks = {"t": task(10, table([1, 11], [0.9, 0.1]))}
    several = probability(alone(tasks, vm={"vcpus": 2}, platform={"cores": 2}))
    assert several.value is None
    assert "one vCPU" in several.reason
    assert "credit" in probability(alone(tasks, "credit", vm={"cap": 50})).reason
    assert probability(alone({"t": task(10, 1)})).value == 0


def test_a_compound_sum_has_the_right_mean_and_tail():
    total = Masses.fixed(MS).compound(2.0)
    assert total.mean == pytest.approx(2 * MS)
    assert total.exceedance(0) == pytest.approx(1 - np.exp(-2))


@pytest.mark.parametrize(("count", "deadline_us"), [(20, 820), (100, 715)])
def test_many_small_costs_follow_irwin_and_hall(count, deadline_us):
    """Two jobs of each rival do not fit, but the core idles between them."""
    low, high = 400_000 // count, 900_000 // count
    cost = {"distribution": "uniform", "min": f"{low}ns", "max": f"{high}ns"}
    tasks = {f"r{n}": task(1, cost, priority=n + 2) for n in range(count - 1)}
    tasks["t"] = task(1, cost, priority=1, deadline=f"{deadline_us}us")
    room = Fraction(900 - deadline_us, 500) * count
    terms = ((-1) ** k * math.comb(count, k) * (room - k) ** count for k in range(int(room) + 1))
    exact = sum(terms) / math.factorial(count)
    assert exact <= probability(alone(tasks)).value <= 2 * exact


def test_poisson_releases_follow_the_waiting_time_of_a_queue():
    """With exponential costs, the response is exponential too."""
    tasks = {"t": {"cost": {"distribution": "exponential", "mean": "100us"}, "deadline": 2.5}}
    line = {"vm": "vm", "arrival": "poisson", "period": 0.5, "releases": "t"}
    found = analyze(alone(tasks, interrupts={"i": line}), probabilities=True).tasks["vm.t"]
    assert np.exp(-20) <= found.miss_probability.value <= 10 * np.exp(-20)
    assert np.log(1e9) / 8 * MS <= found.probable_bound_ns <= 5 * MS


def test_poisson_interrupts_follow_the_busy_period_of_a_queue():
    """Exactly 1.983e-10, from the workload of an M/D/1 queue and Takacs's busy period."""
    noise = {"arrival": "poisson", "period": 0.2, "core": 0, "handler": "25us"}
    scenario = alone({"t": task(1, 0.2, deadline=0.7, overrun="abort")}, interrupts={"i": noise})
    assert 1.983e-10 <= probability(scenario).value <= 6e-10


def test_a_long_tail_is_no_overload():
    handler = table([0.01, 2], [1 - 1e-5, 1e-5])
    lines = {"i": {"vm": "vm", "period": 0.1, "handler": handler}}
    found = analyze(alone({"t": task(1, 0.2)}, interrupts=lines), probabilities=True).tasks["vm.t"]
    assert found.bound_ns is None
    assert "overload" not in found.reason
    # A long handler spoils two jobs or three, and there are ten handlers to a job.
    assert 2e-4 <= found.miss_probability.value <= 5e-4


def test_the_tasks_of_a_more_urgent_vm_are_drawn_too():
    rare = table([1, 9], [0.999, 0.001])
    vms = {
        "high": {"priority": 2, "tasks": {"t": task(100, rare)}},
        "vm": {"priority": 1, "tasks": {"t": task(100, 2, deadline=10)}},
    }
    assert 0.001 <= probability(sketch("fp", vms=vms)).value <= 0.0021


def test_costs_that_move_together_add_up_by_quantile():
    first = np.array([1.0, 5.0]), np.array([0.75, 0.25])
    second = np.array([10.0, 20.0]), np.array([0.5, 0.5])
    values, chances = moving_together([first, second])
    assert (values.tolist(), chances.tolist()) == ([11, 21, 25], [0.5, 0.25, 0.25])
