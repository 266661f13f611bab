"""Scenarios and helpers for the tests of pages and traces."""

import base64
from html.parser import HTMLParser

from hyperlag.model.scenario.schema import parse_scenario

AWKWARD = "=<script>alert(1)</script>$\\frac{$"

# The loop is due 1 ms into linux's 3 ms of budget: it waits 2 ms, then works for 1 ms.
BEHIND_LINUX = """
duration = "100ms"
[hypervisor]
scheduler = "fp"
[vms.linux]
priority = 2
budget = "3ms"
period = "10ms"
tasks.batch.busy = true
[vms.control]
priority = 1
[vms.control.tasks.'NAME']
period = "10ms"
offset = "1ms"
cost = "1ms"
deadline = "2.5ms"
"""


def behind_linux(name="loop", settings=None):
    return parse_scenario(BEHIND_LINUX.replace("NAME", name)).with_settings(
        {"phasing": "aligned"} | (settings or {})
    )


class Page(HTMLParser):
    """A page's elements, its visible text and its pictures."""

    def __init__(self, path):
        super().__init__()
        self.elements, self._pieces = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.lasttag != "style":
            self._pieces.append(data)

    @property
    def text(self):
        return " ".join("".join(self._pieces).split())

    @property
    def tags(self):
        return {tag for tag, _ in self.elements}

    @property
    def pictures(self):
        """Each one's SVG, by title. Matplotlib repeats every label in a comment."""
        return {
            given["alt"]: base64.b64decode(given["src"].partition(",")[2]).decode()
            for tag, given in self.elements
            if tag == "img"
        }

    @property
    def is_self_contained(self):
        links = [
            given[key] for _, given in self.elements for key in ("src", "href") if key in given
        ]
        return all(link.startswith(("data:", "#")) for link in links)
