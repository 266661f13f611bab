"""Simulates for speed.py, with whichever version of hyperlag is on the path.

Each line of standard input is {"scenario", "engine"}, and is answered with {"seconds", "result"}.
"""

import json
import sys
import time

from hyperlag import Scenario, simulate
from hyperlag.model.machine import COMPILED

assert COMPILED, "the machine is not compiled"
for line in sys.stdin:
    order = json.loads(line)
    scenario = Scenario.from_document(order["scenario"])
    start = time.process_time()
    result = simulate(scenario, engine=order["engine"])
    seconds = time.process_time() - start
    print(json.dumps({"seconds": seconds, "result": result.to_json()}), flush=True)
