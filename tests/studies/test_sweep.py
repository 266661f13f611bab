import csv
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
from support.pages import Page

from hyperlag.model.base.workers import on_cores
from hyperlag.model.scenario.schema import load_scenario
from hyperlag.model.studies import grid, trials
from hyperlag.model.studies.journal import open_journal
from hyperlag.model.studies.metrics import Figure, mean_interval, summarise
from hyperlag.model.studies.sweep import sweep
from hyperlag.model.studies.trials import run_trial

BUDGET = "vms.control.budget"
POINTS = grid.grid({BUDGET: ["1ms", "2ms", "3ms", "4ms"]})
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="relies on forked workers")


def test_each_point_is_what_simulate_gives(cli, rig):
    done = cli("sweep", rig, "--vary", f"{BUDGET}=1000 us,3ms", "--vary", "seed=5,6", "--json")
    points = done.json["points"]
    assert points[1]["set"] == {BUDGET: "1000 us", "seed": "6"}
    assert len(points) == 4
    for point in points:
        settings = [f"--set={path}={value}" for path, value in point["set"].items()]
        assert point["tasks"] == cli("simulate", rig, *settings, "--json").json["tasks"]


def test_one_bad_point_keeps_the_rest_and_all_bad_is_an_error(cli, rig, tmp_path):
    done = cli("sweep", rig, "--vary", f"{BUDGET}=9ms,4ms", "--json")
    bad, good = done.json["points"]
    assert (done.status, good["error"], good["meets_deadlines"]) == (0, None, True)
    assert "exceeds period" in bad["error"]
    assert cli("sweep", rig, "--vary", f"{BUDGET}=9ms,4ms", "--check").status == 1
    done = cli("sweep", rig, "--vary", "vms.contrl.budget=1ms,2ms", "-o", tmp_path / "out.csv")
    assert (done.status, list(tmp_path.iterdir())) == (2, [rig])
    assert 'did you mean "control"' in done.err


def test_random_numbers_are_common_to_the_points_and_differ_between_replications(rig):
    points = grid.grid({"vms.control.tasks.loop.deadline": ["2ms", "3ms"]})
    first, second = sweep(load_scenario(rig), points, replications=3).results
    key = ("task", "control.loop", "mean")
    assert str(first.figures[key]) == str(second.figures[key])
    means = [
        figure.value for run in first.simulations for figure in run.figures if figure.key == key
    ]
    assert len(set(means)) == 3
    assert first.figures[key].value == pytest.approx(sum(means) / 3)
    # Without a miss, the limit is that of all three runs together.
    own = next(f for f in first.simulations[0].figures if f.metric == "miss_ratio")
    pooled = first.figures["task", "control.loop", "miss_ratio"]
    assert (1 - pooled.high) ** 3 == pytest.approx(1 - own.high)


def test_runs_that_agree_by_chance_keep_a_wide_interval():
    def pooled(*runs):
        (figure,) = summarise(Figure("task", "a.t", "miss_ratio", *run) for run in runs)
        return figure.low, figure.high

    assert pooled((0.1, 0.02, 0.4), (0.1, 0.04, 0.5)) == pytest.approx((0.05, 0.35))
    assert pooled((0.0,), (0.0,), (0.1,)) == (None, None)


def test_a_point_answers_for_the_worst_phasing(cli, rig):
    points = cli("sweep", rig, "--vary", "phasing=aligned,unknown", "-j1", "--json").json["points"]
    assert [point["verdict"] for point in points] == ["met", "failed"]


def test_each_point_has_a_verdict_in_every_form(cli, rig, tmp_path):
    words = ("sweep", rig, "--vary", f"{BUDGET}=4ms,1ms", "-j1", "-o", tmp_path / "out", "--check")
    done = cli(*words, "--json")
    verdicts = [point["verdict"] for point in done.json["points"]]
    assert (done.status, done.json["verdict"], verdicts) == (1, "failed", ["met", "failed"])
    assert "Verdict: failed - 1 of 2 points are met" in cli(*words).out  # from the journal
    with (tmp_path / "out" / "sweep.csv").open() as file:
        rows = {(row[BUDGET], row["verdict"]) for row in csv.DictReader(file)}
    assert rows == {("4ms", "met"), ("1ms", "failed")}
    assert "Verdict: failed" in (tmp_path / "out" / "sweep.html").read_text()


@pytest.mark.parametrize("method", ["simulation", "analysis"])
@pytest.mark.parametrize(
    "text",
    [
        """platform.profile = "ideal"
        vms.a.tasks.hog = { busy = true, priority = 9 }
        vms.a.tasks.backup = { period = "30s", cost = "1s", priority = 1 }""",
        'vms.a.tasks.t = { period = "10ms", cost = "1ms" }',
    ],
    ids=["starved", "no profile"],
)
def test_the_absence_of_misses_is_not_enough(cli, tmp_path, text, method):
    (tmp_path / "s.toml").write_text(text)
    done = cli("sweep", tmp_path / "s.toml", "-r2", "-j1", "--method", method, "--check", "--json")
    assert (done.status, done.json["points"][0]["meets_deadlines"]) == (1, False)


def test_students_interval():
    assert mean_interval([1, 2, 3]) == pytest.approx((2, -0.48414, 4.48414), abs=1e-4)


def test_an_interrupted_sweep_resumes(rig, tmp_path):
    def stop_half_way(fraction):
        if fraction >= 0.5:
            raise KeyboardInterrupt

    scenario, path = load_scenario(rig), tmp_path / "journal"
    with pytest.raises(KeyboardInterrupt), open_journal(path) as journal:
        sweep(scenario, POINTS, journal=journal, progress=stop_half_way)
    path.write_text(path.read_text() + '\n{"trial": "cut sho')
    for resumed in (2, 4):
        with open_journal(path) as journal:
            result = sweep(scenario, POINTS, journal=journal)
        assert (result.resumed, result.to_json()) == (resumed, sweep(scenario, POINTS).to_json())


def test_a_changed_profile_is_not_taken_from_the_journal(rig, tmp_path):
    for cost, resumed in (("1us", 0), ("1us", 4), ("9us", 0)):
        profile = f'name = "p"\n[costs.vm_entry]\nbasis = "measured"\ntime = "{cost}"\n'
        (tmp_path / "p.toml").write_text(profile)
        scenario = load_scenario(rig, {"platform.profile": "p.toml"})
        with open_journal(tmp_path / "journal") as journal:
            assert sweep(scenario, POINTS, journal=journal).resumed == resumed


def test_the_kept_journal_opens_and_a_newer_one_is_refused(cli, rig, tmp_path):
    path = tmp_path / "journal"
    shutil.copy(Path(__file__).parents[1] / "formats" / "sweep-journal-1.jsonl", path)
    with open_journal(path) as journal:
        (outcome,) = journal.outcomes.values()
    assert outcome.document["tasks"]["control.loop"]["released"] == 100
    path.write_text(path.read_text().replace('"version": 1', '"version": 2'))
    assert "upgrade hyperlag" in cli("sweep", rig, "-r", 2, "-o", tmp_path).err


def test_files_keep_names_as_text(cli, rig, tmp_path):
    name = "=<b>$x^$"
    options = ["--variant", "plain", "--vary", f"{BUDGET}=1ms,4ms", "--method", "both"]
    (tmp_path / "v.toml").write_text(f'["{name}"]\nhypervisor.scheduler = "fp"\n')
    options += ["--variants", tmp_path / "v.toml", "--metric", "max", "-j", 1]
    assert cli("sweep", rig, *options, "-o", tmp_path / "out").status == 0
    with (tmp_path / "out" / "sweep.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["variant"] for row in rows} == {"plain", f"'{name}"}
    assert {row["label"] for row in rows if row["metric"] == "bound"} == {"analytical bound"}
    page = (tmp_path / "out" / "sweep.html").read_text()
    assert ("=&lt;b&gt;$x^$" in page, name in page, "<img" in page) == (True, False, True)


def fragile(marker, trial):
    budget = trial.scenario.vms["control"].budget
    if budget == 3 * 10**6 or (budget == 10**6 and not marker.exists()):
        if budget == 10**6:
            marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return run_trial(trial)


@linux_only
def test_a_dying_process_costs_at_most_its_own_point(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "run_trial", partial(fragile, tmp_path / "died once"))
    with on_cores(2) as workers:
        results = sweep(load_scenario(rig), POINTS, workers=workers).results
    assert [bool(result.error) for result in results] == [False, False, True, False]
    monkeypatch.undo()
    assert results[0].simulations == sweep(load_scenario(rig), POINTS).results[0].simulations


@linux_only
@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_no_process_outlives_the_command(rig, ending, status):
    words = ["sweep", rig, "--vary", "seed=1..4", "--set", "duration=1000h", "-j", "2"]
    command = psutil.Popen(
        [sys.executable, "-m", "hyperlag.cli", *words],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    workers = []
    try:
        while len(workers := command.children()) < 2 and command.poll() is None:
            time.sleep(0.02)
        command.send_signal(ending)
        # The workers hold the pipe too, so it closes only when all have ended.
        assert b"Traceback" not in command.communicate(timeout=60)[1]
        assert (len(workers), command.returncode) == (2, status)
    finally:
        for process in filter(psutil.Process.is_running, [*workers, command]):
            process.kill()


def test_several_paths_may_follow_one_vary(cli, rig):
    points = cli("sweep", rig, "--vary", f"{BUDGET}=3ms,4ms", "seed=5,6", "--json").json["points"]
    assert [point["set"]["seed"] for point in points] == ["5", "6", "5", "6"]
    assert "put --vary before it" in cli("sweep", rig, "seed=5,6").err


def test_a_warning_of_one_point_names_it(cli, rig):
    done = cli("sweep", rig, "--vary", "hypervisor.scheduler=edf,rtds", "-j1")
    assert "at hypervisor.scheduler=rtds: extratime is on" in done.err


def test_a_file_in_place_of_the_folder_is_named(cli, rig):
    done = cli("sweep", rig, "--vary", "seed=1,2", "-o", rig)
    assert (done.status, "choose a folder" in done.err) == (2, True)


def test_a_heat_map_tells_a_failed_point_from_one_without_misses(cli, rig, tmp_path):
    options = ("--vary", f"{BUDGET}=4ms,9ms", "seed=1,2", "--metric", "missed", "-j1")
    cli("sweep", rig, *options, "-o", tmp_path / "page.html")
    pictures = Page(tmp_path / "page.html").pictures
    assert "error" in pictures["control.loop: deadlines missed (simulated), as a heat map"]
