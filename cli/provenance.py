"""What a page needs to be made again: the command, and a digest of each file that it read."""

import hashlib
import shlex
from dataclasses import dataclass
from pathlib import Path

import click

from hyperlag.model.base.files import bundled, inputs_read, is_file


@dataclass(frozen=True)
class Provenance:
    command: str
    digests: dict[str, str]
    """SHA-256, by the file's name."""


def _named(path: Path) -> str:
    """Without the folders above the user's own, which a reviewer has no use for."""
    path = path.absolute()
    for folder, suffix in ((bundled(), " (bundled)"), (Path.cwd(), "")):
        if path.is_relative_to(folder):
            return f"{path.relative_to(folder)}{suffix}"
    return str(path)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def provenance() -> Provenance:
    """Of the running command. Call it once the inputs are read, and before they can change."""
    arguments = click.get_current_context().obj
    digests = {_named(path): _digest(path) for path in inputs_read() if is_file(path)}
    return Provenance(shlex.join(["hyperlag", *arguments]), dict(sorted(digests.items())))
