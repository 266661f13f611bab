"""Event chains as chains of tasks, with their limits on age and reaction."""

from collections.abc import Mapping
from itertools import pairwise
from xml.etree.ElementTree import Element

from hyperlag.model.base import limits
from hyperlag.model.base.units import write_duration
from hyperlag.model.converters.amalthea.activity import ProcessActivity
from hyperlag.model.converters.amalthea.model import AmaltheaModel, kind, name_of
from hyperlag.model.converters.draft import Settings
from hyperlag.model.converters.workloads import DraftTask

Processes = Mapping[Element, tuple[list[DraftTask], ProcessActivity]]
Step = tuple[Element, int | None]
"""A process, and the place of a runnable among its calls."""
_EVENTS = 10_000


class ChainReader:
    def __init__(self, model: AmaltheaModel, processes: Processes) -> None:
        self.model, self.processes = model, processes
        self.steps: dict[Element, list[Step]] = {}
        for process, (_, activity) in processes.items():
            for each in (process, *model.follow(process, "stimuli")):
                self.steps.setdefault(each, []).append((process, None))
            for place, (runnable, _) in enumerate(activity.calls):
                self.steps.setdefault(runnable, []).append((process, place))

    def read(self) -> dict[str, tuple[list[DraftTask], Settings]]:
        model, chains = self.model, {}
        wanted: dict[Element | None, dict[str, float]] = {}
        for each in model.all("constraintsModel/timingConstraints"):
            most = model.quantity(each, "maximum")
            if kind(each) != "EventChainLatencyConstraint" or not most:
                model.leave_out(f"the constraints of type {kind(each)[:60]}", name_of(each))
                continue
            if model.quantity(each, "minimum"):
                model.leave_out("the least latency of a chain", name_of(each))
            own = wanted.setdefault(model.first(each, "scope"), {})
            keys = {"age": ["max_age"], "reaction": ["max_reaction"]}
            for key in keys.get(each.get("type", "").casefold(), ["max_age", "max_reaction"]):
                own[key] = min(most, own.get(key, most))
        for chain in model.all("constraintsModel/eventChains"):
            processes = self._processes(chain)
            if isinstance(processes, str):
                model.leave_out(f"the chains {processes}, and their limits", name_of(chain))
                continue
            tasks = [self.processes[process][0][0] for process in processes]
            times = {key: write_duration(round(ns)) for key, ns in wanted.get(chain, {}).items()}
            chains[name_of(chain)] = tasks, self._communication(chain, processes) | times
        return chains

    def _communication(self, chain: Element, processes: list[Element]) -> Settings:
        timed = ["timed" in self.processes[process][1].accesses for process in processes]
        if any(timed) and not all(timed):
            self.model.fill_in("all tasks of a chain have LET, as some do", name_of(chain))
        elif any(
            self.processes[p][1].accesses - {"timed", "implicit"} for p in processes
        ) or not any(self.processes[p][1].accesses for p in processes):
            self.model.fill_in("a job reads as it starts and writes as it ends", name_of(chain))
        return {"communication": "let" if any(timed) else "implicit"}

    def _events(self, chain: Element) -> list[Element] | None:
        """In order; None if the chain forks."""
        events: list[Element] = []
        stack: list[tuple[Element, int]] = [(chain, 0)]
        for _ in range(_EVENTS):
            if not stack:
                return events
            part, depth = stack.pop()
            if depth < 0:
                events += self.model.follow(part, "response")
                continue
            items = [item for item in part if item.tag in ("items", "segments")]
            forks = part.get("itemType") == "parallel" and len(items) > 1
            if forks or part.find("strands") is not None or depth > limits.NESTING:
                return None
            events += self.model.follow(part, "stimulus")
            stack.append((part, -1))
            for item in reversed(items):
                inner = self.model.follow(item, "eventChain") or item.findall("eventChain")
                stack += [(each, depth + 1) for each in inner]
        return None

    def _processes(self, chain: Element) -> list[Element] | str:
        """The processes that its data pass through, or why they cannot be told."""
        if (events := self._events(chain)) is None:
            return "that fork"
        steps: list[Step] = []
        for event in events:
            named = self.model.follow(event, "process")
            marks = self.model.follow(event, "runnable")
            if kind(event) in ("ProcessEvent", "RunnableEvent", "StimulusEvent"):
                marks = self.model.follow(event, "entity")
            found = self.steps.get((marks or named or [event])[0], [])
            found = [step for step in found if not named or step[0] in named]
            if len({process for process, _ in found}) != 1 or self.processes[found[0][0]][0][1:]:
                return "with an event that is not of exactly one task"
            steps.append(found[0])
        processes = [process for process, _ in steps[:1]]
        for (before, earlier), (process, later) in pairwise(steps):
            # A runnable that comes earlier in the same task sees the data only in the next job.
            backwards = earlier is not None and later is not None and later < earlier
            processes += [process] if process is not before or backwards else []
        return processes if len(processes) > 1 else "within one job"
