import pytest
from support.configurations import BAO, CELL, ROOT_CELL, TABLE, workbook

from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.draft import Hints


def tasks(result):
    vms = result.scenario.vms
    return {f"{vm}.{name}": task for vm in vms for name, task in vms[vm].tasks.items()}


def times(result):
    vms = result.scenario.to_document()["vms"].values()
    return [(task["period"], task["cost"]) for vm in vms for task in vm["tasks"].values()]


def test_a_table_as_a_spreadsheet_saves_it(converted):
    result = converted(tasks_csv=TABLE)
    found = tasks(result)
    assert list(found) == ["core1.fast", "core1.slow", "core2.log"]
    assert times(result)[0] == ("1ms", "250.5us")
    assert found["core1.fast"].deadline == 800_000
    assert found["core1.fast"].priority > found["core1.slow"].priority
    assert "as the table says" in " ".join(result.filled_in)
    assert '"Total": no task' in " ".join(result.ignored)


@pytest.mark.parametrize(
    "text",
    [
        "name,period_ms,wcet_us\na,2,500\nTotal,2,500\n",
        "Task\tRate (Hz)\tExecution time\na\t500\t0.5 ms\n",
        "All times in ms\n\nID,Ci,Ti\na,0.5,2\n",
        "Task,Period,WCET\n,ms,us\na,2,500\n",
        "| Task | Period T (ms) | Load (%) |\n|---|---|---|\n| **a** | 2 | 25 % |\n",
        "Task,Nominal period (ms),WCET on A53 (us),Deadline met?\na,2,500,yes\n",
        "Task,a\nPeriod (ms),2\nWCET (ms),0.5\n",
        'Task,Period (ms),Avg exec time (ms),Max exec time (ms)\na,2,"0,1","0,5"\n',
        "Task,T (ms),C(LO) (us),C(HI) (us)\na,2,100,500\n",
        "Task  Period (ms)  WCET (ms)\na     2            0.5\n",
        workbook(notes=[["v3"]], plan=[["Plan"], [], [None, "T (ms)", "C (ms)"], [None, 2, 0.5]]),
    ],
    ids=range(11),
)
def test_the_same_task_however_it_is_written(converted, text):
    assert times(converted(tasks=text)) == [("2ms", "500us")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Task,T,C\na,2,1\n", "--unit"),
        ("Task,T (ms),WCET (cycles)\na,2,1000\n", "--unit"),
        ("Task;T (ms);C (us)\na;2;1,250\n", "decimals or thousands"),
        ("Task,T (ms),C (us)\na,9,2.000\n", "decimals or thousands"),
        ("Task,T (ms),C (ms)\na,2,0,5\n", "more cells"),
        ("Task,T (ms),C (ms)\na,2,1\nb,,1\n", 'row 3: "b" has no period'),
        ("Task,T (ms),C (ms)\na,2,tbd\n", "not a number"),
        (workbook(a=[["T (ms)", "C (ms)", "D (ms)"], [2, 1, "=A2/2"]]), "spreadsheet program"),
        (workbook(a=[["T (s)", "C (s)"], [2, 1]], b=[["T (s)", "C (s)"], [3, 1]]), "--sheet"),
    ],
    ids=range(9),
)
def test_what_is_doubtful_is_refused(converted, text, message):
    with pytest.raises(InputError, match=message):
        converted(tasks=text)


@pytest.mark.parametrize(("urgent", "first"), [(None, "a"), ("lowest", "a"), ("highest", "b")])
def test_the_direction_of_priorities_is_stated(converted, urgent, first):
    options = {"hints": Hints(unit=1e6, urgent=urgent)}
    result = converted(options, t_csv="Task,T,C,P\na,2,1,1\nb,9,1,2\n")
    assert max(tasks(result).items(), key=lambda item: item[1].priority)[0] == f"guest.{first}"
    assert f"the {urgent or 'lowest'} priority number" in " ".join(result.filled_in)


def test_a_vm_is_one_however_it_is_spelled(converted):
    table = "VM,T (ms),C (ms)\nrtos,5,1.125\nRTOS.,9,1\n"
    assert list(converted(t_csv=table).scenario.vms) == ["rtos"]


def test_blocking_is_kept(converted):
    found = tasks(converted(t_csv="Task,T (ms),C (ms),B (ms)\na,5,1,2\nb,20,4,0\n"))
    assert [section.length for section in found["guest.b"].sections] == [2_000_000]


def test_tasks_find_their_vms_by_core_or_by_name(converted):
    table = "Task,T (ms),C (ms),CPU\na,5,1,3\nb,9,1,2\n"
    found = tasks(converted(root_c=ROOT_CELL, cell_c=CELL, t_csv=table))
    assert list(found) == ["board.b", "rtos.a"]
    assert list(found["board.b"].vcpus) == [2]
    table = "VM,Task,T (ms),C (ms)\nLinux,a,5,1\n,b,9,1\n"
    assert list(tasks(converted(config_c=BAO, t_csv=table)))[:2] == ["linux.a", "linux.b"]
    with pytest.raises(InputError, match="--into"):
        converted(config_c=BAO, t_csv="T (ms),C (ms)\n5,1\n")


@pytest.mark.parametrize(
    ("columns", "missing"),
    [
        ("WCET (us),Average execution time (us)", ()),
        ("WCET (us),Clock", ()),
        ("WCET (us),Critical section (us)", ('the column "Critical section (us)"',)),
        (
            "Average execution time (us),Owner",
            ("the jobs that take longer than their average cost",),
        ),
    ],
)
def test_what_can_delay_a_job_but_is_not_read_bars_met(converted, columns, missing):
    text = f"Task,Period (ms),{columns}\na,1,100,50\nb,2,100,50\n"
    assert tuple(converted(tasks_csv=text).scenario.unmodelled) == missing
