"""Integer functions that stay in registers when compiled, where the built-in ones allocate."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

_HALF_WORD: Final = 31
_LARGEST: Final = 1 << 61


def larger(one: i64, other: i64) -> i64:
    return one if one > other else other


def smaller(one: i64, other: i64) -> i64:
    return one if one < other else other


# These two take a positive value. Compiled, each is one instruction; see .packaging/hints.h.


def highest_bit(value: i64) -> i64:
    return i64(int(value).bit_length()) - 1


def lowest_bit(value: i64) -> i64:
    return highest_bit(value & -value)


def add_to(totals: vec[i64], index: i64, amount: i64) -> None:
    totals[index] += amount


def copy(target: vec[i64], source: vec[i64]) -> None:
    for index in range(len(target)):
        target[index] = source[index]


def scaled(value: i64, part: i64, whole: i64) -> i64:
    """`value * part // whole`, even if the product passes 64 bits, up to any horizon."""
    if (value | part) >> _HALF_WORD:
        return i64(min(int(value) * int(part) // int(whole), _LARGEST))
    return value * part // whole
