"""Reading text as people save it, and writing files whole or not at all."""

import os
import re
import secrets
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from importlib.resources import files
from pathlib import Path
from typing import Any

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
_BLANK_ASCII = bytes.maketrans(bytes(range(128)), b"0" * 128)
_LONE_NUL = re.compile(r"\0(?<!\0\0)(?!\0)")
_inputs: ContextVar[set[Path]] = ContextVar("inputs")


def bundled(*parts: str) -> Path:
    """A data file or folder that ships with the package."""
    return Path(str(files("hyperlag"))).joinpath(*parts)


def is_file(path: Path) -> bool:
    """Also False for a name that the system refuses, where `Path.is_file` raises."""
    return os.path.isfile(path)  # noqa: PTH113


def detect_encoding(head: bytes, path: Path) -> str:
    """The codec for a file that starts with `head`.

    Only the bytes beyond ASCII decide, so a console's control codes do not pass for binary data.
    UTF-16 without a byte-order mark decodes with a NUL beside each letter, which callers drop.
    """
    with suppress(UnicodeDecodeError):  # nearly every file, which then need not wait for chardet
        return "utf-8-sig" if head.decode().startswith("\ufeff") else "utf-8"
    import chardet

    found = chardet.detect(
        head.translate(_BLANK_ASCII),
        include_encodings=_ENCODINGS,
        no_match_encoding="utf-8",
        max_bytes=len(head) + 1,
    )
    if found["encoding"] is None:
        raise InputError(f"{path}: is not text; give a text file, best saved as UTF-8")
    return found["encoding"]


def read_bytes(path: Path, most: int) -> bytes:
    note_input(path)
    try:
        with path.open("rb") as file:
            return file.read(most)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"{path}: cannot be read ({reason}); check the path") from None


def read_text(path: Path, limit: int = limits.DOCUMENT_BYTES) -> str:
    """A whole file of at most `limit` bytes."""
    content = read_bytes(path, limit + 1)
    if len(content) > limit:
        raise InputError(f"{path}: larger than the limit of {limit >> 20} MiB; check the path")
    return decode_text(content, path)


def decode_text(content: bytes, path: Path) -> str:
    """With any line ends turned into newlines."""
    text = content.decode(detect_encoding(content, path), errors="replace")
    text = _LONE_NUL.sub("", text)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_toml(text: str, where: str) -> dict[str, Any]:
    """Parse TOML; a syntax error quotes its line."""
    too_deep = InputError(f"{where}: nested more than {limits.NESTING} deep; flatten it")
    # The parser's time grows with the square of a dotted key's length.
    if any(line.partition("=")[0].count(".") > 2000 for line in text.split("\n")):
        raise too_deep
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise InputError(f"{where}: not valid TOML: {error}{_syntax_remedy(text, error)}") from None
    level: list[Any] = [document]
    for _ in range(limits.NESTING):
        level = [
            item
            for parent in level
            for item in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(item, dict | list)
        ]
    if level:
        raise too_deep
    return document


def _syntax_remedy(text: str, error: ValueError) -> str:
    number = str(error).rpartition("at line ")[2].partition(",")[0]
    line = text.split("\n")[int(number) - 1].strip() if number.isdigit() else ""
    if any(quote in line for quote in "\u201c\u201d\u2018\u2019"):
        remedy = 'replace the curly quotes with straight ones (")'
    elif "\xa0" in line:
        remedy = "replace the non-breaking space with an ordinary one"
    elif line.startswith("```"):
        remedy = "remove the lines of the Markdown fence"
    elif "twice" in str(error) or "overwrite" in str(error):
        remedy = "keep one of the two"
    else:
        remedy = 'write key = value, with times and words in quotes, like period = "10ms"'
    return f": {line[:80]!r}; {remedy}" if line else f"; {remedy}"


def read_toml(path: Path) -> dict[str, Any]:
    return parse_toml(read_text(path), str(path))


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """Within the block, a file that has been read cannot be replaced."""
    token = _inputs.set(set())
    try:
        yield
    finally:
        _inputs.reset(token)


def note_input(path: Path) -> None:
    """Whatever opens a user's file calls this."""
    _inputs.get(set()).add(path)


def inputs_read() -> frozenset[Path]:
    return frozenset(_inputs.get(set()))


def refuse_input(output: Path, unread: Iterable[Path] = ()) -> None:
    """Raise if `output` is, under any name, a file that has been read or one of `unread`."""
    if not is_file(output):
        return
    for path in (*_inputs.get(set()), *unread):
        if is_file(path) and output.samefile(path):
            raise InputError(f"{output}: is an input of this command; choose another path")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
    refuse_input(path)
    target = path.resolve()  # write through a link instead of replacing it
    if target.exists() and not target.is_file():
        raise InputError(f"{path}: is a folder or a device; give the path of a file")
    scratch = target.with_name(f".hyperlag-{secrets.token_hex(6)}{target.suffix[:16]}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        scratch.replace(target)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be written ({error.strerror}); choose another path"
        ) from None
    finally:
        if os.path.lexists(scratch):
            scratch.unlink()


def write_file(path: Path, content: str | bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
