"""Runs the manual's examples, page by page, each page in a scratch folder of its own."""

import re
import shlex
from pathlib import Path

import pytest

import hyperlag
from hyperlag.model.base.description import Description
from hyperlag.model.platform.profile import COSTS
from hyperlag.model.scenario import devices, guests, host, schema

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_references_name_every_key_cost_and_function():
    tables = [
        table
        for module in (schema, host, guests, devices)
        for table in vars(module).values()
        if isinstance(table, type) and issubclass(table, Description)
    ]
    keys = {field.alias or name for table in tables for name, field in table.model_fields.items()}
    for page, names in [("scenarios", keys), ("model", COSTS), ("api", hyperlag.__all__)]:
        text = (ROOT / f"docs/{page}.md").read_text()
        assert [name for name in names if not re.search(rf"`[^`\n]*\b{name}\b", text)] == []
