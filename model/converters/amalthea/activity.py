"""The longest path through a process's activity graph, on one core."""

from dataclasses import dataclass, field
from xml.etree.ElementTree import Element

from hyperlag.model.base import limits
from hyperlag.model.converters.amalthea.hardware import Hardware
from hyperlag.model.converters.amalthea.model import kind, name_of, referenced_name

_ITEMS = {"activityGraph", "callGraph", "graphEntries", "calls", "items", "runnableItems"}
_ITEMS |= {"runnableItem"}
_GROUPS = {"activityGraph", "callGraph", "CallSequence", "Group", "items"}
_TRIGGERS = ("InterProcessTrigger", "InterProcessActivation")
_ACCESSES = ("LabelAccess", "ChannelSend", "ChannelReceive", "ModeLabelAccess", "SenderReceiver")
_STEPS = 10**6


@dataclass(frozen=True)
class Stretch:
    start: float
    end: float
    lock: str | None = None
    """None bars preemption."""


@dataclass
class ProcessActivity:
    """Times are in nanoseconds."""

    cost: float = 0
    held: list[Stretch] = field(default_factory=list)
    calls: list[tuple[Element, Stretch]] = field(default_factory=list)
    triggers: list[Element] = field(default_factory=list)
    waits: bool = False
    accesses: set[str] = field(default_factory=set)
    """How its labels are accessed: "timed", "implicit" and so on."""


class Walker:
    def __init__(self, hardware: Hardware) -> None:
        self.hardware, self.model, self._steps = hardware, hardware.model, 0

    def walk(self, process: Element, core: Element | None) -> ProcessActivity:
        self._core, self._owner = core, name_of(process)
        self._activity, self._taken = ProcessActivity(), dict[str, float]()
        self._sequence(process, 0)
        activity = self._activity
        activity.held += [
            Stretch(start, activity.cost, lock) for lock, start in self._taken.items()
        ]
        return activity

    def _sequence(self, parent: Element, depth: int) -> None:
        for item in parent:
            self._steps += 1
            if depth > 2 * limits.NESTING or self._steps > _STEPS:
                raise self.model.error(f"{self._owner}: calls itself, or too much; simplify it")
            if item.tag in _ITEMS:
                self._item(item, depth + 1)

    def _item(self, item: Element, depth: int) -> None:
        model, activity, what, owner = self.model, self._activity, kind(item), self._owner
        start = activity.cost
        if model.number(next(item.iterfind("counter"), item).get("prescaler")) > 1:
            model.fill_in("what a counter skips is done in every job", owner)
        if what in _GROUPS:
            self._sequence(item, depth)
            if item.get("interruptible") == "false":
                activity.held.append(Stretch(start, activity.cost))
        elif what.endswith("RunnableCall"):
            for runnable in model.follow(item, "runnable"):
                self._sequence(runnable, depth)
                activity.calls.append((runnable, Stretch(start, activity.cost)))
        elif what.endswith("Switch"):
            ends = [start]
            for branch in (e for e in item if e.tag in ("entries", "defaultEntry")):
                activity.cost = start
                self._sequence(branch, depth)
                ends.append(activity.cost)
            activity.cost = max(ends)
            model.fill_in("each job takes the longest branch of a switch", owner)
        elif what in ("Ticks", "RunnableInstructions", "ExecutionNeed") or "Instructions" in what:
            activity.cost += self._ticks(item, what) * self.hardware.tick(self._core)
        elif what in _TRIGGERS:
            activity.triggers += model.follow(item, "stimulus")
        elif what == "SemaphoreAccess":
            lock = referenced_name(item, "semaphore") or "semaphore"
            model.leave_out("waiting for a semaphore that another core holds", owner)
            if item.get("access") != "release":
                self._taken.setdefault(lock, start)
            elif lock in self._taken:
                activity.held.append(Stretch(self._taken.pop(lock), start, lock))
        elif what == "WaitEvent":
            activity.waits = True
        elif what == "WhileLoop":
            raise model.error(f"{owner}: a while loop has no longest time; replace it with ticks")
        elif what.startswith(_ACCESSES):
            activity.accesses.add(item.get("implementation", "explicit"))
            model.leave_out("the time that accesses to labels and channels take", owner)
        elif what not in ("ClearEvent", "SetEvent", "TerminateProcess"):
            model.leave_out(f"the items of type {what[:60]}", owner)

    def _ticks(self, item: Element, what: str) -> float:
        model, definition = self.model, self.hardware.definition(self._core)
        extended = item.findall("extended")
        core_type = None if definition is None else name_of(definition)
        own = [each for each in extended if referenced_name(each, "key") == core_type]
        if what == "ExecutionNeed":
            needs = [need for each in own for need in each.findall("value")]
            needs = needs or [*item.findall("needs"), *item.findall("default")]
            return sum(
                model.bound(need.find("value"), "upper", self._owner)
                / self.hardware.per_tick(self._core, self._need(need))
                for need in needs
            )
        values = [each.find("value") for each in own] or [*item.findall("default")]
        if extended and not values:
            model.fill_in("the most ticks of any core, as none are given for its own", self._owner)
            values = [each.find("value") for each in extended]
        count = max(model.bound(value, "upper", self._owner) for value in values or [item])
        if "default" in item.attrib:
            count = model.number(item.attrib["default"])
        return (
            count if what == "Ticks" else count / self.hardware.per_tick(self._core, "Instructions")
        )

    def _need(self, need: Element) -> str:
        key = need.get("key", "")
        return key if key and "?type=" not in key else referenced_name(need, "key")
