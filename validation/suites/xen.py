"""Xen's schedulers, with no costs, against the schedules of the real Xen under emulation."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

from hyperlag.model.base.description import Description, check_version
from hyperlag.model.base.files import bundled, read_text
from hyperlag.model.platform.profile import Origin
from hyperlag.model.scenario.schema import Scenario
from hyperlag.validation.cases import Case, Findings
from hyperlag.validation.suites import Context
from hyperlag.validation.wording import quantity

_VERSION = 1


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
    version: int
    origin: Origin
    source: str
    recordings: tuple[Recording, ...]


def load_recordings() -> Recordings:
    path = bundled("hardware-runs", "xen", "recordings.json")
    document = json.loads(read_text(path))
    check_version(document, _VERSION, str(path))
    return Recordings.from_document(document, str(path))


_DRAWN_BATCHES = {
    "development": "drawn at random, and in view while the model was written",
    "blind": "drawn at random, and made after the model was finished",
}


def run(context: Context) -> Findings:
    stored = load_recordings()
    batches: dict[str, list[list[Case]]] = {}
    for done, recording in enumerate(stored.recordings):
        context.progress(done / len(stored.recordings))
        cases = list(compare(context, recording, stored.origin))
        batches.setdefault(recording.batch, []).append(cases)
    notes = [stored.source]
    for batch, words in _DRAWN_BATCHES.items():
        notes += _summarize(batches[batch], words)
    reference = tuple(case for cases in batches["reference"] for case in cases)
    return Findings(reference, notes=tuple(notes))


def compare(context: Context, recording: Recording, origin: Origin) -> Iterator[Case]:
    """Each guest's share, and each sleeper's median and longest response."""
    scenario = Scenario.from_document(recording.scenario, recording.name)
    result = context.simulate(scenario)
    scheduler, groups = scenario.hypervisor.scheduler, context.criteria.groups
    case = partial(Case, origin=origin, fitted_on=(), held_out=True)
    for vm, guest in recording.guests.items():
        labels: dict[str, str | float] = {"scheduler": scheduler, "recording": recording.name}
        yield case(
            group=groups["credit_share" if scheduler == "credit" else "share"],
            name=f"{recording.name}, {vm}: share of the core",
            predicted=result.vms[vm].cpu_share,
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
                    measured=recorded.response_ns,
                    measured_range=recorded.range_ns,
                    samples=guest.jobs,
                    labels=labels,
                )


def _summarize(recordings: list[list[Case]], words: str) -> Iterator[str]:
    within = sum(all(case.verdict == "pass" for case in cases) for cases in recordings)
    yield f"Of {len(recordings)} further recordings, {words}, {within} are within every tolerance."
    for case in (case for cases in recordings for case in cases if case.verdict == "fail"):
        predicted, measured = (
            quantity(x, case.group.unit) for x in (case.predicted, case.measured)
        )
        yield f"Outside its tolerance: {case.name}, predicted {predicted}, recorded {measured}."
