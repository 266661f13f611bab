"""A sample of the campaign in benchmarks/soundness.py."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.random_scenarios import HOSTS, compare, compare_misses, random_scenario


@pytest.mark.parametrize("host", HOSTS)
def test_no_simulated_time_exceeds_its_bound(host):
    bounded = []

    @settings(max_examples=15)
    @given(st.integers(0, 10**6))
    def check(seed):
        rows, broken = compare(random_scenario(seed, host))
        assert not broken
        bounded.extend(row for row in rows if row[2] is not None)

    check()
    assert len(bounded) >= 10


def test_no_miss_ratio_is_significantly_above_its_bound():
    telling = []

    @settings(max_examples=16)
    @given(st.integers(0, 10**6), st.sampled_from(HOSTS))
    def check(seed, host):
        rows, broken = compare_misses(random_scenario(seed, host, rare_overruns=True))
        assert not broken
        telling.extend(row for row in rows if row[1] < 1 and row[2])

    check()
    assert len(telling) >= 3
