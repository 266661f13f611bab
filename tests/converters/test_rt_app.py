import pytest

from hyperlag import analyze, simulate
from hyperlag.model.base.errors import InputError

MS = 10**6
TIMER = '"timer": {"ref": "unique", "period": 10000}'


def workload(**threads):
    tasks = ", ".join(f'"{name}": {{{body}}}' for name, body in threads.items())
    return f'{{"tasks": {{{tasks}}}, "global": {{"duration": 2, "logdir": "http://x/*"}}}}'


def test_comments_commas_and_repeated_keys(converted):
    body = f"""/* two runs */ "run": 1000, "run": 500, // and one more
        "runtime2": 250, {TIMER}, "policy": "SCHED_FIFO", "priority": 60, "delay": 300,
        "instance": 2,"""
    scenario = converted(a_json=f"```json\n{workload(pid=body)}\n```").scenario
    tasks = scenario.vms["guest"].tasks
    assert list(tasks) == ["pid-0", "pid-1"]
    task = tasks["pid-1"]
    assert (task.cost.maximum, task.period, task.priority) == (1_750_000, 10 * MS, 60)
    assert (task.offset, scenario.duration) == (300_000, 2000 * MS)


def test_a_deadline_thread_that_yields(converted):
    body = (
        '"policy": "SCHED_DEADLINE", "dl-runtime": 900, "dl-period": 8000, "dl-deadline": 4000,'
        '"phases": {"only": {"run": 800, "yield": ""}}'
    )
    vm = converted(a_json=workload(t=body)).scenario.vms["guest"]
    task = vm.tasks["t"]
    assert (vm.scheduler, task.scheduling_class, task.overrun) == ("linux", "deadline", "skip")
    assert (task.period, task.deadline, task.budget) == (8 * MS, 4 * MS, 900_000)


def run(converted, **threads):
    options = {"settings": {"phasing": "aligned", "platform.profile": "ideal"}}
    scenario = converted(options, a_json=workload(**threads)).scenario
    return scenario, {key.split(".")[1]: task for key, task in simulate(scenario).tasks.items()}


def fifo(priority, work, period, mode="absolute"):
    timer = f'"timer": {{"ref": "unique", "period": {period}, "mode": "{mode}"}}'
    return f'"policy": "SCHED_FIFO", "priority": {priority}, "cpus": [1], "run": {work}, {timer}'


def test_a_floating_thread_leaves_the_others_pinned(converted):
    threads = {"fast": fifo(70, 7000, 10000), "slow": fifo(60, 9000, 20000)}
    scenario, tasks = run(converted, log=f'"run": 200, {TIMER}', **threads)
    assert tasks["slow"].miss_ratio > 0.9
    assert not analyze(scenario).tasks["guest.slow"].schedulable


@pytest.mark.parametrize(("mode", "late"), [("relative", 1), ("absolute", 4)])
def test_only_an_absolute_timer_keeps_a_backlog(converted, mode, late):
    _, tasks = run(converted, burst=fifo(50, 45000, 100000), loop=fifo(20, 1000, 10000, mode))
    assert tasks["loop"].late == 20 * late


def test_a_sleep_begins_when_the_work_ends(converted):
    poll = '"policy": "SCHED_FIFO", "cpus": [1], "run": 2000, "sleep": 2000'
    _, tasks = run(converted, top=fifo(50, 5000, 8000), poll=poll)
    assert (tasks["poll"].completed, tasks["poll"].response_ns.max) == (250, 7 * MS)


def test_fair_threads_share_a_core_by_their_nice_values(converted):
    _, tasks = run(converted, a='"cpus": [0], "run": 9', b='"cpus": [0], "run": 9, "priority": 5')
    assert tasks["a"].cpu_share == pytest.approx(1024 / (1024 + 335), abs=0.01)


def test_a_job_that_outlasts_its_budget_waits_for_the_next(converted):
    server = '"policy": "SCHED_DEADLINE", "dl-runtime": 4000, "dl-period": 20000, "run": 9000'
    _, tasks = run(converted, t=f'{server}, "timer": {{"ref": "unique", "period": 200000}}')
    assert tasks["t"].response_ns.min == 41 * MS


def test_threads_on_one_timer_repeat_in_the_sum_of_their_periods(converted):
    text = workload(
        a='"instance": 2, "run": 1, "timer": {"period": 3000}',
        b='"run": 1, "timer": {"period": 1000}',
        c='"run": 1, "timer": {"ref": "own", "period": 2000}',
    )
    tasks = converted(a_json=text).scenario.vms["guest"].tasks
    assert [task.period // MS for task in tasks.values()] == [7, 7, 7, 2]


def test_a_phase_sets_the_class_and_the_affinity(converted):
    phases = '"a": {"policy": "SCHED_RR", "run": 1}, "b": {"cpus": [1], "loop": -1, "run": 9}'
    text = workload(t=f'"phases": {{{phases}}}', floating='"run": 1')
    task = converted(a_json=text).scenario.vms["guest"].tasks["t"]
    assert (task.scheduling_class, task.vcpus) == ("rr", (1,))


def test_cpus_are_numbered_as_the_threads_see_them(converted):
    text, files = workload(t='"cpus": [2, 9], "run": 1'), {}
    files["split"] = "<vcpu>3</vcpu><vcpusched vcpus='1-2' scheduler='fifo' priority='1'/>"
    files["box"] = "<domain type='lxc'><vcpu cpuset='1-2'>2</vcpu></domain>"
    for name, vm in (("split", "split-vcpu1-2"), ("box", "box")):
        result = converted({"into": [vm]}, a_json=text, **{f"{name}_xml": files[name]})
        assert result.scenario.vms[vm].tasks["t"].vcpus == (1,)
    with pytest.raises(InputError, match="none of the CPUs"):
        converted(a_json=text, small_xml="<vcpu>2</vcpu>")


def test_the_heaviest_phase_that_is_reached_stands_for_all(converted):
    phases = [("warm", 5, 1000), ("peak", 5, 6000), ("rest", -1, 2000), ("never", 1, 9000)]
    body = ", ".join(f'"{n}": {{"loop": {loop}, "run": {run}, {TIMER}}}' for n, loop, run in phases)
    result = converted(a_json=workload(t=f'"phases": {{{body}}}'))
    assert result.scenario.vms["guest"].tasks["t"].cost.maximum == 6 * MS
    assert 'heaviest, "peak"' in result.ignored[0]


def test_busy_paced_and_locking_threads(converted):
    locking = f'"run": 100, "lock": "m", "run": 50, "unlock": "m", {TIMER}'
    text = workload(hog='"run": 5', paced='"run": 1000, "sleep": 3000', locking=locking)
    tasks = converted(a_json=text).scenario.vms["guest"].tasks
    assert (tasks["hog"].busy, tasks["paced"].sleep.maximum) == (True, 3 * MS)
    assert [(s.lock, s.at, s.length) for s in tasks["locking"].sections] == [("m", 100_000, 50_000)]


@pytest.mark.parametrize(
    ("cpus", "missing"),
    [
        (["0", "0"], ""),
        (["0", "1"], "another core holds it"),
        (["0, 1", "0, 1"], "another core holds it"),
        (["0", "0", "0"], "priority inversion"),
    ],
)
def test_a_wait_for_a_lock_is_modelled_or_listed(converted, cpus, missing):
    body = f'"lock": "m", "run": 50, "unlock": "m", {TIMER}'
    text = workload(**{f"t{n}": f'"cpus": [{own}], {body}' for n, own in enumerate(cpus)})
    listed = converted(a_json=text).scenario.unmodelled
    assert [missing in each for each in listed] == [True] * bool(missing)


def test_threads_pinned_apart_stay_apart(converted):
    text = workload(**{f"t{n}": f'"cpus": [{n}], "run": 9000, {TIMER}' for n in (1, 3)})
    vms = converted(a_json=text).scenario.vms
    assert [(vm.cores, *vm.tasks) for vm in vms.values()] == [((1,), "t1"), ((3,), "t3")]


def test_a_workload_goes_into_a_guest(converted):
    files = {"a_cfg": "name='a'", "b_cfg": "name='b'"}
    text = workload(t=f'"run": 10, {TIMER}')
    assert list(converted(b_json=text, **files).scenario.vms["b"].tasks) == ["t"]
    assert list(converted({"into": ["a"]}, c_json=text, **files).scenario.vms["a"].tasks) == ["t"]
    with pytest.raises(InputError, match="--into"):
        converted(c_json=text, **files)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ('"run": 1, "suspend"', "wait for each other"),
        ('"run": 1, "suspend": ""', "tasks.t.suspend"),
        ('"run": 1, "barrier1": "b"', "barrier1"),
        (f'"run": 1, "iorun": 4096, {TIMER}', "iorun"),
        (f'"run": 1, {TIMER}, {TIMER}', "second wait"),
        (f'"run": 1, "sleep": 5, {TIMER}', "sleep"),
        (f'"policy": "SCHED_DEADLINE", "run": 9, {TIMER}', "dl-runtime"),
        ('"run": NaN', "whole number"),
        ('"run": -1', "out of range"),
        ('"run": 1 "sleep": 2', "line 1"),
        ('"run": ' + "[" * 100_000, "nesting"),
        ('"run": 1, "instance": 1000000', "instance"),
    ],
    ids=lambda value: value[:40],
)
def test_refusals_name_the_cause(converted, body, named):
    with pytest.raises(InputError, match=named):
        converted(a_json=workload(t=body))
