"""A machine's state at one instant, to go back to as often as need be."""

from __future__ import annotations

from collections import deque
from types import FunctionType, ModuleType
from typing import Any, Final, final

from librt.vecs import vec
from mypy_extensions import i64

from hyperlag.model.machine.arithmetic import copy
from hyperlag.model.machine.draws import Draws

_VECTOR: Final[Any] = vec
_STATELESS: Final = frozenset({int, bool, float, str, type(None), type, FunctionType, ModuleType})


@final
class Snapshot:
    """Holds all that can be reached from `root`, so a new part or policy needs no code here.

    Objects of the `skipped` types are left as they are. So is whatever refills a `Draws`: past the
    values that it held, a restored machine meets new random numbers.
    """

    def __init__(self, root: object, skipped: frozenset[type] = frozenset()) -> None:
        self.objects: list[tuple[Any, Any]] = []  # the function that loads a state, and the state
        self.lists: list[tuple[list[Any], list[Any]]] = []
        self.containers: list[tuple[Any, Any, Any]] = []  # each with its filler and its content
        self.vectors: list[tuple[vec[i64], vec[i64]]] = []
        self.draws: list[Draws] = []
        ignored = _STATELESS | skipped
        seen: set[int] = set()
        waiting: list[Any] = [root]
        while waiting:
            item = waiting.pop()
            if id(item) not in seen:
                seen.add(id(item))
                waiting += [part for part in self._keep(item) if type(part) not in ignored]

    def _keep(self, item: Any) -> list[Any]:
        """Return the item's parts."""
        if isinstance(item, list):
            self.lists.append((item, item.copy()))
            return item
        if isinstance(item, dict):
            self.containers.append((item, item.update, item.copy()))
            return list(item.values())
        if isinstance(item, set):
            self.containers.append((item, item.update, item.copy()))
            return list(item)
        if isinstance(item, deque):
            self.containers.append((item, item.extend, item.copy()))
            return list(item)
        if isinstance(item, _VECTOR):
            self.vectors.append((item, item[:]))
            return []
        if isinstance(item, tuple):
            return list(item)
        parts: list[Any] = []
        if hasattr(item, "__setstate__"):  # as compiled classes have
            state = item.__getstate__()
            self.objects.append((item.__setstate__, state))
            parts += state.values() if isinstance(state, dict) else []
        if hasattr(item, "__dict__"):
            self.objects.append((item.__dict__.update, item.__dict__.copy()))
            parts += item.__dict__.values()
        if isinstance(item, Draws):
            self.draws.append(item)
            return []
        return parts

    def restore(self) -> None:
        for load, state in self.objects:
            load(state)
        for items, saved in self.lists:
            items[:] = saved
        for vector, values in self.vectors:
            copy(vector, values)
        for container, fill, content in self.containers:
            container.clear()
            fill(content)
