"""`tune --maximize` against exhaustive search, on small random systems.

python benchmarks/capacity.py [SYSTEMS] [FIRST_SEED]
"""

import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.capacity import against_exhaustive


def main(systems: int = 100, first: int = 0) -> None:
    counts = Counter[str]()
    for number in range(first, first + systems):
        started = time.process_time()
        outcome, found = against_exhaustive(number)
        counts[outcome] += 1
        print(
            f"{number:4} {outcome:5} {found.path} = {found.value}, {found.verdict} by "
            f"{found.criterion}; both searches took {time.process_time() - started:.1f} s of CPU",
            flush=True,
        )
    print(", ".join(f"{counts[outcome]} {outcome}" for outcome in ("equal", "below", "above")))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
