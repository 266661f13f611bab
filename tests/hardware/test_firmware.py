"""`measure` over serial://, against the real firmware under QEMU.

QEMU counts instructions, 16 ns each, so no verdict here depends on this machine's load.
"""

import struct
import warnings
import zlib

import pytest
from hardware import emulators
from hardware.emulators import image

from hyperlag.calibration.harness.firmware_build import BOARDS
from hyperlag.calibration.harness.serial_target import open_serial
from hyperlag.model.base.errors import TargetError
from hyperlag.model.measurements.runs import load_run
from hyperlag.model.platform.profile import load_profile

pytestmark = pytest.mark.hardware

INSTRUCTION_NS = 16
BRIEF = ("repeats=1", "duration=400ms", "warmup=10ms", "measurements.trap.samples=200")


def measure(cli, plan, address, folder, *settings, only=()):
    options = [word for setting in (*BRIEF, *settings) for word in ("--set", setting)]
    options += [word for name in only for word in ("--only", name)]
    outcome = cli("measure", plan, "--target", address, "-o", folder, *options)
    assert outcome.status == 0, outcome.err
    runs = {path.name.split(".")[0]: load_run(path) for path in folder.glob("*.json")}
    assert {run.origin for run in runs.values()} == {"emulated"}
    return runs, {name: one for run in runs.values() for name, one in run.series.items()}


def assert_native(series, latencies, counted_twice=0):
    """With nothing beneath the firmware, each figure is a few instructions."""
    spinning, halted = series["spinning"].stats, series["halted"].stats
    assert spinning.count == halted.count == latencies
    assert spinning.p90 <= 4 * INSTRUCTION_NS
    assert halted.min <= 4 * INSTRUCTION_NS
    assert halted.p90 <= (4 + counted_twice) * INSTRUCTION_NS
    assert series["trap"].stats.max <= 4 * INSTRUCTION_NS
    assert series["gaps"].stats.count in (0, None)
    assert series["gaps"].duration_ns == 400_000_000


def reference_checksum(count):
    """Python's own IMA ADPCM, on the sound that the firmware generates."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        audioop = pytest.importorskip("audioop", reason="Python 3.13 has no codec to compare with")
    random, sound = 1, b""
    for index in range(count):
        random = (random * 1664525 + 1013904223) % 2**32
        sound += struct.pack("<h", index % 200 * 200 + (random >> 21) - 21000)
    codes, _ = audioop.lin2adpcm(sound, 2, None)
    return zlib.crc32(audioop.adpcm2lin(codes, 2, None)[0])


def test_every_board_builds_and_an_adapted_example_is_kept(cli, tmp_path):
    for board in BOARDS:
        outcome = cli("firmware", board, "-o", tmp_path / board, "--json")
        assert len(outcome.json["files"]) == 2 + len(BOARDS[board].examples), outcome.err
    example = tmp_path / "zynqmp-xen" / "xen.cfg"
    example.write_text("mine")
    assert cli("firmware", "zynqmp-xen", "-o", example.parent).status == 2
    assert example.read_text() == "mine"


def test_the_ultrazed_plan_on_a_zcu102(cli, tmp_path):
    with emulators.zcu102(tmp_path, image(tmp_path, "zynqmp")) as board:
        runs, series = measure(cli, "ultrazed", board.address(), tmp_path / "runs")
    assert set(runs) == {"timer", "trap", "gaps"}  # the bench and the loads need Linux
    assert runs["timer"].provenance["hypervisor"] == "none"
    assert_native(series, latencies=200)


@pytest.mark.parametrize(
    ("board", "file", "options", "level"),
    [
        ("zynqmp", "firmware.bin", ",virtualization=on", "2"),
        ("zynqmp", "firmware.elf", ",secure=on", "3"),
        # Not under Jailhouse: only at the address, and with the port, that its cell gives.
        ("zynqmp-jailhouse", "firmware.elf", "", "1"),
    ],
)
def test_each_way_of_starting(tmp_path, board, file, options, level):
    before = ("-serial", "null") if "jailhouse" in board else ()
    kernel = image(tmp_path, board, file)
    with emulators.zcu102(tmp_path, kernel, options=options, before=before) as machine:
        target = open_serial(machine.address())
        result = target.link.run("halt 5 1000000", 1)
        target.close()
    assert target.identity["level"] == level
    assert len(result.values) == 5
    assert max(result.values) <= 4


@pytest.mark.parametrize("halted", [0, 1])
def test_the_bench_interrupt_reaches_the_handler(tmp_path, halted):
    """QEMU has no AXI GPIO. Placed so, its enable register is the GIC's "make 96 pending"."""
    source = 0xF9010000 + 0x20C - 0x128
    settings = {"axi_interrupt": 96, "axi_source_base": source, "axi_answer_base": 0x10000000}
    kernel = image(tmp_path, "zynqmp", script=f"bench 5ms {halted}", **settings)
    with emulators.zcu102(tmp_path, kernel) as board:
        assert board.await_text(r"done .*check=(\d+) ") == ["1"]


def test_a_wrong_address_is_reported_as_a_crash(tmp_path):
    guest = image(tmp_path, "xen", "firmware.bin", axi_interrupt=32)  # but no bench is mapped
    with emulators.xen(tmp_path, [guest], "", 4) as xen:
        xen.await_text("@hl done")
        target = open_serial(xen.address("domain=1"))
        with pytest.raises(TargetError, match="the firmware crashed"):
            target.link.run("bench 1000", 1)
        target.close()


def test_the_sead3_plan_on_a_malta(cli, tmp_path):
    codec = ("cycles=4", "block=2000", "duration=200ms", "ping.address=127.0.0.1")
    settings = [f"measurements.adpcm.{setting}" for setting in codec]
    with emulators.malta(tmp_path, image(tmp_path, "malta")) as board:
        only = ("adpcm", "timer", "trap", "gaps")
        runs, series = measure(cli, "sead3", board.address(), tmp_path / "r", *settings, only=only)
    # Depending on this machine's timing, QEMU adds the instructions from the last read of Count to
    # WAIT onto some sleeps. Padding that stretch with no-ops moves the late samples by as much.
    assert_native(series, latencies=100, counted_twice=32)
    assert series["encode"].stats.count == series["rtt"].stats.count == 4
    assert series["encode"].stats.min > series["decode"].stats.max > 2000 * 10 * INSTRUCTION_NS
    assert f"{reference_checksum(2000):08x}" in " ".join(runs["adpcm"].notes)


def test_the_sead3_image_on_the_port_that_malta_shares_with_it(tmp_path):
    kernel = image(tmp_path, "sead3", uart_stride=8, counter_hz=160_000_000)
    with emulators.malta(tmp_path, kernel, before=("-serial", "null") * 2) as board:
        target = open_serial(board.address())
        # Count wraps after 27 s; the long sleep and the probe's own times must not notice.
        assert max(target.link.run("at 26000000000;halt 40 50000000", 30).values) < 100
        target.close()


def test_a_guest_of_xen_from_measure_to_inferred_costs(cli, tmp_path):
    guest, folder = image(tmp_path, "xen", "firmware.bin"), tmp_path / "runs"
    with emulators.xen(tmp_path, [guest], "sched=credit", 4) as xen:
        xen.await_text("@hl done")
        runs, series = measure(cli, "ultrazed", xen.address("domain=1"), folder)
        consoles = xen.await_text(r"Serial input to (\w+)")
    assert consoles[-1] == consoles[0]
    assert runs["timer"].provenance["hypervisor"] == "xen"
    trap, spinning, halted = (series[name].stats.p50 for name in ("trap", "spinning", "halted"))
    assert 100 * INSTRUCTION_NS < trap < spinning < halted
    assert series["ticks"].interval_ns == pytest.approx(10_000_000, rel=0.01)

    hog = image(tmp_path, "xen", "firmware.bin", "gaps 10h 1s", "hog-", poll_padding=200)
    with emulators.xen(tmp_path, [guest, hog], "sched=credit2 sched_ratelimit_us=0", 4) as xen:
        xen.await_text("@hl done")
        beside = ("measurements.timer.neighbour=true", "measurements.timer.interval=4ms")
        _, shared = measure(
            cli, "ultrazed", xen.address("domain=1"), tmp_path / "shared", *beside, only=["timer"]
        )
    assert shared["beside"].stats.min > spinning

    outcome = cli("calibrate", folder, tmp_path / "shared", "-o", tmp_path / "xen.toml")
    assert outcome.status == 0, outcome.err
    profile = load_profile(tmp_path / "xen.toml")
    assert {source.origin for source in profile.fitted_on} == {"emulated"}
    bases = {name: cost.basis for name, cost in profile.costs.items()}
    for name in ("vm_exit", "host_isr", "host_scheduling", "vcpu_switch"):
        assert bases[name] == "inferred", name
    assert "assumed" not in (bases["kernel_exit"], bases["scheduler_tick"])
