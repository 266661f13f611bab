"""Splits overlapping measured sums into blocks of costs, so that nothing is counted twice.

A block holds the costs that every measurement sees either all of or none of. Within an interrupt
all blocks take the same quantile, so the split is made quantile by quantile.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from hyperlag.calibration.fitting.cases import CalibrationPoint
from hyperlag.calibration.fitting.curve import Curve, common_grid
from hyperlag.calibration.fitting.paths import WEIGHTS, weight
from hyperlag.model.base.distributions import Floats

Block = tuple[str, ...]


class Directness(IntEnum):
    """Where sums disagree on a cost, the more direct one is believed."""

    MEASURED = 0
    RESCALED = 1
    LESS_A_SWITCH = 2
    BY_ANALOGY = 3
    BY_CONVENTION = 4


@dataclass(frozen=True, eq=False)
class Sum:
    """Some costs' sum, under each set of conditions."""

    name: str
    costs: Block
    points: Sequence[CalibrationPoint]
    binding: bool
    """An end-to-end latency, which the blocks must add up to. Other sums are only aimed at."""
    evidence: Directness = Directness.MEASURED
    running: bool = False


def blocks_of(sums: Sequence[Sum]) -> list[Block]:
    blocks: dict[tuple[bool, ...], Block] = {}
    for name in WEIGHTS:
        if any(seen_by := tuple(name in one.costs for one in sums)):
            blocks[seen_by] = (*blocks.get(seen_by, ()), name)
    return list(blocks.values())


def split(curves: Mapping[Sum, Curve], blocks: Sequence[Block]) -> dict[Block, Curve]:
    """For one set of conditions."""
    grid = common_grid(list(curves.values()))
    totals = {one: curve.tidy.quantile(grid) for one, curve in curves.items()}
    widest = widest_binding(list(totals))
    inner = [one for one in totals if one.binding and one not in widest]
    aimed = totals | {
        one: _raised_to_fit(totals[one], totals[outer])
        for one in inner
        for outer in widest
        if set(one.costs) < set(outer.costs)
    }
    aims = _aims(aimed, blocks)
    remainders = _remainder_blocks(list(totals), blocks)
    rest = [block for block in blocks if block not in remainders.values()]
    within = {one: [block for block in rest if block[0] in one.costs] for one in remainders}
    values = _follow({block: aims[block] for block in rest}, within, totals)
    for one, remainder in remainders.items():
        values[remainder] = totals[one] - sum(values[block] for block in within[one])
    result = {block: Curve.through(grid, values[block]) for block in blocks}
    for one in inner:
        # Even where the measurements contradict each other, bounds must see its maximum.
        first, *others = (block for block in blocks if block[0] in one.costs)
        top = totals[one][-1] - sum(result[block].maximum for block in others)
        result[first] = result[first].reaching(top)
    return result


def _raised_to_fit(inner: Floats, outer: Floats) -> Floats:
    """What the outer sum adds to the inner cannot fall, so the inner errs on the long side."""
    added = np.minimum.accumulate((outer - inner)[::-1])[::-1]
    return np.asarray(outer - np.maximum(added, 0))


def _precedence(one: Sum) -> tuple[bool, int, int, bool]:
    # Running before halted: it is the shorter path, so it limits what the two have in common.
    return one.binding, 0 if one.binding else one.evidence, len(one.costs), not one.running


def _aims(totals: Mapping[Sum, Floats], blocks: Sequence[Block]) -> dict[Block, Floats]:
    """The narrowest sum speaks first; each wider one shares out what is left of it."""
    aims: dict[Block, Floats] = {}
    for one in sorted(totals, key=_precedence):
        inside = [block for block in blocks if block[0] in one.costs]
        free = [block for block in inside if block not in aims]
        left = totals[one] - sum(aims[block] for block in inside if block in aims)
        left = np.maximum.accumulate(np.maximum(left, 0))
        aims |= {block: left * weight(block) / sum(map(weight, free)) for block in free}
    return aims


def widest_binding(sums: Sequence[Sum]) -> list[Sum]:
    """The binding sums that lie inside no other. Those that do are only aimed at."""
    binding = sorted((one for one in sums if one.binding), key=lambda one: -len(one.costs))
    return [
        one
        for n, one in enumerate(binding)
        if not any(set(one.costs) <= set(other.costs) for other in binding[:n])
    ]


def _remainder_blocks(sums: Sequence[Sum], blocks: Sequence[Block]) -> dict[Sum, Block]:
    """For each, the least known of the blocks that are in no other."""
    remainders, widest = {}, widest_binding(sums)
    for one in widest:
        others = {name for other in widest if other is not one for name in other.costs}
        if own := [b for b in blocks if b[0] in one.costs and b[0] not in others]:
            seen = {block: sum(block[0] in other.costs for other in sums) for block in own}
            remainders[one] = min(own, key=lambda block: (seen[block], -weight(block)))
    return remainders


def _follow(
    aims: Mapping[Block, Floats], within: Mapping[Sum, list[Block]], totals: Mapping[Sum, Floats]
) -> dict[Block, Floats]:
    """Each block rises towards its aim, but together never faster than a sum that holds them.

    So what is left of each sum never falls, and is a quantile function itself.
    """
    if not aims:
        return {}
    wanted = np.array(list(aims.values())).T
    limits = [
        (np.array([block in inside for block in aims]), np.diff(totals[one], prepend=0))
        for one, inside in within.items()
    ]
    values, reached = np.zeros_like(wanted), np.zeros(len(aims))
    for knot, aim in enumerate(wanted):
        rise = np.maximum(aim - reached, 0)
        for inside, steps in limits:
            if (asked := rise[inside].sum()) > steps[knot] and asked > 0:
                rise[inside] *= steps[knot] / asked
        values[knot] = reached = reached + rise
    return dict(zip(aims, values.T, strict=True))
