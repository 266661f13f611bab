"""A user's own validation. The "measurements" are drawn here, from known distributions."""

import csv
import json
import shutil

import numpy as np
import pytest
from support.pages import AWKWARD, Page

from hyperlag.model.measurements.runs import Run, Series, save_run
from hyperlag.model.measurements.statistics import Stats

SCENARIO = """
duration = "1s"
platform.costs.host_isr = { distribution = "uniform", min = "100us", max = "300us" }
[vms.control.tasks.loop]
period = "1ms"
cost = "500us"
deadline = "780us"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.toml").write_text(SCENARIO)
    return tmp_path


def uniform(low, high, count=300, seed=1):
    return np.random.default_rng(seed).uniform(low, high, count) * 1000


def table(folder, nanoseconds, name="board.csv"):
    (folder / name).write_text("response_us\n" + "".join(f"{n / 1000:.3f}\n" for n in nanoseconds))
    return name


def stored(folder, name="run.json", **series):
    save_run(Run(name="run", series=series), folder / name)
    return name


def check(cli, against, *options):
    outcome = cli("validate", "mine.toml", "--against", against, "--check", "--json", *options)
    assert outcome.status in (0, 1), outcome.err
    cases = {case["name"].rpartition(": ")[2]: case for case in outcome.json["cases"]}
    return outcome.status, cases


def test_a_right_model_passes_the_gate(cli, folder):
    status, cases = check(cli, f"control.loop={table(folder, uniform(600, 800))}")
    assert status == 0
    assert cases["mean"]["predicted"] == pytest.approx(700_000, rel=0.005)
    assert cases["mean"]["baseline"] == 500_000
    assert cases["mean"]["samples"] == 300
    assert cases["share past the deadline of 780 us"]["predicted"] == pytest.approx(0.1, abs=0.02)
    assert "p99.9" not in cases
    assert all(case["held_out"] for case in cases.values())
    assert not (folder / "hyperlag-report").exists()


def test_a_wrong_model_or_a_tighter_tolerance_fails_it(cli, folder):
    against = f"control.loop={table(folder, uniform(580, 760))}"
    assert check(cli, against, "--set", "vms.control.tasks.loop.deadline=1ms")[0] == 0
    for option in ("--tolerance=1%", "--set=platform.cost_scale=2"):
        status, cases = check(cli, against, option)
        assert (status, cases["mean"]["verdict"]) == (1, "fail")


SLOTS = """
duration = "1s"
platform.profile = "ideal"
[hypervisor]
scheduler = "arinc653"
slots = [{ vm = "control", length = "4ms" }, { vm = "other", length = "6ms" }]
[vms.other]
[vms.control.tasks.loop]
period = "10ms"
cost = "1ms"
deadline = "5ms"
"""


@pytest.mark.parametrize(
    ("response_us", "offset", "status"),
    [(1000, "", 0), (6500, "", 0), (9000, "", 1), (6500, "4.5ms", 0), (6500, "0ms", 1)],
)
def test_a_measured_run_has_one_unknown_phasing(cli, folder, response_us, offset, status):
    """By its offset, every job takes the same 1 to 7 ms. No run gives the mean over phasings."""
    (folder / "mine.toml").write_text(SLOTS + (f'offset = "{offset}"' if offset else ""))
    against = f"control.loop={table(folder, [response_us * 1000] * 20)}"
    outcome = cli("validate", "mine.toml", "--against", against, "--check", "--json")
    assert (outcome.status, outcome.json["verdict"]) == (status, ["met", "failed"][status])
    warnings = outcome.json["suites"]["own"]["warnings"]
    assert any("the phasing alone" in warning for warning in warnings) == (not offset)


def test_a_timer_tool_loses_half_a_step_and_the_periods_that_it_skips(cli, folder):
    series = Series.from_samples([2000] * 99, quantity="timer_wakeup", resolution_ns=1000)
    stall = 'platform.stalls.long={every="1s", length="200ms"}'
    settings = ("--set", "platform.costs.host_isr=2.5us", "--set", stall, "--set", "duration=20s")
    _, cases = check(cli, f"control.loop={stored(folder, thread=series)}", *settings)
    assert cases["mean"]["measured"] == 2500
    assert cases["p95"]["predicted"] == cases["p95"]["measured"] == 2500


def test_maxima_are_compared_at_equal_counts(cli, folder):
    _, cases = check(cli, f"control.loop={table(folder, uniform(600, 800, count=4))}")
    assert cases["maximum of 4"]["predicted"] == pytest.approx(600e3 + 200e3 * 4 / 5, rel=0.01)


def test_samples_above_the_bound_are_counted(cli, folder):
    samples = np.append(uniform(600, 800, count=297), [2e6, 3e6, 4e6])
    status, cases = check(cli, f"control.loop={table(folder, samples)}")
    (bound,) = [case for name, case in cases.items() if "analytical bound" in name]
    assert (bound["measured"], bound["labels"]["above"]) == (0.01, 3)
    assert (status, cases["maximum of 300"]["verdict"]) == (1, "fail")


def test_fitted_data_is_in_sample_under_any_name(cli, folder):
    for name, seed in (("fitted.json", 1), ("later.json", 2)):
        series = Series.from_samples(uniform(20, 40, seed=seed), quantity="timer_wakeup")
        stored(folder, name, thread=series)
    assert cli("calibrate", "fitted.json", "-o", "board.toml").status == 0
    shutil.move("fitted.json", "renamed.json")
    profile = ("--set", "platform.costs=", "--set", "platform.profile=board.toml")
    for name, held_out in (("renamed.json", False), ("later.json", True)):
        _, cases = check(cli, f"control.loop={name}", *profile)
        assert {case["held_out"] for case in cases.values()} == {held_out}
        # A wake-up latency is the response less the task's own 500 us.
        assert cases["mean"]["predicted"] == pytest.approx(30_000, rel=0.05)


def test_a_cost_drawn_from_the_judged_file_is_in_sample(cli, folder):
    name = table(folder, uniform(600, 800))
    cost = f'vms.control.tasks.loop.cost={{distribution="samples", file="{name}"}}'
    _, cases = check(cli, f"control.loop={name}", "--set", cost)
    assert not cases["mean"]["held_out"]


def test_a_series_is_picked_by_name(cli, folder):
    series = {name: Series.from_samples([time] * 5) for name, time in (("loop", 7), ("other", 9))}
    name = stored(folder, **series)
    assert check(cli, f"control.loop={name}")[1]["mean"]["measured"] == 7
    assert check(cli, f"control.loop={name}#other")[1]["mean"]["measured"] == 9


def test_a_summary_gives_the_cases_that_it_can(cli, folder):
    name = stored(folder, row=Series(stats=Stats(count=50, mean=700e3, max=795_000)))
    status, cases = check(cli, f"control.loop={name}")
    assert (status, list(cases)) == (0, ["mean", "maximum of 50"])


def test_a_starved_task_fails_and_still_has_a_report(cli, folder):
    hog = ("--set", "vms.control.tasks.hog={busy=true, priority=9}", "-o", "out")
    status, cases = check(cli, f"control.loop={table(folder, uniform(600, 800))}", *hog)
    assert (status, cases["mean"]["predicted"], cases["mean"]["verdict"]) == (1, None, "fail")
    assert "never completed a job" in Page(folder / "out" / "report.html").text


def test_names_stay_text_in_the_page_the_plots_and_the_spreadsheet(cli, folder):
    vm = AWKWARD.replace("=", "@")
    (folder / "mine.toml").write_text(SCENARIO.replace("control", f"'{vm}'"))
    against = f"{vm}.loop={table(folder, uniform(600, 800))}"
    outcome = cli("validate", "mine.toml", "--against", against)
    assert outcome.status == 0
    assert f"{vm}.loop" in outcome.out
    page = Page(folder / "hyperlag-report" / "report.html")
    assert f"{vm}.loop response: mean" in page.text
    assert "script" not in page.tags
    assert all("frac{$" in svg and "<script" not in svg for svg in page.pictures.values())
    with (folder / "hyperlag-report" / "validation.csv").open(encoding="utf-8") as file:
        assert next(csv.DictReader(file))["name"] == f"'{vm}.loop response: mean"


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (("--against", "control.lop=board.csv"), 'did you mean "control.loop"?'),
        (("--against", "control.loop"), "NAME=VALUE"),
        (("--against", "control.loop="), "name a run"),
        (("--against", "control.loop=missing.csv"), "missing.csv"),
        (("--against", "control.loop=run.json"), "it holds gap"),
        (("--against", "control.loop=board.csv", "--tolerance", "5"), "like 5%"),
    ],
)
def test_bad_input_names_its_remedy(cli, folder, options, remedy):
    table(folder, uniform(600, 800))
    stored(folder, holes=Series.from_samples([5], quantity="gap"))
    outcome = cli("validate", "mine.toml", *options)
    assert outcome.status == 2
    assert remedy in outcome.err
    assert not (folder / "hyperlag-report").exists()


def test_several_runs_may_follow_one_against(cli, folder):
    first, second = (table(folder, uniform(600, 800, seed=n), f"load={n}.csv") for n in (1, 2))
    command = ("validate", "mine.toml", "--json", "--against", f"control.loop={first}")
    repeated = (*command, "--against", f"control.loop={second}")
    cases = cli(*repeated).json["cases"]
    assert any(second in case["name"] for case in cases)
    assert cli(*command, f"control.loop={second}").json["cases"] == cases
    assert cli(*command, second).json["cases"] == cases
    assert "names no task" in cli(*repeated, first).err


def test_a_report_leaves_no_figure_of_the_one_before(cli, folder):
    figures = folder / "out" / "figures"
    figures.mkdir(parents=True)
    for name in ("xen-cases.svg", "mine.svg"):
        (figures / name).write_text("<svg>Matplotlib v3</svg>")
    earlier = {"format": "hyperlag-validation", "figures": ["xen-cases.svg"]}
    (folder / "out" / "validation.json").write_text(json.dumps(earlier, indent=2))
    check(cli, f"control.loop={table(folder, uniform(600, 800))}", "-o", "out")
    listed = json.loads((folder / "out" / "validation.json").read_text())["figures"]
    assert {path.name for path in figures.iterdir()} == {*listed, "mine.svg"}
