import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.base.units import parse_duration, parse_period, write_duration


@pytest.mark.parametrize(
    ("text", "nanoseconds"),
    [
        ("0.3ms", 300_000),
        ("1000 µs", 10**6),
        ("1000\N{NO-BREAK SPACE}μs", 10**6),
        ("1,5 ms", 1_500_000),
        ("0,125ms", 125_000),
        (" 10 MS ", 10**7),
        ("1e3us", 10**6),
        ("1_000ns", 1000),
        ("2min", 120 * 10**9),
        (".5h", 1800 * 10**9),
        ("0", 0),
    ],
)
def test_times_as_people_type_them(text, nanoseconds):
    assert parse_duration(text) == nanoseconds


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("10", "no unit"),
        ("10 m", "unknown unit"),
        ("-1ms", "negative"),
        ("1,000 us", "decimals or thousands"),
        ("0.1ns", "resolution"),
        ("1e30s", "limit"),
        ("fast", "not a number"),
        ("30Hz", "unknown unit"),
    ],
)
def test_a_bad_time_names_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_duration(text)


def test_a_period_may_be_a_rate():
    assert [parse_period(t) for t in ("30 Hz", "1KHZ", "25fps")] == [33_333_333, 10**6, 4 * 10**7]


@given(st.integers(0, LONGEST_TIME))
def test_written_times_read_back_exactly(nanoseconds):
    assert parse_duration(write_duration(nanoseconds)) == nanoseconds
