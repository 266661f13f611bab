"""The model against the recorded schedules of the real Xen."""

import pytest

from hyperlag.validation.run import validate
from hyperlag.validation.suites.xen import Response


@pytest.fixture(scope="module")
def suite():
    return validate(["xen"]).suites[0]


def test_every_reference_recording_is_within_its_tolerances(suite):
    cases = suite.findings.cases
    assert len({case.labels["recording"] for case in cases}) == 39
    assert [case.name for case in cases if case.verdict != "pass"] == []
    assert {case.origin for case in cases} == {"emulated"}


def test_the_drawn_recordings_agree_as_often_as_the_manual_says(suite):
    counts = [note for note in suite.findings.notes if note.startswith("Of ")]
    assert [(note.split()[1], note.split()[-5]) for note in counts] == [("66", "62"), ("26", "26")]


def test_another_scheduler_fails():
    suite = validate(["xen"], settings={"hypervisor.scheduler": "credit2"}).suites[0]
    failed = {case.labels["scheduler"] for cases in suite.failures.values() for case in cases}
    assert failed == {"credit", "rtds"}
    assert suite.verdict == "fail"


def test_a_response_is_widened_by_how_far_the_start_time_moves_its_latency():
    assert Response(response_ns=150, latency_ns=(50, 20, 290, 50)).range_ns == (120, 390)
