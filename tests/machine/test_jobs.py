import numpy as np
import pytest
from support.systems import MS, US, breakdown, latencies, responses, run, stretches

LONE = 'duration = "10ms"\nvms.vm.tasks.t = { period = "1ms", cost = "1.5ms" }'
PAIR = """
duration = "10ms"
vms.vm.tasks.high = { period = "10ms", cost = "100us", offset = "200us", priority = 3 }
vms.vm.tasks.low = { period = "10ms", cost = "1ms", priority = 1 }
"""


def counts(task):
    return task.released, task.completed, task.late, task.aborted, task.skipped, task.missed


@pytest.mark.parametrize(
    ("overrun", "expected"),
    [
        ("queue", (10, 6, 6, 0, 0, 10)),
        ("skip", (10, 5, 5, 0, 5, 10)),
        ("abort", (10, 0, 0, 9, 0, 10)),
    ],
)
def test_overrun_rules(overrun, expected):
    task = run(LONE, {"vms.vm.tasks.t.overrun": overrun}).tasks["vm.t"]
    assert counts(task) == expected
    assert task.longest_miss_run == 10


def test_skipped_jobs_between_timely_ones_are_runs_of_one():
    task = run(LONE, {"vms.vm.tasks.t.overrun": "skip", "vms.vm.tasks.t.deadline": "2ms"})
    assert (task.tasks["vm.t"].missed, task.tasks["vm.t"].longest_miss_run) == (5, 1)


def test_a_starved_task_misses_every_deadline():
    result = run(LONE, {"vms.vm.tasks.hog": {"busy": True, "priority": 9}})
    task = result.tasks["vm.t"]
    assert (task.completed, task.missed, task.miss_ratio) == (0, 10, 1)
    assert task.response_ns.max is None
    assert not task.worst_job.completed
    assert breakdown(result, "vm.t") == {"other_tasks": 10_000}
    assert not result.meets_deadlines


@pytest.mark.parametrize("scheduler", ["fp", "edf"])
def test_exactly_full_load_invents_no_miss(scheduler):
    result = run(f"""
        duration = "300ms"
        vms.vm.scheduler = "{scheduler}"
        vms.vm.tasks.a = {{ period = "0.3ms", cost = "0.1ms" }}
        vms.vm.tasks.b = {{ period = "0.3ms", cost = "0.2ms", overrun = "abort" }}
    """)
    assert [counts(task) for task in result.tasks.values()] == [(1000, 1000, 0, 0, 0, 0)] * 2


def test_every_job_has_a_draw_of_its_own_and_the_statistics_are_right():
    cost = {"distribution": "lognormal", "mean": "100us", "std": "50us", "max": "900us"}
    task = run(LONE, {"vms.vm.tasks.t.cost": cost, "duration": "5s"}).tasks["vm.t"]
    times, stats = task.jobs.response_ns, task.response_ns
    assert len(np.unique(times)) > 4800
    assert (stats.count, stats.min, stats.max) == (5000, times.min(), times.max())
    assert stats.mean == times.mean() == pytest.approx(100 * US, rel=0.03)
    for name, level in {"p50": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99}.items():
        exact = np.quantile(times, level, method="inverted_cdf")
        assert getattr(stats, name) == pytest.approx(exact, rel=0.001)
    assert task.jitter_ns == times.max() - times.min()


def test_seeds_and_tasks_draw_differently():
    cost = {"distribution": "uniform", "min": "1us", "max": "100us"}
    twins = {"vms.vm.tasks.t.cost": cost, "platform.cores": 2}
    twins["vms.twin"] = {"tasks": {"t": {"period": "1ms", "cost": cost}}}
    first, second = run(LONE, twins), run(LONE, twins, {"seed": 2})
    assert responses(first, "vm.t") != responses(first, "twin.t")
    assert responses(first, "vm.t") != responses(second, "vm.t")


@pytest.mark.parametrize("jitter_us", [300, 2500])
def test_jitter_delays_each_release_without_drift(jitter_us):
    changes = {"cost": "1us", "jitter": f"{jitter_us}us", "offset": "2ms", "period": "1ms"}
    due = run(LONE, {"vms.vm.tasks.t": changes, "duration": "2s"}).tasks["vm.t"].jobs.due_ns
    delays = due - 2 * MS - np.arange(len(due)) * MS
    assert 0 <= delays.min() < 0.1 * jitter_us * US
    assert 0.9 * jitter_us * US < delays.max() <= jitter_us * US


@pytest.mark.parametrize("overrun", ["queue", "abort"])
@pytest.mark.parametrize("timer", [True, False])
def test_a_deadline_counts_from_the_nominal_release_if_the_task_says_so(timer, overrun):
    source = {"period": "1ms", "jitter": "400us", "offset": "0ms"}
    job = {"cost": "300us", "deadline": "600us", "overrun": overrun} | (source if timer else {})
    changes = {"vms.vm.tasks.t": job, "duration": "1s"}
    changes |= {} if timer else {"interrupts.irq": source | {"vm": "vm", "releases": "t"}}
    actual = run(LONE, changes).tasks["vm.t"]
    nominal = run(LONE, changes, {"vms.vm.tasks.t.deadline_from": "nominal"}).tasks["vm.t"]
    assert actual.missed == 0
    assert nominal.missed == (actual.jobs.due_ns % MS > 300 * US).sum() > 200
    assert not (nominal.jobs.due_ns % MS).any()
    worst = nominal.worst_job
    assert sum(worst.breakdown_ns.values()) == worst.response_ns
    assert worst.breakdown_ns["jitter"] >= 300 * US


def test_sporadic_releases_keep_their_least_gap():
    extra = {"distribution": "exponential", "mean": "1ms"}
    changes = {"vms.vm.tasks.t.cost": "1us", "vms.vm.tasks.t.extra_gap": extra, "duration": "4s"}
    gaps = np.diff(run(LONE, changes).tasks["vm.t"].jobs.due_ns)
    assert gaps.min() >= MS
    assert gaps.mean() == pytest.approx(2 * MS, rel=0.05)


DEVICE = """
duration = "4s"
vms.vm.tasks.t.cost = "1us"
vms.vm.tasks.t.deadline = "1ms"
interrupts.irq = { vm = "vm", rate = "1kHz", releases = "t" }
"""


def test_poisson_arrivals():
    gaps = np.diff(run(DEVICE, {"interrupts.irq.arrival": "poisson"}).tasks["vm.t"].jobs.due_ns)
    assert gaps.mean() == pytest.approx(MS, rel=0.05)
    assert gaps.std() == pytest.approx(MS, rel=0.08)


def test_bursts():
    burst = {"interrupts.irq.burst": 3, "interrupts.irq.burst_gap": "10us", "duration": "2ms"}
    due = run(DEVICE, burst).tasks["vm.t"].jobs.due_ns / US
    assert due.tolist() == [0, 10, 20, 1000, 1010, 1020]


def test_task_switches_are_paid_both_ways():
    result = run(PAIR, {"platform.costs.task_switch": "10us"})
    assert responses(result, "vm.high") == [110]
    assert breakdown(result, "vm.low") == {"own_work": 1000, "other_tasks": 100, "switches": 20}


@pytest.mark.parametrize("scheduler", ["fp", "edf"])
def test_a_non_preemptible_section_blocks_to_its_end(scheduler):
    section = {"vms.vm.tasks.low.sections": [{"at": "100us", "length": "400us"}]}
    result = run(
        PAIR, section, {"vms.vm.scheduler": scheduler, "vms.vm.tasks.high.deadline": "1ms"}
    )
    assert responses(result, "vm.high") == [400]


def test_only_interrupts_off_holds_handlers_back():
    line = {"interrupts.irq": {"vm": "vm", "period": "10ms", "offset": "300us"}}
    for kind, latency in [("non_preemptible", 0), ("interrupts_off", 200)]:
        section = {"vms.vm.tasks.low.sections": [{"kind": kind, "length": "500us"}]}
        assert latencies(run(PAIR, line, section), "irq") == [latency]


def test_a_lock_blocks_up_to_its_ceiling_only():
    lock = [{"kind": "lock", "lock": "bus", "length": "500us"}]
    middle = {"period": "10ms", "cost": "50us", "offset": "100us", "priority": 2, "sections": lock}
    result = run(PAIR, {"vms.vm.tasks.low.sections": lock, "vms.vm.tasks.middle": middle})
    assert responses(result, "vm.high") == [100]
    assert responses(result, "vm.middle") == [400 + 100 + 50]


def test_exits_cost_a_vm_and_not_a_container():
    exits = {"vms.vm.tasks.high.exits": {"kernel": 3, "user": 1}}
    exits["platform.costs"] = {"kernel_exit": "2us", "user_exit": "20us"}
    assert breakdown(run(PAIR, exits), "vm.high") == {"own_work": 100, "exits": 26}
    assert responses(run(PAIR, exits, {"vms.vm.kind": "container"}), "vm.high") == [100]


CHAIN = """
duration = "20ms"
platform = { cores = 2, costs = { message_copy = "10us", message_copy_per_kib = "20us" } }
vms.a.tasks.ask = { period = "10ms", cost = "1ms", releases = "b.serve", message_bytes = 2048 }
vms.b.tasks.serve = { cost = "2ms", releases = "a.use" }
vms.a.tasks.use.cost = "1ms"
chains.trip = { tasks = ["a.ask", "b.serve", "a.use"], deadline = "4060us" }
"""


def test_a_chain_across_vms_pays_for_its_messages():
    chain = run(CHAIN).chains["trip"]
    assert (chain.completed, chain.missed, chain.latency_ns.max) == (2, 0, 4060 * US)
    assert run(CHAIN, {"chains.trip.deadline": "4059us"}).chains["trip"].missed == 2


def test_a_chain_that_never_ends_is_missed():
    starved = run(CHAIN, {"vms.b.tasks.hog": {"busy": True, "priority": 9}})
    assert (starved.chains["trip"].completed, starved.chains["trip"].missed) == (0, 2)


CAMERA = """
duration = "10s"
platform.cores = 2
vms.vm.tasks.track.cost = "15ms"
cameras.eye = { vm = "vm", releases = "track", rate = "50Hz", capture = "10ms", buffers = 4 }
"""


def test_a_slow_loop_drops_frames_and_works_on_old_ones():
    camera = run(CAMERA).cameras["eye"]
    assert (camera.frames, camera.processed, camera.frame_time_ns.max) == (500, 400, 25 * MS)
    assert 96 <= camera.dropped <= 100
    assert 75 * MS < camera.frame_age_ns.p50 <= 100 * MS


def test_capture_on_another_core_holds_the_cameras_rate():
    result = run(CAMERA, {"cameras.eye.capture_core": 1})
    camera = result.cameras["eye"]
    assert (camera.dropped, camera.frame_time_ns.mean) == (0, 20 * MS)
    assert result.cores[1].time_ns["host_work"] == 5000 * MS


def test_overload_is_reported_and_bounded():
    result = run(LONE, {"vms.vm.tasks.t.period": "1us", "duration": "20ms"})
    assert result.tasks["vm.t"].missed == 20_000
    assert any("overloaded" in warning for warning in result.warnings)


def test_a_loop_of_free_jobs_still_advances_the_clock():
    loop = 'duration = "1us"\nvms.vm.tasks.t = { cost = "0ns", initial = true, releases = "t" }'
    assert stretches(run(loop), "vm/0", US) == [(0, 1)]
