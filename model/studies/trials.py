"""Simulations and analyses that are complete in themselves, run on cores or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Literal, cast

from hyperlag import __version__
from hyperlag.model.analysis import Analysis, analyze
from hyperlag.model.base.errors import HyperlagError, InputError, TargetError
from hyperlag.model.base.verdicts import Conclusion
from hyperlag.model.platform.profile import Profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.simulation.results import Result
from hyperlag.model.simulation.run import simulate
from hyperlag.model.studies.metrics import Figure, bound_figures, simulated_figures

Method = Literal["simulation", "analysis"]
_SECTIONS = (
    "requirements",
    "tasks",
    "vms",
    "interrupts",
    "cameras",
    "chains",
    "power",
    "phasing",
    "warnings",
)
_NO_VERDICT = Conclusion("inconclusive", "the run gave no verdict")
CONNECT_SECONDS = 10
NO_WORKER_SECONDS = 60
_QUEUED_PER_WORKER = 4


@dataclass(frozen=True)
class Trial:
    """It holds its profile and samples, so the worker needs none of the user's files."""

    scenario: Scenario
    profile: Profile
    method: Method = "simulation"
    version: str = __version__

    def replication(self, number: int) -> "Trial":
        """Replication 0 has the scenario's own seed, and the others follow it."""
        seed = (self.scenario.seed + number) % 2**63
        return replace(self, scenario=self.scenario.model_copy(update={"seed": seed}))


@dataclass(frozen=True)
class Outcome:
    """What a study keeps of a trial: little enough to send between machines and to store."""

    figures: tuple[Figure, ...] = ()
    warnings: tuple[str, ...] = ()
    document: Mapping[str, object] = field(default_factory=dict)
    """The main parts of what `simulate --json` or `analyze --json` gives."""
    conclusion: Conclusion = _NO_VERDICT
    error: str | None = None


Runner = Callable[[Iterable[tuple[int, Trial]]], Iterator[tuple[int, Outcome]]]
"""Takes numbered trials as it needs them, and yields their outcomes in any order."""


def run_trial(trial: Trial) -> Outcome:
    if trial.version != __version__:
        return Outcome(error=f"a worker has hyperlag {__version__}; install {trial.version} there")
    result: Analysis | Result
    try:
        if trial.method == "analysis":
            result = analyze(trial.scenario, trial.profile)
            figures = tuple(bound_figures(result))
        else:
            result = simulate(trial.scenario, profile=trial.profile)
            figures = tuple(simulated_figures(result))
    except HyperlagError as error:
        return Outcome(error=str(error))
    except Exception as error:  # even a fault of ours must not cost the other points
        return Outcome(error=f"failed with {error!r}; please report this, with the scenario")
    document = {name: part for name, part in result.to_json().items() if name in _SECTIONS}
    return Outcome(figures, result.warnings, document, Conclusion(result.verdict, result.reason))


def run_here(trials: Iterable[tuple[int, Trial]]) -> Iterator[tuple[int, Outcome]]:
    return ((number, run_trial(trial)) for number, trial in trials)


def run_all(
    trials: Iterable[Trial], count: int, runner: Runner, progress: Callable[[float], None] | None
) -> Iterator[tuple[int, Outcome]]:
    """For a study that needs every trial, so that one error ends it."""
    for done, (number, outcome) in enumerate(runner(enumerate(trials)), 1):
        if outcome.error is not None:
            raise InputError(outcome.error)
        if progress:
            progress(done / count)
        yield number, outcome


def on_cores(count: int | None = None) -> Runner:
    """A runner with `count` processes; by default one for each core."""
    if count is None:
        count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    if count is None or count == 1:
        return run_here
    return lambda trials: _run_in_pool(iter(trials), count)


def _run_in_pool(trials: Iterator[tuple[int, Trial]], count: int) -> Iterator[tuple[int, Outcome]]:
    # The standard pools fail every pending call when a worker dies, and cannot end a running one.
    from pebble import ProcessExpired, ProcessPool

    running: dict[Future[Outcome], tuple[int, Trial]] = {}
    upcoming, retried = list(islice(trials, _QUEUED_PER_WORKER * count)), set()
    if not upcoming:
        return
    # A fork needs no second import of the package, and no guard in a user's script. Workers never
    # print, so they take no lock of the thread that draws the progress bar.
    context: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    warnings.filterwarnings("ignore", ".*multi-threaded.*fork", DeprecationWarning)
    pool = ProcessPool(min(count, len(upcoming)), initializer=_follow_parent, context=context)
    try:
        while upcoming or running:
            running |= {pool.schedule(run_trial, [work[1]]): work for work in upcoming}
            upcoming = []
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                number, trial = running.pop(future)
                if not isinstance(future.exception(), ProcessExpired):
                    yield number, future.result()
                elif number in retried:
                    yield number, Outcome(error="its process was killed twice; check the memory")
                else:
                    retried.add(number)
                    upcoming.append((number, trial))
                    continue
                upcoming += islice(trials, 1)
    except BrokenProcessPool:
        raise TargetError("the worker processes were killed; check the free memory") from None
    finally:
        pool.stop()  # type: ignore[no-untyped-call]
        pool.join()


def _follow_parent() -> None:
    """A worker ends at once when told to, even inside compiled code, and with a killed parent."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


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
                yield from _run_on_cluster(dask, client, iter(trials))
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


def _run_on_cluster(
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
        room = _QUEUED_PER_WORKER * max(threads, 1) - len(running)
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
        return cast(Outcome, future.result(timeout=5))
    except TimeoutError:
        return None
    except dask.KilledWorker:
        return Outcome(error="every worker that ran it died; check their free memory")
    except (OSError, CancelledError):
        raise
    except Exception as error:
        raise ConnectionError(f"a worker failed with {error!r}; install hyperlag there") from None
