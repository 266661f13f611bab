"""Small scenarios that give workers something of each kind to do."""

from hyperlag.model.simulation import runs
from hyperlag.model.studies import check
from hyperlag.model.studies.tuning import pools

LATE = """
duration = "20ms"
platform.profile = "ideal"
vms.a.tasks.loop = { period = "2ms", deadline = "500us", cost = "400us", priority = 1 }
vms.a.tasks.fast = { period = "2ms", deadline = "500us", cost = "300us", priority = 2 }
"""
RARE = """
duration = "20ms"
platform.profile = "ideal"
[vms.a.tasks.loop]
period = "1ms"
deadline = "900us"
cost = { distribution = "exponential", mean = "50us" }
max_miss_probability = 1e-6
"""


def sending_everything(monkeypatch):
    monkeypatch.setattr(runs, "EVENTS_WORTH_SENDING", 0)
    monkeypatch.setattr(check, "SECONDS_WORTH_SENDING", 0)
    monkeypatch.setattr(pools, "SECONDS_WORTH_SENDING", 0)
    monkeypatch.setattr(pools, "_SECONDS_TO_SEND_ONE", 0)
