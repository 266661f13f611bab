"""Against Debian's sshd on loopback, through a relay that can cut the connection."""

import getpass
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from support.measuring import eventually, leftovers, processes_mentioning, write_plan

from hyperlag.model.measurements.runs import load_run

pytestmark = pytest.mark.hardware
LOOPBACK = "127.0.0.1"


class Relay:
    def __init__(self, port):
        self.listener = socket.create_server((LOOPBACK, 0))
        self.port, self.links = self.listener.getsockname()[1], []
        threading.Thread(target=self._serve, args=(port,), daemon=True).start()

    def _serve(self, port):
        with suppress(OSError):
            while True:
                pair = self.listener.accept()[0], socket.create_connection((LOOPBACK, port))
                self.links += pair
                for ends in (pair, pair[::-1]):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    @staticmethod
    def _copy(source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        while self.links:
            with suppress(OSError), self.links.pop() as link:
                link.shutdown(socket.SHUT_RDWR)


def _listens(port):
    with socket.socket() as client:
        return client.connect_ex((LOOPBACK, port)) == 0


@pytest.fixture
def board(tmp_path):
    """An sshd of our own, known as "board" in `board.config`. Its TMPDIR is `board.scratch`."""
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", tmp_path / key], check=True)
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    Path("/run/sshd").mkdir(exist_ok=True)
    (tmp_path / "sshd_config").write_text(
        f"ListenAddress {LOOPBACK}:{port}\nHostKey {tmp_path}/host\nPidFile none\nUsePAM yes\n"
        f"AuthorizedKeysFile {tmp_path}/user.pub\nStrictModes no\nPasswordAuthentication no\n"
        f"KbdInteractiveAuthentication no\nSetEnv TMPDIR={scratch} HOME={tmp_path}\n"
    )
    relay = Relay(port)
    relay.config, relay.known, relay.scratch = tmp_path / "config", tmp_path / "known", scratch
    relay.known.write_text(f"[{LOOPBACK}]:{relay.port} {(tmp_path / 'host.pub').read_text()}")
    relay.config.write_text(
        f"Host board\nHostName {LOOPBACK}\nPort {relay.port}\nUser {getpass.getuser()}\n"
        f"IdentityFile {tmp_path}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
        f"UserKnownHostsFile {relay.known}\nStrictHostKeyChecking no\n"
    )
    relay.options = ["--target", "ssh://board", "--ssh-config", relay.config]
    with subprocess.Popen(["/usr/sbin/sshd", "-De", "-f", tmp_path / "sshd_config"]) as server:
        try:
            assert eventually(lambda: _listens(port))
            yield relay
        finally:
            relay.cut()
            relay.listener.close()
            server.terminate()


def test_the_quick_plan_cross_built_and_calibrated(board, cli, tmp_path):
    runs, short = tmp_path / "runs", ["--set", "repeats=1", "--set", "duration=200ms"]
    outcome = cli("measure", "quick", *board.options, *short, "--compiler", "gcc", "-o", runs)
    assert outcome.status == 0, outcome.err
    quantities = {s.quantity for path in runs.iterdir() for s in load_run(path).series.values()}
    assert {"timer_wakeup", "stages", "task_switch", "gap", "network_round_trip"} <= quantities
    assert len(board.links) == 2, "every command shares one connection"
    assert list(board.scratch.iterdir()) == []
    assert cli("calibrate", *runs.iterdir(), "-o", tmp_path / "profile.toml").status == 0


@pytest.mark.parametrize("known", ["nothing", "another key"])
def test_host_keys_are_checked_whatever_the_configuration_says(board, cli, tmp_path, known):
    other = f"[{LOOPBACK}]:{board.port} {(tmp_path / 'user.pub').read_text()}"
    board.known.write_text("" if known == "nothing" else other)
    outcome = cli("measure", "quick", *board.options, "-o", tmp_path / "runs")
    assert (outcome.status, "check the host's key" in outcome.err) == (3, True)


def test_a_refused_key_has_a_remedy(board, cli, tmp_path):
    (tmp_path / "user.pub").write_text((tmp_path / "host.pub").read_text())
    outcome = cli("measure", "quick", *board.options, "-o", tmp_path / "runs")
    assert (outcome.status, "ssh-copy-id" in outcome.err) == (3, True)


def test_a_connection_cut_in_mid_run(board, cli, tmp_path):
    text = """
    [loads.one]
    cpu = 1
    cores = "same"
    [measurements.first]
    probe = "timer"
    [measurements.second]
    probe = "split"
    duration = "2s"
    loads = ["one"]
    tunings = ["fifo"]
    """
    before, runs = leftovers(), tmp_path / "runs"
    arguments = ["measure", write_plan(tmp_path, text), *board.options, "-o", runs]
    command = [sys.executable, "-m", "hyperlag.cli", *map(os.fspath, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as harness:
        probing = eventually(lambda: any(" 80 " in p for p in processes_mentioning(board.scratch)))
        during, tracing = processes_mentioning(board.scratch), leftovers() - before
        board.cut()
        errors = harness.communicate(timeout=60)[1]
    assert probing and tracing and any("stress-ng" in line for line in during)
    assert (harness.returncode, "Traceback" in errors) == (3, False)
    assert "connection failed" in errors and "1 of 2 runs are kept" in errors
    assert eventually(lambda: not processes_mentioning(board.scratch))
    assert eventually(lambda: not tracing & leftovers() and not list(board.scratch.iterdir()))
    outcome = cli(*arguments, "--json")
    assert [run["resumed"] for run in outcome.json["runs"]] == [True, False]
