import numpy as np
import pytest
from support.measuring import needs_compiler, write_plan

from hyperlag.calibration.harness.taskset import draw_jobs, missed_jobs, threads_of
from hyperlag.model.base.errors import InputError
from hyperlag.model.measurements.runs import load_run
from hyperlag.model.scenario.schema import parse_scenario

LINUX = '[hypervisor]\nscheduler = "linux"\n'


def task(name, extra="", period="10ms", cost='"1ms"'):
    vm, own = name.split(".")
    return f'[vms.{vm}.tasks.{own}]\nperiod = "{period}"\ncost = {cost}\n{extra}\n'


def test_priorities_follow_the_host_then_the_guest():
    text = '[hypervisor]\nscheduler = "fp"\n[vms.low]\npriority = 1\n[vms.high]\npriority = 2\n'
    text += task("low.a", "priority = 99") + task("high.slow") + task("high.fast", period="5ms")
    threads = sorted(threads_of(parse_scenario(text)), key=lambda thread: -thread.priority)
    assert [thread.task.name for thread in threads] == ["high.fast", "high.slow", "low.a"]
    assert {thread.scheduling_class for thread in threads} == {"fifo"}


def test_reservations_and_quotas():
    text = LINUX + '[vms.d]\nclass = "deadline"\nbudget = "2ms"\nperiod = "5ms"\n'
    text += "[vms.q]\ncpus = 0.25\n" + task("d.a") + task("q.a")
    deadline, quota = threads_of(parse_scenario(text))
    assert deadline.reservation == (2_000_000, 5_000_000, 5_000_000)
    assert (quota.scheduling_class, quota.quota) == ("fair", (25_000_000, 100_000_000))


def test_a_busy_task_never_gets_a_real_time_class():
    _, busy = threads_of(parse_scenario(task("v.a") + "[vms.v.tasks.b]\nbusy = true"))
    assert busy.scheduling_class == "fair"


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('[hypervisor]\nscheduler = "rtds"\n' + task("v.a"), "hypervisor.scheduler"),
        ('[vms.v]\nscheduler = "edf"\n' + task("v.a") + task("v.b"), "vms.v"),
        (task("v.a") + '[interrupts.i]\nperiod = "1ms"', "interrupts"),
        (task("v.a", 'sections = [{ length = "1ms" }]'), "vms.v.tasks.a"),
        (task("v.a") + "[vms.v.tasks.b]\nbusy = true\npriority = 5", "vms.v"),
        (
            "[platform]\ncores = 2\n"
            + LINUX
            + '[vms.v]\nclass = "fifo"\n'
            + task("v.a")
            + task("v.b"),
            "vms.v.cores",
        ),
    ],
)
def test_what_linux_cannot_run_as_stated_is_refused(text, key):
    with pytest.raises(InputError, match=f"{key}: the task-set runner"):
        threads_of(parse_scenario(text))


def test_jobs_follow_the_scenario():
    cost = '{ distribution = "uniform", min = "1ms", max = "2ms" }'
    (thread,) = threads_of(parse_scenario(task("v.a", 'offset = "3ms"\njitter = "1ms"', cost=cost)))
    due, work = draw_jobs(thread.task, 10**9, "1")
    lateness = due - (3_000_000 + 10_000_000 * np.arange(100))
    assert 0 <= lateness.min() < lateness.max() <= 1_000_000
    assert np.array_equal((np.sort(work) - 1_000_000) // 10_000, np.arange(100))
    assert not np.array_equal(work, draw_jobs(thread.task, 10**9, "2")[1])


def record(cli, folder, scenario):
    (folder / "tasks.toml").write_text(LINUX + scenario)
    text = '[measurements.a]\nprobe = "taskset"\nscenario = "tasks.toml"\nduration = "200ms"\n'
    outcome = cli("measure", write_plan(folder, text + 'warmup = "20ms"'), "-o", folder / "runs")
    assert outcome.status == 0, outcome.err
    return load_run(folder / "runs" / "a.none.none.1.json")


@needs_compiler
def test_every_job_has_one_fate(cli, tmp_path):
    scenario = task("fits.a", 'deadline = "1s"', cost='"200us"')
    scenario += task("aborts.a", 'deadline = "1ms"\noverrun = "abort"', cost='"2ms"')
    scenario += task("skips.a", 'overrun = "skip"', cost='"11ms"')
    run = record(cli, tmp_path, scenario)
    for name, series in run.series.items():
        assert missed_jobs(series, run.skipped, name, 0) == (20, 20)
    assert run.skipped["warm-up"] == 6
    assert run.series["fits.a"].stats.min >= 200_000
    assert run.skipped["aborts.a aborted"] == 20
    assert run.skipped["skips.a skipped"] >= 10
