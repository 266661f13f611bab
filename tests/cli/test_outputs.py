"""No command replaces its inputs or a user's files, and each may replace its own earlier output."""

import shutil
from pathlib import Path

import pytest

BASE = """
duration = "50ms"
[platform]
profile = "board.toml"
[vms.a.tasks.t]
period = "10ms"
offset = "0ms"
cost = { distribution = "samples", file = "costs.csv" }
"""
BOARD = """
name = "board"
[costs.host_isr]
basis = "measured"
time = { distribution = "samples", file = "isr.csv" }
"""
SWEEP = ("sweep", "s.toml", "-r", "2", "-j", "1")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "base.toml": BASE,
        "s.toml": 'extends = "base.toml"',
        "board.toml": BOARD,
        "other.toml": BOARD.replace("isr.csv", "other.csv"),
        "variants.toml": '[x]\nplatform.profile = "other.toml"',
        "costs.csv": "time_us\n100\n200\n",
        "isr.csv": "time_us\n1\n2\n",
        "other.csv": "time_us\n3\n4\n",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    return tmp_path


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        ("simulate", "s.toml", "--report", "s.toml"),
        ("simulate", "s.toml", "--report", "base.toml"),
        ("simulate", "s.toml", "--trace", "board.toml"),
        ("simulate", "s.toml", "--trace", "link.json"),
        ("simulate", "s.toml", "--trace", "hard.json"),
        ("simulate", "s.toml", "--trace", "out/../costs.csv"),
        ("tune", "s.toml", "-o", "s.toml"),
        ("export", "s.toml", "--set", "hypervisor.scheduler=credit", "-o", "isr.csv"),
        ("study", "sensitivity", "s.toml", "-o", "isr.csv"),
        ("study", "acceptance", "--profile", "board.toml", "-o", "isr.csv"),
        ("validate", "s.toml", "--against", "a.t=other.csv", "-o", "out"),
        (*SWEEP, "-o", "costs.csv"),
        (*SWEEP, "-o", "out"),
        (*SWEEP, "--variants", "variants.toml", "-o", "other.csv"),
        (*SWEEP, "--vary", "platform.profile=ideal,other.toml", "-o", "other.csv"),
    ],
)
def test_an_input_is_never_replaced(cli, folder, command):
    Path("link.json").symlink_to("isr.csv")
    Path("hard.json").hardlink_to("costs.csv")
    Path("out").mkdir()
    Path("out/sweep.csv").symlink_to(folder / "costs.csv")
    Path("out/validation.csv").symlink_to(folder / "other.csv")
    before = contents()
    outcome = cli(*command, "--force")
    assert (outcome.status, "is an input" in outcome.err) == (2, True), outcome.err
    assert contents() == before


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (("simulate", "s.toml", "--report", "a.html"), "a.html"),
        (("simulate", "s.toml", "--trace", "a.json"), "a.json"),
        (("schema", "-o", "a.json"), "a.json"),
        ((*SWEEP, "-o", "a.json"), "a.json"),
        ((*SWEEP, "-o", "a.png"), "a.png"),
        ((*SWEEP, "-o", "out"), "out/sweep.csv"),
        (("study", "sensitivity", "s.toml", "-j1", "-o", "a.json", "-o", "a.csv"), "a.csv"),
        (("study", "acceptance", "--sets=1", "--loads=0.5", "-j1", "-oa.json", "-oa.csv"), "a.csv"),
        (("study", "acceptance", "--sets=1", "--loads=0.5", "-j1", "-oa.pdf", "-oa.svg"), "a.pdf"),
        (("validate", "s.toml", "--against", "a.t=costs.csv", "-o", "out"), "out/report.html"),
    ],
)
def test_only_an_earlier_output_is_replaced_unasked(cli, command, name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("mine")
    before = contents()
    refused = cli(*command)
    assert (refused.status, "--force" in refused.err, contents()) == (2, True, before)
    assert cli(*command, "--force").status == 0
    assert Path(name).read_bytes() != b"mine"
    assert cli(*command).status == 0


def test_one_kind_of_output_does_not_replace_another(cli):
    assert cli("schema", "-o", "a.json").status == 0
    assert cli(*SWEEP, "-o", "a.json").status == 2
    assert "two outputs" in cli("simulate", "s.toml", "--report", "b", "--trace", "./b").err


@pytest.mark.parametrize("changed", ["isr.csv", "costs.csv"])
def test_a_resumed_sweep_notices_changed_samples(cli, changed):
    def missed():
        return cli(*SWEEP, "-o", "out", "--json").json["points"][0]["tasks"]["a.t"]["missed"]

    assert missed() == 0
    Path(changed).write_text("time_us\n11000\n12000\n")
    assert missed() > 0


def test_a_moved_sweep_resumes_but_not_under_another_model(cli, folder, monkeypatch):
    cli(*SWEEP, "-o", "out")
    monkeypatch.chdir(shutil.copytree(folder, folder / "copy"))
    assert "2 runs were taken from the journal" in cli(*SWEEP, "-o", "out").err
    monkeypatch.setattr("hyperlag.model.studies.journal._model_digest", lambda: "later")
    assert "journal" not in cli(*SWEEP, "-o", "out").err
