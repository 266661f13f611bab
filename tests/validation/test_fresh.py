"""The fresh suite on its stored campaigns. Nothing here measures."""

import json
import re

import pytest

from hyperlag.calibration.harness.plan import load_plan
from hyperlag.model.measurements.runs import load_run
from hyperlag.model.scenario.schema import parse_scenario
from hyperlag.model.simulation.run import run_once
from hyperlag.validation.cases import load_criteria
from hyperlag.validation.suites import Context, fresh
from hyperlag.validation.suites.fresh import PLANS
from hyperlag.validation.suites.fresh_predictions import CONTROL, mean_idle_ns

CAMPAIGNS = pytest.mark.parametrize("folder", fresh.stored_campaigns(), ids=lambda path: path.name)


def test_idle_stretches_by_hand():
    """Busy 0-3 and 5-6 of every 10 ms, so idle for 2 and for 4; the last stretch has no end."""
    scenario = parse_scenario("""
        duration = "20ms"
        vms.v.tasks.a = { period = "5ms", cost = "1ms" }
        vms.v.tasks.b = { period = "10ms", cost = "2ms" }
    """)
    assert mean_idle_ns(run_once(scenario, keep_jobs=True)) == pytest.approx(8e6 / 3)


def test_calibration_sees_nothing_that_is_judged():
    probes, workloads = (load_plan(PLANS / f"{n}.toml") for n in ("probes", "workloads"))
    assert "taskset" not in {probe.probe for probe in probes.measurements.values()}
    fitted, judged = (plan.measurements["frames"].resolutions for plan in (probes, workloads))
    assert set(fitted) & set(judged) == {CONTROL}


@pytest.fixture(scope="module")
def findings():
    return fresh.run(Context(load_criteria("fresh")))


def test_every_campaign_is_judged_and_keeps_the_score_of_its_own_predictions(findings):
    cases = findings.cases
    assert {case.labels["campaign"] for case in cases} == {p.name for p in fresh.stored_campaigns()}
    assert len({case.name for case in cases}) == len(cases)
    assert all(c.held_out and c.origin == "measured" and c.baseline is not None for c in cases)
    written = [one for one in findings.counts if one.title.endswith("beforehand")]
    scores = [(one.passed, one.baseline_passed, one.judged) for one in written]
    assert scores[:2] == [(29, 18, 37), (36, 18, 38)]


def test_a_cause_is_given_only_where_the_control_size_shows_it(findings):
    (case,) = [case for case in findings.cases if case.likely_cause]
    assert case.name.startswith("2026-12-25-1217 frames")
    assert "changed its speed" in case.likely_cause


def test_a_wrong_model_is_noticed():
    context = Context(load_criteria("fresh"), settings={"platform.cost_scale": 3, "duration": "1s"})
    wrong = fresh.score_campaigns(
        context, [fresh.replay(context, fresh.stored_campaigns()[1])], ""
    ).cases
    assert {case.verdict for case in wrong if case.group.beats_baseline} == {"fail"}


@CAMPAIGNS
def test_the_stored_predictions_came_before_the_workloads(folder):
    written = json.loads((folder / "predictions.json").read_text())["written"]
    probes, workloads = (
        [load_run(path).taken for path in (folder / name).iterdir()]
        for name in ("probes", "workloads")
    )
    assert max(probes) <= written <= min(workloads)


@CAMPAIGNS
def test_a_stored_campaign_is_small_and_names_no_place(folder):
    texts = [path.read_text() for path in folder.rglob("*") if path.is_file()]
    assert sum(map(len, texts)) < 2_000_000
    assert not any(re.search(r"/(home|root|tmp|usr|work)\b", text) for text in texts)
