"""A measurement file as a stream of clean text, with an account of what was left out."""

import codecs
import io
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.files import detect_encoding, note_input

BLOCK_BYTES = 2**20
LINE_CHARACTERS = 2**20
JSON_BYTES = 2**28

Progress = Callable[[float], None]

_BINARY = {
    b"PK\x03\x04": "a workbook or a zip archive; save the sheet as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook; save the sheet as CSV",
}
BINARY_TRACES = {
    b"PERFILE2": "perf's binary data; save the text of `perf script --ns`",
    b"\x17\x08\x44tracing": "trace-cmd's binary data; save the text of `trace-cmd report -t`",
}
# Moving the cursor up starts a redrawn screen, which must not run on from the last line.
_CURSOR_UP = re.compile(r"\x1b\[[0-9]{0,4}A")
_ESCAPE = re.compile(r"\x1b(?:\[[0-9;?]{0,40}[A-Za-z]|\][^\x07\x1b\n]{0,300}\x07|\(B|[=>c])")
_INVISIBLE = {"\0": "", "\x1a": "", "\ufeff": "", "\u200b": "", "\xa0": " ", "\u202f": " "}
_KERNEL_MESSAGE = re.compile(r"\[ {0,5}[0-9]{1,9}\.[0-9]{6}\] ?[^\s0-9#][^\n]{0,1000}\n")
_JSON_ESCAPE = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
_TIME_STAMP = re.compile(r"^\[[0-9 :.T-]{5,32}\] ?", re.MULTILINE)


class TextSource:
    """Decoded text without colour codes, in blocks of whole lines. It can be read once."""

    def __init__(self, path: Path, file: io.BufferedReader, progress: Progress | None) -> None:
        self.path = path
        self.skipped: Counter[str] = Counter()
        self.notes: list[str] = []
        self.unfinished = ""
        """The last line, if no line end follows it. Set before its block is handed out."""
        self._file, self._progress = file, progress
        self._rest = self._read_blocks()
        self.head = next(self._rest, "")
        """The first block, by which the format is recognised."""

    def error(self, message: str) -> InputError:
        return InputError(f"{self.path}: {message}")

    def skip(self, reason: str, count: int = 1) -> None:
        if count:
            self.skipped[reason] += count

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < 50:
            self.notes.append(text)

    def blocks(self) -> Iterator[str]:
        return chain([self.head], self._rest)

    def console_blocks(self) -> Iterator[str]:
        """Blocks without kernel messages, and without a terminal's time stamps."""
        for block in self.blocks():
            cleaned, messages = strip_console(block)
            self.skip("kernel messages", messages)
            yield cleaned

    def lines(self, console: bool = True) -> Iterator[str]:
        """Every line that is not blank."""
        for block in self.console_blocks() if console else self.blocks():
            yield from (line for line in block.split("\n") if line and not line.isspace())

    def whole(self) -> str:
        """All of a JSON document, which cannot be streamed."""
        parts, size = [], 0
        for block in self.blocks():
            parts.append(block)
            size += len(block)
            if size > JSON_BYTES:
                raise self.error(f"JSON beyond the limit of {JSON_BYTES >> 20} MiB; use CSV")
        # Half of a surrogate pair could be neither printed nor stored.
        return _JSON_ESCAPE.sub(lambda match: match[1] or "?", "".join(parts))

    def _read_bytes(self) -> Iterator[bytes]:
        from xopen import xopen

        size = os.fstat(self._file.fileno()).st_size
        # Opened without its name, so that the content decides and not the suffix.
        with (
            open(self._file.fileno(), "rb", closefd=False) as nameless,
            xopen(nameless, "rb", threads=0) as stream,
        ):
            while content := self._read_from(stream):
                if self._progress and size:
                    self._progress(min(nameless.tell() / size, 1))
                yield content

    def _read_from(self, stream: BinaryIO) -> bytes:
        try:
            return stream.read(BLOCK_BYTES)
        except Exception as error:  # each decompressor has errors of its own
            raise self.error(f"damaged or cut short ({error}); copy it again") from None

    def _read_blocks(self) -> Iterator[str]:
        contents = self._read_bytes()
        content = next(contents, b"")
        decoder = self._decoder(content)
        is_json, pending = None, ""
        while content:
            following = next(contents, b"")
            text = pending + decoder.decode(content, final=not following)
            if is_json is None:
                is_json = text.lstrip().startswith("{")
            end = len(text) if is_json or not following else text.rfind("\n") + 1
            block, pending, content = _clean(text[:end]), text[end:], following
            if len(pending) > LINE_CHARACTERS:
                raise self.error("a line is longer than the limit of 1 MiB; put one row per line")
            if not following and block and not block.endswith("\n"):
                self.unfinished = block.rpartition("\n")[2]
                block += "\n"
            if block:
                yield block

    def _decoder(self, head: bytes) -> io.IncrementalNewlineDecoder:
        for magic, kind in (_BINARY | BINARY_TRACES).items():
            if head.startswith(magic):
                raise self.error(f"is {kind}")
        if head[257:262] == b"ustar":
            raise self.error("is a tar archive; unpack it, and give one of its files")
        decoder = codecs.getincrementaldecoder(detect_encoding(head, self.path))(errors="replace")
        return io.IncrementalNewlineDecoder(decoder, translate=True)


def _clean(text: str) -> str:
    if "\x1b" in text:
        text = _ESCAPE.sub("", _CURSOR_UP.sub("\n", text))
    for character, replacement in _INVISIBLE.items():
        text = text.replace(character, replacement)
    return text


def strip_console(text: str) -> tuple[str, int]:
    """Remove kernel messages and count them. One that splits a row leaves the row whole."""

    def mend(match: re.Match[str]) -> str:
        before = text[max(match.start() - 4, 0) : match.start()].rpartition("\n")[2]
        return "\n" if before.rstrip().endswith(("#", "$", ">")) else ""

    if "[" not in text:
        return text, 0
    bare, stamps = _TIME_STAMP.subn("", text)
    if stamps >= text.count("\n"):  # on every line, they are the terminal's
        return bare, 0
    mended, count = _KERNEL_MESSAGE.subn(mend, text)
    return _TIME_STAMP.sub("", mended), count


@contextmanager
def open_source(path: Path, progress: Progress | None = None) -> Iterator[TextSource]:
    note_input(path)
    try:
        file = path.open("rb")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"{path}: cannot be read ({reason}); give the path of a file") from None
    with file:
        yield TextSource(path, file, progress)
