"""The fresh suite on its stored campaign. Nothing here measures."""

import json
import re

import pytest

from hyperlag.calibration.harness.plan import load_plan
from hyperlag.model.measurements.runs import load_run
from hyperlag.model.scenario.schema import parse_scenario
from hyperlag.model.simulation.run import simulate
from hyperlag.validation.cases import load_criteria
from hyperlag.validation.suites import Context, fresh
from hyperlag.validation.suites.fresh import PLANS
from hyperlag.validation.suites.fresh_predictions import CONTROL, mean_idle_ns

needs_campaign = pytest.mark.skipif(not fresh.STORED.is_dir(), reason="no campaign is stored")


def test_idle_stretches_by_hand():
    """Busy 0-3 and 5-6 of every 10 ms, so idle for 2 and for 4; the last stretch has no end."""
    scenario = parse_scenario("""
        duration = "20ms"
        vms.v.tasks.a = { period = "5ms", cost = "1ms" }
        vms.v.tasks.b = { period = "10ms", cost = "2ms" }
    """)
    assert mean_idle_ns(simulate(scenario, keep_jobs=True)) == pytest.approx(8e6 / 3)


def test_calibration_sees_nothing_that_is_judged():
    probes, workloads = (load_plan(PLANS / f"{n}.toml") for n in ("probes", "workloads"))
    assert "taskset" not in {probe.probe for probe in probes.measurements.values()}
    fitted, judged = (plan.measurements["frames"].resolutions for plan in (probes, workloads))
    assert set(fitted) & set(judged) == {CONTROL}


def judged(**settings):
    findings = fresh.run(Context(load_criteria("fresh"), settings=settings))
    return [case for case in findings.cases if case.verdict != "info"]


@needs_campaign
def test_the_stored_campaign_is_judged_and_notices_a_wrong_model():
    cases = judged()
    assert len(cases) >= 12
    assert all(c.held_out and c.origin == "measured" and c.baseline is not None for c in cases)
    wrong = judged(**{"platform.cost_scale": 3})
    assert {case.verdict for case in wrong if case.group.beats_baseline} == {"fail"}


@needs_campaign
def test_the_stored_predictions_came_before_the_workloads():
    written = json.loads((fresh.STORED / "predictions.json").read_text())["written"]
    probes, workloads = (
        [load_run(path).taken for path in (fresh.STORED / folder).iterdir()]
        for folder in ("probes", "workloads")
    )
    assert max(probes) <= written <= min(workloads)


@needs_campaign
def test_the_stored_campaign_is_small_and_names_no_place():
    texts = [path.read_text() for path in fresh.STORED.rglob("*") if path.is_file()]
    assert sum(map(len, texts)) < 2_000_000
    assert not any(re.search(r"/(home|root|tmp|usr|work)\b", text) for text in texts)
