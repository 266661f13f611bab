"""The one answer to "does it meet its deadlines?", which every command and page reports."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Verdict = Literal["met", "inconclusive", "failed"]
_SEVERITY: tuple[Verdict, ...] = ("met", "inconclusive", "failed")


@dataclass(frozen=True)
class Conclusion:
    """A verdict, and a sentence that says what it rests on or what would settle it."""

    verdict: Verdict
    reason: str


def worst(conclusions: Iterable[Conclusion]) -> Conclusion:
    """The first of the most severe. A system is `met` only if each of its parts is."""
    nothing = Conclusion("inconclusive", "nothing has a deadline; give a task one")
    return max(conclusions, key=lambda each: _SEVERITY.index(each.verdict), default=nothing)
