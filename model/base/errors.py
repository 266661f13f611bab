"""The failures that a user can mend. Each takes one message: where, what, and what to do."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice


class HyperlagError(Exception):
    """Base of every error that hyperlag raises on purpose."""


class InputError(HyperlagError):
    """A file, option or value is wrong. The command line exits with 2."""


class TargetError(HyperlagError):
    """A measurement target or cluster could not be reached, or failed. Exit status 3."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest known one, or else the list."""
    by_folded = {name.casefold(): name for name in known}
    if close := get_close_matches(word.casefold()[:100], by_folded, n=1):
        return f'did you mean "{by_folded[close[0]]}"?'
    if not by_folded:
        return "none is defined, so define it first"
    names = sorted(by_folded.values())
    return f"use one of {', '.join(names[:40])}{', ...' if len(names) > 40 else ''}"


def abridged(names: Collection[str], most: int = 3) -> str:
    """The first few names for a message, and how many more there are."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(islice(names, most)) + more
