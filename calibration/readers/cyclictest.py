"""cyclictest's text: summary lines, -v samples and histograms, from one run or several."""

import re
from dataclasses import dataclass, field

import numpy as np

from hyperlag.calibration.readers.common import (
    INTEGER,
    OTHER_LINES,
    Options,
    Overflows,
    Reading,
    binned,
    by_run,
    make_series,
    stated_unit,
    summarised,
    tallied,
)
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.statistics import Stats, Tallies, check_series_count

SIGNATURE = (
    r'^[ \t"]{0,40}# ?(?:min|max) latencies:'
    r"|^[ \t]{0,40}000[0-9]{3}(?:[ \t]+[0-9]{6,18})+[ \t]*$"
    r"|\bT: ?[0-9]+ ?\( *[0-9]+\) |^ {2,7}[0-9]+: +[0-9]+: +[0-9]+ *$"
    r"|(?:^[ \t]*[0-9]+:[ \t]*[0-9]+:[ \t]+[0-9]+[ \t]*\n){2}"
)
BINS = 10_000_000
# No machine's least latency is this many microseconds, and hardly any is this few nanoseconds.
DOUBTFUL = 500

_SUMMARY = re.compile(
    rf"T:\s*({INTEGER})\s*\(\s*({INTEGER})\).{{0,40}}?I:\s*({INTEGER})\s+C:\s*({INTEGER})\s+"
    rf"Min:\s*(-?{INTEGER})\s+Act:(\s*-?{INTEGER})\s+Avg:\s*(-?{INTEGER})\s+Max:(\s*-?{INTEGER})",
    re.IGNORECASE,
)
_SAMPLE = re.compile(rf"\s*({INTEGER}):\s*({INTEGER}):\s*(-?{INTEGER})(?:\s+{INTEGER})?\s*")
_BIN = re.compile(rf"\s*{INTEGER}(?:\s+{INTEGER})+\s*")
_FOOTER = re.compile(
    r"#\s*(total|min|avg|max|histogram overflows)(?: latencies)?:([-0-9\s]+)$", re.IGNORECASE
)
_HEADING = re.compile(r"#\s*histogram\s*$", re.IGNORECASE)
_SPREADSHEET = str.maketrans(',;"', "   ")
"""What a spreadsheet puts between the fields when it saves them."""
_KNOWN = re.compile(r"\s*#\s*(histogram overflow at|thread [0-9]+:)", re.IGNORECASE)
_COMMAND = re.compile(r"\bcyclictest +-.{0,500}")


@dataclass(frozen=True)
class Command:
    """What a command line tells that the output does not."""

    text: str = ""

    def _option(self, letters: str, name: str) -> int | None:
        pattern = rf"\s(?:-[mnqvNSU]*[{letters}]\s*|--{name}[=\s]\s*)({INTEGER})"
        match = re.search(pattern, self.text[:2000])
        return int(match[1]) if match else None

    @property
    def nanoseconds(self) -> bool:
        return bool(re.search(r"\s(?:-[mnqvSUtau]*N|--nsecs)", self.text[:2000]))

    @property
    def bins(self) -> int:
        """0 without a histogram."""
        bins = self._option("hH", "histo(?:gram|fall)")
        return 0 if bins is None else bins

    @property
    def reduction(self) -> int:
        """How many cycles each verbose row stands for."""
        cycles = self._option("o", "oscope")
        return 1 if cycles is None else cycles

    def interval(self, thread: int) -> int | None:
        """Each thread's is longer by the distance, unless there is a histogram."""
        distance = 0 if self.bins else self._option("d", "distance")
        first = self._option("i", "interval") or 1000
        return (
            1000 * (first + thread * (500 if distance is None else distance)) if self.text else None
        )


def meaning(interval: int | None, unit: float) -> dict[str, object]:
    return {
        "quantity": "timer_wakeup",
        "clock_start": "the timer's expiry",
        "clock_stop": "the thread's return from sleep",
        "interval_ns": interval,
        "resolution_ns": unit if unit > 1 else None,
    }


@dataclass
class _ThreadSummary:
    process: int
    interval: int
    count: int
    figures: tuple[int, int, int]
    """Minimum, mean and maximum."""
    wide: bool
    """In nanosecond mode, the field Act is printed 8 wide instead of 5."""


@dataclass
class _Invocation:
    command: Command
    summaries: dict[int, _ThreadSummary] = field(default_factory=dict)
    cycles: dict[int, int] = field(default_factory=dict)
    """The last cycle number of each thread's samples."""
    jumps: int = 0
    """How many more samples follow a gap in the cycle numbers than follow the cycle before."""
    rows: list[list[int]] = field(default_factory=list)
    """The histogram's rows, but for the empty ones."""
    last_bin: int = -1
    footer: dict[str, list[int]] = field(default_factory=dict)
    unit: float | None = None


class _CyclictestReader:
    def __init__(self, source: TextSource, options: Options) -> None:
        self.source, self.options = source, options
        self.runs = [_Invocation(Command())]
        self.tallies = Tallies(source)
        self.samples: list[tuple[int, int, int]] = []
        self.cells = 0

    def start_run(self, command: Command | None = None) -> _Invocation:
        self.flush()
        last = self.runs[-1]
        if not (last.summaries or last.cycles or last.last_bin >= 0 or last.footer):
            self.runs.pop()
        check_series_count(self.source, len(self.runs) + 1)
        self.runs.append(_Invocation(command or last.command))
        return self.runs[-1]

    def read_block(self, block: str) -> None:
        lines = block.split("\n")
        if block.count(":") == 2 * (len(lines) - 1) and not self.source.unfinished:
            try:
                rows = np.loadtxt(block.replace(":", " ").split("\n"), np.int64, None, ndmin=2)
            except ValueError:
                pass
            else:
                if rows.shape[1] == 3:
                    return self.add_samples(rows)
        for line in lines:
            if line.strip():
                self.read_line(line)
        return self.flush()

    def read_line(self, line: str) -> None:
        cut = line == self.source.unfinished
        if not _COMMAND.search(line):
            line = line.translate(_SPREADSHEET)
        if match := _SAMPLE.fullmatch(line):
            # Each field is printed 8 wide, so a narrower last one has lost digits.
            if cut and match.end(2) - match.end(1) == 9 > match.end(3) - match.end(2):
                self.source.skip("cut last line")
            else:
                self.samples.append((int(match[1]), int(match[2]), int(match[3])))
        elif _BIN.fullmatch(line):
            self.add_bin(line.split(), cut)
        elif match := _SUMMARY.search(line):
            self.add_summary(match, cut)
        elif match := _FOOTER.search(line[-100_000:]):
            self.add_footer(match[1].casefold(), re.findall(rf"-?{INTEGER}", match[2]), cut)
        elif _HEADING.search(line[-200:]):
            if self.runs[-1].last_bin >= 0 or self.runs[-1].footer:
                self.start_run()
        elif match := _COMMAND.search(line):
            self.start_run(Command(match[0].strip()))
        elif not _KNOWN.match(line):
            self.source.skip("cut last line" if cut and line.startswith("T:") else OTHER_LINES)

    def add_footer(self, key: str, cells: list[str], cut: bool) -> None:
        if cut and cells and len(cells[-1]) < 5:
            self.source.skip("cut last line")
            cells = cells[:-1]
        self.runs[-1].footer[key] = [int(cell) for cell in cells]

    def add_bin(self, cells: list[str], cut: bool) -> None:
        run, row = self.runs[-1], [int(cell) for cell in cells]
        if cut and (len(cells[-1]) < 6 or (run.rows and len(row) < len(run.rows[0]))):
            return self.source.skip("cut last line")
        if row[0] <= run.last_bin or run.footer:
            run = self.start_run()
        if run.rows and len(row) != len(run.rows[0]):
            return self.source.skip("damaged histogram rows")
        run.last_bin = row[0]
        if any(row[1:]) or not run.rows:
            run.rows.append(row)
            self.cells += len(row)
            check_series_count(self.source, len(row) - 2)
        if self.cells > BINS:
            raise self.source.error(f"more than the limit of {BINS:,} bins; split the file")
        return None

    def add_summary(self, match: re.Match[str], cut: bool) -> None:
        thread, process, interval, count, least, last, mean, most = map(int, match.groups())
        padded = len(match[6]) >= 5 and match[6].startswith("  ")
        if cut and (most < max(last, mean) or (padded and len(match[8]) < 8)):
            return self.source.skip("cut last line")
        run = self.runs[-1]
        # Without -q the lines are redrawn: the same thread comes again, with a higher count.
        known = run.summaries.get(thread)
        if (
            known
            and known.count
            and (
                known.process != process
                or known.count > count
                or (known.count == count and known.figures != (least, mean, most))
            )
        ):
            run = self.start_run()
        wide = len(match[6]) >= 8 and match[6].startswith(" ")
        run.summaries[thread] = _ThreadSummary(
            process, interval * 1000, count, (least, mean, most), wide
        )
        return check_series_count(self.source, len(run.summaries))

    def flush(self) -> None:
        if self.samples:
            rows, self.samples = np.array(self.samples), []
            self.add_samples(rows)

    def add_samples(self, rows: np.ndarray) -> None:
        threads = np.unique(rows[:, 0]).tolist()
        check_series_count(self.source, len(threads))
        while len(rows):
            run = self.runs[-1]
            places = {t: np.flatnonzero(rows[:, 0] == t) for t in threads}
            end = len(rows)
            for thread, place in places.items():  # a cycle number that falls starts a new run
                steps = np.diff(rows[place, 1], prepend=run.cycles.get(thread, -1))
                end = int(place[steps < 0].min(initial=end))
            for thread, place in places.items():
                if len(own := rows[place[place < end]]):
                    unit = self.unit(run, int(np.quantile(rows[:end, 2], 0.05)))
                    self.tallies[f"{len(self.runs)}/{thread}"].extend(own[:, 2] * float(unit))
                    run.jumps += int(np.where(np.diff(own[:, 1]) > 1, 1, -1).sum())
                    run.cycles[thread] = int(own[-1, 1])
            if len(rows := rows[end:]):
                self.start_run()
                rows[:, 1] = np.maximum(rows[:, 1], 0)

    def unit(self, run: _Invocation, least: int) -> float:
        if run.unit is None:
            wide = any(summary.wide for summary in run.summaries.values())
            if run.command.nanoseconds:
                run.unit = stated_unit(self.source, self.options, 1)
            elif self.options.unit:
                run.unit = self.options.unit
            elif wide and least >= DOUBTFUL / 10:
                run.unit = 1
            elif least < DOUBTFUL or run.command.text:
                run.unit = 1000
            else:
                raise self.source.error(
                    f"cyclictest does not print its unit, and latencies from {least} up suggest "
                    "nanoseconds (-N); add --unit ns or --unit us"
                )
        return run.unit

    def details(self, run: _Invocation, thread: int, unit: float) -> dict[str, object]:
        summary = run.summaries.get(thread)
        return meaning(summary.interval if summary else run.command.interval(thread), unit)

    def histograms(self, run: _Invocation, index: int) -> dict[int, Series]:
        columns = list(zip(*run.rows, strict=True))
        threads = len(run.footer.get("min", [])) if "avg" in run.footer else 0
        if not columns:
            columns = [()] * (threads + 1)
        elif not threads:  # -H adds the sum of the threads, but no minimum for it
            summed = len(columns) > 3 and all(sum(row[1:-1]) == row[-1] for row in run.rows)
            threads = len(columns) - 1 - summed
        lows = [row[0] for row in run.rows if any(row[1:])] or run.footer.get("min") or [0]
        unit, found = self.unit(run, min(lows)), {}
        for thread, counts in enumerate(columns[1 : threads + 1]):
            told = {key: row[thread] for key, row in run.footer.items() if thread < len(row)}
            details, total = self.details(run, thread, unit), told.get("total", sum(counts))
            over = self.overflows(told, max(run.last_bin + 1, run.command.bins), unit)
            if total != sum(counts):
                self.source.note(f"thread {thread}: rows of the histogram are missing or damaged")
            if abs(total - sum(counts)) > total / 100 and "max" in told:
                figures = [told.get(key, 0) * unit for key in ("min", "avg", "max")]
                found[thread] = summarised(self.source, total + over.count, figures, **details)
                continue
            tally = self.tallies[f"{index}/{thread}/histogram"]
            tally.add_bins(np.array(columns[0], dtype=float) * unit, counts)
            found[thread] = binned(self.source, tally, over, **details)
        return found

    def overflows(self, told: dict[str, int], start: int, unit: float) -> Overflows:
        if "histogram overflows" not in told:
            self.source.note("the histogram's footer is incomplete, so overflows may be missing")
        count = max(told.get("histogram overflows", 0), told.get("max", -1) >= start)
        mean = (told["avg"] * unit, (told["avg"] + 1) * unit) if "avg" in told else None
        least, most = (round(told.get(key, 0) * unit) for key in ("min", "max"))
        return Overflows(int(count), round(start * unit), least, most, mean)

    def finish(self, run: _Invocation, index: int) -> dict[str, Series]:
        """Each thread's fullest record: samples, else a histogram, else the summary."""
        found: dict[int, Series] = {}
        for thread, summary in run.summaries.items():
            lows = [other.figures[0] for other in run.summaries.values() if other.count]
            unit = self.unit(run, min(lows, default=0))
            figures = [figure * unit for figure in summary.figures]
            details = self.details(run, thread, unit)
            found[thread] = summarised(self.source, summary.count, figures, **details)
        if run.rows or "avg" in run.footer:
            found |= self.histograms(run, index)
        for thread in run.cycles:
            details = self.details(run, thread, self.unit(run, 0))
            sampled = tallied(self.source, self.tallies[f"{index}/{thread}"], **details)
            reported = found[thread].stats.max if thread in found else None
            if run.jumps > 0 or run.command.reduction > 1:
                self.source.note(
                    "most cycles have no row, as with -o, which prints only the largest of every "
                    "few; the rows are no samples, so only their maximum is kept"
                )
                if not (reported and reported >= max(sampled.values)):
                    stats = Stats(count=run.cycles[thread] + 1, max=sampled.stats.max)
                    details["quantity"] = "maximum_only"
                    found[thread] = make_series(self.source, stats, **details)
            elif reported and not sampled.stats.reaches(reported):
                self.source.note(
                    f"thread {thread}: the samples lack the maximum that cyclictest reports, so "
                    "only its own figures are kept; -v drops samples when output is slow"
                )
            else:
                found[thread] = sampled
        return {str(thread): found[thread] for thread in sorted(found)}


def read(source: TextSource, options: Options) -> Reading:
    reader = _CyclictestReader(source, options)
    for block in source.console_blocks():
        reader.read_block(block)
    series = by_run([reader.finish(run, index) for index, run in enumerate(reader.runs, 1)])
    kind = "summary"
    if any(one.samples or one.quantity == "maximum_only" for one in series.values()):
        kind = "verbose"
    elif any(one.values or one.overflows for one in series.values()):
        kind = "histogram"
    command = reader.runs[-1].command.text
    return Reading(series, f"cyclictest-{kind}", {"command": command} if command else {})
