"""The guard on every file that a command writes. A command calls it before it starts work.

An output never replaces an input. It replaces another file only with --force, or if hyperlag wrote
that file as the same kind of output. Scenarios, profiles and runs are never of such a kind: they
may hold a user's edits, or the only copy of a measurement.
"""

import mmap
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.files import is_file, refuse_input

# What an earlier output of each kind holds.
PAGE = rb"\A<!DOCTYPE html>.{,4096}? \xc2\xb7 hyperlag</title>"
PICTURE = rb"<dc:title>hyperlag</dc:title>|tEXtSoftware\0hyperlag|/Creator \(hyperlag\)"
TRACE = rb'\A\{"traceEvents":.*"otherData":\{"label":'
SCHEMA = rb'\A\{\n  "\$schema": .*\n  "title": "(Scenario|Profile)",'
FIRMWARE = rb"error=command\0"  # one of the image's replies
JUNIT = rb'\A<\?xml [^>]*>\n<testsuites name="hyperlag"'
SWEEP_JSON = rb'\A\{"format": "hyperlag-sweep",'
SWEEP_CSV = rb'\A"point",[^\n]*"kind","name","metric",'
ACCEPTANCE_JSON = rb'\A\{\n  "criterion": .*\n  "acceptance": '
ACCEPTANCE_CSV = rb'\A"scheduler","profile","load","sets",'
SENSITIVITY_JSON = rb'\A\{\n  "task": .*\n  "effects": '
SENSITIVITY_CSV = rb'\A"cost","basis","varied",'
VALIDATION_JSON = rb'\A\{\n  "format": "hyperlag-validation",'
VALIDATION_CSV = rb'\A"suite","name",'


@dataclass(frozen=True)
class Output:
    path: Path | None
    """None if the option was not given."""
    earlier: bytes | None = None
    """A pattern for the files that it may replace without --force."""


def unchanged(content: bytes) -> bytes:
    """The pattern of a file that holds just what would be written."""
    return rb"\A" + re.escape(content) + rb"\Z"


def by_ending(path: Path, json: bytes, csv: bytes) -> Output:
    """For an option that writes whichever form the file's ending names."""
    kinds = {".json": json, ".csv": csv, ".html": PAGE}
    return Output(path, kinds.get(path.suffix.casefold(), PICTURE))


def sweep_folder(folder: Path) -> list[Output]:
    names = ("sweep.json", "sweep.csv", "sweep.html")
    files = [by_ending(folder / name, SWEEP_JSON, SWEEP_CSV) for name in names]
    return files + _pictures([folder / "sweep.svg"], folder / names[0], SWEEP_JSON)


def validation_folder(folder: Path) -> list[Output]:
    from hyperlag.validation.suites import SUITES

    names = ("validation.json", "validation.csv", "report.html")
    files = [by_ending(folder / name, VALIDATION_JSON, VALIDATION_CSV) for name in names]
    figures = folder / "figures"
    drawn = [figures / "overview.svg", figures / "overview.png"]
    drawn += [path for suite in (*SUITES, "own") for path in figures.glob(f"{suite}-*.svg")]
    return files + _pictures(dict.fromkeys(drawn), folder / names[0], VALIDATION_JSON)


def _pictures(paths: Iterable[Path], results: Path, kind: bytes) -> list[Output]:
    """Those of version 0.1 bear no mark, so the results that stand beside them vouch for them."""
    earlier = PICTURE + rb"|Matplotlib v" if _holds(results, kind) else PICTURE
    return [Output(path, earlier) for path in paths]


def check_outputs(*outputs: Output, force: bool, inputs: Iterable[Path] = ()) -> None:
    """Every file that the command has read is an input; `inputs` are those yet to be read."""
    unread, taken = list(inputs), set()
    for output in outputs:
        if (path := output.path) is None:
            continue
        target = Path(os.path.realpath(path))
        if target in taken:
            raise InputError(f"{path}: is given for two outputs; choose another path for one")
        taken.add(target)
        refuse_input(path, unread)
        _check_writable(path, target)
        holds_something = is_file(target) and target.stat().st_size > 0
        if holds_something and not force and not _holds(target, output.earlier):
            foreign = ", and is not an earlier output of this kind" if output.earlier else ""
            raise InputError(
                f"{path}: already exists{foreign}; choose another path, or add --force"
            )


def _check_writable(path: Path, target: Path) -> None:
    if target.exists() and not target.is_file():
        raise InputError(f"{path}: is a folder or a device; give the path of a file")
    folder = next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir():
        raise InputError(f"{folder}: is a file, so it cannot hold {path.name}; choose a folder")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{path}: cannot be written (Permission denied); choose another path")


def _holds(path: Path, pattern: bytes | None) -> bool:
    if pattern is None or not is_file(path) or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.search(pattern, content, re.DOTALL) is not None
