"""Running trials on this machine's cores.

The standard pools do not serve: when a worker dies, one hangs and the other fails every pending
call, and neither ends a running call on Ctrl-C.
"""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from multiprocessing.connection import Connection, wait
from typing import cast

from hyperlag.model.studies.trials import Outcome, Runner, Trial, run_here, run_trial


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports it, and ends us
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, OSError):
        while True:
            connection.send(run_trial(connection.recv()))


class _Worker:
    def __init__(self) -> None:
        # A fork needs no second import of the package, and no guard in a user's script.
        context = (
            multiprocessing.get_context("fork")
            if sys.platform == "linux"
            else multiprocessing.get_context("spawn")
        )
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs,), daemon=True)
        with warnings.catch_warnings():
            # The other thread draws the progress bar; workers never print, so take no lock of its.
            warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
            self.process.start()
        theirs.close()

    def give(self, trial: Trial) -> None:
        with suppress(OSError):  # a dead worker shows when its answer is read
            self.connection.send(trial)

    def answer(self) -> Outcome | None:
        """None if it died."""
        try:
            return cast(Outcome, self.connection.recv())
        except (EOFError, OSError):
            return None

    def end(self) -> None:
        self.process.kill()
        self.process.join()
        self.connection.close()


def _run(trials: Iterator[tuple[int, Trial]], count: int) -> Iterator[tuple[int, Outcome]]:
    workers: list[_Worker] = []
    busy: dict[_Worker, tuple[int, Trial]] = {}
    retried: set[int] = set()

    def start(work: tuple[int, Trial] | None, worker: _Worker | None = None) -> None:
        if work is not None:
            if worker is None:
                workers.append(worker := _Worker())
            busy[worker] = work
            worker.give(work[1])

    try:
        for _ in range(count):
            start(next(trials, None))
        while busy:
            upcoming = next(trials, None)  # prepared while the workers compute
            ready = wait([worker.connection for worker in busy])
            worker = next(worker for worker in busy if worker.connection in ready)
            number, trial = busy.pop(worker)
            outcome = worker.answer()
            if outcome is not None:
                start(upcoming, worker)
                yield number, outcome
                continue
            worker.end()
            workers.remove(worker)
            if number in retried:
                yield number, {"error": "its process was killed twice; check the free memory"}
                start(upcoming)
            else:
                retried.add(number)
                start((number, trial))
                trials = chain([upcoming] if upcoming else [], trials)
    finally:
        for worker in workers:
            worker.end()


def on_cores(count: int | None = None) -> Runner:
    """A runner with `count` processes; by default one for each core."""
    processes = count or available_cores()

    def run(trials: Iterable[tuple[int, Trial]]) -> Iterator[tuple[int, Outcome]]:
        return _run(iter(trials), processes)

    return run if processes > 1 else run_here
