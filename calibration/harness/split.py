"""A timer's wake-up, split into its parts by the kernel's tracepoints."""

from dataclasses import replace

from hyperlag.calibration.harness.latency import TimerProbe
from hyperlag.calibration.harness.network import read_output
from hyperlag.calibration.harness.probe import ProbeReading, Repetition
from hyperlag.calibration.harness.shell import Unsupported
from hyperlag.calibration.harness.tracing import tracing
from hyperlag.model.measurements.runs import Series

_MOST_WAKEUPS = 20_000  # what the trace buffer holds with room to spare
_LEAST_SHARE = 0.1  # fewer wake-ups in the other state are strays, too few to calibrate from
WAKEUP_EVENTS = (
    "timer/hrtimer_start",
    "timer/hrtimer_expire_entry",
    "irq_vectors/local_timer_entry",  # x86; elsewhere the timer is an ordinary interrupt
    "irq_vectors/local_timer_exit",
    "irq/irq_handler_entry",
    "irq/irq_handler_exit",
    "sched/sched_wakeup",
    "sched/sched_switch",
)
_NOTE = "traced parts have steps of 1 us, and tracing lengthens them: see the traced total"
_OURS_ONLY = {"sched/sched_wakeup": 'comm == "hyperlag-wakeup"'}


class TimerSplit(TimerProbe):
    """The same wake-up in three parts, by tracepoints. It needs root, and takes at most 20,000
    wake-ups a run."""

    def check(self, duration_ns: int) -> None:
        super().check(duration_ns)
        if duration_ns // self.interval > _MOST_WAKEUPS:
            raise ValueError(
                f"a trace holds {_MOST_WAKEUPS} wake-ups; "
                "shorten the duration and raise the repeats"
            )

    def measure(self, trial: Repetition) -> ProbeReading:
        if trial.warmup_ns:
            self.wake(replace(trial, duration_ns=0))
        seconds = self.longest_seconds(trial.duration_ns, 0)
        cores = None if trial.core is None else [trial.core]
        with tracing(trial.shell, WAKEUP_EVENTS, seconds, cores, filters=_OURS_ONLY) as trace:
            output = self.wake(replace(trial, warmup_ns=0))
            run = read_output(trace.read().encode())
        parts = {
            name: series.model_copy(update={"interval_ns": self.interval})
            for name, series in run.series.items()
            if series.quantity in ("stages", "interrupt_latency")
            and (series.stats.count or 0) >= _LEAST_SHARE * len(output["samples"])
        }
        if not parts:
            lacking = ", ".join(trace.missing) or "none"
            raise Unsupported(
                f"the trace shows no timer waking the probe (events lacking: {lacking}); "
                "use a kernel with high-resolution timers, and a tuning with a priority"
            )
        # Of no stated quantity, so that calibration never pools it with untraced wake-ups.
        total = Series.from_samples(
            output["samples"],
            clock_start="the timer's expiry",
            clock_stop="the thread's return, with tracing on",
            interval_ns=self.interval,
        )
        return ProbeReading(parts | {"traced total": total}, notes=(_NOTE,), skipped=run.skipped)
