"""Tells a scheduler's periodic ticks from stalls, among the gaps in a guest's execution."""

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.int64]

_LEAST_REPEATS = 8
_LEAST_COVERAGE = 0.9
_SLACK = 0.02
_MOST_SLACK_NS = 100_000
"""Twice Xen's default timer slop."""
_NEIGHBOURS = 8


def find_ticks(starts: Times, duration_ns: int) -> tuple[NDArray[np.bool_], list[int]]:
    """Which gaps belong to a train that repeats throughout the window, and each train's period."""
    periodic = np.zeros(len(starts), dtype=bool)
    periods = []
    while len(rest := np.flatnonzero(~periodic)) >= _LEAST_REPEATS:
        train = _longest_train(starts[rest], duration_ns)
        if not train:
            break
        periodic[rest[train]] = True
        periods.append(int(np.median(np.diff(starts[rest[train]]))))
    return periodic, periods


def _longest_train(starts: Times, duration_ns: int) -> list[int]:
    """Try the spacings among the first few gaps: a train that lasts must begin with them."""
    head = range(min(_NEIGHBOURS, len(starts)))
    trials = sorted(
        (int(starts[second] - starts[first]), first)
        for first in head
        for second in range(first + 1, min(first + 1 + _NEIGHBOURS, len(starts)))
    )
    for period, first in trials:
        expected = duration_ns / max(period, 1)
        if expected >= _LEAST_REPEATS and len(starts) >= _LEAST_COVERAGE * expected:
            earlier = _follow(-starts[first::-1], 0, period)
            train = [first - step for step in earlier[:0:-1]] + _follow(starts, first, period)
            if len(train) >= max(_LEAST_COVERAGE * expected - 1, _LEAST_REPEATS):
                return train
    return []


def _follow(starts: Times, first: int, period: int) -> list[int]:
    """Each step starts from the last member, since some schedulers re-arm from the present."""
    slack = min(_SLACK * period, _MOST_SLACK_NS)
    train, due, missed = [first], int(starts[first]) + period, 0
    while due - slack <= starts[-1] and missed < _NEIGHBOURS:
        low, high = np.searchsorted(starts, (due - slack, due + slack + 1))
        if low < high:
            train.append(int(low + np.argmin(abs(starts[low:high] - due))))
            due, missed = int(starts[train[-1]]), 0
        else:
            missed += 1
        due += period
    return train
