"""Xen's schedulers, with no costs, against the schedules of the real Xen under emulation."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

from hyperlag.model.base.description import Description, Origin
from hyperlag.model.base.files import bundled, read_text
from hyperlag.model.scenario.schema import Scenario
from hyperlag.validation.cases import Case, Labels, PassCount, SuiteFindings
from hyperlag.validation.suites import Context
from hyperlag.validation.suites.xen_cores import (
    BATCHES,
    RepeatedRecordings,
    baselines,
    compare_repeated,
)


class Response(Description):
    """One statistic of a sleeper's jobs."""

    response_ns: int
    """At the first start time."""
    latency_ns: tuple[int, ...]
    """The same statistic of its wake-up latency, at each start time."""

    @property
    def range_ns(self) -> tuple[int, int]:
        """The response, widened by how far the start time moves the latency."""
        after_waking = self.response_ns - self.latency_ns[0]
        return after_waking + min(self.latency_ns), after_waking + max(self.latency_ns)


class RecordedGuest(Description):
    shares: tuple[float, ...]
    """Of the core, at each start time."""
    jobs: int | None = None
    median: Response | None = None
    maximum: Response | None = None


class Recording(Description):
    name: str
    batch: Literal["reference", "development", "blind"]
    scenario: dict[str, Any]
    """The configuration, as a scenario's document. Each VM has one task, named "load"."""
    guests: dict[str, RecordedGuest]


class Recordings(Description):
    version: Literal[1]
    origin: Origin
    source: str
    recordings: tuple[Recording, ...]


_BATCHES = {
    "reference": "One core: chosen to show each rule",
    "development": "One core: drawn at random, in view while the model was written",
    "blind": "One core: drawn at random, and made afterwards",
}


def _read(name: str) -> tuple[dict[str, Any], str]:
    path = bundled("hardware-runs", "xen", name)
    return json.loads(read_text(path)), str(path)


def run(context: Context) -> SuiteFindings:
    stored = Recordings.from_document(*_read("recordings.json"))
    repeated = RepeatedRecordings.from_document(*_read("cores.json"))
    pending = [
        *(compare(context, each, stored.origin) for each in stored.recordings),
        *(compare_repeated(context, each, repeated.origin) for each in repeated.recordings),
    ]
    compared = []
    for done, cases in enumerate(pending):
        context.progress(done / len(pending))
        compared.append(list(cases))
    counts = [
        _count(title, [cases for cases in compared if cases[0].labels["batch"] == batch])
        for batch, title in (_BATCHES | BATCHES).items()
    ]
    return SuiteFindings(
        tuple(case for cases in compared for case in cases),
        notes=(stored.source, repeated.source),
        counts=(_count("All recordings", compared), *counts),
    )


def _count(title: str, recordings: list[list[Case]]) -> PassCount:
    """A recording passes if all its cases do."""
    return PassCount(
        title,
        len(recordings),
        sum(all(case.verdict == "pass" for case in cases) for cases in recordings),
        sum(all(case.baseline_verdict == "pass" for case in cases) for cases in recordings),
    )


def compare(context: Context, recording: Recording, origin: Origin) -> Iterator[Case]:
    """Each guest's share, and each sleeper's median and longest response."""
    scenario = Scenario.from_document(recording.scenario, recording.name)
    result = context.simulate(scenario)  # a guest with no offset woke at time 0
    scheduler, groups = scenario.hypervisor.scheduler, context.criteria.groups
    case = partial(Case, origin=origin, fitted_on=(), held_out=True)
    shares, unhindered = baselines(scenario)
    labels: Labels = {"scheduler": scheduler, "recording": recording.name, "batch": recording.batch}
    for vm, guest in recording.guests.items():
        yield case(
            group=groups.get(f"{scheduler}_share", groups["share"]),
            name=f"{recording.name}, {vm}: share of the core",
            predicted=result.vms[vm].cpu_share,
            baseline=shares[vm],
            measured=guest.shares[0],
            measured_range=(min(guest.shares), max(guest.shares)),
            labels=labels,
        )
        responses = result.tasks[f"{vm}.load"].response_ns
        for group, recorded, predicted in (
            ("median", guest.median, responses.p50),
            ("maximum", guest.maximum, responses.max),
        ):
            if recorded is not None:
                yield case(
                    group=groups[group],
                    name=f"{recording.name}, {vm}: {group} response",
                    predicted=predicted,
                    baseline=unhindered[vm],
                    measured=recorded.response_ns,
                    measured_range=recorded.range_ns,
                    samples=guest.jobs,
                    labels=labels,
                )
