"""Hand-worked schedules for Linux as a guest, and for affinities and sleeps in any guest."""

import pytest
from support.systems import MS, responses, run

from hyperlag import analyze
from hyperlag.model.base.errors import InputError
from hyperlag.model.scenario.schema import parse_scenario


def guest(tasks, scheduler="linux", vcpus=1, duration="40ms"):
    return f"""
        duration = "{duration}"
        platform = {{ profile = "ideal", cores = {vcpus} }}
        [vms.g]
        scheduler = "{scheduler}"
        vcpus = {vcpus}
        [vms.g.tasks]
        {tasks}
    """


def bounds(text):
    return {name: task.bound_ns for name, task in analyze(parse_scenario(text)).tasks.items()}


def test_deadline_comes_before_fifo_and_fifo_before_fair():
    text = guest("""
        a = { period = "40ms", cost = "1ms", nice = -20 }
        b = { period = "40ms", cost = "2ms", class = "fifo", priority = 99 }
        c = { period = "40ms", cost = "4ms", class = "deadline", budget = "5ms" }
    """)
    assert [responses(run(text), f"g.{name}") for name in "abc"] == [[7000], [6000], [4000]]
    assert bounds(text) == {"g.a": 7 * MS, "g.b": 6 * MS, "g.c": 4 * MS}


@pytest.mark.parametrize(("name", "first"), [("fifo", 150_000), ("rr", 250_000)])
def test_only_rr_takes_turns(name, first):
    task = f'class = "{name}", priority = 5, period = "1s", cost = "150ms"'
    text = guest(f'a = {{ {task} }}\nb = {{ {task}, offset = "1ms" }}', duration="1s")
    assert responses(run(text), "g.a") == [first]


@pytest.mark.parametrize("scheduler", ["fp", "edf", "linux"])
def test_pinned_tasks_wait_beside_an_idle_vcpu(scheduler):
    fifo = ', class = "fifo"' * (scheduler == "linux")
    tasks = f"""
        a = {{ period = "40ms", cost = "3ms", deadline = "10ms", vcpus = [1]{fifo} }}
        b = {{ period = "40ms", cost = "2ms", vcpus = [1]{fifo} }}
    """
    text = guest(tasks, scheduler, vcpus=2)
    assert responses(run(text), "g.b") == [5000]
    assert bounds(text)["g.b"] == 5 * MS


@pytest.mark.parametrize("core", [0, 1])
def test_a_floating_deadline_thread_may_sit_on_a_pinned_ones_core(core):
    pinned = 'period = "40ms", cost = "1ms"'
    server = 'period = "40ms", cost = "5ms"'
    tasks = f"""
        a = {{ {pinned}, class = "fifo", vcpus = [{core}] }}
        b = {{ {server}, class = "deadline", budget = "6ms" }}
    """
    host = f"""
        duration = "40ms"
        platform.cores = 2
        hypervisor.scheduler = "linux"
        vms.g = {{ class = "fifo", cores = [{core}], tasks.a = {{ {pinned} }} }}
        vms.h = {{ class = "deadline", budget = "6ms", period = "40ms", tasks.b = {{ {server} }} }}
    """
    for text in (guest(tasks, vcpus=2), host):
        assert responses(run(text), "g.a") == [6000]


def test_linuxs_settings_may_stay_under_another_scheduler():
    text = guest('a = { period = "40ms", cost = "1ms" }', "fp")
    assert responses(run(text, {"vms.g.scheduler_settings.hz": 100}), "g.a") == [1000]
    with pytest.raises(InputError, match="hertz"):
        run(text, {"vms.g.scheduler_settings.hertz": 100})


def test_a_sleep_counts_from_the_end_of_the_job():
    tasks = """
        a = { period = "40ms", cost = "5ms", priority = 2 }
        b = { sleep = "10ms", cost = "1ms", priority = 1 }
    """
    jobs = run(guest(tasks, "fp")).tasks["g.b"].jobs
    assert (jobs.due_ns // MS).tolist() == [0, 16, 27, 38]


def test_a_guest_throttles_its_real_time_tasks():
    text = guest('a = { class = "fifo", period = "10ms", cost = "9.8ms" }', duration="2s")
    assert run(text).tasks["g.a"].missed and bounds(text) == {"g.a": None}
    lifted = text.replace("vcpus =", 'scheduler_settings.rt_runtime = "1s"\nvcpus =')
    assert not run(lifted).tasks["g.a"].missed and bounds(lifted) == {"g.a": 9_800_000}


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ("vcpus = [1]", "no vCPU 1"),
        ('class = "deadline"', "go together"),
        ('class = "deadline", budget = "9.9ms"', "admission test"),
        ('class = "fifo", priority = 100', "1 to 99"),
        ('sleep = "1ms"', "sleep"),
    ],
)
def test_refusals_name_the_cause(keys, named):
    with pytest.raises(InputError, match=named):
        run(guest(f'a = {{ period = "10ms", cost = "1ms", {keys} }}'))
