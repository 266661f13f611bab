"""Against the Trace Event Format, as Perfetto's guide to other formats states its rules."""

import json
from collections import defaultdict
from itertools import pairwise

import pytest
from support.pages import AWKWARD, behind_linux

from hyperlag.cli.report.perfetto import write_trace
from hyperlag.model.base.errors import InputError
from hyperlag.model.scenario.schema import parse_scenario
from hyperlag.model.simulation.run import simulate

REQUIRED = {
    "X": {"name", "cat", "ph", "ts", "dur", "pid", "tid"},
    "i": {"name", "cat", "ph", "ts", "s", "pid", "tid"},
    "M": {"name", "ph", "pid", "tid", "args"},
}


def threads_of(scenario, folder, window=None):
    """The slices of each named thread, in nanoseconds, after checking every rule."""
    write_trace(scenario, simulate(scenario), folder / "trace.json", window)
    document = json.loads((folder / "trace.json").read_text())
    assert document["displayTimeUnit"] in ("ms", "ns")
    names, slices = {}, defaultdict(list)
    for event in document["traceEvents"]:
        assert REQUIRED[event["ph"]] <= set(event)
        assert type(event["pid"]) is type(event["tid"]) is int
        if event["ph"] == "M":
            key = event["tid"] if event["name"] == "thread_name" else None
            names[event["pid"], key] = event["args"]["name"]
        elif event["ph"] == "X":
            start, length = round(event["ts"] * 1000), round(event["dur"] * 1000)
            thread = names[event["pid"], None], names[event["pid"], event["tid"]]
            slices[thread].append((start, start + length, event["name"]))
    for own in slices.values():
        assert all(one[1] <= after[0] for one, after in pairwise(own))
    return slices


def test_times_are_microseconds_on_named_threads(tmp_path):
    threads = threads_of(behind_linux(AWKWARD), tmp_path, (0, 10**7))
    task = f"control.{AWKWARD}"
    assert threads["Cores", "core 0"] == [(0, 3e6, "linux.batch"), (3e6, 4e6, task)]
    assert threads["vCPUs", "control/0"] == threads["Tasks", task] == [(3e6, 4e6, task)]
    assert threads["Worst job", task] == [(1e6, 4e6, "due to completion")]


def test_a_trace_is_never_cut_short_in_silence(tmp_path, monkeypatch):
    for module in ("build", "counts", "collect"):
        monkeypatch.setattr(f"hyperlag.model.simulation.{module}.TRACE_SPANS", 5)
    with pytest.raises(InputError, match="shorter window"):
        threads_of(behind_linux(), tmp_path, (0, 10**8))


def test_the_default_window_holds_the_worst_job(tmp_path):
    stall = {"every": "200ms", "length": "5ms"}
    scenario = behind_linux(settings={"duration": "3s", "platform.stalls.firmware": stall})
    job = simulate(scenario).tasks["control.loop"].worst_job
    ((start, end, _),) = threads_of(scenario, tmp_path)["Worst job", "control.loop"]
    assert (start, end) == (job.due_ns, job.due_ns + job.response_ns)


def test_an_interrupt_on_two_cores_at_once_gets_a_lane_for_each(tmp_path):
    scenario = parse_scenario("""
        duration = "1ms"
        platform = { cores = 2, costs = { host_isr = "7us" } }
        vms.guest = { cores = [1], tasks.spin.busy = true }
        interrupts.sensor = { vm = "guest", core = 0, period = "10us", handler = "6us" }
    """)
    threads = threads_of(scenario, tmp_path)
    assert {name for *_, name in threads["Interrupts", "sensor on core 0"]} == {"host_isr"}
    assert {name for *_, name in threads["Interrupts", "sensor on core 1"]} == {"guest_handler"}


@pytest.mark.parametrize(
    ("window", "remedy"), [((10**13, 10**14), "is empty"), ((0, 10**12), "shorten it to")]
)
def test_a_window_that_cannot_be_written_is_refused(tmp_path, window, remedy):
    scenario = behind_linux(
        settings={
            "duration": "300s",
            "vms.control.tasks.loop.period": "10s",
            "vms.linux.period": "10s",
        }
    )
    with pytest.raises(InputError, match=remedy):
        write_trace(scenario, simulate(scenario), tmp_path / "trace.json", window)
    assert not list(tmp_path.iterdir())
