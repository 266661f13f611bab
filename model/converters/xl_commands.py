"""A script of xl commands that pin and schedule guests, such as `export` writes. None is run."""

import re
import shlex
from collections.abc import Iterator

from hyperlag.model.base import limits
from hyperlag.model.base.cpusets import parse_cpu_set
from hyperlag.model.base.errors import InputError
from hyperlag.model.converters import xl_config, xl_output
from hyperlag.model.converters.draft import (
    Draft,
    DraftVm,
    domain_name,
    whole_number,
    written_microseconds,
)
from hyperlag.model.schedulers.xen import FIRST_POOL

_COMMAND = re.compile(
    r"^[^\S\n]*+(?:sudo )?xl +(?=vcpu-pin |cpupool-(?:create|migrate|cpu-remove) |sched-\w+ +-)",
    re.MULTILINE,
)
_COMMAND_LINE = re.compile(r"# (?:On Xen's command line|And, from Xen [^:]*+): (.*)")
_CORES = re.compile(r"# The host's cores: (.*)")
_CONFIGURED = re.compile(r"# (.+): (\w+ = .*) in its configuration")
_SHORT = {
    "--domain": "-d",
    "--weight": "-w",
    "--cap": "-c",
    "--schedparam": "-s",
    "--cpupool": "-p",
    "--tslice_ms": "-t",
    "--ratelimit_us": "-r",
    "--migration_delay_us": "-m",
    "--vcpuid": "-v",
    "--period": "-p",
    "--budget": "-b",
    "--extratime": "-e",
}
_POOL_OPTIONS = {
    "-t": ("timeslice", "ms"),
    "-r": ("ratelimit", "us"),
    "-m": ("migration_delay", "us"),
}
_LONGEST_LINE = 20_000


def recognises(text: str) -> bool:
    return bool(_COMMAND.search(text))


def read(text: str, where: str, draft: Draft) -> None:
    draft.runs_on("Xen", where)
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        place = f"{where}: line {number}"
        if len(line) > _LONGEST_LINE:
            raise InputError(f"{place}: over {_LONGEST_LINE} characters; check the file")
        if command := _COMMAND.match(line):
            _read_command(_words(line[command.end() :], place), place, draft)
        elif found := _COMMAND_LINE.fullmatch(line):
            xl_output.read_command_line(found[1], place, draft)
            if scheduler := re.search(r"\bsched=(\S+)", found[1]):
                draft.pool(FIRST_POOL, place, scheduler[1])
        elif found := _CORES.fullmatch(line):
            draft.cores = max(parse_cpu_set(found[1], place).members) + 1
        elif found := _CONFIGURED.fullmatch(line):
            xl_config.amend(found[2], draft.guest(found[1], place), place, draft)
        elif line and not line.startswith("#"):
            draft.notes.ignored.append(f'{place}: "{line[:60]}": not a command that is read')


def _words(command: str, where: str) -> list[str]:
    if re.search(r"[$`;|&<>]", re.sub(r"'[^']*+'|\"'\"| #.*", "", command)):
        raise InputError(f"{where}: nothing here is evaluated; write one command, with its values")
    try:
        return shlex.split(command, comments=True)
    except ValueError:
        raise InputError(
            f"{where}: a quote is open or the line goes on; join and mend it"
        ) from None


def _read_command(words: list[str], where: str, draft: Draft) -> None:
    match [word for word in words if word not in ("-f", "--force")]:
        case ["vcpu-pin", name, vcpu, hard, *soft]:
            guest = draft.guest(domain_name(name), where)
            if soft:
                draft.notes.ignored.append(
                    f"{where}: the soft affinity, which is only a preference"
                )
            if hard != "-" and vcpu == "all":
                guest.affinity, guest.vcpu_affinity = parse_cpu_set(hard, where), {}
            elif hard != "-":
                guest.vcpu_affinity[_vcpu(guest, vcpu, where)] = parse_cpu_set(hard, where)
        case ["cpupool-create", *keys] if keys and all("=" in key for key in keys):
            xl_config.read("\n".join(keys), where, draft)
        case ["cpupool-migrate", name, pool]:
            guest = draft.guest(domain_name(name), where)
            guest.pool, guest.affinity, guest.vcpu_affinity = pool, None, {}  # as Xen resets them
            draft.pool(pool, where)
        case ["cpupool-cpu-remove", _, _] | ["cpupool-create", _]:
            pass  # the pool that gains the cores names them, in the command or in its file
        case [command, *options] if command.startswith("sched-"):
            _read_settings(command.removeprefix("sched-"), options, where, draft)
        case _:
            raise InputError(f"{where}: xl {words[0]} does not take these arguments; mend them")


def _vcpu(guest: DraftVm, given: str, where: str) -> int:
    index = whole_number(given, f"{where}: the vCPU", 0, limits.CORES - 1)
    guest.mention_vcpu(index)
    return index


def _options(words: list[str], where: str) -> Iterator[tuple[str, str]]:
    rest = iter(words)
    for word in rest:
        name, _, value = word.partition("=") if word[:2] == "--" else (word[:2], "", word[2:])
        name = _SHORT.get(name, name)
        if name not in _SHORT.values() or not (name == "-s" or (value := value or next(rest, ""))):
            raise InputError(f'{where}: "{word[:40]}" is no option with a value; mend it')
        yield name, value


def _read_settings(scheduler: str, words: list[str], where: str, draft: Draft) -> None:
    options = list(_options(words, where))
    given = dict(options)
    if "-s" in given:
        pool = draft.pool(given.get("-p", FIRST_POOL), where, scheduler)
        for option, (key, unit) in _POOL_OPTIONS.items():
            if option in given:
                pool.settings[key] = (
                    f"{whole_number(given[option], f'{where}: {option}', 0, 10**9)}{unit}"
                )
    if "-d" not in given:
        return
    guest = draft.guest(domain_name(given["-d"]), where)
    draft.pool(guest.pool or FIRST_POOL, where, scheduler)
    settings = guest.settings
    for option, value in options:
        place = f"{where}: {option}"
        if option == "-v" and value != "all":
            settings = guest.vcpu_settings.setdefault(_vcpu(guest, value, where), {})
        elif option == "-v":
            guest.vcpu_settings.clear()
        elif option == "-w":
            settings["weight"] = whole_number(value, place, 1, 65535)
        elif option == "-c":
            settings["cap"] = whole_number(value, place, 0, 100 * limits.CORES)
        elif option in ("-p", "-b"):
            settings["period" if option == "-p" else "budget"] = written_microseconds(value, place)
        elif option == "-e":
            settings["extratime"] = bool(whole_number(value, place, 0, 1))
