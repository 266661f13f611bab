"""A whole campaign of the fresh suite, cut so short that its verdicts mean nothing."""

import json
import re
import shutil

import pytest

from hyperlag.validation.cases import load_criteria
from hyperlag.validation.run import validate
from hyperlag.validation.suites import Context, fresh

pytestmark = pytest.mark.hardware


def test_a_campaign_is_recorded_in_order_and_replays_to_the_same_cases(tmp_path, monkeypatch):
    plans = shutil.copytree(fresh.PLANS, tmp_path / "plans")
    for path in plans.iterdir():
        length = "200ms" if path.stem in ("probes", "workloads") else "1s"
        text = re.sub(r'duration = ".*"', f'duration = "{length}"', path.read_text())
        path.write_text(re.sub(r"(repeats|frames) = [0-9]+", r"\1 = 1", text))
    monkeypatch.setattr(fresh, "PLANS", plans)
    (live,) = validate(["fresh"], folder=tmp_path).suites
    (folder,) = tmp_path.glob("fresh-*")
    probes, workloads = (
        [path.stat().st_mtime_ns for path in (folder / name).iterdir()]
        for name in ("probes", "workloads")
    )
    assert max(probes) < (folder / "predictions.json").stat().st_mtime_ns < min(workloads)
    assert live.score.judged >= 12
    for case in live.findings.cases:
        assert case.held_out and case.baseline is not None
        assert case.labels.get("written_down") == case.predicted

    monkeypatch.setattr(fresh, "STORED", tmp_path)
    assert fresh.run(Context(live.criteria)).cases == live.findings.cases


def test_rt_app_runs_what_was_predicted(tmp_path, monkeypatch):
    plans, folder = tmp_path / "plans", tmp_path / "campaign"
    plans.mkdir()
    probes = (fresh.PLANS / "probes.toml").read_text().replace("repeats = 3", "repeats = 1")
    (plans / "probes.toml").write_text(re.sub(r'duration = ".*"', 'duration = "200ms"', probes))
    monkeypatch.setattr(fresh, "PLANS", plans)
    work = {"policy": "SCHED_FIFO", "run": 1000}
    threads = {
        "timed": work | {"timer": {"ref": "unique", "period": 20000}},
        "paced": work | {"sleep": 13000},
    }
    (plans / "w.json").write_text(json.dumps({"tasks": threads}))
    (plans / "kernel.toml").write_text("hz = 250")
    (plans / "workloads.toml").write_text(
        'repeats = 1\nduration = "500ms"\nwarmup = "100ms"\n'
        'measurements.w = { probe = "rt-app", workload = "w.json" }'
    )
    context = Context(load_criteria("fresh"))
    fresh.calibrate_and_predict(context, plans, folder)
    assert not fresh.is_measured(folder)
    fresh.run_workloads(context, folder)
    cases = fresh.score_campaigns(context, [fresh.replay(context, folder)], "").cases
    assert len(cases) == 5  # two percentiles of each, and the misses of the one with a deadline
    assert all(
        case.samples >= 10 and case.labels["written_down"] == case.predicted for case in cases
    )
