import csv
import io

import numpy as np
import pytest

from hyperlag.cli.report.spreadsheet import csv_text
from hyperlag.model.simulation.results import Histogram
from hyperlag.validation import samples
from hyperlag.validation.cases import Aim, Case, Criteria, Findings, Group
from hyperlag.validation.verdicts import Score, SuiteResult, Validation, judge_aim

TEN_PERCENT = Group(title="ten", relative=0.1)


def case(predicted, group=TEN_PERCENT, **fields):
    given = {"name": "a", "measured": 100, "origin": "measured", "fitted_on": (), "held_out": True}
    return Case(group=group, predicted=predicted, **given | fields)


@pytest.mark.parametrize(
    ("predicted", "limits", "fields", "verdict"),
    [
        (110, {"relative": 0.1}, {}, "pass"),
        (110.1, {"relative": 0.1}, {}, "fail"),
        (89.9, {"relative": 0.1}, {}, "fail"),
        (None, {"relative": 0.1}, {}, "fail"),
        (115, {"relative": 0.1, "absolute": 5}, {}, "pass"),
        (100, {"absolute": 0}, {}, "pass"),
        (101, {"absolute": 0}, {}, "fail"),
        (1000, {}, {}, "info"),
        (130, {"relative": 0.1}, {"measured_range": (90, 120)}, "pass"),
        (130, {"relative": 0.1}, {"interval": (105, 150)}, "fail"),
        (130, {"relative": 0.1, "from_interval": True}, {"interval": (105, 150)}, "pass"),
        (105, {"relative": 0.1, "beats_baseline": True}, {"baseline": 96}, "fail"),
        (105, {"relative": 0.1, "beats_baseline": True}, {"baseline": 94}, "pass"),
    ],
)
def test_the_verdict_follows_from_the_figures(predicted, limits, fields, verdict):
    assert case(predicted, Group(title="any", **limits), **fields).verdict == verdict


@pytest.mark.parametrize(
    ("limit", "predictions", "met"),
    [
        ({"mean_error": 0.1}, (85, 104), True),
        ({"mean_error": 0.1}, (85, 115), False),  # errors of opposite sign do not cancel
        ({"mean_error": 0.1}, (100, None), False),
        ({"mean_difference": 3}, (98, 103), True),
        ({"passes": 1}, (100, 200), True),
        ({}, (100, 200), False),
        ({}, (), False),
    ],
)
def test_aims(limit, predictions, met):
    aim = Aim(title="aim", groups=("ten",), **limit)
    assert judge_aim(aim, Score(tuple(map(case, predictions)))).met is met


def test_a_failed_case_fails_the_check_even_where_the_aim_is_met():
    aim = Aim(title="aim", groups=("ten",), mean_error=0.1)
    words = dict.fromkeys(("title", "method", "meaning"), "")
    criteria = Criteria(**words, blind=True, groups={"ten": TEN_PERCENT}, aims=(aim,))
    suite = SuiteResult("suite", criteria, Findings((case(100), case(115))), ())
    assert suite.verdict == "pass"
    assert not Validation((suite,), {}).passes


@pytest.mark.parametrize("level", [0.5, 0.99, 1])
def test_an_interval_holds_95_percent_of_measurements(level):
    histogram = Histogram(tuple(range(100_000)), (1,) * 100_000)
    low, high = samples.percentile_interval(histogram, level, 490)
    draws = np.random.default_rng(1).integers(100_000, size=(2000, 490))
    seen = np.quantile(draws, level, axis=1, method="inverted_cdf")
    assert np.mean((low <= seen) & (seen <= high)) == pytest.approx(0.95, abs=0.015)


def test_the_distance_of_a_shift_is_its_size():
    measured = Histogram((90, 110), (1, 1))
    assert samples.distance(Histogram((95, 115), (7, 7)), measured) == pytest.approx(0.05)
    assert samples.distance(measured, measured) == 0


def test_text_stays_text_in_a_spreadsheet_and_numbers_stay_numbers():
    row = ["=1+1", " @x", "\t-2", "a;=b", 'say "hi",\nthen', -2.5, None, True]
    text = csv_text(["+name"], [row])
    assert list(csv.reader(io.StringIO(text))) == [
        ["'+name"],
        ["'=1+1", "' @x", "'\t-2", "a;=b", 'say "hi",\nthen', "-2.5", "", "true"],
    ]
    assert '"a;=b"' in text
