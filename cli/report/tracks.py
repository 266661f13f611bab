"""A trace sorted into rows: cores, vCPUs, tasks and interrupts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hyperlag.model.simulation.results import Span

_ORDER = ("Cores", "vCPUs", "Tasks", "Interrupts")


@dataclass(frozen=True)
class Track:
    kind: str
    name: str
    spans: list[Span]
    """By their start."""


def tracks(spans: Sequence[Span]) -> list[Track]:
    tasks = {span.subject for span in spans if span.cause == "work"}
    rows: dict[tuple[str, str], list[Span]] = defaultdict(list)
    for span in sorted(spans, key=lambda span: span.start_ns):
        if span.end_ns <= span.start_ns or (span.cause == "idle" and span.vcpu is None):
            continue
        rows["Cores", f"core {span.core}"].append(span)
        if span.vcpu is not None:
            rows["vCPUs", span.vcpu].append(span)
        # A guest's return after someone else's interrupt has only the core for its subject.
        if span.subject not in (None, f"core {span.core}"):
            of_task = span.cause in ("work", "interference") and span.subject in tasks
            rows["Tasks" if of_task else "Interrupts", str(span.subject)].append(span)

    def order(row: tuple[str, str]) -> tuple[int, int, str]:
        return _ORDER.index(row[0]), rows[row][0].core if row[0] == "Cores" else 0, row[1]

    return [Track(kind, name, rows[kind, name]) for kind, name in sorted(rows, key=order)]
