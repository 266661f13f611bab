import pytest

SCENARIO = """\
# My rig.
duration = "200ms"
phasing = "aligned"

[platform]
profile = "ideal"

[hypervisor]
scheduler = "edf"

[vms.control]
budget = "4ms"  # agreed with the safety team
period = "5ms"

[vms.control.tasks.loop]
period = "2ms"
cost = { distribution = "uniform", min = "100us", max = "900us" }

[vms.linux]
budget = "1ms"
period = "5ms"

[vms.linux.tasks.batch]
busy = true
"""


@pytest.fixture
def rig(tmp_path):
    path = tmp_path / "rig.toml"
    path.write_text(SCENARIO)
    return path
