"""Running trials on a Dask distributed cluster, whose workers have hyperlag installed."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from itertools import islice
from typing import Any

from hyperlag.model.base.errors import InputError, TargetError
from hyperlag.model.studies.trials import Outcome, Runner, Trial, run_trial

CONNECT_SECONDS = 10
NO_WORKER_SECONDS = 60
_QUEUED_PER_THREAD = 4


def on_cluster(address: str) -> Runner:
    """A runner that uses the scheduler at `address`. Dask runs a lost worker's trials again."""
    try:
        import distributed
    except ImportError:
        raise InputError('--cluster needs Dask; run pip install "dask[distributed]"') from None
    dask: Any = distributed  # it has few annotations

    def run(trials: Iterable[tuple[int, Trial]]) -> Iterator[tuple[int, Outcome]]:
        try:
            with _connect(dask, address) as client:
                yield from _run(dask, client, iter(trials))
        except (OSError, CancelledError) as error:
            reason = error if isinstance(error, OSError) else "the connection was lost"
            raise TargetError(
                f"--cluster {address}: {reason}; "
                "check that `dask scheduler` and its workers are running"
            ) from None

    return run


def _connect(dask: Any, address: str) -> Any:
    try:
        return dask.Client(address, timeout=CONNECT_SECONDS)
    except (ValueError, TypeError) as error:
        raise InputError(f'--cluster "{address}": {error}; write it like tcp://HOST:8786') from None


def _run(
    dask: Any, client: Any, trials: Iterator[tuple[int, Trial]]
) -> Iterator[tuple[int, Outcome]]:
    running: dict[Any, int] = {}
    staffed = time.monotonic()
    while True:
        if client.status != "running":
            raise ConnectionError("the connection was lost")
        if threads := sum(client.nthreads().values()):
            staffed = time.monotonic()
        elif time.monotonic() - staffed > NO_WORKER_SECONDS:
            raise ConnectionError(f"no worker for {NO_WORKER_SECONDS} s")
        room = _QUEUED_PER_THREAD * max(threads, 1) - len(running)
        for number, trial in islice(trials, max(room, 0)):
            running[client.submit(_run_sealed, _Sealed(trial), pure=False)] = number
        if not running:
            return
        try:
            done = dask.wait(list(running), timeout=1, return_when="FIRST_COMPLETED").done
        except TimeoutError:
            continue
        for future in done:
            if (outcome := _outcome(dask, future)) is not None:
                yield running.pop(future), outcome


class _Sealed:
    """Dask takes dataclasses apart in search of its own tasks; it leaves this alone."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial


def _run_sealed(sealed: _Sealed) -> Outcome:
    return run_trial(sealed.trial)


def _outcome(dask: Any, future: Any) -> Outcome | None:
    """None if the result died with its worker and is being computed again."""
    try:
        return dict(future.result(timeout=5))
    except TimeoutError:
        return None
    except dask.KilledWorker:
        return {"error": "every worker that ran it died; check their free memory"}
    except (OSError, CancelledError):
        raise
    except Exception as error:
        raise ConnectionError(f"a worker failed with {error!r}; install hyperlag there") from None
