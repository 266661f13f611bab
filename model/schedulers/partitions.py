"""Dedicated cores as the parts of a Jailhouse or Bao configuration that a scenario decides."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from hyperlag.model.base.cpusets import write_cpu_set

if TYPE_CHECKING:
    from hyperlag.model.converters.export import Exporter

_JAILHOUSE_COLOURS = 16
"""Of a 1 MiB cache with 16 ways and 4 KiB pages, as on a Zynq UltraScale+."""
_BAO_COLOURS = 8
"""Of the same cache: Bao's are two pages wide, so as not to divide the first level too."""
_LONGEST_CELL_NAME = 31
_WORD = 64


def _mask(bits: Iterable[int]) -> int:
    return sum(1 << bit for bit in bits)


def _omit_common(exporter: Exporter) -> None:
    system = exporter.system
    exporter.omit("vms", "take their memory, images and devices from your board's configuration")
    for name, vcpus in system.vcpus.items():
        if [vcpu.cores for vcpu in vcpus] != sorted(vcpu.cores for vcpu in vcpus):
            exporter.omit(f"vms.{name}.pinning", "a mask does not say which vCPU has which core")
    if system.scenario.hypervisor.vwfi == "trap":
        exporter.omit("hypervisor.vwfi", "an idle guest keeps its core here, without a trap")
    for key, line in exporter.devices():
        exporter.omit_routing(key, line)


def jailhouse(exporter: Exporter) -> Iterator[str]:
    system, root = exporter.system, exporter.control_vm
    every = range(system.scenario.platform.cores)
    spare = set(every).difference(*map(exporter.cores_of, system.vms))
    if root is None and not spare:
        remedy = 'no core is left for the root cell; add one, or name its VM "root"'
        exporter.omit("vms.root", remedy, warn=True)
    elif root is None:
        remedy = f"the root cell keeps cores {write_cpu_set(spare)}, and its load was not analysed"
        exporter.omit("vms.root", remedy)
    elif spare:
        remedy = f"the root cell also keeps cores {write_cpu_set(spare)}; run nothing on them"
        exporter.omit(f"vms.{root}.vcpus", remedy)
    colours = exporter.colours(_JAILHOUSE_COLOURS)
    if colours:
        yield "// Colours need Jailhouse's cache-colouring patches, and .platform_info.color in the"
        yield "// root cell. Give every region of RAM its cell's flag and colours."
        if system.scenario.hypervisor.coloured:
            exporter.omit("hypervisor.coloured", "Jailhouse does not colour itself", warn=True)

    def cell(number: int, name: str, cores: Iterable[int]) -> Iterator[str]:
        kind = "jailhouse_cell_desc cell" if number else "jailhouse_system header"
        mask = _mask(cores)
        words = [f"{mask >> low & 2**_WORD - 1:#x}" for low in every[::_WORD]]
        if len(name.encode()) > _LONGEST_CELL_NAME:
            exporter.omit(f"vms.{name}", f"shorten the name to {_LONGEST_CELL_NAME} bytes")
        yield from ("struct {", f"    struct {kind};", f"    __u64 cpus[{len(words)}];")
        yield from ["    struct jailhouse_memory mem_regions[1];"] if colours else ()
        yield f"}} __attribute__((packed)) config_{number} = {{"
        literal = json.dumps(name, ensure_ascii=False)
        yield f"    {'.cell' if number else '.header.root_cell'} = {{ .name = {literal} }},"
        yield f"    .cpus = {{ {', '.join(words)} }},"
        if colours:
            region = f".flags = JAILHOUSE_MEM_COLORED, .colors = {_mask(colours.of(name)):#x}"
            yield f"    .mem_regions = {{ {{ {region} }} }},"
        yield "};"

    yield from (
        "",
        "// In the root cell's file. It starts with every core, and keeps what is left.",
    )
    yield from cell(0, root or "root", every)
    for number, name in enumerate((name for name in system.vms if name != root), 1):
        cores = exporter.cores_of(name)
        yield from ("", f"// In the file of {name}, on cores {write_cpu_set(cores)}.")
        yield from cell(number, name, cores)
    _omit_common(exporter)


def bao(exporter: Exporter) -> Iterator[str]:
    system = exporter.system
    colours = exporter.colours(_BAO_COLOURS)
    yield from ("// In Bao's config.c.", "struct config config = {")
    if colours and system.scenario.hypervisor.coloured:
        yield f"    .hyp = {{ .colors = {_mask(colours.hypervisor):#x} }},"
    yield from (f"    .vmlist_size = {len(system.vms)},", "    .vmlist = (struct vm_config[]) {")
    for name, vm in system.vms.items():
        cores = exporter.cores_of(name)
        yield f"        {{ // {name}, on cores {write_cpu_set(cores)}."
        yield f"            .cpu_affinity = {_mask(cores):#x},"
        yield from [f"            .colors = {_mask(colours.of(name)):#x},"] if colours else ()
        yield from (f"            .platform = {{ .cpu_num = {vm.vcpus} }},", "        },")
    yield from ("    },", "};")
    _omit_common(exporter)
