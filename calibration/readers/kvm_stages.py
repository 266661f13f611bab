"""Splits each vCPU's time outside its guest into the stages that the events show.

The order of events is taken from the trace. On Intel the host's handler lies between kvm_exit
and kvm_entry; on arm64, and on AMD before Linux 6.12, it comes before the kvm_exit that it caused.
"""

import re
from dataclasses import dataclass

from hyperlag.calibration.readers.common import tallied
from hyperlag.calibration.readers.trace_events import Event, Handler, Wakeup, forget_oldest
from hyperlag.model.measurements.runs import Series, VcpuState
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.statistics import Tallies

INJECTIONS = frozenset(
    ("kvm_inj_virq", "kvm_apic_accept_irq", "kvm_timer_update_irq", "vgic_update_irq_pending")
)
_HALTS = frozenset(
    ["hlt", "idle-halt", "wfx", "wfi", "wfe", "mwait", "mwait_instruction", "virtual_inst_fault"]
)
_INTERRUPTS = frozenset(("external_interrupt", "interrupt", "intr", "irq"))
_X86_REASON = re.compile(r"\breason ([\w-]+)", re.IGNORECASE)
_ARM_REASON = re.compile(r"([A-Z_]+): [HE]SR_EC: \S+ \((\w+)\)", re.IGNORECASE)
_VCPU = re.compile(r"vcpu ([0-9]{1,5})\b")
_START, _END = "the host handler's start", "the host handler's end"


class Spans:
    """The spans of time that a trace shows, each kind with what it means."""

    def __init__(self, source: TextSource) -> None:
        self.source = source
        self._tallies = Tallies(source)
        self.meanings: dict[str, dict[str, object]] = {}

    def add(self, name: str, time: float, start: str, stop: str, **meaning: object) -> None:
        if time < 0:
            self.source.skip("spans that run backwards")
            return
        self._tallies[name].add(time)
        if name not in self.meanings:
            self.meanings[name] = {"clock_start": start, "clock_stop": stop, **meaning}

    def stage(self, state: VcpuState, costs: str, time: int, start: str, stop: str) -> None:
        """`costs` are the profile's names, joined by "+" where the events cannot part them."""
        meaning = {"quantity": "stages", "costs": costs.split("+"), "vcpu_state": state}
        self.add(f"{state}/{costs}", time, start, stop, **meaning)

    def series(self, resolution: float) -> dict[str, Series]:
        step = resolution if resolution > 1 else None
        return {
            name: tallied(self.source, self._tallies[name], resolution_ns=step, **meaning)
            for name, meaning in self.meanings.items()
        }


def exit_meaning(source: TextSource, reason: str) -> dict[str, object]:
    meaning: dict[str, object] = {"clock_start": "kvm_exit", "clock_stop": "kvm_entry"}
    if reason.casefold() in _HALTS:
        source.note(f"{reason} includes the time that the guest was idle, which is not overhead")
        return meaning | {"vcpu_state": "halted"}
    return meaning | {"quantity": "exit_handling", "vcpu_state": "running"}


def _reason(text: str) -> str:
    if match := _X86_REASON.search(text):
        return match[1]
    if match := _ARM_REASON.search(text):
        return match[2] if match[1].upper() == "TRAP" else match[1]
    return "unknown"


@dataclass
class _Absence:
    """What happened to a vCPU since its last kvm_entry."""

    reason: str = ""
    exited: int | None = None
    handler: Handler | None = None
    wakeup: Wakeup | None = None
    switched_out: bool = False
    switched_in: int | None = None
    injected: bool = False

    @property
    def delivered(self) -> bool:
        return self.injected or bool(self.handler and self.handler.serves_guest)


@dataclass(frozen=True)
class TracedInterrupt:
    """One interrupt's way back into a guest, on the trace's clock. None where no event shows it."""

    thread: int
    state: VcpuState
    delivered: bool
    """Whether the guest was seen to get it; if not, it may have been the host's own."""
    due: int | None
    handler_start: int | None
    switched_in: int | None
    exited: int
    entered: int


class KvmStages:
    def __init__(self, source: TextSource) -> None:
        self._exits, self._delivered, self._others = Spans(source), Spans(source), Spans(source)
        self._vcpus: dict[int, _Absence] = {}
        self._last_number = -1

    def forget(self) -> None:
        self._vcpus.clear()

    def _key(self, event: Event) -> int:
        """The thread; where the trace names none, the vCPU that was last named."""
        if event.thread >= 0:
            return event.thread
        if event.name in ("kvm_exit", "kvm_entry") and (match := _VCPU.match(event.text)):
            self._last_number = -1 - int(match[1])
        return self._last_number

    def on_exit(self, event: Event) -> None:
        forget_oldest(self._vcpus)
        key = self._key(event)
        before, reason = self._vcpus.get(key), _reason(event.text)
        caused = before and before.exited is None and reason.casefold() in _INTERRUPTS
        self._vcpus[key] = _Absence(reason, event.time)
        if before and caused:
            self._vcpus[key].handler, self._vcpus[key].injected = before.handler, before.injected

    def on_handler(self, event: Event, handler: Handler) -> None:
        """A handler has ended on the core of this event's thread."""
        if not (absence := self._vcpus.get(self._key(event))):
            return
        # The one that matters serves the guest's timer; failing that, the one nearest the exit.
        known = absence.handler
        if not known or handler.serves_guest or (absence.exited is None and not known.serves_guest):
            absence.handler = handler

    def on_injection(self, event: Event) -> None:
        absence = self._vcpus.get(self._key(event))
        if absence and not re.search(r"level:? 0", event.text):
            absence.injected = True

    def on_switch(self, event: Event, leaving: int, coming: int, wakeup: Wakeup | None) -> None:
        if absence := self._vcpus.get(leaving):
            absence.switched_out = True
        if absence := self._vcpus.get(coming):
            absence.switched_in = event.time
            absence.wakeup = wakeup or absence.wakeup

    def on_entry(self, event: Event) -> TracedInterrupt | None:
        forget_oldest(self._vcpus)
        key = self._key(event)
        absence, self._vcpus[key] = self._vcpus.get(key), _Absence()
        if absence is None or absence.exited is None:
            return None
        reason, time = absence.reason, event.time - absence.exited
        meaning = {} if reason in self._exits.meanings else exit_meaning(self._exits.source, reason)
        self._exits.add(reason, time, "kvm_exit", "kvm_entry", **meaning)
        halted = reason.casefold() in _HALTS
        if halted:
            self._halted(absence, event.time)
        elif reason.casefold() in (*_INTERRUPTS, "preemption_timer"):
            self._running(absence, absence.exited, event.time)
        else:
            return None
        handler = absence.wakeup.handler if halted and absence.wakeup else absence.handler
        return TracedInterrupt(
            thread=key,
            state="halted" if halted else "running",
            delivered=absence.delivered,
            due=handler.due if handler else None,
            handler_start=handler.start if handler else None,
            switched_in=absence.switched_in,
            exited=absence.exited,
            entered=event.time,
        )

    def _halted(self, absence: _Absence, entered: int) -> None:
        """Only the way back counts: the time before the wake-up is the guest's own idleness."""
        spans, wakeup, handler = self._delivered, absence.wakeup, absence.handler
        if absence.switched_in is not None:
            if wakeup and wakeup.handler:
                self._handler(spans, "halted", wakeup.handler)
            if wakeup and wakeup.waited:
                wait = wakeup.arrived - wakeup.start
                spans.add("halted/waiting", wait, _END, "sched_switch", vcpu_state="halted")
            elif wakeup:
                time = wakeup.arrived - wakeup.start
                spans.stage("halted", "host_scheduling", time, _END, "sched_switch")
            time = entered - absence.switched_in
            spans.stage("halted", "before_entry", time, "sched_switch", "kvm_entry")
        elif handler and handler.end is not None and handler.serves_guest:
            self._handler(spans, "halted", handler)  # halt polling: the thread kept its core
            time = entered - handler.end
            spans.stage("halted", "host_scheduling+before_entry", time, _END, "kvm_entry")

    def _handler(self, spans: Spans, state: VcpuState, handler: Handler) -> None:
        if state == "halted" and handler.due is not None:
            late, start = handler.start - handler.due, "the timer's expiry"
            if handler.interrupted == 0:
                spans.stage(state, "idle_exit", late, start, _START)
            else:
                spans.add("halted/host_timer_latency", late, start, _START, vcpu_state=state)
        if handler.end is not None:
            spans.stage(state, "host_isr", handler.end - handler.start, _START, _END)

    def _running(self, absence: _Absence, exited: int, entered: int) -> None:
        handler = absence.handler
        spans = self._delivered if absence.delivered else self._others
        if not handler or handler.end is None:
            if not absence.switched_out:
                timer = absence.reason.casefold() == "preemption_timer"
                late = absence.reason.casefold() == "irq"
                costs = "host_scheduling+before_entry"
                costs = costs if late else f"after_exit+{'' if timer else 'host_isr+'}{costs}"
                spans.stage("running", costs, entered - exited, "kvm_exit", "kvm_entry")
            return
        if handler.end <= exited and handler.start < exited:
            if handler.due is not None:
                time = handler.start - handler.due
                spans.stage("running", "vm_exit+after_exit", time, "the timer's expiry", _START)
        else:
            if handler.due is not None and handler.due <= exited:
                time = exited - handler.due
                spans.stage("running", "vm_exit", time, "the timer's expiry", "kvm_exit")
            spans.stage("running", "after_exit", handler.start - exited, "kvm_exit", _START)
        self._handler(spans, "running", handler)
        if absence.switched_in is None or absence.switched_in < handler.end:
            time = entered - handler.end
            spans.stage("running", "host_scheduling+before_entry", time, _END, "kvm_entry")
            return
        time = absence.switched_in - handler.end
        if absence.switched_out:
            spans.add("running/waiting", time, _END, "sched_switch", vcpu_state="running")
        else:
            spans.stage("running", "host_scheduling", time, _END, "sched_switch")
        time = entered - absence.switched_in
        spans.stage("running", "before_entry", time, "sched_switch", "kvm_entry")

    def series(self, resolution: float) -> dict[str, Series]:
        """Exits by reason, then stages.

        Interrupts that were the host's own business stand in only if none is seen to reach a
        running guest, as when the trace lacks the events of injection.
        """
        stages = self._delivered.series(resolution)
        if not any(name.startswith("running/") for name in stages):
            stages |= self._others.series(resolution)
        return self._exits.series(resolution) | stages
