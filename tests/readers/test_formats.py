"""Every format, clean, as people save it, and mangled."""

import bz2
import gzip
import lzma

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.measurements import EXAMPLES, STORED_RUN, figures_of, mangle
from support.reading import read_or_refuse
from xopen import xopen

from hyperlag.calibration.readers import read_measurements
from hyperlag.model.measurements import source


def between(text, line):
    return line + text.replace("\n", f"\n{line}")


SAVED = {
    "clean": str.encode,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
    "empty rows": lambda text: between(text, "\n").encode(),
    "colours": lambda text: ("\x1b[1;32m" + text.replace("\n", "\x1b[0m\n\x1b[32m")).encode(),
    "prompts": lambda text: f"root@board:~# cat log\n{text}root@board:~# ".encode(),
    "title": lambda text: f"Tuesday's results, board 2\n\n{text}".encode(),
    "kernel messages": lambda text: between(text, "[   12.345678] eth0: link 1 up\n").encode(),
    "time stamps": lambda text: between(text[:-1], "[10:15:07.250] ").encode(),
    "upper case": lambda text: text.upper().encode(),
    "lower case": lambda text: text.lower().encode(),
    "gzip": lambda text: gzip.compress(text.encode(), mtime=0),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "bzip2 -1": lambda text: bz2.compress(text.encode(), compresslevel=1),
    "xz": lambda text: lzma.compress(text.encode(), preset=0),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name):
    example, path = EXAMPLES[name], tmp_path / "mesures d'été.dat"
    for way, save in SAVED.items():
        path.write_bytes(save(example.text))
        run = read_measurements(path, unit=example.unit)
        assert run.tool == example.format, way
        assert list(figures_of(run).values()) == list(example.figures.values()), way
        assert way != "clean" or list(run.series) == list(example.figures)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_size_of_a_block_changes_nothing(tmp_path, monkeypatch, name):
    example, path = EXAMPLES[name], tmp_path / "log"
    path.write_text(example.text, encoding="utf-16", newline="\r\n")
    for size in range(path.stat().st_size - 4, path.stat().st_size):
        monkeypatch.setattr(source, "BLOCK_BYTES", size)
        assert figures_of(read_measurements(path, unit=example.unit)) == example.figures


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*EXAMPLES, "stored run"])
@settings(max_examples=15)
@given(random=st.randoms(use_true_random=True))
def test_mangled_input_gives_a_result_or_a_clear_refusal(tmp_path, name, random):
    example, path = EXAMPLES.get(name), tmp_path / "mangled.txt"
    path.write_bytes(mangle(example.text.encode() if example else STORED_RUN.read_bytes(), random))
    read_or_refuse(path, example and example.unit)


def test_the_content_and_not_the_suffix_says_how_a_file_is_packed(tmp_path):
    with xopen(tmp_path / "packed.zst", "w") as packed:
        packed.write("latency_us\n5\n7\n")
    (tmp_path / "packed.zst").rename(tmp_path / "packed.gz")
    (tmp_path / "plain.gz").write_text("latency_us\n5\n7\n")
    for name in ("packed.gz", "plain.gz"):
        assert read_measurements(tmp_path / name).pick()[1].samples == (5000, 7000)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("text", ["t (µs)\n5\n", "Größe;Zeit [µs]\nx;5\n", "5 µs\n5 µs\n"])
def test_the_micro_sign_is_read_in_a_tiny_file(read, text, encoding):
    assert read(text.encode(encoding)).pick()[1].stats.max == 5000
