"""The rt-app probe, short of running rt-app, and the campaign's task sets."""

import json

import numpy as np
import pytest

from hyperlag.calibration.harness.plan import Plan, load_plan
from hyperlag.calibration.harness.rt_app import responses
from hyperlag.model.base.errors import InputError
from hyperlag.validation.suites import fresh

LOG = np.array(
    [(0, 100, 1000, 900), (1020, 300, 1000, 680), (2050, 1100, 1000, -150), (3150, 7, 0, 0)],
    dtype=[(name, np.int64) for name in ("rel_st", "run", "c_period", "slack")],
)


def test_a_response_counts_from_the_timer_or_the_end_of_the_sleep():
    assert responses(LOG, {"timer": {}})[1].tolist() == [100, 320, 1150]
    assert responses(LOG, {"sleep": 700})[1].tolist() == [520, 1130]


def test_a_thread_whose_log_hides_its_responses_is_refused(tmp_path):
    path = tmp_path / "w.json"
    path.write_text(json.dumps({"tasks": {"t": {"run": 1, "timer": {"period": 9}}}}))
    with pytest.raises(InputError, match="unique"):
        Plan.from_document({"measurements": {"w": {"probe": "rt-app", "workload": str(path)}}})


def test_the_campaigns_task_sets_all_convert():
    assert len(load_plan(fresh.RT_APP / "plans" / "workloads.toml").measurements) >= 6


def test_a_campaign_is_judged_only_once_it_is_measured(tmp_path, monkeypatch):
    monkeypatch.setattr(fresh, "STORED", tmp_path)
    folder = tmp_path / "rt-app" / "date"
    (folder / "unfinished").mkdir(parents=True)
    (folder / "predictions.json").touch()
    assert fresh.stored_campaigns() == []
    (folder / "unfinished").rename(folder / "workloads")
    assert fresh.stored_campaigns() == [folder]
