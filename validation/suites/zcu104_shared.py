"""Two replicas and a voter on a ZCU104: from a core for each vCPU to nine vCPUs on three cores."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from statistics import fmean, median

from hyperlag.model.base.files import bundled, read_text
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.schedulers.null import NullScheduler
from hyperlag.model.simulation.results import Result
from hyperlag.validation.cases import Case, SuiteFindings
from hyperlag.validation.suites import Context, bundled_scenario

_DOMAINS = ("dom0", "a", "b")
_SHARED, _OWN = "many-to-many", "one-to-one"
_FITTED_ON = ("zcu104-shared: the replica under null", "zcu104-shared: the unloaded voter")
_STEADY = "4s"
"""Enough where no turn cuts a job; elsewhere the p99 rests on the few that are cut."""


@dataclass(frozen=True)
class MeasuredTask:
    neighbour: str
    scheduler: str
    setting: str
    pinning: str
    task: str
    count: int
    mean_ns: float
    p99_ns: float
    share_over_period: float

    @property
    def title(self) -> str:
        scheduler = f"{self.scheduler} {self.setting}".strip()
        return f"{scheduler}, {self.pinning}, stress {self.neighbour}, {self.task}"


def load_measurements() -> list[MeasuredTask]:
    lines = read_text(bundled("hardware-runs", "zcu104-shared", "jobs.csv")).splitlines()
    return [
        MeasuredTask(
            row["neighbour"],
            row["scheduler"],
            row["setting"],
            row["pinning"],
            row["task"],
            int(row["count"]),
            1000 * float(row["mean"]),
            1000 * float(row["p99"]),
            float(row["share_over_20ms"]),
        )
        for row in csv.DictReader(line for line in lines if not line.startswith("#"))
    ]


def scenario_of(measured: MeasuredTask) -> Scenario:
    document = bundled_scenario("zcu104-shared").to_document()
    document["hypervisor"] = {"scheduler": measured.scheduler, "vwfi": "native"}
    vms = document["vms"]
    if measured.pinning == _OWN:
        document["duration"] = _STEADY
        for core, name in enumerate(_DOMAINS):
            vms[name] |= {"vcpus": 1, "cores": [core]}
    if measured.neighbour != "none":
        load = "memory" if measured.neighbour == "cache" else measured.neighbour
        vms["stressor"] = {"cores": [3], "tasks": {"stress": {"busy": True, "load": load}}}
    first, is_reservation, period = measured.setting.partition("/")
    if is_reservation:
        for vm in vms.values():
            vm |= {"budget": f"{first}us", "period": f"{period}us", "extratime": True}
    elif first:
        document["hypervisor"]["ratelimit"] = f"{first}us"
    return Scenario.from_document(document, measured.title)


def _compare(
    context: Context, measured: MeasuredTask, alone: MeasuredTask, result: Result
) -> Iterator[Case]:
    """`alone` is the same task with a core of its own and no stressor."""
    groups = context.criteria.groups
    case = partial(
        Case,
        origin="measured",
        fitted_on=_FITTED_ON,
        held_out=True,
        samples=measured.count,
        labels={key: getattr(measured, key) for key in ("scheduler", "pinning", "neighbour")},
    )
    if measured.task == "voter":
        yield case(
            group=groups["voter"],
            name=f"{measured.title}: mean time",
            predicted=result.tasks["dom0.vote"].start_to_finish_ns.mean,
            measured=measured.mean_ns,
            baseline=alone.mean_ns,
        )
        return
    p99s = [result.tasks[f"{vm}.job"].start_to_finish_ns.p99 for vm in _DOMAINS[1:]]
    known = [p99 for p99 in p99s if p99 is not None]
    yield case(
        group=groups[f"{measured.scheduler}_shared" if measured.pinning == _SHARED else "own"],
        name=f"{measured.title}: p99 time",
        predicted=fmean(known) if known == p99s else None,
        measured=measured.p99_ns,
        baseline=alone.p99_ns,
    )


def run(context: Context) -> SuiteFindings:
    every = load_measurements()
    unscheduled = (NullScheduler.name, "none")
    alone = {m.task: m for m in every if (m.scheduler, m.neighbour) == unscheduled}
    judged = [
        measured
        for measured in every
        if measured.pinning in (_SHARED, _OWN)
        and measured not in alone.values()
        and (measured.setting or measured.task == "voter")  # the rest is what was fitted on
    ]
    cases: list[Case] = []
    overruns = []
    for done, measured in enumerate(judged):
        context.progress(done / len(judged))
        result = context.simulate(scenario_of(measured))
        cases += _compare(context, measured, alone[measured.task], result)
        if ratio := result.chains["vote"].miss_ratio:
            overruns.append(f"{ratio:.2%} under {measured.title.rpartition(',')[0]}")
    errors = [
        abs(case.error)
        for case in cases
        if case.group is context.criteria.groups["credit2_shared"] and case.error is not None
    ]
    notes = []
    if errors:
        notes.append(f"On shared cores under credit2, the median error is {median(errors):.0%}.")
    notes.append(
        "Simulated, with no measurement to judge it: votes that end over 20 ms after the "
        f"replicas' release are {'; '.join(overruns) or 'none'}."
    )
    return SuiteFindings(tuple(cases), notes=tuple(notes))
