"""`--plugin`: the one way in which a command runs a user's code."""

import sys
import traceback
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path

import click

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.files import is_file, note_input


def _load(path: Path) -> None:
    """Import it by name, as worker processes will."""
    from hyperlag.model.schedulers.table import added_schedulers

    if path.suffix != ".py" or not is_file(path):
        raise InputError(f"--plugin {path}: is not a Python file; give the path of one")
    note_input(path)
    file = path.parent.resolve() / path.name
    sys.path.append(str(file.parent))
    invalidate_caches()
    found = None if "." in file.stem or file.stem == "__main__" else find_spec(file.stem)
    if found is None or not found.has_location or not file.samefile(str(found.origin)):
        raise InputError(f'--plugin {path}: Python cannot import it as "{file.stem}"; rename it')
    try:
        import_module(file.stem)
    except Exception as error:  # whatever the user's code raises
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f"line {frame.lineno}: " for frame in frames if frame.filename == found.origin]
        raise InputError(
            f"--plugin {path}: {''.join(lines[-1:])}{type(error).__name__}: {error}"
        ) from None
    if not added_schedulers():
        raise InputError(
            f"--plugin {path}: registers no scheduler; put @hyperlag.register_scheduler above it"
        )


def _load_all(context: click.Context, option: click.Parameter, paths: tuple[Path, ...]) -> None:
    for path in paths:
        _load(path)


PLUGIN = click.Option(
    ["--plugin"],
    type=click.Path(path_type=Path),
    metavar="FILE.py",
    multiple=True,
    is_eager=True,
    expose_value=False,
    callback=_load_all,
    help="Run a Python file that adds a scheduler.",
)
