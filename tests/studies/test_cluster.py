import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest

from hyperlag.model.base import workers as pools
from hyperlag.model.simulation.rare import sampler
from tests.support.workloads import LATE, RARE, sending_everything

distributed = pytest.importorskip("distributed", reason="needs the extra hyperlag[cluster]")
LOOPBACK = "127.0.0.1"
UNHURRIED = ["--time", 3600]
BUDGETS = [word for n in "1234" for word in ("--variant", f"b{n}:vms.control.budget={n}ms")]
COMMANDS = {
    "sweep": ["sweep", None, "--vary", "seed=1..12", "--method", "both"],
    "simulate": ["simulate", None, "--set", "phasing=unknown"],
    "remedies": ["check", LATE, *UNHURRIED],
    "rare misses": ["check", RARE, *UNHURRIED],
    "compare": ["compare", None, *BUDGETS, *UNHURRIED],
    "tune": ["tune", None, "--by", "simulation", "--time-limit", 3600],
}


@contextmanager
def local_cluster(**options):
    """A real scheduler. Dask's HTTP ports also stay on loopback."""
    hidden = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    with distributed.LocalCluster(
        host=LOOPBACK, protocol="tcp", dashboard_address=None, scheduler_kwargs=hidden, **options
    ) as local:
        yield local


@pytest.fixture
def cluster(tmp_path):
    """Its address, and its two worker processes."""
    options = ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
    options += ["--no-nanny", "--nthreads", "1", "--local-directory", tmp_path]
    with local_cluster(n_workers=0) as local:
        address = local.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, *options]
        workers = [psutil.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            local.wait_for_workers(2, timeout=120)
            yield local, workers
        finally:
            for worker in workers:
                if worker.poll() is None:
                    worker.kill()
                worker.wait()


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_a_worker_killed_midway_changes_no_result(cluster, name, rig, cli, monkeypatch):
    local, workers = cluster
    sockets = [s for process in (psutil.Process(), *workers) for s in process.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {LOOPBACK}
    command, text, *options = COMMANDS[name]
    if text is not None:
        rig.write_text(text)
    sending_everything(monkeypatch)
    monkeypatch.setattr(sampler, "FEWEST_EFFECTIVE", 1000)  # for rounds of several batches
    wait = pools._Cluster._finished

    def kill_a_busy_worker(self, futures):
        while workers[0].poll() is None and not all(future.done() for future in futures):
            if all(each.processing for each in local.scheduler.workers.values()):
                workers[0].kill()
                workers[0].wait()
            time.sleep(0.001)
        return wait(self, futures)

    monkeypatch.setattr(pools._Cluster, "_finished", kill_a_busy_worker)
    remote = cli(command, rig, *options, "--json", "--cluster", local.scheduler_address)
    assert workers[0].poll() is not None
    assert remote == cli(command, rig, *options, "--json", "-j", 1)
    assert remote.status in (0, 1)


def test_a_cluster_gives_the_local_results_and_refuses_another_version(rig, cli, monkeypatch):
    words = ["sweep", rig, "--vary", "vms.control.budget=1ms,9ms,3ms", "--json"]
    with local_cluster(n_workers=1, processes=False, worker_dashboard_address=f"{LOOPBACK}:0") as c:
        assert cli(*words, "--cluster", c.scheduler_address).json == cli(*words, "-j", 1).json
    with pytest.raises(pools.TargetError, match=r"install 0\.0\.1 there"):
        pools._run_piece("0.0.1", b"")


def test_a_scheduler_that_does_not_answer(cli, rig, monkeypatch):
    monkeypatch.setattr(pools, "CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind((LOOPBACK, 0))
        done = cli("check", rig, "--cluster", f"tcp://{LOOPBACK}:{ours.getsockname()[1]}")
    assert done.status == 3
    assert "dask scheduler" in done.err
