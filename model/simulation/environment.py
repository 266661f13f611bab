"""The reference engine: the machine as a process in a SimPy environment that users can share."""

from collections.abc import Iterable
from dataclasses import replace

import simpy

from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.platform.profile import STAGES, Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.simulation.counts import counts_of
from hyperlag.model.simulation.process import MachineProcess
from hyperlag.model.simulation.results import Result
from hyperlag.model.simulation.run import prepare, search_and_conclude
from hyperlag.model.simulation.runs import Phasing, Policies, Progress

WATCHABLE_STAGES = (*STAGES, "guest_handler", "guest_wakeup")


def _check(kind: str, name: str, known: Iterable[str]) -> None:
    if name not in known:
        raise InputError(f'no {kind} "{name}"; {suggest(name, known)}')


class Simulation:
    """A scenario running in `environment`, whose unit of time is the nanosecond.

    Start your own processes there, then call `run`. The other arguments are those of `simulate`.
    This is one run, in which every offset that is left out is 0.
    """

    def __init__(
        self,
        scenario: Scenario,
        environment: simpy.Environment | None = None,
        *,
        profile: Profile | None = None,
        policies: Policies | None = None,
        keep_jobs: bool = False,
        trace: tuple[int, int] | None = None,
    ) -> None:
        self.environment = environment or simpy.Environment()
        if self.environment.now != 0:
            raise InputError("the environment has already run; pass one that is at time 0")
        self._maker, self._lengths = prepare(scenario, profile, policies, keep_jobs)
        self._phasing = Phasing(scenario.duration, scenario.seed)
        self._build = self._maker.build(self._phasing, trace)
        self._process = MachineProcess(self._build.machine, self.environment)
        self._raised = False

    def raise_interrupt(self, name: str) -> None:
        """Raise one of the scenario's interrupts now. At or after the end it has no effect."""
        _check("interrupt", name, self._build.devices)
        self._raised = True
        self._process.raise_line(self._build.devices[name])

    def stage(self, interrupt: str, stage: str) -> simpy.Event:
        """The next time that an interrupt of this line passes the stage's end, or skips it."""
        _check("interrupt", interrupt, self._build.devices)
        _check("stage", stage, WATCHABLE_STAGES)
        self._build.devices[interrupt].watched = True
        self._build.machine.agenda.observed = True
        return self._process.event(interrupt, stage)

    def completion(self, task: str) -> simpy.Event:
        """The next time that a job of "VM.TASK" completes."""
        _check("task", task, self._maker.system.tasks)
        self._build.tasks[task].watched = True
        return self._process.event(task, "completion")

    def run(self, progress: Progress | None = None) -> Result:
        """Run the environment to the scenario's end, if it is not there yet."""
        self._process.finish(progress)
        alone = self._raised or self._lengths.timing.unknown
        maker = replace(self._maker, repeatable=False) if alone else self._maker
        run = maker.finished(self._phasing, counts_of(self._build))
        return search_and_conclude(maker, self._lengths, [run], ())
