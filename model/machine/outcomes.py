"""What is counted about the jobs of a task, a chain and an interrupt line."""

from __future__ import annotations

from collections import deque
from typing import Final, final

from mypy_extensions import i64

from hyperlag.model.machine.ledger import Waits
from hyperlag.model.machine.recorder import Recorder
from hyperlag.model.machine.timers import NEVER

BATCHES: Final = 32
JOINED: Final = 1 << 60  # a chain's start from here on is no time, but the key of one


@final
class Worst:
    """The job with the longest response so far."""

    def __init__(self) -> None:
        self.response: i64 = -1
        self.due: i64 = 0
        self.completed: bool = False
        self.own_work: i64 = 0
        self.jitter: i64 = 0
        self.earlier_jobs: i64 = 0
        self.back_end: i64 = 0
        self.waits: Waits = Waits()


@final
class Focus:
    """Keeps the responses of only those jobs or interrupts that arrive from `start` until `end`."""

    def __init__(self, start: i64, end: i64) -> None:
        self.start: i64 = start
        self.end: i64 = end
        self.responses: list[int] = []

    def add(self, arrival: i64, response: i64) -> None:
        if self.start <= arrival < self.end:
            self.responses.append(response)


@final
class TaskOutcomes:
    def __init__(self, duration: i64) -> None:
        self.horizon: i64 = duration
        self.released: i64 = 0
        self.late: i64 = 0
        self.aborted: i64 = 0
        self.skipped: i64 = 0
        self.overdue: i64 = 0
        self.responses: Recorder = Recorder()
        self.start_to_finish: Recorder = Recorder()
        self.worst: Worst = Worst()
        self.miss_run: i64 = 0
        self.longest_miss_run: i64 = 0
        self.window: i64 = 0  # how many successive jobs to count misses among, if any
        self.window_misses: deque[int] | None = None  # the numbers of the latest jobs that missed
        self.worst_window: i64 = 0
        # Misses by equal stretches of the run, whose spread shows how much they cluster.
        self.batch_length: i64 = duration // BATCHES + 1
        self.batch_misses: list[int] = [0] * BATCHES
        self.samples: list[int] | None = None  # due time and response, in turn
        self.focus: Focus | None = None
        self.intervals: Recorder | None = None
        self.last_completion: i64 = -1

    def count_miss(self, due: i64) -> None:
        self.batch_misses[due // self.batch_length] += 1

    def extend_miss_run(self, misses: i64) -> None:
        self.miss_run += misses
        if self.miss_run > self.longest_miss_run:
            self.longest_miss_run = self.miss_run

    def count_in_window(self, first: i64, last: i64) -> None:
        """The jobs with these numbers missed, and those between them."""
        misses = self.window_misses
        if misses is None:
            misses = self.window_misses = deque()
        for number in range(first, last + 1):
            misses.append(number)
            while misses[0] <= number - self.window:
                misses.popleft()
            if len(misses) > self.worst_window:
                self.worst_window = len(misses)

    def count_completion(self, due: i64, jitter: i64, now: i64) -> None:
        self.responses.add(now - due)
        if self.samples is not None or self.focus is not None or self.intervals is not None:
            self._keep_details(due, jitter, now)

    def _keep_details(self, due: i64, jitter: i64, now: i64) -> None:
        if self.samples is not None:
            self.samples.append(due)
            self.samples.append(now - due)
        if self.focus is not None:
            self.focus.add(due + jitter, now - due)
        if self.intervals is not None:
            if self.last_completion >= 0:
                self.intervals.add(now - self.last_completion)
            self.last_completion = now


@final
class ChainOutcomes:
    def __init__(self, deadline: i64 = NEVER) -> None:
        self.deadline: i64 = deadline
        self.missed: i64 = 0
        self.latencies: Recorder = Recorder()
        # Chains that meet at a join began at different times, so each keeps its own by a key.
        self.joined: dict[int, int] = {}

    def take(self, carried: i64) -> i64:
        """When the chain began, from what a job carries; -1 if the job is no part of it."""
        if carried < JOINED:
            return carried
        return self.joined.pop(carried, -1)

    def pass_join(self, carried: i64, key: i64) -> None:
        start = self.take(carried)
        if start >= 0:
            self.joined[key] = start

    def complete(self, carried: i64, now: i64) -> None:
        start = self.take(carried)
        if start >= 0:
            self.latencies.add(now - start)
            if now - start > self.deadline:
                self.missed += 1

    def lose(self, carried: i64) -> None:
        if self.take(carried) >= 0:
            self.missed += 1

    def close(self, carried: i64, now: i64) -> None:
        start = self.take(carried)
        if start >= 0 and start + self.deadline <= now:
            self.missed += 1


@final
class LineOutcomes:
    def __init__(self, duration: i64, deadline: i64) -> None:
        self.deadline: i64 = deadline
        self.late: i64 = 0
        self.overdue: i64 = 0
        self.worst_latency: i64 = -1  # kept, like the next, only where there is a deadline
        self.worst_raised_at: i64 = 0
        self.batch_length: i64 = duration // BATCHES + 1
        self.batch_misses: list[int] = [0] * BATCHES
        self.latencies: Recorder = Recorder()
        self.vm_exit: Recorder = Recorder()
        self.after_exit: Recorder = Recorder()
        self.host_isr: Recorder = Recorder()
        self.host_scheduling: Recorder = Recorder()
        self.before_entry: Recorder = Recorder()
        self.vm_entry: Recorder = Recorder()
        self.delays: Recorder = Recorder()
        self.back_end: Recorder = Recorder()
        self.interference: Recorder = Recorder()
        self.waits: Recorder = Recorder()
        self.samples: list[int] | None = None
        self.focus: Focus | None = None

    def hold_to_deadline(self, raised_at: i64, now: i64, delivered: bool) -> None:
        latency = now - raised_at
        if latency > self.worst_latency:
            self.worst_latency = latency
            self.worst_raised_at = raised_at
        if latency > self.deadline:
            self.batch_misses[raised_at // self.batch_length] += 1
            if delivered:
                self.late += 1
            else:
                self.overdue += 1
