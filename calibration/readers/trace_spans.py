"""Collects the spans of time that a trace shows, each kind with what it means."""

from hyperlag.calibration.readers.common import tallied
from hyperlag.model.measurements.runs import Series, VcpuState
from hyperlag.model.measurements.tables.source import TextSource
from hyperlag.model.measurements.tables.tally import Tallies


class Spans:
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
