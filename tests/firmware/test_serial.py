"""The record format and the host's side of the line. The real firmware is in tests/hardware."""

import os
import random
from pathlib import Path

import numpy as np
import pytest

from hyperlag.calibration.harness import serial_link
from hyperlag.calibration.harness.firmware_probes import find_ticks
from hyperlag.calibration.harness.serial_link import Collector, Record, SerialLink, decode, encode
from hyperlag.calibration.harness.serial_target import open_serial
from hyperlag.model.base.errors import InputError, TargetError

KEPT = Path(__file__).parents[1] / "formats" / "firmware-records-1.txt"
VALUES = tuple(range(1000, 1200))


class Board:
    """A port with a stand-in for the firmware behind it, which garbles some of its lines."""

    def __init__(self, damage=0.0, answer=None):
        self.damage, self.answer = damage, answer
        self.random = random.Random(3)
        self.received = self.sending = b""
        self.previous = None
        self.measurements = 0

    @property
    def in_waiting(self):
        return len(self.sending)

    def read(self, size):
        content, self.sending = self.sending[:size], self.sending[size:]
        return content

    def say(self, body):
        line = bytearray(b"(XEN) " + encode(body))
        if self.random.random() < self.damage:
            line[self.random.randrange(len(line))] ^= 1 << self.random.randrange(7)
        self.sending += line

    def write(self, content):
        assert len(content) <= 16
        self.received = (b"" if content.startswith(b"@") else self.received) + content.rstrip(b"&")
        if content.endswith(b"&"):
            self.say("more")
        elif record := decode(self.received):
            self.serve(*" ".join(record.words).split(";"))

    def serve(self, request, *commands):
        self.say(f"ok {request}")
        for name, *numbers in map(str.split, commands if request != self.previous else ()):
            self.measurements += name == "spin"
            if self.answer:
                self.say(self.answer)
            elif name == "send":
                first, count = map(int, numbers or (0, len(VALUES)))
                for at in range(first, first + count, 8):
                    chunk = VALUES[at : min(at + 8, first + count)]
                    self.say(f"data {at} {' '.join(map(str, chunk))}")
        self.previous = request
        self.say(f"done count={len(VALUES)} dropped=0 check=0 elapsed=5")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """A clock that moves only when it is read, so that no test waits or depends on the load."""
    readings = iter(range(10**9))
    monkeypatch.setattr(serial_link, "monotonic", lambda: next(readings) / 100)


def test_the_kept_stream_still_opens():
    records = [decode(line) for line in KEPT.read_bytes().splitlines()]
    collector = Collector("kept")
    collector.add(filter(None, records))
    assert records[0].fields["board"] == "malta"
    assert len(collector.result().values) == 12


def test_no_single_wrong_bit_changes_a_record():
    line = encode("data 0 17 4096")
    assert decode(line) == Record("data", ("0", "17", "4096"))
    for index in range(len(line) - 1):
        for bit in range(8):
            assert (
                decode(line[:index] + bytes([line[index] ^ 1 << bit]) + line[index + 1 :]) is None
            )


def test_a_noisy_line_loses_nothing_and_repeats_no_measurement():
    board = Board(damage=0.2)
    link = SerialLink(board, "board", patience=60)
    for _ in range(10):
        assert link.run("spin 200 1000000", 1).values == VALUES
    assert board.measurements == 10
    assert link.damaged > 20


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ("fault cause=37 address=0", "crashed"),
        ("hello version=1", "restarted"),
        ("done count=0 error=timer", "interrupt never came"),
        ("data 0 1", "keep arriving damaged"),
    ],
)
def test_a_failing_board_is_explained(answer, message):
    with pytest.raises(TargetError, match=message):
        SerialLink(Board(answer=answer), "board", patience=5).run("spin 1 1000", 1)


def test_newer_firmware_is_refused():
    with pytest.raises(TargetError, match=r"version 2.*upgrade hyperlag"):
        SerialLink(Board(answer="hello version=2"), "board", patience=5).hello()


def test_a_silent_port_and_a_missing_one(tmp_path):
    ours, theirs = os.openpty()
    with pytest.raises(TargetError, match="does not answer"):
        SerialLink(Board(damage=1), "board", patience=0).hello()
    with pytest.raises(TargetError, match="does not answer"):
        open_serial(f"serial://{os.ttyname(theirs)}?patience=1ms")
    with pytest.raises(TargetError, match="cannot be opened"):
        open_serial(f"serial://{tmp_path}/ttyUSB0")
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("", "names no device"),
        ("{}?bauds=9600", 'did you mean "baud"'),
        ("{}?baud=fast", "baud"),
        ("{}?domain=0", "domain"),
        ("{}?linux=telnet://board", "ssh://"),
    ],
)
def test_a_wrong_address(tmp_path, rest, message):
    with pytest.raises(InputError, match=message):
        open_serial("serial://" + rest.format(tmp_path / "tty"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["zynq"], 'did you mean "zynqmp"'),
        (["sead3", "--set", "gicd_base=4"], "not a setting"),
        (["sead3", "--set", "uart_base=bf000900"], "with 0x before it"),
        (["sead3", "--set", "load_address=0x100000"], "load_address"),
        (["xen", "--set", "uart=8250"], "pl011"),
        (["xen", "--script", 'bench";'], "unknown command"),
        (["xen", "--script", "spin 10 soon"], "spin"),
        (["xen", "--compiler", "no-such-gcc"], "gcc-aarch64-linux-gnu"),
    ],
)
def test_a_wrong_build_writes_nothing(cli, tmp_path, arguments, message):
    outcome = cli("firmware", *arguments, "-o", tmp_path / "out")
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not (tmp_path / "out").exists()


def test_ticks_are_told_from_stalls():
    generator = np.random.default_rng(1)
    # Like Xen's credit scheduler: a tick that re-arms from the present, and a slower timer.
    tick = np.cumsum(10_000_000 + generator.integers(10_000, 30_000, 199))
    accounting = 4_000_000 + 30_000_000 * np.arange(66)
    stalls = generator.integers(0, 2 * 10**9, 40)
    starts = np.sort(np.concatenate([tick, accounting, stalls]))
    periodic, periods = find_ticks(starts, 2 * 10**9)
    assert sorted(starts[~periodic]) == sorted(stalls)
    assert periods == pytest.approx([10_020_000, 30_000_000], rel=0.001)


@pytest.mark.parametrize("count", [0, 5, 100, 30_000])
def test_random_gaps_hold_no_tick(count):
    starts = np.sort(np.random.default_rng(count).integers(0, 10**10, count))
    assert find_ticks(starts, 10**10)[1] == []
