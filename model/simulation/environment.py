"""The reference engine: the machine as a process in a SimPy environment that users can share."""

from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass

import simpy

from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.machine.policies.base import Policy
from hyperlag.model.platform.profile import STAGES, Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.simulation.collect import collect
from hyperlag.model.simulation.results import Result
from hyperlag.model.simulation.run import STEPS_BETWEEN_REPORTS, prepare

WATCHABLE_STAGES = (*STAGES, "guest_handler", "guest_wakeup")


@dataclass(frozen=True)
class Passage:
    """The value of a stage's or a completion's event."""

    start_ns: int
    """When the interrupt was raised, or the job was due."""
    end_ns: int

    @property
    def elapsed_ns(self) -> int:
        return self.end_ns - self.start_ns


def _check(kind: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise InputError(f'no {kind} "{name}"; {suggest(name, known)}')


class Simulation:
    """A scenario running in `environment`, whose unit of time is the nanosecond.

    Start your own processes there, then call `run`. The other arguments are those of `simulate`.
    """

    def __init__(
        self,
        scenario: Scenario,
        environment: simpy.Environment | None = None,
        *,
        profile: Profile | None = None,
        policies: Mapping[str, Policy] | None = None,
        keep_jobs: bool = False,
        trace: tuple[int, int] | None = None,
    ) -> None:
        self.environment = environment or simpy.Environment()
        if self.environment.now != 0:
            raise InputError("the environment has already run; pass one that is at time 0")
        self._system, self._build = prepare(scenario, profile, policies, keep_jobs, trace)
        self._machine = self._build.machine
        self._waiting: dict[tuple[str, str], simpy.Event] = {}
        self._progress: Callable[[float], None] | None = None
        self._roused = False
        self._process = self.environment.process(self._drive())

    def raise_interrupt(self, name: str) -> None:
        """Raise one of the scenario's interrupts now. At or after the end it has no effect."""
        _check("interrupt", name, self._build.devices)
        now = int(self.environment.now)
        if now >= self._machine.horizon:
            return
        self._machine.raise_line(self._build.devices[name], now)
        if not self._roused:
            self._roused = True
            self._process.interrupt()

    def stage(self, interrupt: str, stage: str) -> simpy.Event:
        """The next time that an interrupt of this line passes the stage's end, or skips it."""
        _check("interrupt", interrupt, self._build.devices)
        _check("stage", stage, WATCHABLE_STAGES)
        self._build.devices[interrupt].watched = True
        self._machine.agenda.observed = True
        return self._event(interrupt, stage)

    def completion(self, task: str) -> simpy.Event:
        """The next time that a job of "VM.TASK" completes."""
        _check("task", task, self._system.tasks)
        self._build.tasks[task].watched = True
        return self._event(task, "completion")

    def run(self, progress: Callable[[float], None] | None = None) -> Result:
        """Run the environment to the scenario's end, if it is not there yet."""
        self._progress = progress
        self.environment.run(self._process)
        return collect(self._system, self._build)

    def _event(self, name: str, what: str) -> simpy.Event:
        if (name, what) not in self._waiting:
            self._waiting[name, what] = self.environment.event()
        return self._waiting[name, what]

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
