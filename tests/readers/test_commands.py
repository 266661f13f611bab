"""`inspect` and `import` as a user runs them."""

import os
from pathlib import Path

import pytest
from support.measurements import EXAMPLES, STORED_RUN, figures_of

from hyperlag.model.measurements.runs import load_run


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "cyclic.log"
    path.write_text(EXAMPLES["histogram"].text)
    return path


def test_inspect(cli, log):
    document = cli("inspect", log, "--json").json
    assert document["format"] == "cyclictest-histogram"
    stats = {"count": 4, "min": 2000, "mean": 2500, "p50": 2000, "p99": 3000, "max": 3000}
    assert stats.items() <= document["series"]["1"]["stats_ns"].items()
    shown = cli("inspect", log)
    assert "90 us" in shown.out and "overflowed" in shown.err


def test_import_stores_what_the_user_declares(cli, log, tmp_path):
    declared = "--origin emulated --quantity interrupt-latency --vcpu-state Halted --credit me"
    conditions = "--condition aggressors=3 --condition Stress=CPU --column 0"
    outcome = cli("import", log, "-o", tmp_path / "run", *f"{declared} {conditions}".split())
    run = load_run(tmp_path / "run")
    assert (outcome.status, run.origin, run.credit) == (0, "emulated", "me")
    assert run.conditions == {"aggressors": 3, "stress": "cpu"}
    name, series = run.pick()
    assert (name, series.quantity, series.vcpu_state) == ("0", "interrupt_latency", "halted")
    assert cli("inspect", tmp_path / "run", "--json").json["series"]["0"]["overflows"] == 1


def test_nothing_is_overwritten_without_force(cli, log, tmp_path):
    run = tmp_path / "run.json"
    run.write_text("precious")
    refused = cli("import", log, "-o", run)
    assert (refused.status, run.read_text()) == (2, "precious") and "--force" in refused.err
    assert cli("import", log, "-o", run, "--force").status == 0
    assert figures_of(load_run(run)) == EXAMPLES["histogram"].figures
    assert cli("import", log, "-o", log, "--force").status == 2
    assert log.read_text() == EXAMPLES["histogram"].text


@pytest.mark.parametrize("before", [None, "precious"])
def test_an_interrupted_import_leaves_no_partial_run(cli, log, tmp_path, monkeypatch, before):
    run = tmp_path / "run.json"
    if before:
        run.write_text(before)
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def write_half(path, content):
        path.write_text(content[:50].decode())
        raise KeyboardInterrupt

    monkeypatch.setattr(Path, "write_bytes", write_half)
    assert cli("import", log, "-o", run, "--force").status == 130
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files


@pytest.mark.parametrize(
    "option", ["--quantity=latency", "--condition=load", "--condition=load=", "--column=7"]
)
def test_bad_options_are_refused(cli, log, tmp_path, option):
    assert cli("import", log, "-o", tmp_path / "run", option).status == 2
    assert not (tmp_path / "run").exists()


def test_the_kept_example_of_version_1_opens():
    run = load_run(STORED_RUN)
    assert figures_of(run) == EXAMPLES["histogram"].figures and run.conditions == {"aggressors": 3}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2, "novel": 1', "upgrade hyperlag"),
        ("[3, 1]", "[3]", "values and counts must pair up"),
        ("[1000, 2000]", "[2000, 1000]", "values must rise"),
        ('"max": 90000', f'"max": {"9" * 400}', "more than a year"),
        ("}}}", "", "not a whole stored run"),
    ],
)
def test_a_newer_or_damaged_run_is_refused(cli, tmp_path, old, new, message):
    (tmp_path / "run").write_text(STORED_RUN.read_text().replace(old, new))
    outcome = cli("inspect", tmp_path / "run")
    assert outcome.status == 2 and message in outcome.err


def test_names_that_are_not_unicode_can_be_shown_and_stored(cli, log, tmp_path):
    odd = log.rename(tmp_path / os.fsdecode(b"caf\xe9.log"))
    assert cli("import", odd, "-o", tmp_path / "a").status == 0
    (tmp_path / "b").write_text(STORED_RUN.read_text().replace('"example"', r'"x\ud800"'))
    assert cli("import", tmp_path / "b", "-o", tmp_path / "c").status == 0
    assert (load_run(tmp_path / "a").name, load_run(tmp_path / "c").name) == ("caf?", "x?")
