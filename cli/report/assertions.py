"""Verdicts for a build: an assertion for pytest, and JUnit XML for a CI server.

Both pass only what is met, and explain the rest in the same words.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Protocol
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from hyperlag.cli.formatting import set_options
from hyperlag.model.base.files import write_file
from hyperlag.model.base.verdicts import Conclusion
from hyperlag.model.scenario.requirements import Assessment, worst_first
from hyperlag.model.scenario.schema import Scenario

if TYPE_CHECKING:
    from hyperlag.model.studies.check import Check

_MOST_EXPLAINED = 10
# A server counts a skipped test as a pass, so an inconclusive one is an error.
_ELEMENTS = {"failed": "failure", "inconclusive": "error"}


class HasVerdict(Protocol):
    @property
    def verdict(self) -> str: ...

    @property
    def reason(self) -> str: ...


def _explanation(found: Assessment) -> Iterator[str]:
    yield f"{found.verdict.capitalize()}, by {found.evidence}: {found.named_conclusion.reason}."
    if found.remedy and not found.reason.endswith(found.remedy):
        yield f"  Remedy: {found.remedy}."
    if found.remedy_settings:
        yield f"  To apply it: {' '.join(set_options(found.remedy_settings))}"
    if found.replay:
        yield f"  To replay it, give `hyperlag simulate`: {' '.join(set_options(found.replay))}"


def assert_met(result: HasVerdict | Scenario) -> None:
    """Raise an AssertionError that says why, unless the verdict is met. A scenario is checked."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    if isinstance(result, Scenario):
        from hyperlag.model.studies.check import check

        result = check(result)
    if not hasattr(result, "verdict"):
        raise TypeError(f"a {type(result).__name__} has no verdict; give a scenario, or its check")
    if result.verdict == "met":
        return
    requirements = getattr(result, "requirements", ())
    unmet = [each for each in worst_first(requirements) if each.verdict != "met"]
    lines = [f"The verdict is {result.verdict}: {result.reason}."]
    if any(each.named_conclusion.reason == result.reason for each in unmet):
        lines = [f"Requirements that are not met: {len(unmet)} of {len(requirements)}."]
    lines += [line for each in unmet[:_MOST_EXPLAINED] for line in _explanation(each)]
    lines += [f"... and {len(unmet) - _MOST_EXPLAINED} more."] * (len(unmet) > _MOST_EXPLAINED)
    raise AssertionError("\n".join(lines))


def _legal(text: str) -> str:
    """XML cannot hold most control codes, even escaped. Spelled out, names stay distinct."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def write_junit(result: "Check", path: Path) -> None:
    """A test case for each requirement, and one more if the whole fares worse than any."""
    cases = [
        (f"{each.subject}: {each.kind}", each.conclusion, "\n".join(_explanation(each)))
        for each in result.requirements
    ]
    if all(each.verdict != result.verdict for each in result.requirements):
        cases.append(("verdict", Conclusion(result.verdict, result.reason), result.reason))
    verdicts = [conclusion.verdict for _, conclusion, _ in cases]
    counts = {
        "tests": str(len(cases)),
        "failures": str(verdicts.count("failed")),
        "errors": str(verdicts.count("inconclusive")),
        "time": "0",
    }
    # Servers tell cases apart by class and name alone, also across the files of one build.
    scenario = _legal(Path(result.scenario.where).stem)
    root = Element("testsuites", {"name": "hyperlag"} | counts)
    suite = SubElement(root, "testsuite", {"name": scenario, "skipped": "0"} | counts)
    for name, conclusion, text in cases:
        case = SubElement(suite, "testcase", classname=scenario, name=_legal(name), time="0")
        if conclusion.verdict == "met":
            SubElement(case, "system-out").text = _legal(text)
        else:
            details = {"type": conclusion.verdict, "message": _legal(conclusion.reason)}
            SubElement(case, _ELEMENTS[conclusion.verdict], details).text = _legal(text)
    notes = [f"Profile: {result.profile}", *result.assumptions]
    notes += [f"Assumed cost: {name}" for name in result.assumed_costs]
    notes += [f"Warning: {text}" for text in result.warnings]
    SubElement(suite, "system-out").text = _legal("\n".join(notes))
    indent(root)
    write_file(path, tostring(root, encoding="utf-8", xml_declaration=True) + b"\n")
