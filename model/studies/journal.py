"""Finished trials, one line each as they end, so that an interrupted sweep can go on."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from pydantic import BaseModel

from hyperlag import __version__
from hyperlag.model.base.description import check_version
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.files import is_file
from hyperlag.model.base.serialization import plain
from hyperlag.model.base.verdicts import Conclusion
from hyperlag.model.measurements.samples import Samples
from hyperlag.model.schedulers.table import added_schedulers
from hyperlag.model.studies.metrics import Figure
from hyperlag.model.studies.trials import Outcome, Trial

FORMAT, VERSION = "hyperlag-sweep-journal", 1


class Journal:
    def __init__(self, outcomes: dict[str, Outcome], file: TextIO) -> None:
        self.outcomes = outcomes
        self.is_empty = not outcomes
        self._file = file

    def record(self, key: str, outcome: Outcome) -> None:
        entry = {"trial": key, "outcome": outcome.document, "figures": plain(outcome.figures)}
        entry |= plain(outcome.conclusion)
        # The line end comes first, which closes a line that a crash cut short.
        self._file.write("\n" + json.dumps(entry))
        self._file.flush()
        self.is_empty = False


def trial_key(trial: Trial) -> str:
    """A digest of all that the outcome depends on: the model's code, and the files as read."""
    parts = [_model_digest(), trial.method, _content(trial.scenario), _content(trial.profile)]
    parts += map(_scheduler_digest, added_schedulers())
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:32]


@cache
def _scheduler_digest(scheduler: type) -> str:
    """Of a user's file. A class that was typed in has none, so it matches no earlier run."""
    file = getattr(sys.modules.get(scheduler.__module__), "__file__", None)
    source = Path(file).read_bytes() if file and is_file(Path(file)) else os.urandom(16)
    return hashlib.sha256(source).hexdigest()


@cache
def _model_digest() -> str:
    """The version number alone would miss the changes between two releases."""
    digest = hashlib.sha256(__version__.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _content(value: object) -> object:
    """What a description states, without the paths of files, so that a folder may be moved."""
    if isinstance(value, BaseModel):
        stated = value.model_fields_set - {"profile", "file"}
        content = {key: _content(item) for key, item in value if key in stated}
        if isinstance(value, Samples):
            drawn = np.array([value.histogram().values, value.histogram().counts], dtype=float)
            content["file"] = hashlib.sha256(drawn.tobytes()).hexdigest()
        return [type(value).__name__, content, "profile" in value.model_fields_set]
    if isinstance(value, dict):
        return {key: _content(item) for key, item in value.items()}
    return [_content(item) for item in value] if isinstance(value, list | tuple) else value


def _entry(line: str) -> dict[str, Any]:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return entry if isinstance(entry, dict) else {}


def _read(path: Path) -> dict[str, Outcome]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        header = _entry(file.readline(1000))
        if header.get("format") != FORMAT:
            raise InputError(f"{path}: is not a sweep's journal; move it, or choose another -o")
        check_version(header, VERSION, str(path))
        outcomes = {}
        for entry in map(_entry, file):
            with suppress(KeyError, TypeError):  # a damaged line is run again
                outcomes[entry["trial"]] = _outcome(entry)
        return outcomes


def _outcome(entry: Mapping[str, Any]) -> Outcome:
    document = entry["outcome"]
    warnings = tuple(document["warnings"])
    if "verdict" not in entry:  # from version 0.1, whose keys match no trial of today
        return Outcome((), warnings, document)
    figures = tuple(Figure(**figure) for figure in entry["figures"])
    return Outcome(figures, warnings, document, Conclusion(entry["verdict"], entry["reason"]))


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    started = path.is_file() and path.stat().st_size > 0
    outcomes = _read(path) if started else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        if not started:
            file.write(json.dumps({"format": FORMAT, "version": VERSION}))
            file.flush()
        journal = Journal(outcomes, file)
        try:
            yield journal
        finally:
            if journal.is_empty:
                path.unlink()
