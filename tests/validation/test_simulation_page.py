import pytest
from support.pages import AWKWARD, Page, behind_linux

from hyperlag.cli.report.gantt import MOST_ROWS
from hyperlag.cli.report.simulation import write_simulation_page
from hyperlag.cli.report.style import LOOKS
from hyperlag.cli.report.worst import around_worst_job, explain, replay, worst_tasks
from hyperlag.model.scenario.schema import parse_scenario
from hyperlag.model.simulation.results import CORE_TIME
from hyperlag.model.simulation.run import simulate

LOOP = "vms.control.tasks.loop"


def page_of(scenario, folder):
    write_simulation_page(scenario, simulate(scenario), folder / "page.html")
    return Page(folder / "page.html")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            {},
            "took 3 ms, against its deadline of 2.5 ms; the main cause was waiting for the host "
            "scheduler to give its vCPU a core (2 ms, 67%).",
        ),
        ({f"{LOOP}.deadline": "3ms"}, "within its deadline of 3 ms; its longest delay was waiting"),
        ({f"{LOOP}.cost": "2.6ms"}, "the main cause was its own work (2.6 ms, 57%)"),
        ({f"{LOOP}.offset": "5ms"}, "all of that was its own work"),
        ({"vms.linux.budget": "10ms"}, "was still unfinished after 99 ms, against its deadline"),
        ({f"{LOOP}.offset": "1s"}, "control.loop released no job"),
    ],
)
def test_the_sentence_names_the_main_cause(settings, words):
    result = simulate(behind_linux(settings=settings))
    assert words in explain("control.loop", result.tasks["control.loop"])


def test_a_task_that_misses_is_worse_than_a_slower_one_that_does_not():
    slow = {"period": "50ms", "cost": "10ms"}
    result = simulate(behind_linux(settings={"vms.control.tasks.slow": slow}))
    assert worst_tasks(result) == ["control.loop", "control.slow"]


def test_the_replay_is_the_same_run():
    cost = {"distribution": "uniform", "min": "0.1ms", "max": "2ms"}
    stall = {"every": "3ms", "length": "100us"}
    scenario = behind_linux(settings={f"{LOOP}.cost": cost, "platform.stalls.firmware": stall})
    result = simulate(scenario)
    window = around_worst_job(result, 0.2, 400)
    spans = replay(scenario, result, window)
    assert spans == list(simulate(scenario, trace=window).trace)
    job = result.tasks["control.loop"].worst_job
    own = [span for span in spans if (span.cause, span.subject) == ("work", "control.loop")]
    assert sum(span.end_ns - span.start_ns for span in own) == job.breakdown_ns["own_work"]
    assert own[-1].end_ns == job.due_ns + job.response_ns


def test_the_page_says_why_and_keeps_names_as_text(tmp_path):
    scenario = behind_linux(AWKWARD, {"platform.costs.host_isr": "2us"})
    page = page_of(scenario, tmp_path)
    assert "Verdict: failed" in page.text
    assert f"The worst job of control.{AWKWARD} took" in page.text
    assert "its cores ran linux.batch for 2 ms" in page.text
    assert "script" not in page.tags
    assert page.is_self_contained
    chart = page.pictures[f"Around the worst job of control.{AWKWARD}"]
    for words in ("core 0", "vCPU linux/0", "task linux.batch", "host_isr", "due (ms)", "frac{$"):
        assert words in chart
    assert {"Its release, enlarged", "Response times", "Each core's time"} <= set(page.pictures)


def test_every_cause_has_a_look_of_its_own():
    causes = [*CORE_TIME, "idle_exit", "other work"]
    assert len({LOOKS[cause] for cause in causes}) == len(causes)


def test_a_run_without_jobs_still_has_a_page(tmp_path):
    page = page_of(parse_scenario("[vms.a.tasks.spin]\nbusy = true"), tmp_path)
    assert "Verdict: inconclusive" in page.text
    assert "task a.spin" in page.pictures["The start of the run"]


def test_a_starved_task_among_many_gives_a_chart_of_bounded_size(tmp_path):
    tasks = {f"t{n}": {"period": "1ms", "cost": "30us"} for n in range(40)}
    changes = {"vms.linux.tasks": tasks, "vms.linux.budget": "10ms", "duration": "15ms"}
    scenario = behind_linux(settings=changes)
    result = simulate(scenario)
    start, end = around_worst_job(result, 0.2, 400)
    assert start <= result.tasks[worst_tasks(result)[0]].worst_job.due_ns < end < start + 10**7
    page = page_of(scenario, tmp_path)
    assert "Only its first" in page.text
    assert next(iter(page.pictures.values())).count('id="ytick_') == MOST_ROWS
