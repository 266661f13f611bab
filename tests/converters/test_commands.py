from hyperlag.model.converters.convert import convert
from hyperlag.model.scenario.schema import load_scenario
from hyperlag.model.simulation.run import simulate


def test_the_result_simulates_and_is_not_overwritten(cli, tmp_path):
    source, target = tmp_path / "mötor guest.cfg", tmp_path / "new" / "s.toml"
    source.write_text('name = "a \\"b\\" [c]"\nvcpus = 2\n')
    done = cli("convert", source, "-o", target, "--set", "hypervisor.scheduler=null", "--json")
    assert (done.status, done.json["formats"]) == (0, {str(source): "xl configuration"})
    tasks = cli("simulate", target, "--json").json["tasks"]
    assert tasks['a "b" [c].placeholder']["completed"] == 1000
    assert cli("convert", source, "-o", target, "--set", "hypervisor.scheduler=null").status == 0
    assert "made up by `hyperlag convert`" in cli("tune", target, "--set", "duration=50ms").out
    target.write_text("mine")
    assert cli("convert", source, "-o", target).status == 2
    assert target.read_text() == "mine"


def test_published_files(cli, public, tmp_path):
    folders = ("xen-xl-cfg", "xen-xl-output", "libvirt-xml", "rt-app-json")
    refused = {}
    for path in (path for folder in folders for path in (public / folder).iterdir()):
        target = tmp_path / f"{path.name}.toml"
        if (done := cli("convert", path, "-o", target)).status:
            refused[path.name] = done.err
        else:
            result = simulate(load_scenario(target, {"duration": "50ms"}))
            assert all(task.released for task in result.tasks.values())
    assert list(refused) == ["mp3-short.json"]
    assert "resume" in refused["mp3-short.json"]
    files = [public / "xen-xl-cfg/domr.cfg", public / "xen-xl-output/sched-rtds-salvator-x.txt"]
    vms = convert(files).scenario.vms
    assert (vms["DomR"].budget, vms["DomR"].extratime, vms["DomA"].vcpus) == (5 * 10**6, False, 4)
