import hashlib
import re

import pytest
from support.pages import AWKWARD, BEHIND_LINUX, Page, behind_linux

from hyperlag import parse_scenario, simulate
from hyperlag.cli.report import basis
from hyperlag.cli.report.jobs import worst_jobs
from hyperlag.model.platform.profile import bundled_profiles
from hyperlag.model.scenario.system import resolve

SHARED = (
    "What was measured",
    "What was assumed",
    "How well the model did in validation",
    "The settings to deploy",
    "How to reproduce this",
)
ON_A_BOARD = """
duration = "1s"
platform.profile = "ultrazed-xen"
vms.control.tasks.loop = { period = "10ms", cost = "1ms", deadline = "2ms" }
"""


def in_order(text, parts):
    places = [text.index(part) for part in parts]
    return places == sorted(places)


def test_the_report_holds_all_that_a_reviewer_signs_for(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rig.toml").write_text(ON_A_BOARD)
    command = ("check", "rig.toml", "--set", "seed=7", "--report", "page.html", "-j1")
    assert cli(*command).status == 0
    page = Page(tmp_path / "page.html")
    own = ("Verdict: met", "Margin", "The system", "The evidence for each", "Each task's worst")
    assert in_order(page.text, (*own, *SHARED, "Signatures"))
    for fact in ("UltraZed-EG", "700 samples", "guest_wakeup", "xl vcpu-pin", "Trust it?"):
        assert fact in page.text
    assert " ".join(("hyperlag", *command)) in page.text
    for path in (tmp_path / "rig.toml", bundled_profiles()["ultrazed-xen"]):
        assert hashlib.sha256(path.read_bytes()).hexdigest() in page.text
    assert page.is_self_contained
    assert str(tmp_path) not in page.text
    assert cli("check", "rig.toml", "--report", "rig.toml", "--force").status == 2


def test_a_failure_is_reported_with_its_remedy_and_names_stay_text(cli, tmp_path):
    (tmp_path / "rig.toml").write_text(BEHIND_LINUX.replace("NAME", AWKWARD))
    settings = ("--set", "platform.profile=ideal", "--set", "phasing=aligned", "-j1")
    done = cli("check", tmp_path / "rig.toml", *settings, "--report", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert done.status == 1
    assert "script" not in page.tags
    for part in (AWKWARD, "Verdict: failed", "Remedy", "not shown to meet", "not been validated"):
        assert part in page.text


def test_a_worst_job_shows_only_what_ran_in_its_place():
    far = {"platform.cores": 2, "vms.*.cores": [0]}
    far |= {"vms.far": {"cores": [1], "tasks": {"t": {"period": "1ms", "cost": "900us"}}}}
    scenario = behind_linux(settings=far)
    views = {view.name: view for view in worst_jobs(resolve(scenario), simulate(scenario), 1000)}
    rows = {name: [(r.title, r.total_ns) for r in view.chart.rows] for name, view in views.items()}
    assert rows == {
        "control.loop": [("Its own work", 1_000_000), ("linux.batch", 2_000_000)],
        "far.t": [("Its own work", 900_000)],
    }


def test_earlier_jobs_are_told_from_its_own_work():
    text = 'duration = "50ms"\nvms.a.tasks.t = { period = "10ms", cost = "12ms", offset = "0ms" }'
    scenario = parse_scenario(text)
    (view,) = worst_jobs(resolve(scenario), simulate(scenario), 1000)
    rows = [(row.title, row.total_ns) for row in view.chart.rows]
    assert rows == [("Its own work", 12_000_000), ("Its earlier jobs", 6_000_000)]


def test_each_chart_is_of_the_job_that_the_simulation_found_in_its_own_phasing():
    tasks = "\n".join(
        f't{n} = {{ period = "{7 + n}ms", cost = {{ distribution = "uniform", min = "1us", '
        f'max = "100us" }} }}'
        for n in range(36)
    )
    scenario = parse_scenario(f'duration = "200ms"\n[vms.a.tasks]\n{tasks}')
    result = simulate(scenario)
    views = list(worst_jobs(resolve(scenario), result, 1000))
    assert len(views) == 36
    for view in views:
        job = view.task.worst_job
        assert sum(row.total_ns for row in view.chart.rows) == job.response_ns
        assert view.chart.rows[0].total_ns == job.breakdown_ns["own_work"]


def test_a_copy_of_a_profile_does_not_borrow_its_validation(tmp_path):
    (copy := tmp_path / "mine.toml").write_bytes(bundled_profiles()["ultrazed-xen"].read_bytes())
    scenario = parse_scenario(ON_A_BOARD).with_settings({"platform.profile": str(copy)})
    assert basis.measurements([("", resolve(scenario))])[0].suites == []


@pytest.mark.parametrize(("command", "option"), [("compare", "--report"), ("sweep", "-o")])
def test_comparisons_and_sweeps_carry_the_same_evidence(cli, tmp_path, command, option):
    (tmp_path / "rig.toml").write_text(ON_A_BOARD)
    (tmp_path / "v.toml").write_text('["<b>a</b>"]\n[b]\nplatform.profile = "kv260-kvm"')
    files = (tmp_path / "rig.toml", "--variants", tmp_path / "v.toml", option, tmp_path / "p.html")
    assert cli(command, *files, "-j1").status == 0
    page = Page(tmp_path / "p.html")
    assert in_order(page.text, ("Each requirement's margin", *SHARED))
    for fact in ("<b>a</b>", "UltraZed-EG", "Kria KV260", "kv260-kvm.toml", "v.toml"):
        assert fact in page.text
    assert not re.search("miss_ratio|cpu_share", page.text + " ".join(page.pictures))
    assert "host_scheduling" in page.text.partition("What was assumed")[2]
    assert page.pictures
    assert page.is_self_contained
