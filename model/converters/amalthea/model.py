"""A model's elements, the references between them, and their quantities."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal
from urllib.parse import unquote_plus
from xml.etree.ElementTree import Element

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError, abridged
from hyperlag.model.base.units import HERTZ, NANOSECONDS
from hyperlag.model.converters.draft import ConversionNotes
from hyperlag.model.converters.xml_files import parse_xml

_TYPE = "{http://www.w3.org/2001/XMLSchema-instance}type"
_ID = "{http://www.omg.org/XMI}id"
# A file states an element's type only where its tag leaves a choice.
_TYPES = {
    "tasks": "Task",
    "isrs": "ISR",
    "runnables": "Runnable",
    "taskSchedulers": "TaskScheduler",
    "interruptControllers": "InterruptController",
    "cores": "Core",
    "coreTypes": "CoreType",
    "quartzes": "Quartz",
    "eventChains": "EventChain",
    "features": "HwFeature",
}
_UNITS: dict[str, float] = {**NANOSECONDS, **HERTZ, "ps": 1e-3, "": 1}
_DEVIATIONS = 6
_LISTED = 12


def kind(element: Element) -> str:
    return element.get(_TYPE, "").rpartition(":")[2] or _TYPES.get(element.tag, element.tag)


def name_of(element: Element) -> str:
    return element.get("name", "")[:150] or kind(element)


def _split(reference: str) -> tuple[str, str]:
    name, _, wanted = reference.rpartition("#")[2].partition("?type=")
    return unquote_plus(name), wanted


def references(element: Element, feature: str) -> list[str]:
    """Those into another file are child elements, and the others an attribute."""
    links = [child.get("href", "") for child in element.findall(feature)]
    return element.get(feature, "").split() + [link for link in links if link]


def referenced_name(element: Element, feature: str) -> str:
    return "".join(_split(reference)[0] for reference in references(element, feature)[:1])


class AmaltheaModel:
    def __init__(self, texts: Mapping[str, str]) -> None:
        self.where = ", ".join(texts)
        self.roots = [root for where, text in texts.items() for root in parse_xml(text, where)]
        self._known: dict[tuple[str, str], Element] = {}
        self._notes: dict[tuple[bool, str], dict[str, None]] = {}
        for parent in (element for root in self.roots for element in root.iter()):
            for element in parent:
                if identity := element.get(_ID):
                    self._known[_split(identity)] = element
                if name := element.get("name"):
                    self._known.setdefault((name, kind(element)), element)
                    self._known.setdefault((f"{parent.get('name')}/{name}", kind(element)), element)

    def all(self, path: str) -> Iterator[Element]:
        return (element for root in self.roots for element in root.findall(path))

    def follow(self, element: Element | None, feature: str) -> list[Element]:
        found = []
        for reference in references(element, feature) if element is not None else ():
            name, wanted = _split(reference)
            keys = (name, wanted), (name.rpartition(".")[2], wanted)  # less its namespace
            if (key := next((key for key in keys if key in self._known), None)) is None:
                raise self.error(
                    f'the {wanted or feature} "{name[:80]}" is not in the model; give all its files'
                )
            found.append(self._known[key])
        return found

    def first(self, element: Element | None, feature: str) -> Element | None:
        return next(iter(self.follow(element, feature)), None)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")

    def leave_out(self, what: str, *owners: str) -> None:
        self._notes.setdefault((True, what), {}).update(dict.fromkeys(owners))

    def fill_in(self, what: str, *owners: str) -> None:
        self._notes.setdefault((False, what), {}).update(dict.fromkeys(owners))

    def report(self, notes: ConversionNotes) -> None:
        for (is_left_out, what), owners in self._notes.items():
            listed = f": {abridged(owners, _LISTED)}" if owners else ""
            (notes.ignored if is_left_out else notes.filled_in).append(what + listed)
            if is_left_out:
                notes.unmodelled.append(what)

    def number(self, text: str | None, default: float = 0) -> float:
        try:
            number = float(text) if text else default
        except ValueError:
            number = math.nan
        if not abs(number) <= limits.LONGEST_TIME:
            raise self.error(f'"{(text or "")[:40]}" is not a number within range; mend it')
        return number

    def quantity(self, element: Element | None, feature: str) -> float | None:
        """A count, a time in nanoseconds or a frequency in hertz, as an attribute or a child."""
        if element is None:
            return None
        if feature in element.attrib:
            unit = element.get("unit", "") if feature == "value" else ""
            return self._scaled(element.attrib[feature], unit)
        child = element.find(feature)
        return None if child is None else self._scaled(child.get("value"), child.get("unit", ""))

    def _scaled(self, text: str | None, unit: str) -> float:
        if (scale := _UNITS.get(unit.casefold())) is None:
            raise self.error(f'the unit "{unit[:20]}" is not known; use s, ms, us, ns or Hz')
        return self.number(text) * scale

    def bound(self, element: Element | None, side: Literal["lower", "upper"], owner: str) -> float:
        """The least or greatest value of a constant or a distribution."""
        if element is None:
            return 0
        element = next(element.iter("deviation"), element)
        if entries := element.findall("entries"):
            bounds = [self.quantity(entry, f"{side}Bound") or 0 for entry in entries]
            return min(bounds) if side == "lower" else max(bounds)
        for feature in (f"{side}Bound", "value"):
            if (found := self.quantity(element, feature)) is not None:
                return found
        shape = next(element.iter("distribution"), element)
        if (mean := self.quantity(shape, "mean")) is None:
            stated = [self.quantity(element, each) or 0 for each in ("average", "lowerBound")]
            if side == "upper" and any(stated):
                raise self.error(f"{owner}: a distribution has no upper bound; add one")
            return 0  # a file leaves out what is 0
        self.fill_in(f"a distribution without a bound ends {_DEVIATIONS} deviations out", owner)
        spread = _DEVIATIONS * (self.quantity(shape, "sd") or 0)
        return max(mean - spread, 0) if side == "lower" else mean + spread
