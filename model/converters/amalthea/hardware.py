"""A model's cores: their numbers, their clocks, and which processes they may run."""

import re
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from hyperlag.model.converters.amalthea.model import AmaltheaModel, kind, name_of


@dataclass(frozen=True)
class Allocation:
    element: Element | None
    scheduler: Element | None
    cores: list[Element]


class Hardware:
    def __init__(self, model: AmaltheaModel, tick: float | None) -> None:
        self.model, self._tick = model, tick
        units = [e for e in model.all("hwModel//*") if kind(e) in ("ProcessingUnit", "Core")]
        cpus = [unit for unit in units if name_of(unit) and self.is_cpu(unit)]
        cpus.sort(key=lambda cpu: re.sub("[0-9]+", lambda n: n[0].zfill(9), name_of(cpu)))
        self.numbers = {cpu: number for number, cpu in enumerate(cpus)}
        self._served: dict[Element | None, list[Element]] = {}
        for each in (*model.all("*/schedulerAllocation"), *model.all("*/coreAllocation")):
            cores = model.follow(each, "responsibility") + model.follow(each, "core")
            self._served.setdefault(model.first(each, "scheduler"), []).extend(cores)
        self._allocations = {
            process: each
            for each in model.all("mappingModel/*")
            if each.tag in ("taskAllocation", "isrAllocation", "processAllocation")
            for feature in ("task", "isr", "process")
            for process in model.follow(each, feature)
        }

    def definition(self, core: Element | None) -> Element | None:
        found = self.model.follow(core, "definition") + self.model.follow(core, "coreType")
        return found[0] if found else None

    def is_cpu(self, core: Element) -> bool:
        definition = self.definition(core)
        return definition is None or definition.get("puType") not in ("GPU", "Accelerator")

    def allocation(self, process: Element) -> Allocation:
        model, element = self.model, self._allocations.get(process)
        schedulers = model.follow(element, "scheduler") + model.follow(element, "controller")
        scheduler = schedulers[0] if schedulers else None
        cores = model.follow(element, "affinity") or model.follow(element, "coreAffinity")
        level = scheduler
        for _ in range(8):
            if level is None:
                break
            cores = cores or self._served.get(level, [])
            link = level.find("parentAssociation")
            if (level := model.first(link, "parent")) is not None:
                model.leave_out("the budget that a parent scheduler gives", name_of(schedulers[0]))
        if not cores and self.numbers:
            model.fill_in("on the first core, as they are not mapped", name_of(process))
        return Allocation(element, scheduler, cores or list(self.numbers)[:1])

    def tick(self, core: Element | None) -> float:
        """In nanoseconds."""
        model = self.model
        hertz = model.quantity(model.first(core, "frequencyDomain"), "defaultValue")
        if core is not None and (prescaler := core.find("prescaler")) is not None:
            hertz = model.quantity(model.first(prescaler, "quartz"), "frequency") or 0
            if not (ratio := model.number(prescaler.get("clockRatio"))):
                model.fill_in("a clock ratio of 0 is taken as 1", name_of(core))
            hertz *= ratio or 1
        if hertz and hertz >= 1:
            return 1e9 / hertz
        if not self._tick:
            raise model.error(
                f"{'no core' if core is None else name_of(core)}: the model gives no frequency; "
                "add its hardware file, or give one like --unit ticks@200MHz"
            )
        return self._tick

    def per_tick(self, core: Element | None, need: str) -> float:
        """How many instructions, or units of another need, the core does in a tick at the least."""
        definition = self.definition(core)
        features = self.model.follow(definition, "features")
        rates = [
            self.model.number(feature.get("value"))
            for category in self.model.all("hwModel/featureCategories")
            if name_of(category) == need
            for feature in category
            if feature in features
        ]
        if definition is not None and not rates:
            rates = [self.model.number(definition.get("instructionsPerCycle"))]
        if (rate := min(rates, default=0)) < 1e-9:
            self.model.fill_in("one for each tick, as no core gives a rate", need)
        return rate if rate >= 1e-9 else 1
