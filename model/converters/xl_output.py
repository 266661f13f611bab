"""What `xl` prints, as pasted from a console or a mail, any number of commands in one file.

Read: sched-credit, sched-credit2, sched-rtds, vcpu-list, list, cpupool-list and info.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from hyperlag.model.base import limits
from hyperlag.model.base.cpusets import parse_cpu_set
from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.draft import (
    Draft,
    DraftVm,
    Settings,
    whole_number,
    written_microseconds,
)
from hyperlag.model.schedulers.xen import FIRST_POOL

_HEADER = re.compile(r"name (id (weight|period|vcpu|mem)|cpus? (sched|list))\b")
_INFO = re.compile(r"([a-z_0-9]+) :(?: (.*))?")
_COMMAND = re.compile(r"(?:^|[#$%>] ?|sudo )x[lm] (?:-\w+ )*([a-z2-]+)")
_CONSOLE = re.compile(r"\((XEN|d[0-9]+)\)|\[ ?[0-9]+\.[0-9]+\]|libxl:|#")
_NUMBER = "[0-9]+"
_CELLS = {
    "id": _NUMBER,
    "vcpu": _NUMBER,
    "weight": _NUMBER,
    "cap": _NUMBER,
    "period": _NUMBER,
    "budget": _NUMBER,
    "extratime": "yes|no|0|1",
    "mem": _NUMBER,
    "vcpus": _NUMBER,
    "cpu": "[0-9]+|-",
    "state": "[a-z-]{3,6}",
    "time(s)": "[0-9.,]+",
    "cpus": _NUMBER,
    "sched": r"\w+",
}
_POOL_OPTIONS = {
    "tslice": ("timeslice", "ms"),
    "ratelimit": ("ratelimit", "us"),
    "migration-delay": ("migration_delay", "us"),
}
_BOOT_OPTIONS = {
    "sched_credit_tslice_ms": ("timeslice", "ms"),
    "sched_ratelimit_us": ("ratelimit", "us"),
    "vcpu_migration_delay": ("migration_delay", "us"),
    "credit2_cap_period_ms": ("cap_period", "ms"),
    "timer_slop": ("timer_slop", "ns"),
}
_SMT_OFF = re.compile(r"(?:^| )(?:no-smt|smt=(?:0|no|off|false|disable))(?: |$)")
_RTDS_CONSTANTS = ("10000", "4000")
"""The period and the budget that Xen reports for a whole domain, whatever its vCPUs have."""
_LONGEST_LINE = 2000
Row = dict[str, str]


def _tidy(line: str) -> str:
    """Single spaces, without a mail's quote marks or a terminal's colours."""
    return " ".join(re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", line).lstrip("> \t").split())


def recognises(text: str) -> bool:
    lines = (_tidy(line[:_LONGEST_LINE]).casefold() for line in text.split("\n"))
    return any(_HEADER.match(line) or line.startswith(("cpupool ", "nr_cpus :")) for line in lines)


@dataclass
class _XlReader:
    """Rows mean what the header, the pool line and the command above them say."""

    draft: Draft
    where: str = ""
    columns: list[str] = field(default_factory=list)
    pool: str | None = None
    command: str = ""
    unread: list[int] = field(default_factory=list)
    soft_affinity: dict[str, None] = field(default_factory=dict)

    def read_line(self, line: str) -> bool:
        """False if the line means nothing here."""
        folded = line.casefold()
        if command := _COMMAND.search(folded):
            self.columns, self.pool, self.command = [], None, command[1]
        elif _CONSOLE.match(line):
            return False
        elif folded.startswith("cpupool ") and ":" in line:
            self._pool_line(*line[len("cpupool ") :].split(":", 1))
        elif _HEADER.match(folded):
            self.columns = folded.split()[1:]
        elif folded == "extratime" and "budget" in self.columns:
            self.columns.append(folded)  # a mail program wrapped the header
        elif info := _INFO.fullmatch(folded):
            self._info(info[1], info[2] or "")
        elif self.columns and (row := self._match(line)):
            self._handler()(row)
        elif self.columns and re.search(r" [0-9]+( |$)", line):
            raise InputError(
                f'{self.where}: "{line[:80]}" does not fit the columns Name '
                f"{' '.join(self.columns)}; paste the whole row on one line"
            )
        else:
            return False
        return True

    def _match(self, line: str) -> Row | None:
        if self.columns[:2] == ["cpu", "list"]:
            name, _, cores = line.rpartition(" ")
            return {"name": name, "rest": cores} if name and cores[0].isdigit() else None
        known = [column for column in self.columns if column in _CELLS][:8]
        open_ended = len(known) < len(self.columns)
        cells = "".join(f" ({_CELLS[column]})" for column in known)
        pattern = f"(.+?){cells}" + (" ?(.*)" if open_ended else "()")
        match = re.fullmatch(pattern, line, re.IGNORECASE)
        return dict(zip(["name", *known, "rest"], match.groups(), strict=True)) if match else None

    def _handler(self) -> Callable[[Row], None]:
        handlers: dict[tuple[str, ...], Callable[[Row], None]] = {
            ("id", "period", "budget"): self._rtds,
            ("id", "weight"): self._credit,
            ("id", "vcpu", "cpu", "state", "affinity"): self._vcpu,
            ("id", "vcpus"): self._domain,
            ("cpus", "sched"): self._pool_size,
            ("cpu", "list"): self._pool_cores,
        }
        for needed, handler in handlers.items():
            if set(needed) <= set(self.columns) and "slice" not in self.columns:
                return handler
        raise InputError(
            f"{self.where}: the columns {' '.join(self.columns)[:80]} cannot be converted; give "
            "the whole output of `xl sched-credit`, `sched-credit2`, `sched-rtds -v all` or "
            "`vcpu-list`"
        )

    def _guest(self, row: Row) -> DraftVm:
        # Guests that Xen starts by itself have no name.
        name = f"Domain-{row['id']}" if row["name"] == "(null)" else row["name"]
        return self.draft.guest(name, self.where)

    def _number(self, row: Row, column: str, low: int, high: int) -> int:
        return whole_number(row[column], f"{self.where}: {column}", low, high)

    def _scheduled(self, row: Row, scheduler: str | None) -> DraftVm:
        guest = self._guest(row)
        guest.pool = self.pool or guest.pool
        self.draft.pool(guest.pool or FIRST_POOL, self.where, scheduler)
        return guest

    def _override(self, guest: DraftVm, settings: Settings, live: Settings) -> None:
        for key, value in live.items():
            if settings.get(key, value) != value:
                self.draft.notes.ignored.append(
                    f"{guest.name}: {key} = {settings[key]}, as {self.where} has {value}"
                )
        settings |= live

    def _credit(self, row: Row) -> None:
        named = {"sched-credit": "credit", "sched-credit2": "credit2"}.get(self.command)
        guest = self._scheduled(row, named if "cap" in row else "credit2")
        live = {"weight": self._number(row, "weight", 1, 65535)}
        if "cap" in row:
            live["cap"] = self._number(row, "cap", 0, 100 * limits.CORES)
        self._override(guest, guest.settings, live)

    def _rtds(self, row: Row) -> None:
        guest = self._scheduled(row, "rtds")
        live: Settings = {
            key: written_microseconds(row[key], f"{self.where}: {key}")
            for key in ("budget", "period")
        }
        # Xen had no extratime before the column came, in 4.10.
        live["extratime"] = row.get("extratime", "no").casefold() in ("yes", "1")
        settings = guest.settings
        if "vcpu" not in row and (row["period"], row["budget"]) == _RTDS_CONSTANTS:
            self.draft.notes.ignored.append(
                f"{guest.name}: its row of `xl sched-rtds`, which prints 4 ms in 10 ms for every "
                "guest; give the output of `xl sched-rtds -v all`"
            )
            live = {} if "extratime" in row else {"extratime": False}
        elif "vcpu" in row:
            index = self._number(row, "vcpu", 0, limits.CORES - 1)
            guest.mention_vcpu(index)
            settings = guest.vcpu_settings.setdefault(index, {})
        self._override(guest, settings, live)

    def _vcpu(self, row: Row) -> None:
        guest, index = self._guest(row), self._number(row, "vcpu", 0, limits.CORES - 1)
        if index and row["cpu"] == "-" and row["state"].endswith("p") and guest.seen_on:
            self.draft.notes.ignored.append(f"{guest.name}: vCPU {index}, which is offline")
            guest.vcpus = min(guest.vcpus or index, index)
            return
        if guest.vcpus is not None:
            guest.vcpus = max(guest.vcpus, index + 1)
        guest.mention_vcpu(index)
        hard, _, soft = row["rest"].partition("/")
        guest.vcpu_affinity[index] = parse_cpu_set(hard, f"{self.where}: affinity")
        if soft.strip() not in ("", "all"):
            self.soft_affinity[guest.name] = None
        if row["cpu"] != "-":
            guest.seen_on.add(self._number(row, "cpu", 0, limits.CORES - 1))

    def _domain(self, row: Row) -> None:
        self._guest(row).vcpus = self._number(row, "vcpus", 0, limits.CORES) or None

    def _pool_size(self, row: Row) -> None:
        pool = self.draft.pool(row["name"], self.where, row["sched"].casefold())
        pool.size = self._number(row, "cpus", 0, limits.CORES)

    def _pool_cores(self, row: Row) -> None:
        self.draft.pool(row["name"], self.where).cores = parse_cpu_set(row["rest"], self.where)

    def _pool_line(self, name: str, rest: str) -> None:
        options = _options(rest.casefold())
        implied = "credit" if "tslice" in options else "credit2" if "ratelimit" in options else None
        self.pool, self.columns, self.command = name, [], ""
        pool = self.draft.pool(name, self.where, options.get("sched", implied))
        pool.settings |= _times(options, _POOL_OPTIONS, self.where)

    def _info(self, key: str, value: str) -> None:
        if key == "nr_cpus":
            self.draft.cores = whole_number(value, f"{self.where}: {key}", 1, limits.CORES)
        elif key == "max_cpu_id":
            self.draft.highest_cpu = whole_number(value, f"{self.where}: {key}", 0, 10**6)
        elif key == "xen_version" and (release := re.match(r"[0-9]{1,3}\.[0-9]{1,3}", value)):
            self.draft.boot_settings["xen_version"] = release[0]
        elif key == "xen_scheduler":
            self.draft.pool(FIRST_POOL, self.where, value)
        elif key == "xen_commandline":
            read_command_line(value, self.where, self.draft)


def read_command_line(text: str, where: str, draft: Draft) -> None:
    options, first = _options(text), draft.pools[FIRST_POOL]
    draft.boot_settings |= _times(options, _BOOT_OPTIONS, where)
    draft.smt_off |= bool(_SMT_OFF.search(text))
    if "vwfi" in options:
        first.settings["vwfi"] = options["vwfi"]
    if "xen-llc-colors" in options:
        draft.hypervisor_colours = parse_cpu_set(options["xen-llc-colors"], where).members
    if "dom0-llc-colors" in options:
        draft.dom0_colours = parse_cpu_set(options["dom0-llc-colors"], where).members


def _times(options: Row, known: dict[str, tuple[str, str]], where: str) -> Settings:
    settings = {}
    for option, (key, unit) in known.items():
        if option in options:
            digits = options[option].removesuffix(unit)
            settings[key] = f"{whole_number(digits, f'{where}: {option}', 0, 10**9)}{unit}"
    return settings


def _options(text: str) -> Row:
    return {key: value for key, _, value in (word.partition("=") for word in text.split())}


def read(text: str, where: str, draft: Draft) -> None:
    draft.runs_on("Xen", where)
    reader = _XlReader(draft)
    for number, line in enumerate(text.split("\n"), 1):
        reader.where = f"{where}: line {number}"
        if len(line) > _LONGEST_LINE:
            raise InputError(f"{reader.where}: over {_LONGEST_LINE} characters; check the file")
        if (tidy := _tidy(line)) and not reader.read_line(tidy):
            reader.unread.append(number)
    if reader.unread:
        numbers = ", ".join(map(str, reader.unread[:20])) + (", ..." if reader.unread[20:] else "")
        draft.notes.ignored.append(f"{where}: line {numbers}: not part of a table")
    if reader.soft_affinity:
        draft.notes.ignored.append(
            f"{where}: the soft affinity of {', '.join(reader.soft_affinity)}: only a preference"
        )
