"""The runs that ship with hyperlag, and how each bundled profile is fitted from them."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from hyperlag.calibration.fitting.calibrate import Calibration, calibrate
from hyperlag.calibration.fitting.setup import Setup
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.files import bundled, read_toml
from hyperlag.model.measurements.runs import Run, load_run

_BOARDS = ("imx95", "kv260", "minnowboard", "sead3", "ultrazed", "zcu104")


class Recipe(Setup):
    runs: tuple[str, ...] = ()
    """Names of bundled runs, or patterns."""
    native: tuple[str, ...] = ()
    board: tuple[str, ...] = ()


@cache
def bundled_run_files() -> dict[str, Path]:
    return {
        f"{board}/{path.stem}": path
        for board in _BOARDS
        for path in sorted(bundled("hardware-runs", board).glob("*.json"))
    }


@cache
def bundled_run(name: str) -> Run:
    """By a name like "ultrazed/xen-cpu"."""
    files = bundled_run_files()
    if name not in files:
        raise InputError(f'no bundled run is named "{name}"; {suggest(name, files)}')
    return load_run(files[name])


def bundled_runs(*patterns: str) -> list[Run]:
    """By names or shell patterns like "imx95/xen-cpumem-*", in the order given."""
    names = [
        name
        for pattern in patterns
        for name in [n for n in bundled_run_files() if fnmatchcase(n, pattern)] or [pattern]
    ]
    return [bundled_run(name) for name in dict.fromkeys(names)]


def names_bundled_runs(text: str) -> bool:
    return text.partition("/")[0] in _BOARDS


def only(run: Run, names: Iterable[str]) -> Run:
    """The run with just these series."""
    names = list(names)
    for name in names:
        if name not in run.series:
            raise InputError(f'{run.name}: has no series "{name}"; {suggest(name, run.series)}')
    return run.model_copy(update={"series": {name: run.series[name] for name in names}})


@cache
def recipes() -> dict[str, Recipe]:
    path = bundled("hardware-runs", "recipes.toml")
    return {
        name: Recipe.from_document({"name": name} | table, f"{path}: {name}")
        for name, table in read_toml(path).items()
    }


def recipe(name: str) -> Recipe:
    if name not in recipes():
        raise InputError(f'no bundled profile is named "{name}"; {suggest(name, recipes())}')
    return recipes()[name]


def refit(name: str) -> Calibration:
    """Calibrate a bundled profile afresh."""
    plan = recipe(name)
    native, board = bundled_runs(*plan.native), bundled_runs(*plan.board)
    return calibrate(bundled_runs(*plan.runs), plan, native=native, board=board)
