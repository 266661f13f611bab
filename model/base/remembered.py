"""What a study has read from files, so that each is read once, and a worker needs none of them."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Content = TypeVar("Content")
Remembered = dict[Hashable, Any]
_remembered: ContextVar[Remembered | None] = ContextVar("remembered", default=None)


def remembered() -> Remembered | None:
    return _remembered.get()


@contextmanager
def reading_once(known: Remembered | None = None) -> Iterator[None]:
    """Outside of this, every use reads its file again, and so sees an edit."""
    outer = remembered() if known is None else known
    token = _remembered.set({} if outer is None else outer)
    try:
        yield
    finally:
        _remembered.reset(token)


def read_once(read: Callable[..., Content], *arguments: Hashable) -> Content:
    if (known := remembered()) is None:
        return read(*arguments)
    key = read.__name__, arguments
    if key not in known:
        known[key] = read(*arguments)
    content: Content = known[key]
    return content
