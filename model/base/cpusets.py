"""Lists of cores as Xen and libvirt write them: "0-3,^2", "all,^0"."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError

_ITEM = re.compile(r"(\^?)(?:(all|any|anycpu)|([0-9]{1,9})(?:-([0-9]{1,9}))?)")


@dataclass(frozen=True)
class CpuSet:
    members: frozenset[int]
    """For "all", every number up to the limit, as the host's size is known only later."""
    highest_named: int
    """-1 if the text names no number."""

    def within(self, cores: Iterable[int]) -> list[int]:
        return sorted(self.members.intersection(cores))


def parse_cpu_set(text: str, where: str) -> CpuSet:
    """Items apply from left to right, so "^" takes away only what came before it."""
    mask, highest = 0, -1
    items = "".join(text.casefold().split()).strip(",").split(",")
    if len(items) > 2 * limits.CORES:
        raise InputError(f"{where}: more than {2 * limits.CORES} items; use ranges like 0-3")
    for item in items:
        if "node" in item:
            raise InputError(
                f'{where}: "{item[:40]}" names a NUMA node, and the file does not say which cores '
                "it has; write the cores instead, like 0-3"
            )
        if (match := _ITEM.fullmatch(item)) is None:
            raise InputError(f'{where}: "{text[:60]}" is not a list of CPUs; write it like 0-3,^2')
        removes, everything, first, last = match.groups()
        low, high = (0, limits.CORES - 1) if everything else (int(first), int(last or first))
        if not low <= high < limits.CORES:
            raise InputError(f'{where}: "{item}" must rise, and end below {limits.CORES}; mend it')
        highest = highest if everything else max(highest, high)
        span = (2 << high) - (1 << low)
        mask = mask & ~span if removes else mask | span
    if not mask:
        raise InputError(f'{where}: "{text[:60]}" leaves no CPU; name at least one')
    return CpuSet(_members(mask), highest)


@lru_cache(maxsize=64)
def _members(mask: int) -> frozenset[int]:
    return frozenset(core for core in range(mask.bit_length()) if mask >> core & 1)


def write_cpu_set(cores: Iterable[int]) -> str:
    runs = groupby(enumerate(sorted(cores)), key=lambda pair: pair[1] - pair[0])
    spans = [[core for _, core in run] for _, run in runs]
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
