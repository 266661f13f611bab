import socket
import subprocess
import sys

import psutil
import pytest

from hyperlag.model.scenario.schema import load_scenario
from hyperlag.model.studies import grid, trials
from hyperlag.model.studies.sweep import sweep

distributed = pytest.importorskip("distributed", reason="needs the extra hyperlag[cluster]")
LOOPBACK = "127.0.0.1"


@pytest.fixture
def dask(tmp_path):
    """A real scheduler and two worker processes. Dask's HTTP ports also stay on loopback."""
    hidden = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}
    options = ["--host", LOOPBACK, "--no-dashboard", "--dashboard-address", f"{LOOPBACK}:0"]
    options += ["--no-nanny", "--nthreads", "1", "--local-directory", tmp_path]
    with distributed.LocalCluster(
        n_workers=0, host=LOOPBACK, protocol="tcp", dashboard_address=None, scheduler_kwargs=hidden
    ) as local:
        address = local.scheduler_address
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, *options]
        workers = [psutil.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            local.wait_for_workers(2, timeout=120)
            yield address, workers
        finally:
            for worker in workers:
                if worker.poll() is None:
                    worker.kill()
                worker.wait()


def test_a_cluster_gives_the_local_results_even_when_a_worker_is_killed(dask, rig, cli):
    address, workers = dask
    sockets = [s for process in (psutil.Process(), *workers) for s in process.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {LOOPBACK}
    words = ["sweep", rig, "--vary", "vms.control.budget=1ms,9ms,3ms", "--method", "both", "--json"]
    assert cli(*words, "--cluster", address).json == cli(*words, "-j", 1).json

    def kill_in_mid_study(fraction):
        if fraction > 0.3 and workers[0].poll() is None:
            workers[0].kill()
            workers[0].wait()

    scenario = load_scenario(rig, {"platform.profile": "ultrazed-xen"})
    points = grid.grid({"seed": grid.expand("1..30", "")})
    remote = sweep(scenario, points, runner=trials.on_cluster(address), progress=kill_in_mid_study)
    assert workers[0].poll() is not None
    assert remote.to_json() == sweep(scenario, points).to_json()


def test_a_scheduler_that_does_not_answer(cli, rig, monkeypatch):
    monkeypatch.setattr(trials, "CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind((LOOPBACK, 0))
        address = f"tcp://{LOOPBACK}:{ours.getsockname()[1]}"
        done = cli("sweep", rig, "-r", 2, "--cluster", address)
    assert done.status == 3
    assert "dask scheduler" in done.err
