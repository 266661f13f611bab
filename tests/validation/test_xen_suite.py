"""The model against the recorded schedules of the real Xen."""

import pytest

from hyperlag.validation.run import validate
from hyperlag.validation.suites.xen import Response


@pytest.fixture(scope="module")
def suite():
    return validate(["xen"]).suites[0]


def test_every_recording_is_counted_and_no_fewer_pass_than_before(suite):
    every, reference, _, afterwards, several_cores, *_ = suite.findings.counts
    assert len({case.labels["recording"] for case in suite.findings.cases}) == every.judged == 162
    assert every.passed >= 156 > every.baseline_passed
    assert (reference.passed, afterwards.passed) == (39, 26)
    assert (several_cores.judged, several_cores.passed) == (25, 24)
    assert {case.origin for case in suite.findings.cases} == {"emulated"}


def test_the_baseline_gives_a_sleeper_its_demand_and_divides_the_rest(suite):
    cases = [c for c in suite.findings.cases if c.labels["recording"] == "credit2_2hogs_sleeper"]
    rest = (1 - 100 / 7300) / 2
    assert [case.baseline for case in cases] == pytest.approx([rest, rest, 100 / 7300, 1e5, 1e5])


def test_another_scheduler_fails():
    suite = validate(["xen"], settings={"hypervisor.scheduler": "credit2"}).suites[0]
    failed = {case.labels["scheduler"] for cases in suite.failures.values() for case in cases}
    assert failed == {"credit", "rtds"}
    assert suite.verdict == "fail"


def test_a_response_is_widened_by_how_far_the_start_time_moves_its_latency():
    assert Response(response_ns=150, latency_ns=(50, 20, 290, 50)).range_ns == (120, 390)
