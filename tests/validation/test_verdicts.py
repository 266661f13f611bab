import csv
import io

import numpy as np
import pytest

from hyperlag.cli.report.spreadsheet import csv_text
from hyperlag.model.base.distributions import Histogram
from hyperlag.validation import samples
from hyperlag.validation.cases import Case, Criteria, Group, SuiteFindings
from hyperlag.validation.verdicts import SuiteResult, Validation, score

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
    ("predictions", "mean_error", "error_range"),
    [((85, 115), 0.15, (-0.15, 0.15)), ((100, None), None, None)],
    ids=["opposite errors do not cancel", "a missing prediction is not skipped"],
)
def test_a_score(predictions, mean_error, error_range):
    found = score([case(value) for value in predictions])
    assert (found.mean_error, found.error_range) == (pytest.approx(mean_error), error_range)


def suite_of(cases, group=TEN_PERCENT):
    criteria = Criteria(platform="board", method="", blind=True, groups={"only": group})
    return SuiteResult("suite", criteria, SuiteFindings(tuple(cases)), ())


@pytest.mark.parametrize(
    ("passing", "failing", "held_out", "rating"),
    [
        (5, 0, True, "yes"),
        (99, 1, True, "mostly"),
        (4, 1, True, "mostly"),
        (3, 1, True, "no"),
        (5, 0, False, "not judged"),
        (0, 5, False, "no"),
    ],
)
def test_one_failed_case_takes_the_yes_away(passing, failing, held_out, rating):
    suite = suite_of(case(value, held_out=held_out) for value in [100] * passing + [200] * failing)
    validation = Validation((suite,), {})
    assert [row.rating for row in validation.trust["board"]] == [rating]
    assert validation.passes == (suite.verdict == "pass") == (not failing)


@pytest.mark.parametrize(
    ("predicted", "held_out", "verdict"),
    [
        (100, True, "met"),
        (100, False, "inconclusive"),
        (200, True, "failed"),
        (200, False, "failed"),
    ],
)
def test_only_held_out_data_gives_met(predicted, held_out, verdict):
    validation = Validation((suite_of([case(predicted, held_out=held_out)]),), {})
    assert validation.conclusion.verdict == verdict


@pytest.mark.parametrize(("predicted", "rating"), [(80, "not judged"), (70, "no")])
def test_having_no_tolerance_does_not_hide_a_large_error(predicted, rating):
    group = Group(title="shown")
    assert suite_of([case(predicted, group)], group).trust[0].rating == rating


def test_the_baseline_is_scored_by_the_same_tolerance():
    pairs = [(100, 105), (100, 150), (150, 150), (150, 100)]
    cases = [case(own, baseline=rival) for own, rival in pairs]
    assert [one.tells_apart for one in cases] == [False, True, False, True]
    (row,) = suite_of(cases).trust
    assert (row.score.passed, row.score.baseline_passed, row.score.alike) == (2, 2, 2)
    assert row.beats_baseline is False
    assert case(100).tells_apart is None


def test_the_baseline_gets_the_slack_of_the_interval_too():
    tail = Group(title="tail", relative=0.1, from_interval=True)
    verdicts = [
        case(100, tail, interval=(90, 130), baseline=value).baseline_verdict for value in (61, 59)
    ]
    assert verdicts == ["pass", "fail"]


def test_a_failure_has_a_cause_only_if_one_was_found():
    assert case(200).likely_cause is None
    assert case(100, cause="found").likely_cause is None
    assert case(200, cause="found").likely_cause == "found"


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
