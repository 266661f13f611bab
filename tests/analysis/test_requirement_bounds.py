"""No simulated age, reaction or window exceeds its bound. benchmarks/soundness.py runs more."""

from support.random_requirements import compare_requirements
from support.random_scenarios import HOSTS


def test_no_simulated_age_reaction_or_window_exceeds_its_bound():
    cases = [(seed, host) for host in HOSTS for seed in range(3)]
    cases += [(seed, "null") for seed in range(3, 20)]
    rows = [row for case in cases for row in compare_requirements(*case)]
    assert not [row for row in rows if row.seen > row.bound]
    assert sum(row.kind == "age" for row in rows) >= 10
    assert sum(row.kind == "reaction" for row in rows) >= 10
    assert sum(row.kind == "misses" and 0 < row.seen <= row.bound < 10 for row in rows) >= 3
