"""A profile as TOML that people can read and compare."""

import re
import textwrap
from pathlib import Path

from hyperlag.model.base.files import write_file
from hyperlag.model.platform.profile import Profile

_HEAD = "# Written by `hyperlag calibrate`. Each entry's basis is measured, inferred or assumed.\n"
_LIST = re.compile(r'^(\w+) = \[\n((?:    (?:[0-9.e+-]+|"[0-9.]+[a-z]+"),\n)+)\]$', re.MULTILINE)
_WIDTH = 100


def _packed(match: re.Match[str]) -> str:
    key, items = match[1], " ".join(match[2].split())
    if len(line := f"{key} = [{items.removesuffix(',')}]") <= _WIDTH:
        return line
    rows = textwrap.fill(
        items, _WIDTH, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
    )
    return f"{key} = [\n{rows}\n]"


def profile_text(profile: Profile) -> str:
    return _HEAD + _LIST.sub(_packed, profile.to_toml())


def save_profile(profile: Profile, path: Path) -> None:
    write_file(path, profile_text(profile))
