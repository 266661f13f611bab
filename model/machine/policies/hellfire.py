"""Hellfire: real-time vCPUs by EDF over best-effort ones in round robin, in whole quanta."""

from __future__ import annotations

from typing import final

from mypy_extensions import i64

from hyperlag.model.machine.policies.base import Policy, Processor, Unit


@final
class Rota:
    """The vCPUs of one core. Hellfire runs on a single core, so cores share nothing."""

    def __init__(self) -> None:
        self.real_time: list[Unit] = []
        self.best_effort: list[Unit] = []
        self.turn: i64 = 0
        self.owner: Unit | None = None
        self.quantum_end: i64 = 0
        self.held_back: list[Unit] = []


@final
class Hellfire(Policy):
    """A guest keeps its quantum even when idle, and a real-time one gets no spare time.

    With fast delivery a best-effort vCPU that gets an interrupt takes over the rest of the current
    quantum. The timer and the round robin go on as before, so the loser is not repaid.
    """

    def __init__(self, quantum: i64, fast_delivery: bool) -> None:
        super().__init__()
        self.quantum: i64 = quantum
        self.fast_delivery: bool = fast_delivery
        self.rotas: list[Rota] = []

    def start(self) -> None:
        self.rotas = [Rota() for _ in self.processors]
        for unit in self.units:
            rota = self.rotas[unit.last.index]
            (rota.real_time if unit.budget else rota.best_effort).append(unit)
            self.tickle(unit.last)

    def wake(self, unit: Unit, now: i64) -> None:
        self.tickle(unit.last)

    def interrupt(self, unit: Unit, now: i64) -> None:
        rota = self.rotas[unit.last.index]
        if self.fast_delivery and not unit.budget and unit not in rota.held_back:
            rota.held_back.append(unit)
            self.tickle(unit.last)

    def expire(self, processor: Processor, now: i64) -> None:
        self.tickle(processor)

    def choose(self, processor: Processor, now: i64) -> Unit | None:
        rota = self.rotas[processor.index]
        if now >= rota.quantum_end:
            rota.quantum_end = now + self.quantum
            rota.owner = self._next_owner(rota, now)
            processor.reload = rota.owner is not None
        processor.until = rota.quantum_end
        owner = rota.owner
        if owner is not None and owner in rota.held_back:
            rota.held_back.remove(owner)
        elif rota.held_back and (owner is None or owner.preemptible):
            owner = rota.owner = rota.held_back.pop(0)
        return owner if owner is not None and owner.runnable else None

    def _next_owner(self, rota: Rota, now: i64) -> Unit | None:
        chosen: Unit | None = None
        for unit in rota.real_time:
            if now % unit.period == 0:
                unit.remaining = unit.budget
                unit.deadline = now + unit.relative_deadline
            unit.throttle(not unit.remaining, now)
            if unit.remaining and (chosen is None or unit.deadline < chosen.deadline):
                chosen = unit
        if chosen is not None:
            chosen.remaining -= self.quantum
        elif rota.best_effort:
            chosen = rota.best_effort[rota.turn]
            rota.turn = (rota.turn + 1) % len(rota.best_effort)
        return chosen
