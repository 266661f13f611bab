"""A stimulus as periodic releases that come at least as densely."""

from xml.etree.ElementTree import Element

from hyperlag.model.converters.amalthea.model import AmaltheaModel, kind, name_of

Releases = dict[str, float]
"""A period, and perhaps an offset and a jitter, in nanoseconds."""
_BURST = 64


def releases(model: AmaltheaModel, stimulus: Element) -> list[Releases]:
    """One for each copy of the task; none if the stimulus has no rate."""
    what, name = kind(stimulus).removesuffix("Stimulus"), name_of(stimulus)
    if any(
        stimulus.find(tag) is not None for tag in ("enablingModeValueList", "executionCondition")
    ):
        model.fill_in("always enabled, whatever the mode", name)
    offset = model.quantity(stimulus, "offset")
    if period := model.quantity(stimulus, "recurrence"):
        release = {"period": period} | ({} if offset is None else {"offset": offset})
        for tag in ("jitter", "stimulusDeviation"):
            if (jitter := stimulus.find(tag)) is not None:
                early = min(model.bound(jitter, "lower", name), 0)
                release["jitter"] = model.bound(jitter, "upper", name) - early
        if model.quantity(stimulus, "minDistance"):
            model.leave_out("the least distance between releases", name)
        if times := stimulus.findall("occurrenceTimes"):
            starts = [model.quantity(time, "value") or 0 for time in times]
            model.fill_in("a task has a copy for each release in the period", name)
            return [release | {"offset": (offset or 0) + start} for start in starts]
        if (count := int(model.number(stimulus.get("occurrenceCount"), 1))) > _BURST:
            raise model.error(f"{name}: a burst of more than {_BURST}; shorten it")
        if count > 1:
            model.fill_in("a task has a copy for each release of the burst", name)
        return [release] * max(count, 1)
    if (gap := _least_gap(model, stimulus, what)) > 0:
        model.fill_in("released as often as the stimulus allows", name)
        return [{"period": gap}]
    return []


def _least_gap(model: AmaltheaModel, stimulus: Element, what: str) -> float:
    name = name_of(stimulus)
    if what == "VariableRate":
        most = model.bound(stimulus.find("occurrencesPerStep"), "upper", name)
        return (model.quantity(stimulus, "step") or 0) / most if most > 1e-9 else 0
    if what == "ArrivalCurve":
        points = [
            (model.quantity(entry, "lowerTimeBorder") or 0, model.number(count))
            for entry in stimulus
            if (count := entry.get("numberOfOccurrences") or entry.get("numberOfEvents"))
        ]
        return min((time / (count - 1) for time, count in points if count >= 2), default=0)
    spread = [e for e in stimulus if e.tag in ("nextOccurrence", "stimulusDeviation")]
    return model.bound(spread[0], "lower", name) if spread else 0
