"""Runs the manual's examples, each page in a scratch folder, and compares what they print.

A `console` block may show, below a command, whole paragraphs of its output. A `text` block right
after a `python` block does the same. `make refresh-docs` rewrites those that have changed, and
replaces a paragraph of three dots with the whole output.
"""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from difflib import SequenceMatcher
from pathlib import Path

import pytest

import hyperlag
from hyperlag.model.platform.profile import COSTS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SLOW_PAGES = ("study-zynq.md",)
KEYS = runpy.run_path(str(ROOT / "scripts/key_reference.py"))
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$(?:\n\n```text\n(.*?)^```$)?", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def paragraphs(text):
    text = re.sub(r" +$", "", text, flags=re.MULTILINE).strip("\n")
    return re.split(r"\n\n+", text) if text else []


def as_printed(shown, output):
    """The paragraphs of the output that are most like those shown, in order."""
    rest, chosen = paragraphs(output), []
    for paragraph in list(rest) if shown.strip() == "..." else paragraphs(shown):
        likeness = [SequenceMatcher(None, paragraph.split(), p.split()).ratio() for p in rest]
        if likeness:
            best = likeness.index(max(likeness))
            chosen.append(rest[best])
            rest = rest[best + 1 :]
    return "\n\n".join(chosen) + "\n" if chosen else ""


def with_current_output(page, cli, capsys):
    variables = {}

    def run_command(match):
        program, *arguments = shlex.split(match[1].replace("\\\n", " "), comments=True)
        assert program == "hyperlag", match[1]
        outcome = cli(*arguments)
        expected = re.search(r"# exits with (\d)", match[1])
        assert outcome.status == (int(expected[1]) if expected else 0), f"{match[1]}\n{outcome.err}"
        return f"$ {match[1]}\n{as_printed(match[2], outcome.out)}"

    def run_block(match):
        language, body, shown = match.groups()
        if language == "console":
            return match[0].replace(body, COMMAND.sub(run_command, body), 1)
        if language == "python":
            capsys.readouterr()
            exec(compile(body, page.name, "exec"), variables)
            if shown:
                printed = as_printed(shown, capsys.readouterr().out)
                return f"```python\n{body}```\n\n```text\n{printed}```"
        if re.match(r"# \S+\.\w+\n", body):
            Path(body.split()[1]).write_text(body)
        return match[0]

    return BLOCK.sub(run_block, page.read_text())


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page.name in SLOW_PAGES))
        for page in PAGES
        if re.search("```(console|python)", page.read_text())
    ],
    ids=lambda page: page.name,
)
def test_examples_print_what_the_page_shows(page, cli, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    current = with_current_output(page, cli, capsys)
    if os.environ.get("HYPERLAG_REFRESH"):
        page.write_text(current)
    assert page.read_text() == current, "run `make refresh-docs`, then reread the page's prose"


def test_the_example_notebook_runs():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    variables = {}
    for cell in json.loads((ROOT / "docs/design.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), variables)
    pyplot.close("all")
    assert (variables["result"].verdict, variables["verdicts"].verdict) == ("failed", "met")
    assert variables["loop"].idxmax().endswith("throttled")  # as its prose says


def test_a_changed_or_vanished_figure_is_noticed():
    assert as_printed("took 2 ms\n", "Title\n\ntook 3 ms\n\nA note\n") == "took 3 ms\n"
    assert as_printed("took 2 ms\n", "") == ""
    alike = "a\n\ntook {} ms\n\nb\n\ntook {} ms\n"
    assert as_printed(alike.format(1, 2), alike.format(3, 4)) == alike.format(3, 4)


@pytest.mark.parametrize("page", [PAGES[0], ROOT / "hardware-runs/README.md"], ids=["top", "runs"])
def test_links_from_outside_the_site_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_site_builds_with_every_page_and_link(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "-d", tmp_path]
    assert subprocess.run(command, cwd=ROOT).returncode == 0


def test_every_key_has_a_description():
    undescribed = {
        f"{table['title']}.{key}"
        for roots in KEYS["schemas"]().values()
        for _, root in roots
        for table in (root, *root.get("$defs", {}).values())
        for key, schema in table.get("properties", {}).items()
        if not schema.get("description")
    }
    assert undescribed == set()


def test_the_key_reference_is_current():
    assert KEYS["PAGE"].read_text() == KEYS["render"](), "run `python scripts/key_reference.py`"


def test_the_manual_names_every_cost_and_public_name():
    for page, names in [("explanation/model", COSTS), ("reference/api", hyperlag.__all__)]:
        text = (ROOT / f"docs/{page}.md").read_text()
        assert [name for name in names if not re.search(rf"`[^`\n]*\b{name}\b", text)] == []


def test_examples_import_only_public_names():
    private = re.compile(r"^(?:from|import) hyperlag\.\w+", re.MULTILINE)
    assert [page.name for page in PAGES if private.search(page.read_text())] == []
