"""Where pieces of work run: in this process, on the cores, or on a Dask cluster.

A piece is a top-level function and one value, and both must pickle. It carries all that it needs,
its seed too, so its result does not depend on who runs it, or how often.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, wait
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, Self, TypeVar

from hyperlag import __version__
from hyperlag.model.base.errors import HyperlagError, InputError, TargetError
from hyperlag.model.base.remembered import reading_once, remembered

Item = TypeVar("Item")
Done = TypeVar("Done")

SECONDS_WORTH_SENDING = 0.5
"""Less work than this ends before other processes would have paid for their start."""
CONNECT_SECONDS = 10
NO_WORKER_SECONDS = 60
_QUEUED_PER_WORKER = 4


class Workers:
    """This process alone. Use the others in a `with` statement, which ends their processes."""

    def map(self, function: Callable[[Item], Done], items: Iterable[Item]) -> Iterator[Done]:
        """The results in order. An item is taken only once a worker is free to start on it.

        Other workers may run ahead of the reader; what the reader never asks for is given up."""
        return map(function, items)

    def unordered(
        self,
        function: Callable[[Item], Done],
        items: Iterable[tuple[int, Item]],
        lost: Callable[[str], Done] | None = None,
    ) -> Iterator[tuple[int, Done]]:
        """Numbered results as they end. `lost` gives one for an item that kills its workers."""
        return ((number, function(item)) for number, item in items)

    @property
    def count(self) -> int:
        """How many pieces can run at once."""
        return 1

    def close(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type["Workers"], tuple[()]]:
        """Work that has been sent to a worker starts no workers of its own."""
        return Workers, ()


HERE = Workers()


class _KilledError(TargetError):
    """The piece was under way each time that a worker died."""


def _run_piece(version: str, piece: bytes) -> bytes:
    if version != __version__:
        raise TargetError(f"a worker has hyperlag {__version__}; install {version} there")
    function, item, files = pickle.loads(piece)
    with reading_once(files):
        return pickle.dumps(function(item))


class _OtherProcesses(Workers, ABC):
    @abstractmethod
    def _submit(self, pieces: list[bytes]) -> list[Any]:
        """Return a future of `_run_piece` for each."""

    @abstractmethod
    def _finished(self, futures: Collection[Any]) -> Iterable[Any]:
        """Wait for one to end; it may also return none."""

    @abstractmethod
    def _result(self, future: Any) -> bytes:
        """Raises `_KilledError`, or `TimeoutError` if the result is being computed again."""

    def map(self, function: Callable[[Item], Done], items: Iterable[Item]) -> Iterator[Done]:
        rest = iter(items)
        first = list(islice(rest, 2)) if self.count > 1 else []
        if len(first) == 1:  # nothing would run beside it
            yield function(first[0])
            return
        early: dict[int, Done] = {}
        turn = 0
        for number, done in self._run(function, enumerate(chain(first, rest)), 1, None):
            early[number] = done
            while turn in early:
                yield early.pop(turn)
                turn += 1

    def unordered(
        self,
        function: Callable[[Item], Done],
        items: Iterable[tuple[int, Item]],
        lost: Callable[[str], Done] | None = None,
    ) -> Iterator[tuple[int, Done]]:
        return self._run(function, iter(items), _QUEUED_PER_WORKER, lost)

    def _run(
        self,
        function: Callable[[Item], Done],
        items: Iterator[tuple[int, Item]],
        per_worker: int,
        lost: Callable[[str], Done] | None,
    ) -> Iterator[tuple[int, Done]]:
        running: dict[Any, tuple[int, Item]] = {}
        again: list[tuple[int, Item]] = []
        retried: set[int] = set()
        try:
            while True:
                room = per_worker * self.count - len(running) - len(again)
                if work := [*again, *islice(items, max(room, 0))]:
                    # Pickled here: a pool's thread would race with this one for the objects, and
                    # Dask takes dataclasses apart in search of its own tasks.
                    pieces = [pickle.dumps((function, item, remembered())) for _, item in work]
                    running |= zip(self._submit(pieces), work, strict=True)
                if not running:
                    return
                again = []
                for future in self._finished(running):
                    number = running[future][0]
                    try:
                        done = pickle.loads(self._result(future))
                    except TimeoutError:
                        continue
                    except _KilledError as error:
                        if number not in retried:
                            retried.add(number)
                            again.append(running.pop(future))
                            continue
                        if lost is None:
                            raise
                        done = lost(str(error))
                    del running[future]
                    yield number, done
        finally:
            self._give_up(running)

    def _give_up(self, futures: Iterable[Any]) -> None:
        for future in futures:
            future.cancel()


def on_cores(count: int | None = None) -> Workers:
    """`count` processes; by default one for each core. They start when work first needs them."""
    if count is None:
        count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    if count is None or count == 1 or multiprocessing.current_process().daemon:
        return HERE  # the worker of a pool may have no children
    return _CorePool(count)


class _CorePool(_OtherProcesses):
    """The standard pools fail every pending call when a worker dies, and cannot end one early."""

    def __init__(self, count: int) -> None:
        self._count, self._size = count, 0
        self._pool: Any = None
        self._pending: list[Any] = []

    @property
    def count(self) -> int:
        return self._count

    def _submit(self, pieces: list[bytes]) -> list[Any]:
        from pebble import ProcessPool

        self._pending = [future for future in self._pending if not future.done()]
        size = min(self._count, len(pieces))
        if size > self._size and not self._pending:
            self.close()
            # A fork needs no second import of the package, and no guard in a user's script.
            # Workers never print, so they take no lock of the thread that draws the progress bar.
            context: Any = multiprocessing.get_context(
                "fork" if sys.platform == "linux" else "spawn"
            )
            warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
            self._pool = ProcessPool(size, initializer=_follow_parent, context=context)
            self._size = size
        try:
            futures = [self._pool.schedule(_run_piece, [__version__, each]) for each in pieces]
        except RuntimeError:
            raise TargetError(_ALL_KILLED) from None
        self._pending += futures
        return futures

    def _finished(self, futures: Collection[Any]) -> Iterable[Any]:
        return wait(futures, return_when=FIRST_COMPLETED).done

    def _result(self, future: Any) -> bytes:
        from pebble import ProcessExpired

        try:
            return bytes(future.result())
        except ProcessExpired:
            raise _KilledError("a worker process was killed twice; check the memory") from None
        except BrokenExecutor:
            raise TargetError(_ALL_KILLED) from None

    def close(self) -> None:
        if self._pool is not None:
            self._pool.stop()
            self._pool.join()
        self._pool, self._size, self._pending = None, 0, []


_ALL_KILLED = "the worker processes were killed; check the free memory"


def _follow_parent() -> None:
    """A worker ends at once when told to, even inside compiled code, and with a killed parent."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def on_cluster(address: str) -> Workers:
    """The workers of the Dask scheduler at `address`, which runs a lost worker's pieces again."""
    return _Cluster(address)


class _Cluster(_OtherProcesses):
    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError('--cluster needs Dask; run pip install "dask[distributed]"') from None
        self._dask: Any = distributed  # it has few annotations
        self._address, self._staffed = address, time.monotonic()
        try:
            with self._reaching():
                self._client = self._dask.Client(address, timeout=CONNECT_SECONDS)
        except (ValueError, TypeError) as error:
            remedy = "write it like tcp://HOST:8786"
            raise InputError(f'--cluster "{address}": {error}; {remedy}') from None

    def _unreachable(self, reason: object) -> TargetError:
        remedy = "check that `dask scheduler` and its workers are running"
        return TargetError(f"--cluster {self._address}: {reason}; {remedy}")

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._unreachable(error) from None
        except CancelledError:
            raise self._unreachable("the connection was lost") from None

    @property
    def count(self) -> int:
        if self._client.status != "running":
            raise self._unreachable("the connection was lost")
        with self._reaching():
            threads: int = sum(self._client.nthreads().values())
        if threads:
            self._staffed = time.monotonic()
        elif time.monotonic() - self._staffed > NO_WORKER_SECONDS:
            raise self._unreachable(f"no worker for {NO_WORKER_SECONDS} s")
        return max(threads, 1)

    def _submit(self, pieces: list[bytes]) -> list[Any]:
        with self._reaching():
            return [self._client.submit(_run_piece, __version__, p, pure=False) for p in pieces]

    def _finished(self, futures: Collection[Any]) -> Iterable[Any]:
        with self._reaching():
            try:
                return list(self._dask.wait(list(futures), 1, "FIRST_COMPLETED").done)
            except TimeoutError:
                return []

    def _result(self, future: Any) -> bytes:
        try:
            return bytes(future.result(timeout=5))
        except self._dask.KilledWorker:
            raise _KilledError("every worker that ran it died; check their free memory") from None
        except (TimeoutError, HyperlagError):
            raise
        except (OSError, CancelledError):
            raise self._unreachable("the connection was lost") from None
        except (ImportError, pickle.UnpicklingError) as error:
            raise self._unreachable(f"a worker failed with {error!r}; install it there") from None

    def _give_up(self, futures: Iterable[Any]) -> None:
        for future in futures:
            future.release()

    def close(self) -> None:
        self._client.close()
