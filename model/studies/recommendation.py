"""Which variant to choose, which cannot be told apart, and what limits the comparison."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from hyperlag.model.platform.profile import IDEAL, UNNAMED
from hyperlag.model.scenario.requirements import Assessment
from hyperlag.model.studies.variants import Variant

Variants = Mapping[str, Variant]
FINE, COARSE = 0.01, 0.05
"""The least relative difference that counts: between bounds on one profile, and otherwise."""
CORES = 0.01
"""The least difference in CPU time that counts."""


def listed(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def _quoted(names: Iterable[str]) -> str:
    return listed(f'"{name}"' for name in names)


def _simulated(variant: Variant) -> int:
    return sum(each.evidence == "simulation" for each in variant.check.requirements)


def _resolution(one: Variant, other: Variant) -> float:
    found = (*one.check.requirements, *other.check.requirements)
    exact = all(e.evidence == "bound" and not e.requirement.tolerates_misses for e in found)
    return FINE if exact and one.profile == other.profile else COARSE


def _same_figure(one: Variant, a: Assessment, other: Variant, b: Assessment, close: float) -> bool:
    if (a.verdict, a.requirement) != (b.verdict, b.requirement):
        return False
    if a.requirement.window:
        return a.value == b.value
    p, q = a.miss_probability, b.miss_probability
    if p and q and (p.high < q.low or q.high < p.low):
        return False
    x, y = one.time_of(a), other.time_of(b)
    if x is None or y is None:
        return x == y or bool(p and q)
    return math.isclose(x, y, rel_tol=close)


def _are_alike(one: Variant, other: Variant) -> bool:
    own, theirs, close = one.assessments, other.assessments, _resolution(one, other)
    return (
        (one.check.verdict, _simulated(one)) == (other.check.verdict, _simulated(other))
        and own.keys() == theirs.keys()
        and abs(one.cpu.left_over - other.cpu.left_over) <= CORES
        and all(_same_figure(one, own[key], other, theirs[key], close) for key in own)
    )


def alike_groups(variants: Variants) -> tuple[tuple[str, ...], ...]:
    groups: list[list[str]] = []
    for name in sorted(variants):
        fitting = (g for g in groups if all(_are_alike(variants[name], variants[n]) for n in g))
        if (group := next(fitting, None)) is None:
            groups.append([name])
        else:
            group.append(name)
    return tuple(tuple(group) for group in groups if len(group) > 1)


@dataclass(frozen=True)
class _Merit:
    score: Callable[[Variant], float]
    """Higher is better."""
    is_level: Callable[[Variant, Variant], bool]
    """Whether a variant is as good as the best, as far as can be told."""
    lead: Callable[[Variant, Variant], str]


def _margin(variant: Variant) -> float:
    return variant.least_margin or 0


def _margin_up_to(enough: float) -> _Merit:
    def score(variant: Variant) -> float:
        return min(_margin(variant), enough)

    return _Merit(
        score,
        lambda a, b: math.isclose(1 - score(a), 1 - score(b), rel_tol=_resolution(a, b)),
        lambda a, b: f"a larger least margin, {_margin(a):.1%} against {_margin(b):.1%}",
    )


_EVIDENCE = _Merit(
    lambda variant: -_simulated(variant),
    lambda a, b: _simulated(a) == _simulated(b),
    lambda a, b: (
        f"stronger evidence, with {_simulated(a)} against {_simulated(b)} of the requirements "
        "resting on simulation alone"
    ),
)
_CPU = _Merit(
    lambda variant: variant.cpu.left_over,
    lambda a, b: abs(a.cpu.left_over - b.cpu.left_over) <= CORES,
    lambda a, b: f"more CPU left over, {a.cpu.left_over:.2f} against {b.cpu.left_over:.2f} cores",
)


def _nearest(variants: Variants) -> tuple[str, str]:
    def merit(name: str) -> tuple[bool, int, float]:
        check = variants[name].check
        met = sum(each.verdict == "met" for each in check.requirements)
        return check.verdict != "failed", met, _margin(variants[name])

    name = max(sorted(variants), key=merit)
    check = variants[name].check
    nearest = f'the nearest is "{name}" ({check.verdict}): {check.reason}'
    return name, f"no variant is shown to meet every requirement; {nearest}"


def choose(variants: Variants, enough: float | None) -> tuple[str, str]:
    """The best variant, and why. Of those that are met: by evidence, by margin, and then by CPU.

    Tuning spends all but `enough` of a margin on CPU, so more than that counts only after the CPU.
    """
    met = sorted(name for name, each in variants.items() if each.check.verdict == "met")
    if not met:
        return _nearest(variants)
    if len(met) == 1:
        return met[0], f'"{met[0]}" is the only variant that is shown to meet every requirement'
    merits = [_EVIDENCE, _margin_up_to(enough or 1), _CPU, _margin_up_to(1)]
    left, beaten = met, []
    for merit in merits:
        ranked = sorted(left, key=lambda name: merit.score(variants[name]), reverse=True)
        left = [name for name in ranked if merit.is_level(variants[ranked[0]], variants[name])]
        beaten += [(merit, name) for name in ranked if name not in left][:1]
    best, *level = left
    parts = [f'"{best}" meets every requirement']
    for merit, name in reversed(beaten):
        parts.append(f'beside "{name}" it has {merit.lead(variants[best], variants[name])}')
    richest = max(met, key=lambda name: variants[name].cpu.left_over)
    if not _CPU.is_level(variants[richest], variants[best]):
        parts.append(f'but "{richest}" has {_CPU.lead(variants[richest], variants[best])}')
    if level:
        parts.append(
            f"it cannot be told apart from {_quoted(level)} by evidence, least margin or CPU, so "
            "choose between them on other grounds"
        )
    return best, "; ".join(parts)


def _grouped(variants: Variants, key: Callable[[Variant], object]) -> dict[object, list[str]]:
    groups: dict[object, list[str]] = {}
    for name, variant in variants.items():
        groups.setdefault(key(variant), []).append(name)
    return groups


def _board(variant: Variant) -> str:
    profile = variant.profile
    if profile in (IDEAL, UNNAMED):
        return "no board, with no overheads"
    reference = variant.check.scenario.platform.profile
    return f"the {profile.board}" if profile.board else f"the unnamed board of {reference}"


def cautions(variants: Variants, alike: Sequence[Sequence[str]]) -> Iterator[str]:
    for group in alike:
        yield f"{_quoted(group)} cannot be told apart: their figures differ too little to count"
    if len(boards := _grouped(variants, _board)) > 1:
        places = "; ".join(f"{_quoted(names)} on {board}" for board, names in boards.items())
        unsure = any(v.profile.costs and not v.profile.board for v in variants.values())
        yield (
            f"the variants {'may have been' if unsure else 'were'} measured on different boards "
            f"({places}), so a difference may come from the board or the method of measuring"
        )
    if len(sizes := _grouped(variants, lambda variant: variant.cpu.cores)) > 1:
        counts = "; ".join(f"{_quoted(names)}: {cores}" for cores, names in sizes.items())
        yield f"the variants have different numbers of cores ({counts})"
    asked = _grouped(variants, lambda v: frozenset(e.requirement for e in v.check.requirements))
    if len(asked) > 1:
        yield "the variants do not have the same requirements, so a verdict may be easier to earn"
