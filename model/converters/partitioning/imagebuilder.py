"""The configuration of Xen's ImageBuilder, as the device tree that it would write."""

import re
import shlex

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.draft import ConversionNotes, whole_number
from hyperlag.model.converters.partitioning.device_tree import DeviceTree, substitute

_DEFAULT_COMMAND = "vwfi=native sched=null"


def _variables(text: str, where: str) -> dict[str, str]:
    variables: dict[str, str] = {}
    for number, line in enumerate(text.replace("\\\n", "").split("\n"), 1):
        try:
            words = shlex.split(substitute(line, variables), comments=True)
        except ValueError:
            raise InputError(f"{where}: line {number}: a quote is not closed; close it") from None
        words = words[words[:1] == ["export"] :]
        if not all(re.match(r"\w+(\[[0-9,]+\])?\+?=", word) for word in words):
            raise InputError(
                f'{where}: line {number}: expected KEY="VALUE"; write that, as nothing here is run'
            )
        for key, _, value in (word.partition("=") for word in words):
            name = key.rstrip("+")
            variables[name] = (variables.get(name, "") if key != name else "") + value
    return variables


def add_config(tree: DeviceTree, text: str, where: str, notes: ConversionNotes) -> None:
    given = _variables(text, where)
    options = [given.get("XEN_CMD") or _DEFAULT_COMMAND]
    if not given.get("XEN_CMD"):
        notes.filled_in.append(f"{where}: no XEN_CMD, so ImageBuilder's {_DEFAULT_COMMAND}")
    if given.get("DOM0_KERNEL"):
        options.insert(0, f"dom0_max_vcpus={given.get('DOM0_VCPUS', 1)}")
    for key, option in (("XEN_COLORS", "xen-llc-colors"), ("DOM0_COLORS", "dom0-llc-colors")):
        options += [f"{option}={given[key]}"] if given.get(key) else []
    if any("_COLORS" in key for key in given):
        options.insert(0, "llc-coloring=on")
    chosen = tree.at("/chosen", where)
    chosen.where, chosen.properties["xen,xen-bootargs"] = where, [" ".join(options)]
    for key, value in given.items():
        if (pool := re.fullmatch(r"CPUPOOL\[([0-9]+)\]", key)) and value.split():
            cpus, *scheduler = value.split()
            tree.at(f"/chosen/cpupool_{pool[1]}", where).properties |= {
                "compatible": ["xen,cpupool"],
                "cpupool-cpus": [f"&{{/cpus/{cpu.rpartition('/')[2]}}}" for cpu in cpus.split(",")],
                "cpupool-sched": [*scheduler],
            }
    for index in range(
        whole_number(given.get("NUM_DOMUS", 0), f"{where}: NUM_DOMUS", 0, limits.VMS)
    ):
        if given.get(f"DOMU_NOBOOT[{index}]"):
            notes.ignored.append(f"{where}: domU{index}: is not started at boot; add its xl file")
            continue
        domain = tree.at(f"/chosen/domU{index}", where)
        domain.properties |= {
            "compatible": ["xen,domain"],
            "cpus": [given.get(f"DOMU_VCPUS[{index}]", "1")],
        }
        for key, name, form in (
            ("DOMU_COLORS", "llc-colors", "{}"),
            ("DOMU_CPUPOOL", "domain-cpupool", "&{{/chosen/cpupool_{}}}"),
            ("DOMU_PASSTHROUGH_PATHS", "xen,path", "{}"),
        ):
            if value := given.get(f"{key}[{index}]", ""):
                domain.properties[name] = [form.format(value)]
        if given.get(f"DOMU_PASSTHROUGH_DTB[{index}]"):
            domain.child("module", where).properties["compatible"] = ["multiboot,device-tree"]
    for key, value in given.items():
        if pin := re.fullmatch(r"DOMU_VCPU_HARD_AFFINITY\[([0-9]+),([0-9]+)\]", key):
            tree.at(f"/chosen/domU{pin[1]}/vcpu{pin[2]}", where).properties |= {
                "id": [pin[2]],
                "hard-affinity": [value],
            }
