"""The machine's only view of chance: numbers drawn elsewhere, read one by one."""

from __future__ import annotations

from collections.abc import Callable
from typing import final

from librt.vecs import vec
from mypy_extensions import i64


@final
class Draws:
    """Reads `values`, then asks `refill` for more; without one, the values repeat."""

    def __init__(self, values: list[int], refill: Callable[[], vec[i64]] | None = None) -> None:
        self.values: vec[i64] = vec[i64](values)
        self.refill: Callable[[], vec[i64]] | None = refill
        self.size: i64 = len(values)
        self.position: i64 = 0
        self.fixed: i64 = values[0] if refill is None and len(values) == 1 else -1
        self.used: bool = False
        self.loaded: bool = False  # `values` are still those that `load` gave

    def load(self, values: vec[i64], start: i64, end: i64) -> None:
        """Read this part of `values` next, and only then ask for more."""
        self.values = values
        self.position = start
        self.size = end
        self.loaded = True

    def next(self) -> i64:
        self.used = True
        if self.fixed >= 0:
            return self.fixed
        if self.position == self.size:
            self._start_again()
        position = self.position
        self.position = position + 1
        return self.values[position]

    def _start_again(self) -> None:
        self.position = 0
        refill = self.refill
        if refill is not None:
            self.values = refill()
            self.size = len(self.values)
            self.loaded = False
