import pytest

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
    assert (vm.scheduler, vm.tasks["t"].period, vm.tasks["t"].deadline) == ("edf", 8 * MS, 4 * MS)
    mixed = workload(t=body, f=f'"policy": "SCHED_FIFO", "priority": 99, "run": 1, {TIMER}')
    vm = converted(a_json=mixed).scenario.vms["guest"]
    assert (vm.scheduler, vm.tasks["t"].priority) == ("fp", 100)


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
    assert (tasks["hog"].busy, tasks["paced"].period) == (True, 4 * MS)
    assert [(s.lock, s.at, s.length) for s in tasks["locking"].sections] == [("m", 100_000, 50_000)]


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
        ('"run": 1, "instance": 2, "timer": {"ref": "tick", "period": 9}', '"tick" is shared'),
        (
            f'"policy": "SCHED_DEADLINE", "dl-runtime": 5, "dl-period": 9000, "run": 9, {TIMER}',
            "dl-",
        ),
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
