"""Runs an rt-app workload with the real rt-app, and takes each job's response from its logs."""

import io
import json
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PrivateAttr, ValidationInfo, model_validator

from hyperlag.calibration.harness.probe import Probe, ProbeReading, Repetition
from hyperlag.calibration.harness.shell import Unsupported
from hyperlag.model.base.errors import InputError, TargetError
from hyperlag.model.base.files import read_text
from hyperlag.model.measurements.runs import Series

Thread = dict[str, Any]
_SETTINGS = {"policy", "priority", "cpus", "delay", "dl-runtime", "dl-period", "dl-deadline"}
_LOOP_NS = 100
"""What rt-app is told that a turn of its loop takes. It accepts whole nanoseconds only, which
would err by percents, so each `run` is scaled instead."""
_TIMED_US = 250  # so short that most runs meet no stall, which is not work
_MOST_REAL_TIME = 0.9


def responses(log: NDArray[np.void], thread: Thread) -> tuple[NDArray[np.int64], ...]:
    """When each job ended and its response, in microseconds. The last loop is cut short."""
    log = log[:-1]
    ends = log["rel_st"] + log["run"]
    if "timer" in thread:  # the slack is what was left of the period
        return ends, log["c_period"] - log["slack"]
    return ends[1:], np.diff(ends) - thread["sleep"]


def _as_run(thread: Thread, scale: float) -> Thread:
    thread = thread | {"run": round(thread["run"] * scale)}
    if "dl-runtime" in thread:  # the kernel refuses what rt-app 1.0 fills in for these
        thread.setdefault("dl-deadline", thread.setdefault("dl-period", thread["dl-runtime"]))
    return thread


def _real_time_share(thread: Thread) -> float:
    if thread.get("policy") == "SCHED_DEADLINE":
        return float(thread["dl-runtime"] / thread.get("dl-period", thread["dl-runtime"]))
    if thread.get("policy") not in ("SCHED_FIFO", "SCHED_RR"):
        return 0
    cycle = (
        thread["timer"]["period"] if "timer" in thread else thread["run"] + thread.get("sleep", 0)
    )
    return min(float(thread["run"] / cycle), 1)


class RtAppProbe(Probe):
    """Runs a workload with rt-app, whose loop is timed afresh before each repeat."""

    tools = ("rt-app",)
    workload: str
    """A JSON file, relative to the plan. Each thread has one `run`, and then a `sleep`, a `timer`
    of its own, or neither."""
    _path: Path = PrivateAttr()
    _threads: dict[str, Thread] = PrivateAttr()

    @model_validator(mode="after")
    def _load(self, info: ValidationInfo) -> Self:
        from hyperlag.model.converters.convert import convert

        self._path = Path((info.context or {}).get("folder", "."), self.workload)
        try:
            convert([self._path], cores=64)  # for its checks of the values
            self._threads = json.loads(read_text(self._path))["tasks"]
        except (InputError, ValueError) as error:
            raise ValueError(f"{error}; it must be a workload in plain JSON") from None
        for name, thread in self._threads.items():
            events = [key for key in thread if key not in _SETTINGS]
            shared = "timer" in thread and thread["timer"].get("ref") != "unique"
            if shared or events not in (["run"], ["run", "sleep"], ["run", "timer"]):
                raise ValueError(
                    f'thread "{name}" cannot be recorded; give it one "run", and then a "sleep" '
                    'or a "timer" with "ref": "unique"'
                )
        return self

    @property
    def path(self) -> Path:
        return self._path

    def identity(self) -> str:
        return super().identity() + json.dumps(self._threads)

    def measure(self, trial: Repetition) -> ProbeReading:
        cores = len(trial.survey.cores)
        if sum(map(_real_time_share, self._threads.values())) > _MOST_REAL_TIME * cores:
            raise Unsupported(
                "its real-time threads could take every core and lock the target up; "
                "shorten their runs"
            )
        scale = self._time_loop(trial)
        threads = {name: _as_run(thread, scale) for name, thread in self._threads.items()}
        logs = self._run(trial, threads, -(-(trial.warmup_ns + trial.duration_ns) // 10**9))
        series = {}
        for (name, thread), log in zip(threads.items(), logs, strict=True):
            if "timer" in thread or "sleep" in thread:
                ends, times = responses(log, thread)
                series[name] = Series.from_samples(
                    1000 * times[1000 * ends >= trial.warmup_ns],
                    quantity="response",
                    clock_start="the job is due",
                    clock_stop="its work is done",
                    duration_ns=trial.duration_ns,
                    resolution_ns=1000,
                )
        return ProbeReading(series, provenance={"rt_app_loop_ns": f"{_LOOP_NS / scale:.3f}"})

    def _time_loop(self, trial: Repetition) -> float:
        """What a `run` must be multiplied by to last as long as it says: roughly, then finely."""
        scale = 1.0
        for loops in (20, 800):
            asked = max(round(_TIMED_US * scale), 1)
            # With sleeps, as in a workload: without them the loop was seen to take 5% longer.
            phases = {"only": {"loop": loops, "run": asked, "sleep": _TIMED_US}}
            thread = {"policy": "SCHED_FIFO", "loop": 1, "phases": phases}
            (log,) = self._run(trial, {"timing": thread}, -1)
            scale = asked / (float(np.median(log["run"])) + 0.5)  # the log rounds down
        return scale

    def _run(
        self, trial: Repetition, threads: dict[str, Thread], seconds: int
    ) -> list[NDArray[np.void]]:
        shell = trial.shell
        options = {"duration": seconds, "calibration": _LOOP_NS, "logdir": shell.folder}
        options |= {"log_basename": "log", "log_size": 16, "lock_pages": True}
        # Numbered, as the names become those of files.
        numbered = {f"t{index}": thread for index, thread in enumerate(threads.values())}
        path = shell.put("rt-app.json", json.dumps({"tasks": numbered, "global": options}).encode())
        shell.run(["rt-app", path], max(seconds, 0) + 30)
        logs: list[NDArray[Any]] = []
        for index, name in enumerate(threads):
            text = shell.get(f"{shell.folder}/log-t{index}-{index}.log").decode()
            table = io.StringIO(text[text.find("#idx") :])
            logs.append(np.genfromtxt(table, dtype=np.int64, names=True, ndmin=1))
            if len(logs[-1]) < 2:
                raise TargetError(f'{shell.address}: "{name}" finished no job; run for longer')
        return logs
