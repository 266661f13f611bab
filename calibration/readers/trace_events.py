"""Events in the text of ftrace, `trace-cmd report` and `perf script`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hyperlag.calibration.readers.common import OTHER_LINES
from hyperlag.model.measurements.tables.source import TextSource

EVENT = (
    r"(?<![\w.:])([0-9]{1,18})(?:[.,]([0-9]{3,9}))?:\s{1,40}"
    r"(?:[0-9]{1,12}\s+)?(?:\w{1,40}:(?=\w))?(?:([a-z]\w{1,60}):|#[0-9]+\s+context)"
)
LOST = "lost events"

_EVENT = re.compile(EVENT, re.IGNORECASE)
# "name-123 [001]" from ftrace, perhaps with "( 120)" between; "name 120/123 [001]" from perf.
_TASK = re.compile(r"[-\s/]([0-9]{1,10})\s+(?:\([-\s0-9]{1,12}\)\s+)?\[([0-9]{1,5})\]")
_THREAD_ONLY = re.compile(r"[-\s/]([0-9]{1,10})\s+$")
_GAP = re.compile(r"\[LOST [0-9]* ?EVENTS\]|EVENTS DROPPED|PERF_RECORD_LOST|buffer started")
_SWITCH = re.compile(
    r"prev_pid=(-?[0-9]{1,10}) .*?prev_state=(\S+).*?next_pid=([0-9]{1,10})"
    r"|:([0-9]{1,10}) \[-?[0-9]+\] (\S+) ==> .*?:([0-9]{1,10}) \["
)
_WOKEN = re.compile(r"\bpid=([0-9]{1,10})|:([0-9]{1,10}) \[")


class Event(NamedTuple):
    time: int
    name: str
    text: str
    thread: int
    """-1 where the trace does not say, as for `cpu`."""
    cpu: int

    def field(self, key: str) -> str:
        _, found, rest = f" {self.text}".partition(f" {key}=")
        return rest.split(" ", 1)[0] if found else ""

    def integer(self, key: str) -> int | None:
        text = self.field(key)
        return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else None

    def switch(self) -> tuple[int, bool, int] | None:
        """Of a sched_switch: who leaves, whether it could have gone on, and who comes."""
        if not (match := _SWITCH.search(self.text)):
            return None
        leaving, state, coming = (part for part in match.groups() if part)
        return int(leaving), state in ("R", "R+", "0", "256", "1024", "2048", "4096"), int(coming)

    def woken(self) -> int | None:
        match = _WOKEN.search(self.text)
        return int(match[1] or match[2]) if match else None


class EventReader:
    def __init__(self, source: TextSource, tick: float | None) -> None:
        self._source, self._tick = source, tick
        self.resolution = 1.0

    def _time(self, whole: str, fraction: str | None) -> int:
        if fraction:
            self.resolution = 10 ** (9 - len(fraction))
            return int(whole + fraction.ljust(9, "0"))
        if self._tick is None:
            raise self._source.error(
                "the trace's clock counts ticks; give their rate, like --unit cycles@2.4GHz"
            )
        self.resolution = self._tick
        numerator, denominator = self._tick.as_integer_ratio()  # a float would lose low digits
        return int(whole) * numerator // denominator

    def __iter__(self) -> Iterator[Event]:
        """Each event is held back for a line, which a mail client may have wrapped."""
        held: Event | None = None
        wrapped, fractions = False, False
        for whole in self._source.lines(console=False):
            line = whole[:600]
            match = None if line.startswith("#") else _EVENT.search(line)
            if match and (match[2] or not fractions):
                if held:
                    yield held
                fractions = bool(match[2])
                before = line[: match.start()]
                thread = cpu = -1
                if task := _TASK.search(before):
                    thread, cpu = int(task[1]), int(task[2])
                elif task := _THREAD_ONLY.search(before):
                    thread = int(task[1])
                name, text = (match[3] or "timerlat").casefold(), line[match.end() :].strip()
                held = Event(self._time(match[1], match[2]), name, text, thread, cpu)
                wrapped = len(line) <= 80
            elif _GAP.search(line):
                self._source.skip("gaps with lost events")
                yield from ([held] if held else [])
                yield Event(0, LOST, "", -1, -1)
                held = None
            elif held and wrapped and not line.startswith(("#", "[")):
                held = held._replace(text=f"{held.text} {line.strip()}"[:600])
            elif not line.startswith("#"):
                self._source.skip(OTHER_LINES)
        if held:
            yield held
