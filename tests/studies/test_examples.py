from hyperlag.model.scenario.schema import load_scenario
from hyperlag.model.scenario.system import resolve


def test_everything_listed_is_described_and_can_be_shown(cli):
    listed = cli("list", "--json").json
    assert list(listed) == ["scenarios", "profiles", "plans", "variants"]
    for kind, items in listed.items():
        assert items
        for item in items:
            assert item["description"], item["name"]
            assert cli("show", kind, item["name"], "--json").json["path"] == item["path"]
    assert "Calibrated for stress = cpu" in cli("show", "profile", "UltraZed-Xen").out
    assert 'did you mean "ultrazed-xen"' in cli("show", "ultrazed-xn").err


def test_a_new_scenario_is_commented_works_elsewhere_and_overwrites_nothing(cli, tmp_path):
    for item in cli("list", "scenarios", "--json").json["scenarios"]:
        path = tmp_path / f"{item['name']}.toml"
        assert cli("new", path, "--from", item["name"]).status == 0
        assert (
            resolve(load_scenario(path)).tasks.keys()
            == resolve(load_scenario(item["path"])).tasks.keys()
        )
    assert cli("new", tmp_path / "mine.toml").status == 0
    assert "#" in (tmp_path / "mine.toml").read_text()
    assert "--force" in cli("new", tmp_path / "mine.toml").err


def test_the_schema_describes_files_and_not_memory(cli):
    tables = cli("schema").json["$defs"]
    assert tables["Hypervisor"]["properties"]["timeslice"]["default"] == "30ms"
    assert tables["Vm"]["properties"]["budget"]["type"] == "string"
    assert "class" in tables["Vm"]["properties"]
    assert tables["Task"]["additionalProperties"] is False
