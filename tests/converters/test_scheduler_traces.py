"""Scenarios from scheduler traces."""

import gzip
import re
from itertools import accumulate
from random import Random

import numpy as np
import pytest
from support.measurements import mangle
from support.scheduler_traces import FORMS, Traced, convert_or_refuse, pipeline, random_trace, trace

from hyperlag.calibration.traced.conversion import convert_trace
from hyperlag.calibration.traced.tasks import samples
from hyperlag.model.base.errors import InputError
from hyperlag.model.measurements.samples import Samples

US = 1000


@pytest.fixture
def converted(tmp_path):
    def run(text, *threads):
        (tmp_path / "trace.txt").write_text(text)
        result, compared = convert_trace(tmp_path / "trace.txt", threads)
        by_task = {name.partition(".")[2]: each for name, each in compared.items()}
        return result.scenario.vms["traced"].tasks, by_task, result

    return run


def loop(cost=200, at=range(0, 100_000, 1000), prio=19):
    return Traced("loop", 11, prio, cost, at)


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_same_pipeline(converted, form):
    tasks, compared, result = converted(form(pipeline(100)))
    servo, driver, parser = tasks["servo"], tasks["irq-9-can0"], tasks["parser"]
    assert (servo.period, servo.priority, servo.vcpus) == (1000 * US, 80, (1,))
    assert (servo.cost.minimum, servo.cost.maximum) == (200 * US, 220 * US)
    assert (driver.releases, driver.period, parser.period) == (("parser",), None, None)
    assert (parser.cost.minimum, parser.cost.maximum) == (400 * US, 400 * US)
    assert set(tasks) == {"servo", "irq-9-can0", "parser", "background-1"}
    device = result.scenario.interrupts["can0-1"]
    assert (device.period, device.releases, device.vcpu) == (3100 * US, "irq-9-can0", 1)
    assert device.handler.maximum == 5 * US
    # The loop's own timer is part of its release, so only the pooled thread's is left.
    assert result.scenario.interrupts["arch_timer-1"].period == 9000 * US
    assert compared["parser"].woken_by == {"irq/9-can0": 1}
    for each in compared.values():
        assert each.predicted_response_ns.mean == pytest.approx(each.traced_response_ns.mean, 0.1)


def test_offsets_stay_unknown_and_samples_are_no_maximum(converted):
    tasks, _, _ = converted(trace(loop(at=range(300, 100_000, 1000))))
    assert "offset" not in tasks["loop"].model_fields_set
    assert (tasks["loop"].cost.count, tasks["loop"].cost.max) == (100, None)


def test_binned_samples_keep_their_count_mean_and_extremes():
    times = np.random.default_rng(1).lognormal(12, 0.5, 5000).astype(np.int64)
    kept = Samples.model_validate(samples(times))
    assert len(kept.values) <= 40
    assert (kept.count, kept.minimum, kept.maximum) == (5000, times.min(), times.max())
    assert kept.expectation == pytest.approx(times.mean(), abs=1)


@pytest.mark.parametrize("keys", [{}, {"values": ["1us"], "counts": [1, 2]}, {"counts": [1]}])
def test_inline_samples_must_be_whole(keys):
    with pytest.raises(ValueError, match='"values"'):
        Samples.model_validate(keys)


def test_an_overrun_keeps_its_long_job(converted):
    tasks, compared, result = converted(trace(loop(lambda n: 2500 if n == 50 else 200)))
    cost = tasks["loop"].cost
    assert (tasks["loop"].period, cost.count, cost.maximum) == (1000 * US, 100, 2500 * US)
    assert compared["loop"].traced_response_ns.max == 2500 * US
    assert any("loop (2)" in note for note in result.filled_in)


def test_a_period_is_found_among_many_overruns(converted):
    """As under rt-app, whose timer starts again after each."""
    gaps = [7000] * 30 + [23_000] * 25
    costs = [650 + n % 9 * 10 + gap - 7000 for n, gap in enumerate(gaps)]
    tasks, _, _ = converted(trace(loop(costs.__getitem__, [0, *accumulate(gaps[:-1])])))
    assert tasks["loop"].period == 7000 * US


def test_a_job_that_sleeps_on_the_way_is_one_job(converted):
    at = [start + part for start in range(0, 500_000, 5000) for part in (0, 700)]
    tasks, compared, result = converted(trace(loop(300, at)))
    assert (tasks["loop"].period, tasks["loop"].cost.expectation) == (5000 * US, 600 * US)
    assert compared["loop"].optimistic
    assert any("sleep on the way" in note for note in result.ignored)


def test_jitter_is_told_from_sporadic_releases(converted):
    random = Random(1)
    late = [time + random.randrange(200) for time in range(0, 300_000, 1000)]
    jittery = converted(trace(loop(at=late)))[0]["loop"]
    assert jittery.period == 1000 * US and 150 * US < jittery.jitter <= 200 * US
    drifting = list(accumulate(random.randrange(900, 1100) for _ in range(300)))
    sporadic = converted(trace(loop(at=drifting)))[0]["loop"]
    assert sporadic.period == min(np.diff(drifting)) * US
    assert sporadic.period + sporadic.extra_gap.expectation == pytest.approx(1000 * US, 0.01)


def test_a_thread_that_paces_itself_sleeps(converted):
    poll = Traced("poll", 5, 125, lambda n: 300 + n % 7 * 50, [0], sleep=2000)
    task = converted(trace(poll, until=200_000))[0]["poll"]
    assert (task.sleep.maximum, task.scheduling_class, task.nice) == (2000 * US, "fair", 5)


def test_a_spinning_thread_is_busy(converted):
    tasks, _, _ = converted(trace(loop(), Traced("spin", 5, 120, 10**7, [0]), until=100_000))
    assert tasks["spin"].busy and tasks["loop"].period == 1000 * US


def test_a_deadline_thread_gets_a_budget_even_if_it_yields(converted):
    text = re.sub(r".*sched_waking.*\n", "", trace(loop(prio=-1))).replace("state=S", "state=R")
    tasks, _, result = converted(text)
    task = tasks["loop"]
    assert (task.scheduling_class, task.period, task.budget) == ("deadline", 1000 * US, 230 * US)
    assert any("its budget is a guess" in note for note in result.filled_in)


def test_threads_that_are_not_chosen_keep_their_load_and_urgency(converted):
    other = Traced("other", 5, 9, 600, range(100, 100_000, 2000))
    tasks, _, _ = converted(trace(loop(), other), "lo*")
    pool = tasks["background-rt-1"]
    load = pool.cost.expectation / (pool.cost.expectation + pool.sleep.expectation)
    assert (set(tasks), pool.priority) == ({"loop", "background-rt-1"}, 90)
    assert load == pytest.approx(0.3, 0.02)


def test_nothing_is_timed_across_lost_events(converted):
    lines = trace(loop()).splitlines()
    lines[60:150] = ["CPU:1 [LOST 90 EVENTS]"]
    tasks, compared, result = converted("\n".join(lines))
    assert (tasks["loop"].period, tasks["loop"].cost.maximum) == (1000 * US, 200 * US)
    assert compared["loop"].traced_response_ns.max == 200 * US
    assert "gaps with lost events (1)" in result.ignored


def test_a_kernel_that_traces_nothing_when_idle_still_shows_the_jobs(converted):
    tasks, _, _ = converted(re.sub(r".*prev_pid=0 .*\n", "", trace(loop())))
    assert (tasks["loop"].period, tasks["loop"].cost.maximum) == (1000 * US, 200 * US)


@pytest.mark.parametrize(
    ("text", "threads", "message"),
    [
        (trace(loop()), ["lop"], 'no thread "lop".*loop'),
        (re.sub(r".*sched_switch.*\n", "", trace(loop())), [], "no sched_switch"),
        (2 * trace(loop(at=range(0, 10**6, 10**5))), [], "its clock jumps"),
    ],
    ids=["thread", "events", "order"],
)
def test_refusals(converted, text, threads, message):
    with pytest.raises(InputError, match=message):
        converted(text, *threads)


def test_xen_is_one_setting_away(cli, tmp_path):
    source, scenario = tmp_path / "trace.gz", tmp_path / "rig.toml"
    source.write_bytes(gzip.compress(pipeline().encode()))
    assert "Median traced" in cli("convert", source, "-o", scenario).out
    threads = cli("convert", source, "-o", scenario, "--json").json["threads"]
    settings = "--set", "platform.profile=zcu104-xen", "--set", "duration=200ms"
    xen = cli("simulate", scenario, *settings, "--json").json["tasks"]["traced.servo"]
    assert xen["response_ns"]["mean"] > threads["traced.servo"]["traced_response_ns"]["mean"]


def test_a_clock_that_counts_ticks_needs_their_rate(cli, tmp_path):
    path = tmp_path / "trace.txt"
    path.write_text(re.sub(r"(500)\.([0-9]+):", r"\1\2:", trace(loop())))
    assert "--unit" in cli("convert", path).err
    threads = cli("convert", path, "--unit", "cycles@2MHz", "--json").json["threads"]
    assert threads["traced.loop"]["period_ns"] == 500 * US


def test_a_binary_trace_is_refused_with_the_way_to_its_text(cli, tmp_path):
    (tmp_path / "perf.data").write_bytes(b"PERFILE2" + bytes(100))
    outcome = cli("convert", tmp_path / "perf.data")
    assert outcome.status == 2 and "perf script" in outcome.err


def test_a_public_trace_of_rt_app(public):
    _, threads = convert_trace(public / "trace-text/lisa-sched-switch.txt")
    assert threads["traced.ramp"].period_ns == 100_000 * US


def test_mangled_traces_convert_or_are_refused(tmp_path):
    random, path = Random(1), tmp_path / "mangled.txt"
    seeds = [form(pipeline(15)).encode() for form in FORMS]
    for _ in range(15):
        for content in (mangle(random.choice(seeds), random), random_trace(random).encode()):
            path.write_bytes(content)
            convert_or_refuse(path)
