"""Summaries of schedules that the real Xen made under emulation."""

import json
from typing import Any, Literal

from hyperlag.model.base.description import Description, check_version
from hyperlag.model.base.files import bundled, read_text
from hyperlag.model.platform.profile import Origin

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
