"""The firmware's checksummed records, and requests that survive a noisy line."""

import re
import secrets
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from time import monotonic
from typing import Protocol

from hyperlag.model.base.errors import TargetError

VERSION = 1
CAPACITY = 65536
"""Values that the firmware can hold."""
_RECORD = re.compile(rb"(@hl [ -)+-?A-~]+) \*([0-9a-f]{8})")
_ATTEMPTS = 8
_REPEAT_SECONDS = 2.0
_LONGEST_LINE = 4096
_PIECE = 15
"""Bytes sent between confirmations: a receive buffer may hold only 16."""
_ERRORS = {
    "timer": "its timer's interrupt never came; check the interrupt controller's addresses, and "
    "on MIPS that the core is not in external-controller mode",
    "overflow": "a time did not fit its 32-bit counter; measure something shorter",
    "bench": "it was built without the AXI bench; build it with --set axi_interrupt=ID",
    "command": "it refused the command; build it again with this version of hyperlag",
}


class Port(Protocol):
    """The part of a pyserial port that is used. Reads give up after a short time."""

    @property
    def in_waiting(self) -> int: ...

    def read(self, size: int, /) -> bytes: ...

    def write(self, content: bytes, /) -> int | None: ...


@dataclass(frozen=True)
class Record:
    kind: str
    words: tuple[str, ...] = ()

    @property
    def fields(self) -> dict[str, str]:
        return dict(word.split("=", 1) for word in self.words if "=" in word)


@dataclass(frozen=True)
class ExperimentRecord:
    """One experiment, in ticks of the firmware's counter."""

    values: tuple[int, ...]
    dropped: int
    check: int
    elapsed: int


def encode(body: str) -> bytes:
    line = f"@hl {body}".encode()
    return b"%s *%08x\n" % (line, zlib.crc32(line))


def decode(line: bytes) -> Record | None:
    """The record in a line, whatever a hypervisor's console put around it, if it is whole."""
    match = _RECORD.search(line)
    if match is None or zlib.crc32(match[1]) != int(match[2], 16):
        return None
    _, kind, *words = match[1].decode().split(" ")
    return Record(kind, tuple(words))


class Collector:
    """Puts an experiment's values together from records, in any order and with repeats."""

    def __init__(self, where: str) -> None:
        self._where = where
        self._values: dict[int, int] = {}
        self._summary: dict[str, str] | None = None

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            if record.kind == "data":
                first, *values = map(int, record.words)
                self._values.update(enumerate(values, first))
            elif record.kind == "done":
                self._summary = record.fields
                if error := self._summary.get("error"):
                    reason = _ERRORS.get(error, error)
                    raise TargetError(f"{self._where}: the firmware failed: {reason}")

    def holes(self) -> list[tuple[int, int]]:
        """The first index and the length of each stretch that is still missing."""
        if self._summary is None:
            return [(0, 1)]
        edges = [-1, *sorted(self._values), int(self._summary["count"])]
        return [(a + 1, b - a - 1) for a, b in pairwise(edges) if b - a > 1]

    def result(self) -> ExperimentRecord:
        if self._summary is None or self.holes():
            raise TargetError(
                f"{self._where}: records keep arriving damaged; check the cable and the baud "
                "rate, and that no other program uses the port"
            )
        values = tuple(value for _, value in sorted(self._values.items()))
        return ExperimentRecord(
            values, *(int(self._summary[key]) for key in ("dropped", "check", "elapsed"))
        )


class SerialLink:
    """Talks to the firmware. Nothing is sent while it measures, since that would interrupt it."""

    def __init__(self, port: Port, where: str, patience: float) -> None:
        self.where = where
        self.patience = patience
        self.damaged = 0
        """Lines that failed their checksum, and were asked for again."""
        self._port = port
        self._pending = b""
        self._request = secrets.randbelow(10**6)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TargetError(
                f"{self.where}: the serial line failed ({error}); check the cable, then repeat "
                "the command to resume"
            ) from None

    def write(self, content: bytes) -> None:
        with self._guarded():
            self._port.write(content)

    def read_line(self, deadline: float) -> bytes | None:
        while b"\n" not in self._pending:
            if monotonic() > deadline:
                return None
            with self._guarded():
                received = self._port.read(self._port.in_waiting or 1)
            self._pending = self._pending[-_LONGEST_LINE:] + received
        line, _, self._pending = self._pending.partition(b"\n")
        return line

    def _records(self, seconds: float) -> Iterator[Record]:
        """Until `seconds` pass with no data, or the line falls silent after a damaged record."""
        deadline = monotonic() + seconds
        while (line := self.read_line(deadline)) is not None:
            if record := decode(line):
                if record.kind == "fault":
                    raise TargetError(
                        f"{self.where}: the firmware crashed ({' '.join(record.words)}); check "
                        "the addresses that it was built with, and start it again"
                    )
                if record.kind == "data":
                    deadline = monotonic() + seconds
                yield record
            elif b"@hl" in line:
                self.damaged += 1
                deadline = monotonic() + _REPEAT_SECONDS

    def _confirmed(self, content: bytes, answer: Record) -> bool:
        self.write(content)
        return answer in self._records(_REPEAT_SECONDS)

    def _submit(self, script: str) -> None:
        self._request += 1
        line = encode(f"request {self._request};{script}")
        *pieces, last = (line[at : at + _PIECE] for at in range(0, len(line), _PIECE))
        steps = [(piece + b"&", Record("more")) for piece in pieces]
        steps.append((last, Record("ok", (str(self._request),))))
        deadline = monotonic() + self.patience
        while monotonic() < deadline:
            if all(self._confirmed(*step) for step in steps):
                return
        raise TargetError(
            f"{self.where}: the firmware does not answer within {self.patience:g} s; check that "
            "it runs on this port at this baud rate, and has finished its last measurement"
        )

    def _exchange(
        self, script: str, seconds: float, meanwhile: Callable[[], None] | None = None
    ) -> Iterator[Record]:
        self._submit(script)
        if meanwhile:
            meanwhile()
        for record in self._records(seconds + self.patience):
            yield record
            if record.kind == "done":
                return
            if record.kind == "hello" and script != "hello":
                raise TargetError(
                    f"{self.where}: the board restarted in mid-run; check its watchdog and "
                    "power, then repeat the command to resume"
                )

    def hello(self) -> dict[str, str]:
        for _ in range(_ATTEMPTS):
            for record in list(self._exchange("hello", 0)):
                if record.kind != "hello":
                    continue
                if (version := record.fields.get("version")) != str(VERSION):
                    raise TargetError(
                        f"{self.where}: the firmware speaks version {version}, and this hyperlag "
                        f"version {VERSION}; upgrade hyperlag, or build the firmware again"
                    )
                return record.fields
        raise TargetError(f"{self.where}: the firmware's greeting is damaged; check the cable")

    def run(
        self, script: str, seconds: float, meanwhile: Callable[[], None] | None = None
    ) -> ExperimentRecord:
        """Run commands that take up to `seconds`, and fetch the values of the last."""
        collector = Collector(self.where)
        collector.add(self._exchange(script, seconds, meanwhile))
        for _ in range(_ATTEMPTS):
            for first, count in collector.holes():
                collector.add(self._exchange(f"send {first} {count}", 0))
        return collector.result()
