"""Feeds mangled files to every reader and to `convert`, and prints one for each kind of fault.

Usage: python benchmarks/fuzz_readers.py [SECONDS] [SEED]
"""

import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path
from random import Random

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.measurements import EXAMPLES, STORED_RUN, mangle
from support.reading import read_or_refuse
from support.scheduler_traces import FORMS, convert_or_refuse, pipeline, random_trace


def main(seconds: int = 60, seed: int = 1) -> int:
    warnings.simplefilter("error")
    random, faults, tried = Random(seed), set(), 0
    seeds = [(example.text.encode(), example.unit) for example in EXAMPLES.values()]
    seeds += [(STORED_RUN.read_bytes(), None)] * 3
    traces = [form(pipeline(15)).encode() for form in FORMS]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "mangled.txt")
        while time.process_time() < seconds:
            content, unit = random.choice(seeds)
            if is_trace := random.random() < 0.1:
                content = random.choice((random.choice(traces), random_trace(random).encode()))
            path.write_bytes(mangle(content, random))
            tried += 1
            try:
                read_or_refuse(path, unit)
                if is_trace:
                    convert_or_refuse(path)
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                last = [frame for frame in frames if "site-packages" not in frame.filename][-1]
                if (fault := (Path(last.filename).name, last.lineno, type(error))) not in faults:
                    faults.add(fault)
                    print(*fault, str(error)[:200], path.read_bytes()[:700], sep="\n  ")
    print(f"{tried:,} files, {len(faults)} kinds of fault")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
