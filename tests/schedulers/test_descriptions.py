import ast
import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest

import hyperlag
from hyperlag import InputError, Scenario, analyze, simulate, tune
from hyperlag.model.converters.export import export
from hyperlag.model.schedulers.table import SCHEDULERS

ROOT = Path(__file__).parents[2]
MS = 10**6
PLUGIN = ("--plugin", "round_robin.py")


@pytest.fixture
def example(tmp_path, monkeypatch):
    """The files of the manual's page, in the working directory."""
    page = (ROOT / "docs/how-to/own-scheduler.md").read_text()
    for text, name in re.findall(r"^```\w+\n(# (\S+\.\w+)\n.*?)^```", page, re.M | re.S):
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)


def answer(cli, *arguments):
    outcome = cli(*arguments, *PLUGIN, "--json")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def test_the_manuals_scheduler_works_in_every_command(example, cli):
    assert len(Path("round_robin.py").read_text().splitlines()) < 80
    assert answer(cli, "simulate", "turns.toml")["tasks"]["control.loop"]["missed"] > 0
    varied = ("--vary", "hypervisor.turn=10ms,2ms", "-j", "2", "-r", "1")
    long, short = answer(cli, "sweep", "turns.toml", *varied)["points"]
    assert long["tasks"]["control.loop"]["missed"] > 0
    assert short["tasks"]["control.loop"]["response_ns"]["max"] <= 3 * MS
    assert answer(cli, "tune", "turns.toml")["set"] == {"hypervisor.turn": "2ms"}
    for table in ("Hypervisor", "Pool"):
        keys = answer(cli, "schema")["$defs"][table]["properties"]
        assert keys["turn"]["default"] == "10ms"
        assert "round-robin" in keys["scheduler"]["enum"]
    bound = answer(cli, "analyze", "turns.toml")["tasks"]["control.loop"]
    assert bound["bound_ns"] is None
    assert "not provided by the round-robin scheduler" in bound["reason"]


def test_opening_a_scenario_runs_no_code(example, cli):
    outcome = cli("simulate", "turns.toml")
    assert outcome.status == 2
    assert "--plugin" in outcome.err
    assert "round_robin" not in sys.modules


def test_a_fresh_process_learns_of_the_scheduler_from_the_scenario(example, monkeypatch):
    monkeypatch.syspath_prepend(".")
    __import__("round_robin")
    program = (
        "import hyperlag, pickle, sys; s = pickle.load(sys.stdin.buffer);"
        "s = s.with_settings({'hypervisor.turn': '2ms'});"
        "sys.exit(hyperlag.simulate(s).tasks['control.loop'].missed)"
    )
    scenario = pickle.dumps(hyperlag.load_scenario("turns.toml"))
    subprocess.run([sys.executable, "-c", program], input=scenario, check=True)


def test_an_edited_scheduler_is_not_answered_from_an_earlier_sweep(example, cli):
    def missed():
        sys.modules.pop("round_robin", None)
        options = ("--vary", "hypervisor.turn=2ms", "-o", "out", "-j", "1", "-r", "1")
        (point,) = answer(cli, "sweep", "turns.toml", *options)["points"]
        return point["tasks"]["control.loop"]["missed"]

    assert missed() == 0
    source = Path("round_robin.py")
    source.write_text(source.read_text().replace("now + self.turn", "now + 9 * self.turn"))
    assert missed() > 0


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("absent.py", None, "is not a Python file"),
        ("broken.py", "x = 1\nundefined\n", "line 2: NameError"),
        ("json.py", "", "rename"),
        ("idle.py", "", "registers no scheduler"),
    ],
)
def test_a_bad_plugin_is_explained(cli, tmp_path, name, text, message):
    if text is not None:
        (tmp_path / name).write_text(text)
    outcome = cli("schema", "--plugin", tmp_path / name)
    assert outcome.status == 2
    assert message in " ".join(outcome.err.split())


class LongestDeadline(hyperlag.RankedPolicy):
    def rank_of(self, unit):
        return -unit.relative_deadline


class Bare(hyperlag.Scheduler):
    name = "bare"
    in_guests = True

    def policy(self):
        return LongestDeadline()


def two_tasks(**changes):
    tasks = {"a": {"period": "5ms", "cost": "1ms"}, "b": {"period": "10ms", "cost": "2ms"}}
    document = {"duration": "100ms", "platform": {"profile": "ideal"}, "phasing": "aligned"}
    return Scenario.from_document(document | {"vms": {"x": {"tasks": tasks}}}).with_settings(
        changes
    )


@pytest.mark.parametrize("key", ["hypervisor.scheduler", "vms.x.scheduler"])
def test_a_policy_is_enough_and_the_rest_is_not_provided(key):
    hyperlag.register_scheduler(Bare)
    scenario = two_tasks(**{key: "bare"})
    in_guest = key.startswith("vms")
    assert simulate(scenario).tasks["x.a"].response_ns.max == (3 if in_guest else 1) * MS
    for supply in ("scheduler", "periodic", "workload"):
        task = analyze(scenario, supply=supply, probabilities=True, sizing=True).tasks["x.a"]
        assert (task.bound_ns, task.estimate_ns, task.schedulable) == (None, None, False)
        assert "not provided by the bare scheduler" in task.reason
    tuned = tune(scenario)
    assert tuned.scenario is not None
    if not in_guest:
        assert any("not provided" in note for note in tuned.notes)
        with pytest.raises(InputError, match="an export is not provided"):
            export(scenario)


def test_its_own_keys_have_its_own_defaults_and_limits():
    class Shares(hyperlag.Description):
        slack: hyperlag.Duration = 7

    seen = []

    @hyperlag.register_scheduler
    class Own(Bare):
        name = "own"
        vm_settings = Shares
        quantum: hyperlag.Duration = 3  # Hellfire has one too
        depth: int = 1

        def host_policy(self, pool, vms):
            seen.append((self.quantum, self.depth, vms["x"].slack))
            return self.policy()

    own = two_tasks(**{"hypervisor.scheduler": "own"})
    stated = own.with_settings({"hypervisor.quantum": "1ms", "vms.x.slack": "2ms"})
    simulate(own)
    simulate(hyperlag.parse_scenario(stated.to_toml()))
    assert seen == [(3, 1, 7), (MS, 1, 2 * MS)]
    with pytest.raises(InputError, match="hypervisor: depth"):
        simulate(own.with_settings({"hypervisor.depth": "deep"}))
    other = stated.with_settings({"hypervisor.scheduler": "fp"})
    assert "vms.x: the fp scheduler ignores slack" in analyze(other).warnings


def test_a_built_in_name_cannot_be_taken():
    with pytest.raises(InputError, match="is built in"):

        @hyperlag.register_scheduler
        class Impostor(Bare):
            name = "rtds"


def test_the_analysis_never_loads_the_machine():
    program = (
        "import hyperlag, sys\n"
        "for name in ('xen-rtds', 'xen-credit', 'linux-deadline', 'edf', 'sead3-iperf'):\n"
        "    hyperlag.analyze(hyperlag.load_scenario(name))\n"
        "sys.exit('hyperlag.model.machine' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def name_comparisons(source):
    """Lines that test for a scheduler's name, or choose by a table of names."""

    def names(*nodes):
        parts = [part for node in nodes for part in getattr(node, "elts", [node])]
        return sum(isinstance(p, ast.Constant) and p.value in SCHEDULERS for p in parts)

    for node in ast.walk(ast.parse(source)):
        match node:
            # An operating system and a hypervisor can be called like their schedulers.
            case ast.Compare(left=ast.Attribute(attr="platform" | "hypervisor")):
                continue
            case ast.Compare():
                found = names(node.left, *node.comparators)
            case ast.MatchValue():
                found = names(node.value)
            case ast.Dict():
                found = names(*node.keys) > 1
            case ast.Call(func=ast.Attribute(attr="startswith" | "endswith")):
                found = names(*node.args)
            case _:
                continue
        if found:
            yield node.lineno


def test_no_other_code_compares_a_schedulers_name():
    sample = 'a == "rtds"\nb in ("fp", 1)\n{"fp": 1, "edf": 2}\nc.startswith("credit")\nd == "x"'
    assert sorted(name_comparisons(sample)) == [1, 2, 3, 4]
    found = [
        f"{path.relative_to(ROOT)}:{line}"
        for folder in ("model", "calibration", "validation", "cli")
        for path in (ROOT / folder).rglob("*.py")
        if ROOT / "model/schedulers" not in path.parents
        for line in name_comparisons(path.read_text())
    ]
    assert found == []
