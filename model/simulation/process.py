"""The SimPy engine: a machine as a process in an environment."""

from collections.abc import Generator
from dataclasses import dataclass

import simpy

from hyperlag.model.machine.machine import Machine
from hyperlag.model.machine.state import InterruptSourceState
from hyperlag.model.simulation.runs import STEPS_BETWEEN_REPORTS, Progress


@dataclass(frozen=True)
class Passage:
    """The value of a stage's or a completion's event."""

    start_ns: int
    """When the interrupt was raised, or the job was due."""
    end_ns: int

    @property
    def elapsed_ns(self) -> int:
        return self.end_ns - self.start_ns


class MachineProcess:
    def __init__(self, machine: Machine, environment: simpy.Environment | None = None) -> None:
        self.environment = environment or simpy.Environment()
        self._machine = machine
        self._waiting: dict[tuple[str, str], simpy.Event] = {}
        self._progress: Progress | None = None
        self._roused = False
        self._process = self.environment.process(self._drive())

    def raise_line(self, line: InterruptSourceState) -> None:
        now = int(self.environment.now)
        if now >= self._machine.horizon:
            return
        self._machine.raise_line(line, now)
        if not self._roused:
            self._roused = True
            self._process.interrupt()

    def event(self, name: str, what: str) -> simpy.Event:
        """The machine's next notice of this kind about a line or a task."""
        if (name, what) not in self._waiting:
            self._waiting[name, what] = self.environment.event()
        return self._waiting[name, what]

    def finish(self, progress: Progress | None = None) -> None:
        self._progress = progress
        self.environment.run(self._process)

    def _drive(self) -> Generator[simpy.Event, None, None]:
        environment, machine = self.environment, self._machine
        horizon, notices = machine.horizon, machine.agenda.notices
        now = steps = 0
        while now < horizon:
            following = min(machine.step(now), horizon)
            steps += 1
            if self._progress is not None and steps % STEPS_BETWEEN_REPORTS == 0:
                self._progress(now / horizon)
            try:
                while notices:
                    # One at a time, so that a waiter can ask for the next before it is sent.
                    name, what, start = notices.pop(0)
                    if (event := self._waiting.pop((name, what), None)) is not None:
                        yield event.succeed(Passage(start, now))
                yield environment.timeout(following - now)
                now = following
            except simpy.Interrupt:
                self._roused = False
                now = int(environment.now)
        machine.close()
