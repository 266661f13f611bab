"""Feeds `convert` mangled configurations, and prints one input for each kind of fault.

Usage: python benchmarks/fuzz_converters.py [SECONDS] [SEED]
"""

import sys
import tempfile
import time
import traceback
from pathlib import Path
from random import Random

from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.convert import convert

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.configurations import seeds, swap_words
from support.measurements import mangle


def main(seconds: int = 60, seed: int = 1) -> int:
    random, contents, faults = Random(seed), seeds(), set()
    tried, slowest = 0, 0.0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mangled.txt")
        while (start := time.process_time()) < seconds:
            path.write_bytes(random.choice((mangle, swap_words))(random.choice(contents), random))
            tried += 1
            try:
                convert([path])
            except InputError:
                pass
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                last = [frame for frame in frames if "site-packages" not in frame.filename][-1]
                if (fault := (Path(last.filename).name, last.lineno, type(error))) not in faults:
                    faults.add(fault)
                    print(*fault, str(error)[:200], path.read_bytes()[:700], sep="\n  ")
            slowest = max(slowest, time.process_time() - start)
    print(f"{tried:,} files, {len(faults)} kinds of fault; the slowest took {slowest:.1f} s")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
