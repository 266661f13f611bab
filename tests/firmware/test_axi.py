"""The real reader and the real handler, against a register-level fake, through `measure`."""

import shlex
import shutil
from pathlib import Path

import pytest
from hardware import emulators

from hyperlag.model.measurements.runs import load_run

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

SCRIPTED_NS = {1190, 1320, 7020, 2140, 400_000}


@pytest.fixture
def bench(tmp_path, cli, monkeypatch):
    fake = shlex.quote(str(Path(__file__).with_name("fake_axi.h")))
    compiler = tmp_path / "cc"
    compiler.write_text(f'#!/bin/sh\nexec cc -I. -include {fake} "$@" -O0\n')
    compiler.chmod(0o755)
    for name in ("Capture", "Pulses"):
        (tmp_path / name).write_bytes(name.encode().ljust(4096))
    plan = tmp_path / "plan.toml"
    plan.write_text(
        f"""repeats = 1
        warmup = "10ms"
        [measurements.bench]
        probe = "axi-latency"
        interval = "1ms"
        capture = "{tmp_path}/Capture"
        pulses = "{tmp_path}/Pulses"
        """
    )

    def measure(mode, *options, hz=100_000_000):
        monkeypatch.setenv("FAKE_AXI", f"{mode} 1 {hz}")
        common = ("--compiler", compiler, "--emulated", "-o", tmp_path / "runs")
        return cli("measure", plan, *common, *options)

    return measure


def test_every_sample_is_a_scripted_latency_though_the_reader_is_preempted(bench, tmp_path):
    outcome = bench("wired")
    assert outcome.status == 0, outcome.err
    run = load_run(tmp_path / "runs" / "bench.none.none.1.json")
    assert run.series["latency"].stats.count == 700
    assert set(run.series["latency"].values) == SCRIPTED_NS
    assert run.skipped["the answer was to an earlier interrupt"] > 0
    assert run.origin == "emulated"


@pytest.mark.parametrize(
    ("mode", "hz", "message"),
    [
        ("no-firmware", 10**8, "raises no interrupt"),
        ("unwired", 10**8, "is not answered"),
        ("wired", 125 * 10**6, "counts at 125000000 Hz"),
    ],
)
def test_a_bench_that_is_set_up_wrongly_says_how(bench, tmp_path, mode, hz, message):
    outcome = bench(mode, hz=hz)
    assert outcome.status == 3
    assert message in outcome.err
    assert not list((tmp_path / "runs").glob("*.json"))


def test_a_missing_device_is_named(bench):
    outcome = bench("wired", "--set", "measurements.bench.capture=absent")
    assert 'no UIO device "absent"' in outcome.out + outcome.err


@pytest.mark.hardware
def test_a_serial_target_is_told_to_answer_while_linux_reads(bench, tmp_path):
    """The firmware under QEMU takes the command; the fake still plays the bench."""
    memory = {"axi_source_base": 0x10000000, "axi_answer_base": 0x10001000}
    with emulators.zcu102(tmp_path, emulators.image(tmp_path, "zynqmp", **memory)) as board:
        target = ("--target", board.address("linux=local"))
        outcome = bench("wired", *target, "--set", "measurements.bench.halted=true")
        assert outcome.status == 0, outcome.err
        served = int(board.await_text(r"elapsed=(\d+) ", 2)[-1]) / 62.5e6
    assert served == pytest.approx(10 + 0.01 + 3 * 700 * 0.001, abs=0.01)
    assert load_run(tmp_path / "runs" / "bench.none.none.1.json").series["latency"].stats.count
