"""Any mixture of evidence gives a profile that can be stored and read, or a clear refusal."""

import tomllib
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.fitting import run_of

from hyperlag.calibration.fitting.calibrate import calibrate, profile_text
from hyperlag.calibration.fitting.setup import Setup
from hyperlag.model.base.errors import InputError
from hyperlag.model.measurements.runs import Quantity, Run, Series
from hyperlag.model.platform.profile import COSTS, Profile

times = st.sampled_from([-5, 0, 1, 900, 1000, 7000, 2 * 10**6, 34 * 10**6, 10**10, 10**16])
conditions = st.fixed_dictionaries(
    {},
    optional={
        "stress": st.sampled_from(["none", "cpu"]),
        "aggressors": st.sampled_from([-1, 0, 1, 2.5, 5, 10**9]),
        "pixels": st.sampled_from([0, 100, 200, 300.5, 10**6]),
        "delivery": st.just("direct"),
    },
)
series = st.builds(
    Series.from_samples,
    st.lists(times, max_size=4) | st.lists(times, min_size=2, max_size=3).map(lambda s: s * 60),
    quantity=st.sampled_from([*get_args(Quantity), "timer_wakeup", "stages", "frame_time"]),
    costs=st.lists(st.sampled_from(list(COSTS)), max_size=3, unique=True),
    vcpu_state=st.sampled_from(["running", "halted", "unknown"]),
    conditions=conditions,
    duration_ns=st.sampled_from([10**9, 1, None]),
    power_watts=st.sampled_from([None, 0, 5.5]),
)
runs = st.lists(series, min_size=1, max_size=6).map(
    lambda own: Run(name="any", series={str(number): one for number, one in enumerate(own)})
)
setups = st.builds(
    Setup, kind=st.sampled_from(["vm", "process"]), vwfi=st.sampled_from([None, "native"])
)


@settings(max_examples=25)
@given(st.lists(runs, min_size=1, max_size=2), st.lists(runs, max_size=1), setups)
def test_a_profile_or_a_refusal(own, native, setup):
    try:
        result = calibrate(own, setup, native=native)
    except InputError as error:
        assert "; " in str(error)
        return
    assert Profile.from_document(tomllib.loads(profile_text(result.profile))) == result.profile
    assert all(figure.fitted_ns >= 0 for fit in result.fits for figure in fit.figures.values())
    assert all(cost.mean_ns >= 0 for cost in result.costs.values())
    assert all(stall.every_ns > 0 for stall in result.stalls.values())


def test_too_many_conditions_are_refused_with_a_remedy():
    numbered = [run_of([1000 + row], conditions={"row": row}) for row in range(301)]
    with pytest.raises(InputError, match="--pool"):
        calibrate(numbered)
    assert calibrate(numbered, Setup(pool=("row",))).measurements[0].count == 301


def test_negative_watts_are_refused():
    with pytest.raises(InputError, match="made-up:0: power_watts"):
        calibrate([run_of([10**7], "frame_time", power_watts=-1)])


def test_a_condition_is_a_number_or_a_word_but_not_both():
    mixed = [run_of([1000 * n], conditions={"aggressors": a}) for n, a in ((1, "none"), (2, 3))]
    with pytest.raises(InputError, match='"aggressors" is a number in some runs and "none"'):
        calibrate(mixed)
