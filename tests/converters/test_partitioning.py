from contextlib import suppress
from random import Random

import pytest
from support import configurations as files
from support.measurements import mangle

from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.draft import Hints


def vms(result, *keys):
    tables = result.scenario.to_document()["vms"]
    return {name: tuple(vm.get(key) for key in keys) for name, vm in tables.items()}


def test_a_cell_takes_cores_and_interrupts_from_the_root_cell(converted):
    result = converted(cell_c=files.CELL, root_c=files.ROOT_CELL)
    assert vms(result, "cores", "coloured") == {"rtos": ([3], True), "board": ([0, 1, 2], True)}
    assert result.scenario.interrupts["rtos-irq54-placeholder"].vm == "rtos"
    assert "board owns irq 32-53,55-95" in " ".join(result.filled_in)


def test_colours_count_only_if_the_root_cell_lacks_them(converted):
    root = files.ROOT_CELL.replace(" | JAILHOUSE_MEM_COLORED", "")
    result = converted(cell_c=files.CELL, root_c=root)
    assert not any(vm.coloured for vm in result.scenario.vms.values())
    assert "colours" in " ".join(result.ignored)


def test_macros_come_from_headers_and_from_the_command_line(converted, tmp_path):
    assert vms(converted({"hints": Hints(defines=["CORE=1"])}, a_c=files.CELL), "cores") == {
        "rtos": ([1],)
    }
    (tmp_path / "cell.c").write_text(files.CELL)
    assert vms(converted(a_c='#define CORE 2\n#include "cell.c"\n'), "cores") == {"rtos": ([2],)}


def test_cpus_listed_by_their_physical_ids(converted):
    root = files.ROOT_CELL.replace("0b1111,", "{.phys_id = 0}, {.phys_id = 0x100}")
    cell = files.CELL.replace("(__u64)(1UL << CORE)", "{ .phys_id = 0x100 }")
    assert vms(converted(a_c=root, b_c=cell), "cores") == {"board": ([0],), "rtos": ([1],)}


def test_bao(converted):
    result = converted(config_c=files.BAO)
    assert vms(result, "cores", "coloured") == {"linux": ([0, 2, 3], True), "vm1": ([1], True)}
    assert result.scenario.hypervisor.coloured
    assert list(result.scenario.interrupts) == ["vm1-irq53-placeholder"]
    assert "SHARED: taken as not defined" in " ".join(result.filled_in)
    result = converted({"hints": Hints(defines=["SHARED"])}, config_c=files.BAO)
    assert not any(vm.coloured for vm in result.scenario.vms.values())


BOMB = "".join(f"#define M{n} M{n + 1} M{n + 1}\n" for n in range(40)) + "M0"


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([files.CELL.replace("<< CORE", "<< OTHER")], 'line 10: the value of "OTHER"'),
        ([files.CELL, files.CELL.replace('"rt"', '"b"')], "cannot run together"),
        ([files.BAO.replace("_size = 2", "_size = 3")], "vmlist_size is 3"),
        ([files.BAO.replace("CONFIG_HEADER", "MY_HEADER")], "MY_HEADER"),
        ([files.BAO.replace("[RTOS] = {", "MORE_VMS, {")], "MORE_VMS"),
        ([files.BAO[:-30]], "line"),
        ([files.BAO + BOMB], "expand too far"),
        ([files.BAO + '#include "0"\n'], "include guard"),
        ([files.BAO, files.CELL], "one host"),
        ([files.DEVICE_TREE.replace("(1 + 1)", "MANY")], "MANY"),
        ([files.ACRN.replace("SCHED_BVT", "SCHED_OTHER")], "share cores"),
    ],
    ids=range(11),
)
def test_refusals(converted, texts, message):
    with pytest.raises(InputError, match=message):
        converted(**{str(number): text for number, text in enumerate(texts)})


def test_a_device_tree(converted):
    result = converted(xen_dts=files.DEVICE_TREE)
    scenario = result.scenario
    assert (scenario.platform.cores, scenario.hypervisor.scheduler) == (4, "credit")
    assert (scenario.pools["pool"].scheduler, list(scenario.pools["pool"].cores)) == (
        "null",
        [2, 3],
    )
    assert vms(result, "vcpus", "pinning", "coloured") == {
        "Domain-0": (2, None, True),
        "domU1": (2, [[3], [2, 3]], True),
    }
    off = converted(xen_dts=files.DEVICE_TREE.replace("llc-coloring=on", ""))
    assert not any(vm.coloured for vm in off.scenario.vms.values())


@pytest.mark.parametrize(
    "text", [files.BOOT_SCRIPT.replace(" ", "\xa0"), files.IMAGEBUILDER, files.blob()], ids=range(3)
)
def test_the_other_forms_of_a_device_tree(converted, text):
    partial = "/dts-v1/; / { passthrough { uart { interrupts = <0 22 4>; }; }; };"
    result = converted(boot=text, uart_dts=partial)
    hypervisor = result.scenario.hypervisor
    assert (hypervisor.scheduler, hypervisor.vwfi) == ("null", "native")
    assert vms(result, "vcpus") == {"Domain-0": (1,), "domU0": (2,)}
    assert list(result.scenario.interrupts) == ["domU0-irq54-placeholder"]


def test_acrn(converted):
    board = "<acrn-config><CPU_PROCESSOR_INFO>0, 1, 2, 3</CPU_PROCESSOR_INFO></acrn-config>"
    result = converted(scenario_xml=files.ACRN, board_xml=board)
    assert vms(result, "vcpus", "pool", "delivery", "coloured") == {
        "service": (3, None, None, None),
        "hmi": (1, None, None, None),
        "plc": (1, "dedicated", "direct", True),
    }
    assert "SCHED_BVT is not modelled" in " ".join(result.filled_in)
    result = converted(scenario_xml=files.ACRN.replace("BVT", "NOOP"))
    assert vms(result, "cores") == {"service": ([0],), "hmi": ([1],), "plc": ([2],)}
    assert converted(s_xml=files.ACRN.replace("BVT", "PRIO")).scenario.hypervisor.scheduler == "fp"


def test_damaged_files_convert_or_are_refused(converted):
    random, done = Random(1), 0
    for content in files.seeds() * 5:
        for damage in (mangle, files.swap_words):
            with suppress(InputError):
                converted(damaged=damage(content, random))
                done += 1
    assert 10 < done < 100
