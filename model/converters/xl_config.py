"""Xen's guest and pool configuration files: xl.cfg(5) and xlcpupool.cfg(5).

They are parsed as data. The Python that the old `xm` tool allowed in them is refused.
"""

import re
from collections.abc import Iterator
from pathlib import PurePath

from hyperlag.model.base import limits
from hyperlag.model.base.cpusets import parse_cpu_set
from hyperlag.model.base.errors import InputError
from hyperlag.model.converters.draft import Draft, DraftVm, whole_number, written_microseconds
from hyperlag.model.converters.interrupts import read_vifs

Value = str | list["Value"]
_TOKEN = re.compile(
    r"""[^\S\n]+|\#[^\n]*|\\\n"""
    r"""|(?P<token>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|\+=|[^\s=\[\],;\#'"+]+|\n|.)""",
    re.DOTALL,
)
_KEY = re.compile(r"[A-Za-z_][\w.]*")
_GUEST_KEYS = {"name", "vcpus", "maxvcpus", "memory", "kernel", "disk", "builder", "bootloader"}
_POOL_KEYS = {"name", "sched", "cpus", "nodes"}
_REASONS = {
    "cpus_soft": "soft affinity is only a preference; the hard affinity is kept",
    "budget": "xl reads no such key, so RTDS gives 4 ms; set it with `xl sched-rtds -v all`",
    "maxvcpus": "only the vCPUs that are online are modelled",
    "disk": 'a back end serves it; if its traffic matters, add an interrupt with "via"',
} | dict.fromkeys(
    ("irqs", "dtdev", "pci"), "the file gives no rates; add an [interrupts.NAME] for each device"
)


def recognises(text: str) -> bool:
    keys = re.findall(r"(?:^|;)[^\S\n]*+(\w++)[^\S\n]*+=", text, re.MULTILINE)
    return any(key.casefold() in _GUEST_KEYS | {"cpus"} for key in keys)


class _Tokens:
    def __init__(self, text: str, where: str) -> None:
        self._matches = _TOKEN.finditer(text + "\n")
        self._where, self._line, self._pending = where, 1, 0

    @property
    def where(self) -> str:
        return f"{self._where}: line {self._line}"

    def take(self, skip: str = "") -> str:
        """The next token that is not one of the characters in `skip`; "" at the end."""
        for match in self._matches:
            self._line, self._pending = self._line + self._pending, match[0].count("\n")
            if (token := match["token"]) and token not in skip:
                return token
        return ""

    def unexpected(self, token: str, wanted: str) -> InputError:
        found = {"": "the end of the file", "\n": "the end of the line"}.get(token, token[:40])
        return InputError(
            f"{self.where}: expected {wanted} but found {found}; write KEY = VALUE with a number, "
            "a quoted string or a [list], as nothing here is evaluated"
        )

    def value(self, token: str, depth: int = 0) -> Value:
        if token == "[" and depth < limits.NESTING:
            items: list[Value] = []
            while (token := self.take("\n")) != "]":
                items.append(self.value(token, depth + 1))
                if (token := self.take("\n")) == "]":
                    break
                if token != ",":
                    raise self.unexpected(token, "a comma or ]")
            return items
        if token[:1] in "\u201c\u201d\u2018\u2019" and token:
            raise InputError(f'{self.where}: replace the curly quotes with straight ones (")')
        if len(token) > 1 and token[0] in "'\"":
            return re.sub(r"\\(.)", r"\1", token[1:-1])
        if not re.fullmatch(r"[\w@$/.:{}-]+", token):
            raise self.unexpected(token, "a value")
        return token


def _assignments(text: str, where: str) -> Iterator[tuple[str, str, Value, str]]:
    tokens = _Tokens(text, where)
    while key := tokens.take("\n;"):
        if not _KEY.fullmatch(key):
            raise tokens.unexpected(key, "a key")
        place = f"{tokens.where}: {key[:40]}"
        if (operator := tokens.take()) not in ("=", "+="):
            raise tokens.unexpected(operator, f'"=" after {key[:40]}')
        yield key.casefold(), operator, tokens.value(tokens.take()), place
        if (end := tokens.take()) not in ("\n", ";", ""):
            raise tokens.unexpected(end, "the end of the line")


class _Config:
    """Keys are taken out as they are used, so those that remain were ignored."""

    def __init__(self, text: str, where: str) -> None:
        self.values: dict[str, Value] = {}
        self.places: dict[str, str] = {}
        for key, operator, value, place in _assignments(text, where):
            earlier = self.values.get(key) if operator == "+=" else None
            if isinstance(earlier, list) and isinstance(value, list):
                earlier.extend(value)
            elif isinstance(earlier, str) and isinstance(value, str):
                self.values[key] = earlier + value
            elif earlier is None:
                self.values[key] = value  # the last one counts, as in xl
            else:
                raise InputError(f"{place}: += joins two strings or two lists; mend one side")
            self.places[key] = place

    def text(self, key: str) -> str:
        value = self.values.pop(key)
        if isinstance(value, list):
            raise InputError(f"{self.places[key]}: takes one value; remove the square brackets")
        return value

    def texts(self, key: str) -> list[str]:
        items = self.values.pop(key)
        if not all(isinstance(item, str) for item in items):
            raise InputError(f"{self.places[key]}: lists do not nest here; flatten it")
        return [items] if isinstance(items, str) else [str(item) for item in items]

    def number(self, key: str, low: int, high: int) -> int:
        text = self.text(key).strip()
        if re.fullmatch(r"0[xX][0-9a-fA-F]{1,16}|0[0-7]{1,20}", text):
            text = str(int(text, 16 if "x" in text.casefold() else 8))
        return whole_number(text, self.places[key], low, high)


def read(text: str, where: str, draft: Draft) -> None:
    draft.runs_on("Xen", where)
    config = _Config(text, where)
    is_pool = config.values.keys() <= _POOL_KEYS and config.values.keys() & {"sched", "nodes"}
    if "name" in config.values:
        name = config.text("name")
    else:
        name = PurePath(where).stem
        draft.notes.filled_in.append(f'{where} has no name, so it is "{name}", after the file')
    if is_pool:
        _read_pool(config, name, where, draft)
    else:
        _read_guest(config, draft.configure(name, where), where, draft)
    for key in [key for key in config.values if key in _REASONS]:
        draft.notes.ignored.append(f"{where}: {key}: {_REASONS[key]}")
    if rest := [key for key in config.values if key not in _REASONS]:
        draft.notes.ignored.append(f"{where}: {', '.join(rest)}: no part of CPU scheduling")


def amend(text: str, guest: DraftVm, where: str, draft: Draft) -> None:
    """Lines of a guest's configuration that are given outside its file."""
    _read_guest(_Config(text, where), guest, where, draft)


def _read_pool(config: _Config, name: str, where: str, draft: Draft) -> None:
    if "nodes" in config.values:
        raise InputError(
            f"{config.places['nodes']}: the file does not say which cores a NUMA node has; "
            'write cpus = "0-3" instead'
        )
    pool = draft.pool(name, where, config.text("sched").casefold())
    if "cpus" in config.values:
        pool.cores = parse_cpu_set(",".join(config.texts("cpus")), config.places["cpus"])


def _read_guest(config: _Config, guest: DraftVm, where: str, draft: Draft) -> None:
    given = config.values
    if "vcpus" in given:
        guest.vcpus = config.number("vcpus", 1, limits.CORES)
    if "pool" in given:
        guest.pool = config.text("pool")
        draft.pool(guest.pool, where)
    if "cpus" in given:
        _read_affinity(config, guest, draft)
    if "vif" in given:
        read_vifs(config.texts("vif"), guest)
    if "llc_colors" in given and (ranges := ",".join(config.texts("llc_colors"))):
        guest.colours = parse_cpu_set(ranges, config.places["llc_colors"]).members
    if "cpu_weight" in given:
        guest.settings["weight"] = config.number("cpu_weight", 1, 65535)
    if "cap" in given:
        guest.settings["cap"] = config.number("cap", 0, 100 * limits.CORES)
    if "slice" in given:
        raise InputError(
            f"{config.places['slice']}: belongs to the SEDF scheduler, which cannot be modelled; "
            "remove it, and give the output of `xl sched-rtds -v all`"
        )
    if "period" in given:
        period = written_microseconds(config.text("period"), config.places["period"])
        guest.settings["period"] = period
    if "extratime" in given:
        guest.settings["extratime"] = bool(config.number("extratime", 0, 1))
        if not guest.settings["extratime"]:
            draft.notes.filled_in.append(
                f"{where}: extratime = 0 is taken as meant, but Xen 4.17 leaves it on until you "
                "run `xl sched-rtds -v all` with `-e 0`"
            )
    if "sched" in given:
        draft.notes.ignored.append(
            f"{where}: sched = {config.text('sched')[:40]}: Xen chooses a scheduler for a pool, "
            "not for a guest; give the output of `xl cpupool-list`"
        )


def _read_affinity(config: _Config, guest: DraftVm, draft: Draft) -> None:
    """A string is every vCPU's affinity. A list holds one for each vCPU in turn."""
    place, per_vcpu = config.places["cpus"], isinstance(config.values["cpus"], list)
    texts = config.texts("cpus")
    if not per_vcpu:
        guest.affinity = parse_cpu_set(texts[0], place) if texts[0].strip() else None
        return
    count = guest.vcpu_count
    guest.vcpu_affinity = {i: parse_cpu_set(text, place) for i, text in enumerate(texts[:count])}
    if len(texts) > count:
        draft.notes.ignored.append(f"{place}: the items after the first {count}, one for each vCPU")
    elif len(texts) < count:
        draft.notes.filled_in.append(
            f"{place}: the list pins {len(texts)} of {count} vCPUs; the others run on any core"
        )
