"""Integer functions that stay in registers when compiled, where the built-in ones allocate."""

from typing import Final

from mypy_extensions import i64

_BYTE_LENGTHS: Final = bytes([byte.bit_length() for byte in range(256)])


def larger(one: i64, other: i64) -> i64:
    return one if one > other else other


def smaller(one: i64, other: i64) -> i64:
    return one if one < other else other


def bit_length(value: i64) -> i64:
    length: i64 = 0
    while value >> 8:
        value >>= 8
        length += 8
    low: i64 = _BYTE_LENGTHS[value]
    return length + low
