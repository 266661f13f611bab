"""Runs the manual's examples, page by page, each page in a scratch folder of its own."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import hyperlag
from hyperlag.model.platform.profile import COSTS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page):
    for language, body in BLOCK.findall(page.read_text()):
        if language in ("console", "python") or re.match(r"# \S+\.\w+\n", body):
            yield language, body


@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=lambda p: p.name)
def test_examples_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {}
    for language, body in examples(page):
        if language == "python":
            exec(compile(body, page.name, "exec"), variables)
        elif language != "console":
            Path(body.split()[1]).write_text(body)
        for line in body.replace("\\\n", " ").splitlines() if language == "console" else ():
            if line.startswith("$ "):
                program, *arguments = shlex.split(line[2:], comments=True)
                assert program == "hyperlag", line
                outcome = cli(*arguments)
                assert outcome.status == 0, f"{line}\n{outcome.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_site_builds_without_a_warning(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "-d", tmp_path]
    assert subprocess.run(command, cwd=ROOT).returncode == 0


def test_the_references_name_every_cost_and_function():
    for page, names in [("explanation/model", COSTS), ("reference/api", hyperlag.__all__)]:
        text = (ROOT / f"docs/{page}.md").read_text()
        assert [name for name in names if not re.search(rf"`[^`\n]*\b{name}\b", text)] == []
