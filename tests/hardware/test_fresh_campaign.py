"""A whole campaign of the fresh suite, cut so short that its verdicts mean nothing."""

import re
import shutil

import pytest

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
