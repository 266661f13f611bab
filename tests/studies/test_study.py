import numpy as np
import pytest
from scipy import stats

from hyperlag.model.platform.profile import IDEAL, Profile
from hyperlag.model.scenario.schema import load_scenario
from hyperlag.model.studies.sensitivity import sensitivity
from hyperlag.model.studies.tasksets import TaskSetParameters, acceptance, random_tasks


def test_utilisations_are_unbiased_and_periods_log_uniform():
    sets = [
        random_tasks(TaskSetParameters(vms=1, tasks=4), 0.8, (7, number)) for number in range(1000)
    ]
    shares = np.array([[task.utilisation for task in tasks] for tasks in sets]) / 0.8
    assert shares.sum(axis=1) == pytest.approx(1)
    for position in (0, 3):  # each part of a uniform point on the simplex follows Beta(1, n - 1)
        assert stats.kstest(shares[:, position], stats.beta(1, 3).cdf).pvalue > 0.01
    periods = [tasks[0].period for tasks in sets]
    assert stats.kstest(periods, stats.loguniform(1e7, 1e8).cdf).pvalue > 0.01


def test_acceptance_agrees_with_liu_and_layland():
    def ratios(guest, profile=IDEAL):
        study = acceptance(
            TaskSetParameters(guest=guest), ["null"], [0.69, 0.97], sets=12, profiles=[profile]
        )
        return [cell.ratio for cell in study.cells]

    assert ratios("edf") == [1, 1]
    below_the_limit, near_full = ratios("fp")
    assert (below_the_limit, near_full < 0.5) == (1, True)
    slow = {"name": "slow", "costs": {"host_isr": {"basis": "measured", "time": "400us"}}}
    assert ratios("edf", Profile.from_document(slow))[1] == 0


@pytest.mark.parametrize("by", ["bound", "simulation"])
def test_every_scheduler_runs_a_light_set(cli, tmp_path, by):
    names = ["null", "fp", "edf", "rtds", "arinc653", "deadline", "credit", "credit2"]
    options = [f"--scheduler={name}" for name in names] + ["--loads=0.1", "--sets=1", "--tasks=1"]
    options += ["--periods=40ms..50ms", "--server-period=10ms", "--by", by, "-j", 1]
    done = cli("study", "acceptance", *options, "-o", tmp_path / "a.svg", "--json")
    refused = [cell["scheduler"] for cell in done.json["acceptance"] if not cell["accepted"]]
    assert refused == (["credit", "credit2"] if by == "bound" else [])
    assert "<svg" in (tmp_path / "a.svg").read_text()


def test_sensitivity_recovers_known_effects(cli, tmp_path):
    """A lone task pays each cost of its wake-up once, and no other."""
    (tmp_path / "p.toml").write_text(
        """name = "p"
        totals.path = { basis = "measured", time = "40us" }
        [costs]
        host_isr = { basis = "measured", time = "8us" }
        vm_entry = { basis = "inferred", share = 0.5, of = "path" }
        user_exit = { basis = "measured", time = "900us" }
        idle_exit = { basis = "assumed", time = "0us", range = ["0us", "30us"], reason = "-" }
        """
    )
    path = tmp_path / "s.toml"
    path.write_text(
        """duration = "20ms"
        platform = { profile = "p.toml", costs = { guest_wakeup = "4us" } }
        vms.a.tasks.t = { period = "1ms", cost = "100us" }
        """
    )
    result = sensitivity(load_scenario(path))
    assert result.nominal == pytest.approx(132_000, rel=0.002)
    swings = {effect.cost: effect.swing for effect in result.effects}
    expected = {"idle_exit": 30e3, "vm_entry": 10e3, "host_isr": 4e3, "guest_wakeup": 2e3}
    assert list(swings)[:4] == list(expected)
    assert swings == pytest.approx(expected | {"user_exit": 0}, abs=300)
    done = cli("study", "sensitivity", path, "-o", tmp_path / "s.csv", "-o", tmp_path / "s.svg")
    assert "Measure idle_exit first" in done.out
    assert '"idle_exit","assumed"' in (tmp_path / "s.csv").read_text()
