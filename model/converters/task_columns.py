"""What the headings of a task table mean, and where among titles and notes they stand."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from unicodedata import normalize

from hyperlag.model.measurements.tables.cells import is_number, unit_word, words
from hyperlag.model.measurements.tables.layout import is_rule, split, split_lines

Rows = list[list[str]]
Columns = dict[str, list[int]]
"""The places of the columns that have each role."""

_TIME = "(exec(ution)?|run|comp(utation)?|cpu|processing|compute) ?times?|exec(ution)?|cost|ci?|et"
_WORST = "wc|worst( case)?|max(imum)?|measured|estimated|est"
_TASK = "task|thread|process|service|runnable|job|tarefa|tarea|tache|aufgabe"
# Each is matched against a whole heading, less its unit and its brackets.
_ROLES = {
    "name": f"({_TASK})s?( ?name)?|name|bezeichnung|nom|nome",
    "label": f"(({_TASK}) ?)?(id|no|nr)|function|label|activity|description",
    "period": "ti?|period[eo]?|periodicity|cycle( ?time)?|interval|zyklus(zeit)?|mi[a]?t|t ?min"
    "|(period (or )?)?(min(imum)? )?inter ?arrival( time)?|(activation|sampling|time) period",
    "rate": "((update|sample|sampling|loop|activation) )?(rate|freq(uency|uenz)?)|f",
    "cost": f"(({_WORST}) )?({_TIME}|wcet|laufzeit|ausfuhrungszeit)( ({_WORST}|lo|hi))?",
    "budget": "(time |cpu )?budget|duration|e",
    "mean": f"(avg|average|mean|typ(ical)?) ({_TIME})|acet|({_TIME}) (avg|average|mean)",
    "utilisation": "ui?|util(i[sz]ation)?|(cpu )?load",
    "deadline": "di?|dl|(rel(ative)? )?dead ?line|frist|echeance",
    "priority": r"(\w+ )?prio(rit(y|at|e)|ridade?)?( level)?|pri|pr",
    "p": "pi?",
    "offset": "oi?|(release |start |initial )?offset|phase|phi|φ|first release",
    "jitter": "ji?|((release|activation|max) )?jitter",
    "blocking": "bi?|((max|worst case) )?blocking( time)?",
    "vm": "(vm|guest|partition|domain|cell|virtual machine|component)( (name|id))?",
    "core": "((assigned|target|cpu) )?(cores?|cpus?|processor|kern|affinity)( (id|no|affinity))?",
    "vcpu": "v ?cpus?( id)?",
    "kind": "type|kind|category",
    "preemptive": "pre ?empt(ive|ible|able|ion)",
    "copies": "instances|copies|count|qty|quantity",
    "unit": "(time )?units?",
}
_SYMBOLS = re.compile(r"^[tcdpojb] (?=\w{4})|(?<=\w{4}) [tcdpojb]$")  # as in "Period T"
# Where no heading is exactly that of a role, one that holds its word will do.
_KEYWORDS = {role: role for role in ("deadline", "period", "jitter", "offset", "priority")}
_KEYWORDS["cost"] = "wcet"
_RESULT = re.compile(r"[%?/=]|\b(miss|met|type|ratio|abs|ok|hyper|replenish|server|vm)", re.I)
_HEADER_WITHIN = 50


def _role(heading: str) -> str | None:
    plain = re.sub("[\u0300-\u036f]", "", normalize("NFKD", heading[:200]))
    plain = re.sub(r"[(\[].*|\b[0-9]+ ?=.*|(?<=\b[A-Za-z])_\{?i\}?", "", plain)
    parts = [w for w in words(plain) if not unit_word(w) and w not in ("in", "hz", "khz")]
    name = " ".join(part for part in parts if part not in ("cycles", "ticks"))
    names = (name, _SYMBOLS.sub("", name), re.sub(f"^({_TASK}) ", "", name))
    role = next((r for n in names for r, known in _ROLES.items() if re.fullmatch(known, n)), None)
    if role and "%" in heading:
        return "utilisation" if role in ("utilisation", "core") else None
    if role == "cost" and re.search(r"[(\[].*\b(avg|average|mean|typ\w*)\b", heading, re.I):
        return "mean"
    return role


def read_header(cells: Sequence[str]) -> Columns | None:
    """None unless the cells name both how often tasks come and what they cost."""
    columns: Columns = {}
    for place, cell in enumerate(cells[:200]):
        if cell and not is_number(cell) and (role := _role(cell)):
            columns.setdefault(role, []).append(place)
    for role, known in _KEYWORDS.items() if columns else ():
        for place, cell in enumerate(cells[:200] if role not in columns else ()):
            parts = words(cell)
            is_free = not any(place in places for places in columns.values())
            if is_free and known in parts and len(parts) < 6 and not _RESULT.search(cell):
                columns.setdefault(role, []).append(place)
    if "p" in columns:
        columns.setdefault("priority" if "period" in columns else "period", columns.pop("p"))
    for role, others in (
        ("name", ("label",)),
        ("period", ("rate",)),
        ("cost", ("budget", "utilisation", "mean")),
    ):
        found = [each for each in (role, *others) if each in columns]
        if not found and role != "name":
            return None
        for spare in found[1:]:
            del columns[spare]
    return columns


def find_table(rows: Rows) -> tuple[Rows, int] | None:
    """The rows and the index of their header. A table with a column for each task is turned."""
    turned = [list(row) for row in zip_longest(*rows[:_HEADER_WITHIN], fillvalue="")]
    for table, depth in ((rows, _HEADER_WITHIN), (turned, min(2, len(turned) - 1))):
        for index, row in enumerate(table[: max(depth, 0)]):
            if read_header(row):
                return table, index
    return None


def find_text_table(text: str) -> tuple[Rows, int] | None:
    """By the first delimiter that gives a header."""
    lines = ["" if is_rule(line) else line for line in split_lines(text + "\n")]
    head = lines[:_HEADER_WITHIN]

    def cut(line: str, delimiter: str) -> list[str]:
        if delimiter == "  ":
            return re.split(r"\s\s+", line.strip())
        if delimiter == " ":
            line = re.sub(r"(?<=\w) (?=[(\[])", "", line.lstrip("# "))
        return [re.sub(r"\*\*|`", "", cell).strip() for cell in split(line, delimiter)]

    for delimiter in ("\t", ";", "|", ",", "  ", " "):
        found = find_table([cut(line[:10_000], delimiter) for line in head])
        if found and (delimiter != "  " or len(set(map(len, found[0][found[1] :])) - {1}) == 1):
            return find_table([cut(line, delimiter) for line in lines])
    return None
