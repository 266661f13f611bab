import shlex

import pytest

from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.convert import convert
from hyperlag.model.converters.export import export
from hyperlag.model.scenario.schema import Scenario, load_scenario
from hyperlag.model.simulation.run import simulate


def scenario(host, **vms):
    return Scenario.from_document({"platform": {"cores": 4}, "hypervisor": host, "vms": vms})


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


def test_xl_lines_keep_names_as_words_and_round_safely():
    name = "a; $(b) 'c'"
    vm = {"budget": "250.2us", "period": "1000.9us", "extratime": False, "cores": [1, 2]}
    result = export(scenario({"scheduler": "rtds", "vwfi": "native"}, **{name: vm}))
    commands = [shlex.split(line, comments=True) for line in result.lines]
    assert [words for words in commands if words] == [
        ["xl", "vcpu-pin", name, "0", "1-2"],
        ["xl", "sched-rtds", "-d", name, "-v", "all", "-p", "1000", "-b", "251", "-e", "0"],
    ]
    assert "sched=rtds vwfi=native" in result.lines[0]
    assert len(result.warnings) == 2


def test_credit_lines():
    lines = export(scenario({"scheduler": "credit", "timeslice": "5ms"}, a={"cap": 40})).lines
    assert "xl sched-credit -s -p Pool-0 -r 1000 -t 5 -m 0" in lines
    assert "xl sched-credit -d a -w 256 -c 40" in lines


def test_chrt_lines():
    vm = {"class": "deadline", "budget": "1ms", "period": "4ms"}
    lines = export(scenario({"scheduler": "linux", "rt_runtime": "1s"}, a=vm)).lines
    assert lines[0].endswith("kernel.sched_rt_runtime_us=-1")
    assert "--sched-runtime 1000000 --sched-deadline 4000000 --sched-period 4000000" in lines[-1]


def test_libvirt_there_and_back(converted):
    vms = {
        "a<&>": {"vcpus": 2, "pinning": [[1], [2, 3]], "class": "fifo", "priority": 70},
        "b": {"vcpus": 1, "cores": [0], "weight": 500, "cpus": 0.25, "quota_period": "20ms"},
    }
    lines = export(scenario({"scheduler": "linux"}, **vms), "libvirt").lines
    back = converted(a_xml="\n".join(lines)).scenario.to_document()["vms"]
    assert {name: {k: v for k, v in vm.items() if k != "tasks"} for name, vm in back.items()} == vms


def test_a_scheduler_without_such_a_tool_is_refused():
    with pytest.raises(InputError, match="not provided by the hellfire"):
        export(scenario({"scheduler": "hellfire"}, a={}))
