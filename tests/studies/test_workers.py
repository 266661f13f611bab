"""Other processes change no result. A cluster is tried in test_cluster.py."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

import pytest

from hyperlag import (
    InputError,
    TargetError,
    check,
    compare,
    load_scenario,
    on_cores,
    parse_scenario,
    simulate,
    tune,
)
from tests.support.workloads import LATE, sending_everything

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")


@pytest.fixture
def workers(monkeypatch):
    sending_everything(monkeypatch)
    with on_cores(2) as pool:
        yield pool
    assert not multiprocessing.active_children()


def slept(seconds):
    time.sleep(seconds)
    return seconds, os.getpid()


def refused(value):
    raise InputError(f"no {value}")


def killed(_):
    os.kill(os.getpid(), signal.SIGKILL)


def has_no_workers(given):
    return given.count == 1


def test_results_come_in_order_and_from_other_processes(workers):
    seconds, processes = zip(*workers.map(slept, [0.1, 0, 0.01, 0]), strict=True)
    assert seconds == (0.1, 0, 0.01, 0)
    assert os.getpid() not in processes


def test_what_the_reader_never_asks_for_is_given_up(workers):
    results = workers.map(slept, [0, *[3600] * 9])
    assert next(results)[0] == 0
    results.close()
    assert [seconds for seconds, _ in workers.map(slept, [0, 0])] == [0, 0]


def test_errors_reach_the_caller(workers):
    with pytest.raises(InputError, match="no 1"):
        list(workers.map(refused, [1, 1]))
    with pytest.raises(TargetError, match="killed twice"):
        list(workers.map(killed, [1, 2]))


def test_a_worker_starts_no_workers(workers):
    assert all(workers.map(has_no_workers, [workers, workers]))


def test_small_jobs_start_no_process():
    with on_cores(2) as workers:
        simulate(parse_scenario(LATE), workers=workers)
        list(workers.map(slept, [0]))
        assert not multiprocessing.active_children()


def test_a_script_needs_no_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "from hyperlag import on_cores\nprint('once')\n"
        "with on_cores(2) as workers:\n    print(*workers.map(abs, [-1, -2]))"
    )
    assert subprocess.check_output([sys.executable, script], timeout=120) == b"once\n1 2\n"


def test_phasings(workers):
    scenario = load_scenario("xen-rtds", {"duration": "100ms"})
    shared = simulate(scenario, keep_jobs=True, workers=workers)
    assert multiprocessing.active_children()
    assert shared.to_json() == simulate(scenario, keep_jobs=True).to_json()


def test_remedies(workers):
    scenario = parse_scenario(LATE)
    shared = check(scenario, seconds=3600, workers=workers)
    assert multiprocessing.active_children()
    assert shared.to_json() == check(scenario, seconds=3600).to_json()


@pytest.mark.parametrize("by", ["bound", pytest.param("simulation", marks=pytest.mark.slow)])
def test_tune(workers, rig, by):
    scenario = load_scenario(rig, {"phasing": "unknown", "hypervisor.scheduler": "rtds"})
    shared = tune(scenario, by=by, seconds=3600, workers=workers)
    assert multiprocessing.active_children()
    assert shared.to_json() == tune(scenario, by=by, seconds=3600).to_json()


def test_compare_sends_what_it_has_read_of_the_files(workers, tmp_path):
    samples, path = tmp_path / "costs.csv", tmp_path / "late.toml"
    samples.write_text("cost_us\n300\n400\n350\n")
    path.write_text(
        LATE.replace('"400us"', '{ distribution = "samples", file = "costs.csv", max = "400us" }')
    )
    variants = {"given": {}, "roomy": {"vms.a.tasks.loop.deadline": "2ms"}}
    expected = compare(load_scenario(path), variants, seconds=3600).to_json()
    assert expected["variants"]["given"]["requirements"][-1]["remedy_settings"]

    class Forgetful(type(workers)):
        def map(self, function, items):
            samples.unlink()
            return super().map(function, items)

    with Forgetful(2) as remote:
        found = compare(load_scenario(path), variants, seconds=3600, workers=remote)
    assert found.to_json() == expected
