"""The front door: what --help shows, and what a command loads before it answers."""

import subprocess
import sys

from hyperlag.cli.main import COMMANDS, GROUPS
from hyperlag.model.base.files import bundled

_PROGRAM = """
import sys
before = set(sys.modules)
from hyperlag.cli.main import main
assert main() == 0
print(*set(sys.modules) - before, file=sys.stderr)
"""


def loaded_by(*arguments):
    run = subprocess.run(
        [sys.executable, "-c", _PROGRAM, *arguments], capture_output=True, text=True, check=True
    )
    return set(run.stderr.splitlines()[-1].split())


def libraries(modules):
    names = {name.partition(".")[0] for name in modules}
    return {name for name in names - sys.stdlib_module_names if name.isidentifier()}


def within(modules, *packages):
    return {name for name in modules if name.startswith(tuple(f"hyperlag.{p}" for p in packages))}


def test_help_lists_each_command_once_in_a_group_and_cuts_nothing_short(cli):
    shown = cli("--help").out
    assert len(COMMANDS) == len(set(COMMANDS))
    assert len(COMMANDS) == len(list(bundled("cli", "commands").glob("[a-z]*.py")))
    sections = {part.split(":\n")[0]: part for part in shown.split("\n\n")}
    for title, group in GROUPS.items():
        rows = [line.split(maxsplit=1) for line in sections[title].splitlines()[1:]]
        assert dict(rows) == group


def test_help_loads_no_command_and_no_library_but_click():
    modules = loaded_by("--help")
    assert libraries(modules) == {"click", "hyperlag"}
    assert within(modules, "cli.commands") == set()
    assert within(modules, "model.") == within(modules, "model.base")


def test_a_small_simulation_loads_only_what_it_needs():
    modules = loaded_by("simulate", "control-loop", "--set", "duration=50ms")
    heavy = {"chardet", "cv2", "jinja2", "matplotlib", "pandas", "scipy", "simpy", "sklearn"}
    assert libraries(modules) & {*heavy, "dask", "openpyxl", "pebble", "tomlkit"} == set()
    assert within(modules, "cli.commands.") == {"hyperlag.cli.commands.simulate"}
    others = ("calibration", "validation", "cli.report.pages", "model.studies", "model.converters")
    assert within(modules, *others, "model.simulation.rare") == set()
