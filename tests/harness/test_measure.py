"""The command, on this machine, without rights and without a claim on any time."""

import getpass
import platform
import re
import socket

import pytest
from support.measuring import needs_compiler, write_plan

from hyperlag.calibration.harness import catalog
from hyperlag.calibration.harness.probe import Probe, ProbeReading, Survey
from hyperlag.calibration.harness.shell import PriorityRefused, Unsupported
from hyperlag.model.base.errors import TargetError
from hyperlag.model.measurements.runs import Series, load_run


@needs_compiler
@pytest.mark.skipif(platform.system() != "Linux", reason="the probes are for Linux")
def test_real_probes_give_runs_that_calibrate_takes(cli, tmp_path):
    text = """
    [measurements.idle]
    probe = "timer"
    duration = "100ms"
    [measurements.busy]
    probe = "timer"
    duration = "100ms"
    busy = true
    tunings = ["pinned"]
    [measurements.switch]
    probe = "switch"
    samples = 100
    [measurements.gaps]
    probe = "gaps"
    """
    runs = tmp_path / "my runs"
    outcome = cli("measure", write_plan(tmp_path, text), "-o", runs, "--json")
    assert (outcome.status, outcome.json["skipped"]) == (0, {})
    stored = {path.name.split(".")[0]: load_run(path) for path in runs.iterdir()}
    meanings = {n: (s.quantity, s.vcpu_state) for n, r in stored.items() for s in r.series.values()}
    assert meanings == {
        "idle": ("timer_wakeup", "halted"),
        "busy": ("timer_wakeup", "running"),
        "switch": ("task_switch", "running"),
        "gaps": ("gap", "running"),
    }
    idle = stored["idle"]
    assert idle.series["wakeup"].stats.count + sum(idle.skipped.values()) >= 100
    assert idle.provenance["kernel"] == platform.release()
    words = set(re.findall(r"[\w.-]+", " ".join(idle.provenance.values())))
    assert words.isdisjoint({socket.gethostname(), getpass.getuser()})
    assert cli("calibrate", runs, "-o", tmp_path / "profile.toml").status == 0


class Bench:
    """A target whose probe does as the test says."""

    shell = None

    def __init__(self):
        self.taken, self.faults, self.kernel, self.closed = [], {}, "6.1", False

    def survey(self):
        return Survey({"kernel": self.kernel}, cores=(0, 1))

    def close(self):
        self.closed = True


class Scripted(Probe):
    label: str

    def measure(self, trial):
        bench = trial.target
        for key in ((self.label, trial.repeat), (self.label, trial.priority)):
            if key in bench.faults:
                raise bench.faults[key]
        bench.taken.append((self.label, trial.repeat))
        return ProbeReading({"x": Series.from_samples([len(bench.taken)])})


@pytest.fixture
def bench(monkeypatch, tmp_path, cli):
    bench = Bench()
    monkeypatch.setitem(catalog.TARGETS, "bench", lambda address, config: bench)
    monkeypatch.setitem(catalog.PROBES, "scripted", Scripted)
    text = '[tunings.rt]\npriority = 80\notherwise = "pinned"\n' + "".join(
        f'[measurements.{name}]\nprobe = "scripted"\nlabel = "{name}"\ntunings = "rt"\n'
        for name in "ab"
    )
    plan = write_plan(tmp_path, text, head="repeats = 2\n")
    bench.runs = tmp_path / "runs"
    bench.measure = lambda *more: cli("measure", plan, "--target", "bench", "-o", bench.runs, *more)
    bench.files = lambda: sorted(path.stem for path in bench.runs.iterdir())
    return bench


@pytest.mark.parametrize(("fault", "status"), [(TargetError("cut"), 3), (KeyboardInterrupt(), 130)])
def test_finished_runs_survive_and_the_plan_resumes(bench, fault, status):
    bench.faults["b", 2] = fault
    outcome = bench.measure()
    assert (outcome.status, bench.closed) == (status, True)
    assert "2 of 4 runs are kept" in outcome.err
    assert bench.files() == ["a.none.rt.1", "b.none.rt.1"]
    bench.faults.clear()
    outcome = bench.measure("--json")
    assert bench.taken == [("a", 1), ("b", 1), ("b", 2), ("a", 2)]
    assert [run["resumed"] for run in outcome.json["runs"]] == [True, True, False, False]


def test_more_repeats_extend_a_campaign(bench):
    bench.measure()
    assert bench.measure("--set", "repeats=3").status == 0
    assert bench.taken[4:] == [("a", 3), ("b", 3)]


def test_other_settings_or_another_machine_do_not_resume(bench):
    bench.measure()
    before = (bench.runs / "a.none.rt.1.json").read_bytes()
    assert bench.measure("--set", "duration=3s").status == 2
    bench.kernel = "6.12"
    outcome = bench.measure()
    assert (outcome.status, "--force" in outcome.err, len(bench.taken)) == (2, True, 4)
    assert (bench.runs / "a.none.rt.1.json").read_bytes() == before
    assert (bench.measure("--force").status, len(bench.taken)) == (0, 8)


def test_a_users_file_is_not_replaced(bench):
    bench.runs.mkdir()
    (bench.runs / "b.none.rt.2.json").write_text("mine")
    assert (bench.measure().status, bench.taken) == (2, [])


def test_a_folder_that_cannot_be_made_is_refused_before_measuring(bench):
    bench.runs.write_text("a file")
    assert (bench.measure().status, bench.taken) == (2, [])


def test_what_is_unsupported_is_skipped_and_said(bench):
    bench.faults["a", 1] = Unsupported("no such device; plug it in")
    outcome = bench.measure("--json")
    assert outcome.json["skipped"] == {"a.none.rt": "no such device; plug it in"}
    assert (outcome.status, bench.files()) == (0, ["b.none.rt.1", "b.none.rt.2"])
    assert bench.measure("--only", "a").status == 3


def test_a_refused_priority_falls_back_under_its_own_name(bench):
    bench.faults["a", 80] = PriorityRefused("no right")
    outcome = bench.measure("--only", "a")
    assert "skipped a.none.rt: no right" in outcome.err
    assert bench.files() == ["a.none.pinned.1", "a.none.pinned.2"]
    assert load_run(bench.runs / "a.none.pinned.1.json").conditions["tuning"] == "pinned"


def test_declared_emulation_and_conditions_are_stored(bench):
    bench.measure("--emulated", "--condition", "fans=2")
    run = load_run(bench.runs / "a.none.rt.1.json")
    assert run.origin == "emulated"
    assert run.conditions == {"stress": "none", "tuning": "rt", "fans": 2}


def test_preflight_measures_nothing(bench):
    outcome = bench.measure("--preflight", "--json")
    assert outcome.json["provenance"] == {"kernel": "6.1"}
    assert (bench.taken, bench.runs.exists()) == ([], False)
