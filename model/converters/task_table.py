"""A table with a row for each task, as text or in a workbook."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import PurePath
from unicodedata import normalize

from hyperlag.model.base import limits
from hyperlag.model.base.cpusets import parse_cpu_set
from hyperlag.model.base.errors import InputError, suggest
from hyperlag.model.base.units import HERTZ, parse_duration, write_duration
from hyperlag.model.converters import spreadsheets
from hyperlag.model.converters.draft import ConversionNotes, Hints, Urgent, whole_number
from hyperlag.model.converters.task_columns import Rows, find_table, find_text_table, read_header
from hyperlag.model.converters.workloads import (
    DraftTask,
    TaskSet,
    deadline_trend,
    order_priorities,
    plain_name,
)
from hyperlag.model.measurements.tables.cells import (
    UNIT_REMEDY,
    find_decimal,
    header_unit,
    is_ambiguous,
    read_cell,
    unit_word,
    units_in_title,
)

_DELAYS = re.compile(r"(?i)\b(locks?|mutex|semaphore|resource|critical section|suspen|predecessor)")
"""Headings of columns that are not read, though they can make a job wait."""
_TIMES = ("period", "cost", "budget", "mean", "deadline", "offset", "jitter", "blocking")
_BLANK = {"", "-", "--", "\u2013", "\u2014", "n/a", "na", "none"}
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|\u03c3|utili[sz]ation)\b([^_]*)", re.I)
_RATE = re.compile(r"(?<![a-z])([km]?hz|fps)\b", re.I)
_LEVELS = {"lowest": 1, "low": 2, "medium": 3, "normal": 3, "mid": 3, "high": 4, "highest": 5}
_IS = r"(?: (?:numbers?|values?))?\W{0,4}(?:is |means )?(?:the )?"
_URGENT, _LAX = "high|most|more|top|max|first|urgent|hoch|höchste", "low|least|less|min|niedrig"
_SMALL, _LARGE = r"\b(?:[01]|low(?:er|est)?|small(?:er|est)?)", r"\b(?:high|larg|bigg?)e?(?:r|st)?"
_DIRECTIONS: dict[Urgent, str] = {
    "lowest": rf"{_SMALL}{_IS}(?:{_URGENT})|{_LARGE}{_IS}(?:{_LAX})",
    "highest": rf"{_SMALL}{_IS}(?:{_LAX})|(?:{_LARGE}|\b[1-9][0-9]+){_IS}(?:{_URGENT})",
}


def recognises(text: str) -> bool:
    return find_text_table(text) is not None


def read(content: str | bytes, where: str, hints: Hints, notes: ConversionNotes) -> list[TaskSet]:
    """One set of tasks, or one for each sheet that was asked for."""
    stem = PurePath(where).stem
    if isinstance(content, str):
        found = find_text_table(content)
        assert found
        is_plain = ";" not in content and "\t" not in content
        return [_TaskTable(*found, where, hints, notes, is_plain=is_plain).read(stem)]
    sheets = spreadsheets.read_sheets(content, where)
    tables = {name: found for name, rows in sheets.items() if (found := find_table(rows))}
    if not tables:
        raise InputError(f"{where}: no sheet has headings for a period and a WCET; add them")
    for name in hints.sheets:
        if name not in tables:
            raise InputError(f'{where}: no tasks on a sheet "{name}"; {suggest(name, tables)}')
    if len(tables) > 1 and not hints.sheets:
        raise InputError(
            f"{where}: the sheets {', '.join(tables)} all hold tasks; "
            "give --sheet for each one that runs"
        )
    chosen = list(dict.fromkeys(hints.sheets or tables))
    if others := [name for name in sheets if name not in chosen and any(map(any, sheets[name]))]:
        notes.ignored.append(f"{where}: the other sheets: {', '.join(others)}")
    return [
        _TaskTable(*tables[name], f"{where}: {name}", hints, notes).read(
            name if hints.sheets else stem
        )
        for name in chosen
    ]


def _is_total(name: str, period: str) -> bool:
    """With a period, a row like "Total airflow" is a task."""
    total = _TOTAL.fullmatch(name)
    return bool(total and (not period or not total[3].strip(" :")))


class _TaskTable:
    def __init__(
        self,
        rows: Rows,
        start: int,
        where: str,
        hints: Hints,
        notes: ConversionNotes,
        *,
        is_plain: bool = False,
    ) -> None:
        self.where, self.hints, self.notes = where, hints, notes
        rows = [[normalize("NFKC", cell) for cell in row] for row in rows]
        self.header = rows[start]
        self.columns = read_header(self.header) or {}
        self.remarks = [" ".join(row) for row in rows[:start]]
        self.rows: dict[int, list[str]] = {}
        for number, row in enumerate(rows[start + 1 :], start + 2):
            if any(row) and row != rows[start]:
                self._sort_row(number, row)
        if not 0 < len(self.rows) <= limits.TASKS:
            raise InputError(f"{where}: has {len(self.rows)} tasks; give 1 to {limits.TASKS}")
        for role, places in self.columns.items():
            if places[1:] and role in ("period", "deadline", "priority", "offset", "core", "vm"):
                first, second = (self.header[place][:60] for place in places[:2])
                raise InputError(f'{where}: "{first}" and "{second}" both give a {role}; keep one')
        figures = [
            re.sub(r"[^0-9.,]+$", "", row[place])
            for role in (*_TIMES, "rate", "utilisation")
            for place in self.columns.get(role, ())
            for row in self.rows.values()
            if spreadsheets.EXACT not in row[place]
        ]
        self.decimal = hints.decimal or find_decimal(figures)
        # Where commas or bars part the cells, 1.125 has decimals, but nobody types 2.000 for 2.
        doubtful = any("," in f or (f[-1:] == "0" and is_ambiguous(f, ".")) for f in figures)
        if self.decimal is None and is_plain and not doubtful:
            self.decimal = "point"
        self.remarks = [remark[:500] for remark in self.remarks[:100]]
        self.title_units = units_in_title(" ".join(self.remarks))

    def _sort_row(self, number: int, row: list[str]) -> None:
        """Into units, remarks and tasks."""
        filled, width = [cell for cell in row if cell], len(self.header)
        units = [cell.strip("()[]") for cell in row]
        row = row + [""] * (width - len(row))
        timed = [row[p] for r in (*_TIMES, "rate") for p in self.columns.get(r, ()) if row[p]]
        period = self._cell(row, "period") or self._cell(row, "rate")
        if not self.rows and any(map(unit_word, units)) and not re.search("[0-9]", "".join(timed)):
            pairs = zip_longest(self.header, units[:width], fillvalue="")
            self.header = [f"{name} ({unit})" if unit else name for name, unit in pairs]
        elif not timed or len(filled) == 1 or _is_total(filled[0], period):
            self.remarks.append(" ".join(filled))
            self.notes.ignored.append(f'{self.where}: row {number}, "{filled[0][:80]}": no task')
        elif any(row[width:]) and re.fullmatch(r"[0-9.]+", row[width]):
            raise InputError(
                f"{self.where}: row {number} has more cells than there are headings; add a "
                "heading, or put numbers with a decimal comma in quotes"
            )
        else:
            self.rows[number] = row

    def _cell(self, row: Sequence[str], role: str) -> str:
        cell = row[self.columns[role][0]] if role in self.columns else ""
        return "" if cell.casefold() in _BLANK else cell

    def read(self, title: str) -> TaskSet:
        tasks: list[DraftTask] = []
        blocking = {}
        cores, above, spelled = self._cores(), "", dict[str, str]()
        has_vms = any(self._cell(row, "vm") for row in self.rows.values())
        for number, row in self.rows.items():
            task = self._task(number, row)
            task.cores = cores.get(number)
            if has_vms:
                if not self._cell(row, "vm"):
                    self._from_above(number, "VM", above)
                above = self._cell(row, "vm") or above
                task.vm = spelled.setdefault(plain_name(above) or above, above)
            place = f"{self.where}: row {number}: instances"
            copies = whole_number(self._cell(row, "copies") or 1, place, 1, limits.TASKS)
            if len(tasks) + copies > limits.TASKS:
                raise InputError(f"{place}: more than {limits.TASKS} tasks; convert fewer")
            for index in range(copies):
                name = f"{task.name}-{index}" if copies > 1 else task.name
                tasks.append(
                    DraftTask(name, dict(task.settings), task.vm, task.cores, task.is_handler)
                )
                blocking[tasks[-1]] = self._time(number, row, "blocking")
        order_priorities(tasks, self._direction(tasks))
        for task, length in blocking.items():
            if length:
                self._block(task, length, tasks)
        self._note_columns()
        return TaskSet(self.where, title, tasks, names_vcpus="vcpu" in self.columns)

    def _from_above(self, number: int, what: str, above: object) -> None:
        if not above:
            raise InputError(f"{self.where}: row {number} names no {what}; fill it in")
        self.notes.filled_in.append(f"{self.where}: a row without a {what} has the one above it")

    def _note_columns(self) -> None:
        spare = "core" if "vcpu" in self.columns else None
        used = {
            place
            for role, places in self.columns.items()
            for place in (places if role == "cost" else places[:1])
            if role != spare
        }
        if rest := [name for place, name in enumerate(self.header) if name and place not in used]:
            self.notes.ignored.append(f"{self.where}: the columns {', '.join(rest)}")
        self.notes.unmodelled += [f'the column "{name}"' for name in rest if _DELAYS.search(name)]
        if "mean" in self.columns:
            self.notes.unmodelled.append("the jobs that take longer than their average cost")
        for role, note in (
            ("mean", "the costs are averages, so no result is a worst case; add a WCET column"),
            ("budget", f'the cost is taken from "{self.header[self._places("budget")[0]]}"'),
            ("utilisation", "the cost is the utilisation times the period"),
        ):
            self.notes.filled_in += [f"{self.where}: {note}"] if role in self.columns else []
        if self._places("cost")[1:]:
            self.notes.filled_in.append(f"{self.where}: of several costs, the greatest is taken")
        if "deadline" not in self.columns:
            self.notes.filled_in.append(f"{self.where}: each deadline is the period")

    def _places(self, role: str) -> list[int]:
        return self.columns.get(role, [0])

    def _task(self, number: int, row: list[str]) -> DraftTask:
        unnamed = "" if any(0 in places for places in self.columns.values()) else row[0]
        name = self._cell(row, "name") or self._cell(row, "label") or unnamed or f"row{number}"
        period = self._time(number, row, "period") or self._time(number, row, "rate")
        costs = (self._time(number, row, role) for role in ("cost", "budget", "mean"))
        cost = next((cost for cost in costs if cost is not None), None)
        if period and (share := self._cell(row, "utilisation")):
            place = self._places("utilisation")[0]
            fraction = self._number(share.rstrip("% "), number, place)[0]
            cost = round(period * fraction / (100 if "%" in share + self.header[place] else 1))
        if not period or cost is None:
            lacking = "cost" if period else "period, or least time between two releases"
            raise InputError(f'{self.where}: row {number}: "{name[:60]}" has no {lacking}; add it')
        times = {"period": period, "cost": cost}
        for role in ("deadline", "offset", "jitter"):
            if role == "deadline" and re.fullmatch(r"=? ?(T|[Pp]eriod)", self._cell(row, role)):
                continue
            if (time := self._time(number, row, role)) is not None:
                times[role] = time
        task = DraftTask(name, {key: write_duration(time) for key, time in times.items()})
        if given := self._cell(row, "priority"):
            digits = re.sub(r" *\(.*", "", given)
            task.settings["priority"] = _LEVELS.get(given.casefold()) or whole_number(
                digits, f"{self.where}: row {number}: priority", -(10**6), 10**6
            )
        kind = self._cell(row, "kind").casefold()
        task.is_handler = bool(re.search(r"\b(isr|irq|interrupt)\b(?!.driven)", kind))
        preemptive = self._cell(row, "preemptive").casefold()
        if cost and (re.match("n|false|0|coop", preemptive) or re.search("non.?pre", kind)):
            task.settings["sections"] = [{"length": task.settings["cost"]}]
        elif kind and not task.is_handler and not re.fullmatch("task|periodic|cyclic", kind):
            self.notes.ignored.append(f'{self.where}: the type "{kind[:40]}": taken as periodic')
        return task

    def _number(self, text: str, number: int, place: int) -> tuple[float, int | None]:
        where = f'{self.where}: row {number}: "{text[:40]}" under "{self.header[place][:60]}"'
        if self.decimal is None and any(is_ambiguous(text, m) for m in ",."):
            raise InputError(
                f"{where} could have decimals or thousands; give --decimal point or --decimal comma"
            )
        found = read_cell(text, self.decimal or "point")
        if found is None or not 0 <= found[0] <= limits.LONGEST_TIME:
            remedy = "save it from a spreadsheet program" if text[:1] == "=" else "write one"
            raise InputError(f"{where} is not a number of 0 or more; {remedy}")
        return found

    def _time(self, number: int, row: list[str], role: str) -> int | None:
        times = []
        for place in self.columns.get(role, [])[: None if role == "cost" else 1]:
            if (text := row[place]).casefold() in _BLANK:
                continue
            is_period = role in ("period", "rate")
            rate = (_RATE.search(text) or _RATE.search(self.header[place])) if is_period else None
            value, unit = self._number(_RATE.sub("", text).strip() if rate else text, number, place)
            if rate and not unit:
                time = 1e9 / (value * HERTZ[rate[1].casefold()]) if value else 0
            else:
                time = value * (unit or self._unit(row, role, place))
            if time and not 1 <= round(time, 3) <= limits.LONGEST_TIME:
                raise InputError(f'{self.where}: row {number}: "{text}" must be 1 ns to a year')
            times.append(round(time))
        return max(times, default=None)

    def _unit(self, row: list[str], role: str, place: int) -> float:
        heading = self.header[place]
        if stated := header_unit(heading):
            return stated
        if role == "rate":
            raise InputError(f'{self.where}: "{heading[:60]}" has no unit; add (Hz) or (ms) to it')
        others = {header_unit(self.header[p]) for r in _TIMES for p in self.columns.get(r, ())}
        if not re.search(r"cycles|ticks|[(\[][^)\]]{3}|[(\[].s", heading, re.IGNORECASE):
            if own := unit_word(self._cell(row, "unit")):
                return own
            for units, source in ((self.title_units, "title"), (others - {None}, "other columns")):
                if len(units) == 1 and not self.hints.unit and (unit := next(iter(units))):
                    self.notes.filled_in.append(
                        f'{self.where}: "{heading}" has the unit of the {source}'
                    )
                    return unit
        if not self.hints.unit:
            raise InputError(
                f'{self.where}: "{heading[:60]}" has no unit of time; add one to the heading, '
                f"like (ms), or {UNIT_REMEDY}"
            )
        return self.hints.unit

    def _cores(self) -> dict[int, frozenset[int]]:
        role = "vcpu" if "vcpu" in self.columns else "core"
        cells, above = {}, ""
        for number, row in self.rows.items() if role in self.columns else ():
            if not (cell := row[self._places(role)[0]].casefold()) and above:
                self._from_above(number, role, above)
            above = cell or above
            if above not in _BLANK | {"any", "all", "*", "both"}:
                cells[number] = above.removesuffix(spreadsheets.EXACT) if "." in above else above
        lists = {
            cell: re.sub(r"v?cpu|core|kern|#|^[cp](?=\d)", "", cell) for cell in cells.values()
        }
        if all(re.fullmatch(r"[-0-9,;/+& ]+", text) for text in lists.values()):
            sets = {
                cell: parse_cpu_set(
                    re.sub(r"(?<=\d)[,;/+& ]+(?=\d)", ",", text), f"{self.where}: {role}"
                ).members
                for cell, text in lists.items()
            }
        elif any(re.match(r"0x|0b|[0-9]+\.", cell) for cell in lists):
            raise InputError(f"{self.where}: {role}: write the cores' numbers, like 2 or 0-3")
        else:
            sets = {cell: frozenset({index}) for index, cell in enumerate(sorted(lists))}
            self.notes.filled_in.append(f"{self.where}: cores from 0 up are {', '.join(sets)}")
        return {number: sets[cell] for number, cell in cells.items()}

    def _direction(self, tasks: list[DraftTask]) -> Urgent:
        given = {self._cell(row, "priority").casefold() for row in self.rows.values()} - {""}
        if given <= _LEVELS.keys():
            return "highest"
        if given & _LEVELS.keys():
            raise InputError(f"{self.where}: the priorities mix words and numbers; use numbers")
        texts = [self.header[self._places("priority")[0]], *sorted(given)[:200]]
        texts += [remark for remark in self.remarks if re.search("prio|urgent", remark, re.I)]
        said = "\n\n\n\n\n".join(text[:500] for text in texts).casefold()
        stated = [urgent for urgent, pattern in _DIRECTIONS.items() if re.search(pattern, said)]
        if self.hints.urgent:
            urgent, reason = self.hints.urgent, "as --most-urgent says"
        elif len(stated) == 1:
            urgent, reason = stated[0], "as the table says"
        else:
            trend = deadline_trend(tasks)
            urgent = trend or "highest"
            reason = "which suits the deadlines" if trend else "as nothing shows the direction"
            reason += f"; if not, give --most-urgent {'highest' if trend == 'lowest' else 'lowest'}"
        turned = " (renumbered here, where higher is more urgent)" * (urgent == "lowest")
        self.notes.filled_in.append(
            f"{self.where}: the {urgent} priority number is the most urgent{turned}, {reason}"
        )
        return urgent

    def _block(self, task: DraftTask, length: int, tasks: list[DraftTask]) -> None:
        """A scenario states what blocks, so the next less urgent task that is long enough does."""

        def urgency(each: DraftTask) -> tuple[float, int]:
            priority = each.settings.get("priority")
            return (float("-inf"), -each.deadline) if priority is None else (priority, 0)

        rivals = [
            other
            for other in tasks[:300]
            if (other.vm, other.cores) == (task.vm, task.cores)
            and urgency(other) < urgency(task)
            and parse_duration(other.settings["cost"]) >= length
        ]
        if rivals:
            holder = max(rivals, key=urgency)
            held = [parse_duration(each["length"]) for each in holder.settings.get("sections", ())]
            holder.settings["sections"] = [{"length": write_duration(max([length, *held]))}]
            how = f"a non-preemptible section of {holder.name}"
        else:
            task.settings["cost"] = write_duration(parse_duration(task.settings["cost"]) + length)
            how = "part of its cost"
        self.notes.filled_in.append(f"{self.where}: the blocking of {task.name} is {how}")
