"""What release 0.1.0 stored opens whole. The files here are never edited or made anew.

`as-read-by-0.1.0.json` holds each TOML file as that release understood it.
"""

import json
import shutil
from pathlib import Path

import pytest

from hyperlag import load_profile, load_scenario
from hyperlag.calibration.harness.plan import load_plan
from hyperlag.calibration.harness.serial_link import Collector, decode
from hyperlag.model.measurements.runs import load_run
from hyperlag.model.studies.journal import open_journal

HERE = Path(__file__).parent
AS_READ = json.loads((HERE / "as-read-by-0.1.0.json").read_text())
LOADERS = {"scenario": load_scenario, "profile": load_profile}


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {(path, value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, item in items for leaf in leaves(item, (*path, key))}


@pytest.mark.parametrize("name", ["scenario-1.toml", "profile-1.toml", "profile-fitted-1.toml"])
def test_a_description_means_what_it_meant(name):
    document = LOADERS[name.partition("-")[0]](HERE / name).to_document()
    assert leaves(AS_READ[name]) - leaves(document) == set()


def test_a_plan_means_what_it_meant():
    plan = load_plan(HERE / "plan-1.toml")
    document = plan.model_dump(mode="json", exclude={"measurements"})
    document["measurements"] = {key: one.to_document() for key, one in plan.measurements.items()}
    assert leaves(AS_READ["plan-1.toml"]) - leaves(document) == set()


@pytest.mark.parametrize("name", ["run-1.json", "run-samples-1.json"])
def test_a_run_keeps_every_value(name):
    stored = json.loads((HERE / name).read_text())
    assert leaves(stored) - leaves(load_run(HERE / name).model_dump(mode="json")) == set()


def test_a_sweep_journal_keeps_every_trial(tmp_path):
    path = Path(shutil.copy(HERE / "sweep-journal-1.jsonl", tmp_path))
    entries = map(json.loads, path.read_text().splitlines()[1:])
    stored = {entry["trial"]: entry["outcome"] for entry in entries}
    with open_journal(path) as journal:
        opened = {key: outcome.document for key, outcome in journal.outcomes.items()}
    assert stored and leaves(stored) - leaves(opened) == set()


def test_firmware_records_keep_every_sample():
    records = [decode(line) for line in (HERE / "firmware-records-1.txt").read_bytes().splitlines()]
    collector = Collector("kept")
    collector.add(records)
    assert list(collector.result().values) == [2, 3, 3, 2, 3, 3, 2, 3, 3, 2, 3, 3]
