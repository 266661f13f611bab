"""What the builds of one system share, so that a further phasing makes only the machine."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Part = TypeVar("Part")


class BuildCache:
    """Keep here only what no run changes, and what no seed, offset or order of VMs affects."""

    def __init__(self) -> None:
        self._parts: dict[Hashable, Any] = {}

    def part(self, key: Hashable, make: Callable[[], Part]) -> Part:
        if key not in self._parts:
            self._parts[key] = make()
        part: Part = self._parts[key]
        return part
