from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperlag.model.theory.demand import Arrivals, Load, poisson_limit, spread
from hyperlag.model.theory.supply import (
    DEDICATED,
    Contended,
    Leftover,
    Nested,
    Periodic,
    SlotSupply,
    supplied,
)


@pytest.mark.parametrize(
    ("within", "expected"),
    [
        (5, [0, 0, 0, 0, 0, 1, 2, 3, 3, 3, 4, 5, 6]),
        (4, [0, 0, 0, 0, 1, 2, 3, 3, 3, 4, 5, 6, 6]),
        (3, [0, 0, 0, 1, 2, 3, 3, 3, 4, 5, 6, 6, 6]),
    ],
    ids=["periodic resource", "explicit deadline", "TDMA"],
)
def test_supply_bound_function(within, expected):
    assert [supplied(Periodic(3, 5, within), window) for window in range(13)] == expected


def test_hellfire_slot_gives_the_published_worst_case():
    assert Periodic(30, 300, 30).time_for(137) == 1487


def test_a_table_equals_brute_force():
    for edges in combinations(range(9), 4):
        slots = (edges[:2], edges[2:])
        owned = [any(start <= time % 8 < end for start, end in slots) for time in range(40)]
        for window in range(20):
            least = min(sum(owned[start : start + window]) for start in range(8))
            assert supplied(SlotSupply(slots, 8), window) == least


LEFT = Leftover(DEDICATED, (Load("", Arrivals(7, 3), 2), Load("", Arrivals(11, 0, 2, 1), 1)))


@pytest.mark.parametrize(
    "supply",
    [
        Periodic(3, 8, 5, debt=4),
        SlotSupply(((1, 3), (4, 9)), 12, (1, 0)),
        LEFT,
        Nested(Periodic(2, 4, 2), LEFT),
        Contended(2, 5, LEFT),
    ],
    ids=lambda supply: type(supply).__name__,
)
def test_the_line_of_a_supply_lies_above_it(supply):
    assert all(supply.time_for(w) <= supply.lag + w / supply.rate for w in range(1, 200))


@given(st.integers(1, 12), st.integers(0, 20), st.integers(1, 4), st.integers(0, 6))
def test_arrivals_cover_every_burst_pattern(period, jitter, burst, gap):
    arrivals = Arrivals.of_bursts(period, jitter, burst, gap)
    times = [turn * period + member * gap for turn in range(60) for member in range(burst)]
    load = Load("", arrivals, 3)
    for window in range(1, 25):
        densest = max(sum(s <= t < s + window + jitter for t in times) for s in times[:24])
        assert densest <= arrivals.count(window)
        assert arrivals.distance(arrivals.count(window) - 1) < window
        assert arrivals.distance(arrivals.count(window)) >= window
        assert load.within(window) <= load.burst + load.rate * (window - 1)


def test_one_heavy_rival_cannot_fill_two_processors():
    assert spread([100, 3, 4], 2) == 7
    assert spread([4, 4, 4], 2) == 6
    assert spread([100], 2) == 0


@pytest.mark.parametrize("mean", [1e-12, 1e-4, 0.3, 7, 150, 5000])
def test_poisson_limit(mean):
    from scipy.stats import poisson

    limit = poisson_limit(mean, 1e-9)
    assert poisson.sf(limit, mean) <= 1e-9 < poisson.sf(0.99 * limit - 2, mean)
