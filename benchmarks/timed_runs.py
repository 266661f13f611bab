"""Simulates for speed.py, with whichever version of hyperlag is on the path.

Each line of standard input is {"scenario", "engine"}, and is answered with {"seconds", "result"}.
An engine of null asks for one run without a verdict, which is all that `simulate` did in 0.1.0.
"""

import json
import sys
import time

from hyperlag import Scenario, simulate
from hyperlag.model.machine import COMPILED
from hyperlag.model.simulation import run

assert COMPILED, "the machine is not compiled"
for line in sys.stdin:
    order = json.loads(line)
    scenario = Scenario.from_document(order["scenario"])
    start = time.process_time()
    result = (
        simulate(scenario, engine=order["engine"]) if order["engine"] else run.run_once(scenario)
    )
    seconds = time.process_time() - start
    print(json.dumps({"seconds": seconds, "result": result.to_json()}), flush=True)
