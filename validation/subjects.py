"""What in a user's scenario a measurement is about, and how to read that off a simulation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from hyperlag.calibration.readers import read_measurements
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.measurements.runs import Run, Series
from hyperlag.model.scenario.system import System
from hyperlag.model.simulation.results import Result
from hyperlag.validation.samples import Simulated, simulated_samples

Kind = Literal["response", "wake-up latency", "frame time", "interrupt latency", "chain latency"]

MOST_SERIES = 64
_COMPARABLE = (
    ("response", "network_round_trip", "frame_time"),
    ("timer_wakeup", "interrupt_latency"),
    ("unknown", "work"),
)
"""In order of preference, for a file that holds several quantities."""


@dataclass(frozen=True)
class SubjectMeasurement:
    subject: str
    """A task as "VM.TASK", or the name of an interrupt, a camera or a chain."""
    source: str
    run: Run
    series: Series


def open_measurements(
    subject: str, reference: str, unit: str | None = None
) -> list[SubjectMeasurement]:
    """Read "FILE" or "FILE#SERIES". Of several series: the subject's own, or else each in turn."""
    path, chosen = Path(reference), None
    if not reference:
        raise InputError(f'--against "{subject}=": name a run or a measurement file after the "="')
    if "#" in reference and not path.exists():
        file, _, chosen = reference.rpartition("#")
        path = Path(file)
    run = read_measurements(path, unit=unit, column=chosen)
    names = _comparable(run)
    if not names:
        held = ", ".join(sorted({series.quantity for series in run.series.values()}))
        raise InputError(
            f"{path}: has no samples of a response, a latency or a frame time (it holds {held}); "
            "give such a file, or use this one with `hyperlag calibrate`"
        )
    short = subject.rpartition(".")[2]
    names = [name for name in names if name in (subject, short)] or names
    if len(names) > MOST_SERIES:
        raise InputError(f"{path}: more than {MOST_SERIES} series; pick one with {path}#{names[0]}")
    plain = len(run.series) == 1 and not chosen
    return [
        SubjectMeasurement(
            subject, path.name if plain else f"{path.name}#{name}", run, run.series[name]
        )
        for name in names
    ]


def _comparable(run: Run) -> list[str]:
    sampled = {name: one for name, one in run.series.items() if one.stats.count != 0}
    for quantities in _COMPARABLE:
        if names := [name for name, series in sampled.items() if series.quantity in quantities]:
            return names
    return []


@dataclass(frozen=True)
class MeasuredSubject:
    kind: Kind
    name: str
    """Of the task, the interrupt or the chain that `kind` belongs to."""

    def read(self, result: Result, system: System) -> Simulated:
        """The result must have kept its jobs."""
        if self.kind == "interrupt latency":
            interrupt = result.interrupts[self.name]
            return Simulated(interrupt.latency_ns, interrupt.histogram)
        if self.kind == "chain latency":
            chain = result.chains[self.name]
            return Simulated(chain.latency_ns, chain.histogram)
        jobs = result.tasks[self.name].jobs
        assert jobs is not None
        if self.kind == "frame time":
            return simulated_samples(np.diff(jobs.due_ns + jobs.response_ns))
        return simulated_samples(np.maximum(jobs.response_ns - self.own_work(system), 0))

    def own_work(self, system: System) -> int:
        """What a wake-up latency leaves out of the response."""
        if self.kind != "wake-up latency":
            return 0
        return round(sum(cost.expectation for cost in system.tasks[self.name].work))


def find_subject(measurement: SubjectMeasurement, system: System) -> MeasuredSubject:
    name, quantity = measurement.subject, measurement.series.quantity
    scenario = system.scenario
    where = f'{scenario.where}: --against "{name}"'
    interrupts = [key for key, given in scenario.interrupts.items() if given.vm]
    if name in interrupts:
        return MeasuredSubject("interrupt latency", name)
    if name in scenario.chains:
        return MeasuredSubject("chain latency", name)
    if name in scenario.cameras:
        return MeasuredSubject("frame time", str(system.lines[name].task))
    if name not in system.tasks:
        known = [*system.tasks, *interrupts, *scenario.chains, *scenario.cameras]
        raise InputError(
            f"{where}: no such task, interrupt, chain or camera; {suggest(name, known)}"
        )
    task = system.tasks[name]
    if task.release == "busy":
        raise InputError(f"{where}: a busy task has no jobs to time; name a task that has")
    if quantity == "frame_time":
        return MeasuredSubject("frame time", name)
    if quantity == "interrupt_latency" and task.release == "interrupt":
        return MeasuredSubject("interrupt latency", str(task.releaser))
    if quantity not in ("timer_wakeup", "interrupt_latency"):
        return MeasuredSubject("response", name)
    if not all(cost.distribution.is_constant for cost in task.work):
        raise InputError(
            f"{where}: {measurement.source} holds wake-up latencies, which are responses less the "
            'task\'s cost, and that cost varies; give it a constant one, like cost = "5us"'
        )
    return MeasuredSubject("wake-up latency", name)
