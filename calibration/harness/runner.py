"""Carries out a plan: one stored run for each repeat of each configuration."""

import hashlib
import tempfile
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from hyperlag import __version__
from hyperlag.calibration.harness import environment
from hyperlag.calibration.harness.plan import Plan
from hyperlag.calibration.harness.probe import Finding, ProbeReading, Repetition, Survey, Target
from hyperlag.calibration.harness.shell import PriorityRefused, Programs, Unsupported
from hyperlag.model.base.description import Conditions
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.units import write_duration
from hyperlag.model.measurements.runs import Run, load_run, save_run
from hyperlag.model.platform.interference import NEIGHBOURS

_MARGIN_SECONDS = 60
_MACHINE = ("board", "cpu", "architecture", "cores", "kernel", "hypervisor", "container")


@dataclass(frozen=True)
class Step:
    measurement: str
    load: str
    tuning: str
    repeat: int
    neighbours: int | None = None

    @property
    def configuration(self) -> str:
        beside = "" if self.neighbours is None else f".beside-{self.neighbours}"
        return f"{self.measurement}.{self.load}.{self.tuning}{beside}"

    @property
    def name(self) -> str:
        return f"{self.configuration}.{self.repeat}"


@dataclass
class PlanProgress:
    """Filled in as the plan goes, so that it is true even if the plan is cut short."""

    runs: dict[Step, Run] = field(default_factory=dict)
    resumed: set[Step] = field(default_factory=set)
    """Those that the folder already held."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason and the remedy, by configuration."""


def schedule(plan: Plan, only: Collection[str] = (), cores: int = 1) -> list[Step]:
    """Every configuration once, then again in reverse, so that drift falls on all of them alike."""
    only = [name.casefold() for name in only]
    for name in only:
        if name not in plan.measurements:
            remedy = suggest(name, plan.measurements)
            raise InputError(f'--only: the plan has no measurement "{name}"; {remedy}')
    chosen = {name: probe for name, probe in plan.measurements.items() if name in (only or [name])}
    repeats = {name: probe.repeats or plan.repeats for name, probe in chosen.items()}
    steps: list[Step] = []
    for repeat in range(1, max(repeats.values()) + 1):
        turn = [
            Step(name, load, tuning, repeat, count)
            for name, probe in chosen.items()
            for load in probe.loads
            for tuning in probe.tunings
            for count in probe.counts(cores)
            if repeat <= repeats[name]
        ]
        steps += turn if repeat % 2 else turn[::-1]
    return steps


def preflight(plan: Plan, target: Target, steps: Collection[Step]) -> Survey:
    """The target's survey, with a finding for each tool that these steps need and it lacks."""
    survey = target.survey()
    tools = {tool for step in steps for tool in plan.measurements[step.measurement].tools}
    if any(not plan.all_loads[step.load].is_idle for step in steps):
        tools.add("stress-ng")
    missing = [
        Finding("tools", f"{tool} is missing", "install it on the target to measure what needs it")
        for tool in sorted(tools)
        if target.shell and not target.shell.has(tool)
    ]
    return replace(survey, findings=(*survey.findings, *missing))


@dataclass(frozen=True)
class Runner:
    plan: Plan
    target: Target
    survey: Survey
    folder: Path
    programs: Programs = field(default_factory=Programs)
    force: bool = False
    """Measure everything again, and replace what the folder holds under the same names."""
    outcome: PlanProgress = field(default_factory=PlanProgress)
    _refused: set[str] = field(default_factory=set)

    def path(self, step: Step) -> Path:
        return self.folder / f"{step.name}.json"

    def run(
        self, steps: Collection[Step], announce: Callable[[int, Step], None] = lambda *_: None
    ) -> PlanProgress:
        """Take the runs that the folder lacks. Each is stored as soon as it is complete."""
        self._check_folder()
        for step in () if self.force else steps:
            self._resume(step)
        for index, step in enumerate(steps):
            self._attempt(step, partial(announce, index))
            if step.configuration in self._refused and (fallback := self._fallback(step)):
                self._attempt(fallback, partial(announce, index))
        return self.outcome

    def _check_folder(self) -> None:
        """Before anything is measured, so that no run is taken only to be lost."""
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise InputError(
                f"{self.folder}: runs cannot be stored there ({error.strerror}); "
                "give -o a folder that you can write to"
            ) from None

    def _fallback(self, step: Step) -> Step | None:
        otherwise = self.plan.all_tunings[step.tuning].otherwise
        return replace(step, tuning=otherwise) if otherwise else None

    def _resume(self, step: Step) -> None:
        path = self.path(step)
        if not path.exists():
            return
        try:
            run = load_run(path)
        except InputError:
            run = None
        if run is None or run.provenance.get("setup") != self._setup(step):
            raise InputError(
                f"{path}: exists, but is not a run with these settings on this machine, so the "
                "plan cannot resume; choose another folder, or add --force to replace it"
            )
        self.outcome.runs[step] = run
        self.outcome.resumed.add(step)

    def _attempt(self, step: Step, announce: Callable[[Step], None]) -> None:
        if not self.force and step not in self.outcome.runs:
            self._resume(step)
        if step in self.outcome.runs or step.configuration in self.outcome.skipped:
            return
        announce(step)
        try:
            run = self._record(step, *self._measure(step))
        except Unsupported as error:
            self.outcome.skipped[step.configuration] = str(error)
            if isinstance(error, PriorityRefused):
                self._refused.add(step.configuration)
        else:
            save_run(run, self.path(step))
            self.outcome.runs[step] = run

    def _trial(self, step: Step) -> Repetition:
        plan, cores = self.plan, self.survey.cores
        probe, tuning = plan.measurements[step.measurement], plan.all_tunings[step.tuning]
        core = max(cores, default=None) if tuning.core == "last" else tuning.core
        if core is not None and cores and core not in cores:
            raise Unsupported(f"the target has no core {core}; choose from {list(cores)}")
        return Repetition(
            target=self.target,
            survey=self.survey,
            programs=self.programs,
            duration_ns=probe.duration or plan.duration,
            warmup_ns=plan.warmup if probe.warmup is None else probe.warmup,
            priority=tuning.priority,
            core=core,
            repeat=step.repeat,
            folder=plan.folder,
            core_state="halted",
            meter=plan.power,
        )

    def _measure(self, step: Step) -> tuple[Repetition, ProbeReading]:
        plan, trial = self.plan, self._trial(step)
        probe = plan.measurements[step.measurement]
        load, tuning = plan.all_loads[step.load], plan.all_tunings[step.tuning]
        for tool in probe.tools:
            if not trial.shell.has(tool):
                raise Unsupported(f"it needs {tool}; install that on the target")
        probe.prepare(trial)
        seconds = probe.longest_seconds(trial.duration_ns, trial.warmup_ns) + _MARGIN_SECONDS
        with ExitStack() as stack:
            stack.enter_context(environment.applied(tuning, trial, seconds))
            if not load.is_idle:
                shell = trial.shell
                cores = environment.load_cores(load, self.survey.cores, trial.core, tuning.shield)
                stack.enter_context(environment.running(shell, load, cores, seconds))
                trial = replace(trial, core_state=environment.core_state(load, cores, trial.core))
            if step.neighbours:
                stack.enter_context(environment.neighbours(trial, step.neighbours, seconds))
            if plan.power is None or probe.meters_itself:
                return trial, probe.measure(trial)
            with plan.power.measuring(self.target.shell, plan.folder, seconds) as power:
                reading = probe.measure(trial)
        watts = {"power_watts": power.watts}
        series = {name: each.model_copy(update=watts) for name, each in reading.series.items()}
        provenance, notes = reading.provenance | power.provenance, reading.notes + power.notes
        return trial, replace(reading, series=series, provenance=provenance, notes=notes)

    def _record(self, step: Step, trial: Repetition, reading: ProbeReading) -> Run:
        probe = self.plan.measurements[step.measurement]
        load, tuning = self.plan.all_loads[step.load], self.plan.all_tunings[step.tuning]
        conditions: Conditions = {"stress": step.load, "tuning": step.tuning}
        if step.neighbours is not None:
            conditions[NEIGHBOURS] = step.neighbours
        procedure = {
            "hyperlag": __version__,
            "load": load.model_dump_json(exclude_defaults=True),
            "tuning": tuning.model_dump_json(exclude_defaults=True, exclude={"otherwise"}),
            "warmup": write_duration(trial.warmup_ns),
            "repeat": str(step.repeat),
            "setup": self._setup(step),
        }
        return Run(
            name=step.name,
            origin="emulated" if self.survey.emulated or reading.emulated else "measured",
            tool=f"hyperlag {probe.probe}",
            taken=datetime.now(UTC).isoformat(timespec="seconds"),
            conditions=conditions | reading.conditions | self.plan.conditions | probe.conditions,
            provenance=self.survey.provenance | reading.provenance | procedure,
            notes=(*(f"preflight: {finding}" for finding in self.survey.findings), *reading.notes),
            skipped={reason: count for reason, count in reading.skipped.items() if count},
            series=reading.series,
        )

    def _setup(self, step: Step) -> str:
        """A digest of the machine and of all settings that shape this run."""
        plan = self.plan
        parts = (
            plan.measurements[step.measurement].identity(),
            plan.all_loads[step.load].model_dump_json(),
            plan.all_tunings[step.tuning].model_dump_json(),
            plan.model_dump_json(include={"duration", "warmup", "conditions", "power"}),
            self.survey.emulated,
            [self.survey.provenance.get(key) for key in _MACHINE],
        )
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
