"""The domains, pools and boot options that Xen takes from its device tree (booting.txt)."""

import re
from collections.abc import Mapping
from pathlib import PurePath

from hyperlag.model.base import limits
from hyperlag.model.base.cpusets import parse_cpu_set, write_cpu_set
from hyperlag.model.base.errors import InputError
from hyperlag.model.converters import xl_output
from hyperlag.model.converters.draft import Draft, DraftVm, whole_number
from hyperlag.model.converters.partitioning.device_tree import DeviceTree, TreeNode
from hyperlag.model.converters.partitioning.imagebuilder import add_config
from hyperlag.model.schedulers.xen import DOM0, FIRST_POOL

_KERNEL = ("multiboot,kernel", "xen,linux-zimage", "multiboot,module", "xen,multiboot-module")
_COMMAND = re.compile(r"\bfdt +set\b|\bfdtput\b")
_CONFIG = re.compile(r"^[ \t]*(export )?(NUM_DOMUS|DOM0_KERNEL|XEN_CMD)=", re.MULTILINE)
_TIMING_OPTION = re.compile("sched|credit|timer|cpu|idle|sync_console|serrors|spec|smt|hmp")
_READ_OPTION = re.compile(
    "sched|dom0_max_vcpus|dom0_vcpus_pin|maxcpus|smt|timer_slop|.*(ratelimit_us|_ms|migration_delay.*)"
)
_GIC_FIRST_SHARED = 32


def read(contents: Mapping[str, str | bytes], draft: Draft) -> None:
    """The files make one tree. Scripts come last, as they change the tree that was loaded."""
    tree, sources = DeviceTree(), ", ".join(contents)
    draft.runs_on("Xen", sources)
    scripts: dict[str, str] = {}
    devices: dict[str, DeviceTree] = {}
    for where, content in contents.items():
        if isinstance(content, str) and (_COMMAND.search(content) or _CONFIG.search(content)):
            scripts[where] = content
            continue
        is_partial = re.search(r"passthrough(\s*\{|\\x00)", str(content)) and not re.search(
            r"xen,domain|xen-bootargs", str(content)
        )
        target = devices.setdefault(where, DeviceTree()) if is_partial else tree
        if isinstance(content, bytes):
            target.add_blob(content, where)
        else:
            target.add_source(content, where, draft.hints, draft.notes)
    for where, text in scripts.items():
        if not _COMMAND.search(text):
            add_config(tree, text, where, draft.notes)
            continue
        tree.add_commands(text, where)
        if re.search(r"\b(if|for|while) ", re.sub("#.*", "", text)):
            draft.notes.ignored.append(
                f"{where}: its conditions and loops: each command counts once"
            )
    _XenTree(tree, sources, draft).read(devices)


class _XenTree:
    def __init__(self, tree: DeviceTree, sources: str, draft: Draft) -> None:
        self.tree, self.sources, self.draft = tree, sources, draft
        self.nodes = list(tree.root.walk())
        self.cpus = [node for node in self.nodes if node.text("device_type") == "cpu"]
        self.pools: dict[TreeNode, str] = {}
        self.chosen = next(
            (
                node
                for node in self.nodes
                if any(re.match("xen,.*bootargs", k) for k in node.properties)
            ),
            tree.at("/chosen", sources),
        )
        modules = [node for node in self.chosen.children.values() if node.is_compatible(*_KERNEL)]
        self.command = self.chosen.text("xen,xen-bootargs")
        own_line = self.chosen.text("xen,dom0-bootargs") or any(m.text("bootargs") for m in modules)
        if not self.command and (own_line or not modules):  # or else bootargs are Domain-0's
            self.command = self.chosen.text("bootargs")
        self.options = {k: v for k, _, v in (word.partition("=") for word in self.command.split())}
        self.has_dom0 = bool(modules or own_line or "dom0_max_vcpus" in self.options)

    def read(self, devices: Mapping[str, DeviceTree]) -> None:
        self._read_command()
        self._read_pools()
        domains = [node for node in self.nodes if node.is_compatible("xen,domain")]
        if not domains and not self.has_dom0 and not self.draft.guests:
            raise InputError(
                f'{self.sources}: no node is compatible with "xen,domain"; add the overlay, boot '
                "script or ImageBuilder configuration that describes the domains"
            )
        if self.has_dom0:
            self._read_dom0()
        self.draft.lacks_dom0 = not self.has_dom0
        guests = {node: self._read_domain(node) for node in domains}
        served = [
            g
            for node, g in guests.items()
            if any(m.is_compatible("multiboot,device-tree") for m in node.walk())
        ]
        for where, partial in devices.items():
            stem = PurePath(where).stem.casefold()
            owners = [g for g in guests.values() if g.name.casefold() in stem]
            if len(owners := owners or served or list(guests.values())) != 1:
                raise InputError(f"{where}: whose devices are these? Put its domain in its name")
            for node in partial.root.walk():
                cells = node.properties.get("interrupts", [])
                for kind, line in zip(cells[::3], cells[1::3], strict=False):
                    if kind in (0, "GIC_SPI") and isinstance(line, int):
                        owners[0].interrupts.append(f"irq{_GIC_FIRST_SHARED + line}")
        for guest in (guest for guest in served if not guest.interrupts):
            self.draft.notes.ignored.append(
                f"{guest.name}: the interrupts of its devices; add its partial device tree"
            )

    def _read_command(self) -> None:
        draft, where = self.draft, f"{self.chosen.where or self.sources}: Xen's command line"
        if unknown := re.search(r"(?:^| |sched=|vwfi=|colors=)(\$\S+)", self.command):
            draft.notes.ignored.append(f"{where}: {unknown[1]}: no file sets this variable")
        xl_output.read_command_line(self.command, where, draft)
        if self.options.get("sched"):
            draft.pool(FIRST_POOL, where, self.options["sched"])
        if self.cpus:
            most = whole_number(self.options.get("maxcpus", limits.CORES), where, 1, 10**6)
            draft.cores = min(len(self.cpus), most, limits.CORES)
        draft.hypervisor_colours = self._colours(
            self._option("xen-llc-colors", "xen_colors"), where
        )
        draft.dom0_colours = self._colours(self._option("dom0-llc-colors", "dom0_colors"), where)
        if self._is_colouring() and draft.hypervisor_colours is None:
            draft.hypervisor_colours = frozenset({0})
        timing = filter(_TIMING_OPTION.search, self.options)
        if unread := [key for key in timing if not _READ_OPTION.fullmatch(key)]:
            draft.notes.ignored.append(f"{where}: {', '.join(unread)}")

    def _option(self, *names: str) -> str:
        return next((self.options[name] for name in names if name in self.options), "")

    def _is_colouring(self) -> bool:
        """Xen 4.20 must be told to. The earlier forks were built to colour."""
        switch = self.options.get("llc-coloring")
        if switch is not None:
            return switch not in ("no", "off", "false", "0", "disable")
        older = {"xen_colors", "dom0_colors", "way_size"} & self.options.keys()
        return bool(older) or {"llc-size", "llc-nr-ways"} <= self.options.keys()

    def _colours(self, text: str, where: str) -> frozenset[int] | None:
        if text and not self._is_colouring():
            self.draft.notes.ignored.append(f"{where}: colours: Xen's options lack llc-coloring=on")
        return parse_cpu_set(text, where).members if text and self._is_colouring() else None

    def _core(self, reference: str | int, where: str) -> int:
        node = self.tree.find(reference)
        if node in self.cpus:
            return self.cpus.index(node)
        number = re.search(r"(?:cpu[_@]?|_)([0-9]{1,2})\}?$", str(reference))
        if self.cpus or number is None:
            raise InputError(f"{where}: no CPU is {reference}; add the board's device tree")
        self.draft.notes.filled_in.append(f"{where}: {reference} is taken to be core {number[1]}")
        return int(number[1])

    def _read_pools(self) -> None:
        draft, taken = self.draft, set[int]()
        default = self.options.get("sched")
        for node in (node for node in self.nodes if node.is_compatible("xen,cpupool")):
            where = f"{node.where}: {node.name}: cpupool-cpus"
            cores = [self._core(each, where) for each in node.properties.get("cpupool-cpus", [])]
            if not cores or len(taken.union(cores)) < len(taken) + len(cores):
                raise InputError(f"{where}: is empty, or names a core that is taken; mend it")
            taken.update(cores)
            self.pools[node] = name = FIRST_POOL if 0 in cores else node.name
            draft.pool(name, where).scheduler = None
            pool = draft.pool(name, where, node.text("cpupool-sched") or default)
            pool.cores = parse_cpu_set(write_cpu_set(cores), where)
        spare = set(range(draft.hints.cores or draft.cores or max(taken, default=0))) - taken
        if spare and 0 in taken:  # Xen makes a pool of them
            draft.pool("spare", self.sources, default).cores = parse_cpu_set(
                write_cpu_set(spare), ""
            )

    def _read_dom0(self) -> None:
        draft, where = self.draft, f"{self.chosen.where or self.sources}: dom0_max_vcpus"
        guest = draft.configure(DOM0, self.chosen.where or self.sources)
        pooled = [
            pool.cores.members
            for name, pool in draft.pools.items()
            if name != FIRST_POOL and pool.cores
        ]
        count = draft.hints.cores or draft.cores
        cores = sorted(set(range(count or limits.CORES)).difference(*pooled))
        if most := self.options.get("dom0_max_vcpus", "").rpartition("-")[2].lstrip("0"):
            guest.vcpus = whole_number(most, where, 1, limits.CORES)
        elif count:
            guest.vcpus = len(cores) or 1
        else:
            draft.notes.filled_in.append(f"{where} is not set; give --cores, to count its vCPUs")
        if self.options.get("dom0_vcpus_pin") in ("", "true", "1", "yes", "on") and cores:
            guest.pin([cores[i % len(cores)] for i in range(guest.vcpu_count)], where, each=True)

    def _read_domain(self, node: TreeNode) -> DraftVm:
        where = f"{node.where}: {node.name}"
        guest = self.draft.configure(node.name, node.where)
        guest.vcpus = whole_number(
            node.text("cpus") or "nothing", f"{where}: cpus", 1, limits.CORES
        )
        for reference in node.properties.get("domain-cpupool", [])[:1]:
            if (pool := self.tree.find(reference)) not in self.pools:
                raise InputError(f"{where}: domain-cpupool: no pool is {reference}; add it")
            guest.pool = self.pools[pool]
        for child in node.children.values():
            if affinity := child.text("hard-affinity"):
                place = f"{where}: {child.name}"
                index = whole_number(child.text("id"), f"{place}: id", 0, guest.vcpus - 1)
                guest.vcpu_affinity[index] = parse_cpu_set(affinity, place)
        guest.colours = self._colours(node.text("llc-colors"), where)
        mask = 0
        for cell in node.properties.get("colors", [])[:32]:  # the forks' bit mask
            mask = mask << 32 | whole_number(cell, f"{where}: colors", 0, 2**64)
        if mask:
            guest.colours = frozenset(bit for bit in range(mask.bit_length()) if mask >> bit & 1)
        paths = node.text("xen,path").split()
        guest.interrupts += [re.sub(r"\W", "-", path.rpartition("/")[2]) for path in paths]
        return guest
