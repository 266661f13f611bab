"""jitterdebugger's JSON, its -v lines, and the samples that jittersamples exports."""

import re

from pydantic import Field

from hyperlag.calibration.readers.common import (
    INTEGER,
    NUMBER,
    OTHER_LINES,
    Options,
    Reading,
    by_run,
    number,
    stated_unit,
    summarised,
    tallied,
)
from hyperlag.calibration.readers.cyclictest import DOUBTFUL, meaning
from hyperlag.calibration.readers.cyclictest_json import (
    JsonPart,
    JsonThread,
    read_documents,
    thread_series,
)
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.source import TextSource
from hyperlag.model.measurements.statistics import Tallies, check_series_count

JSON_SIGNATURE = r'"cpu"\s*:\s*\{\s*"[0-9]+"\s*:\s*\{'
TEXT_SIGNATURE = (
    r"\bT: ?[0-9]+ ?\( *[0-9]+\) +A: ?[0-9]"
    r"|\A\s*(?:[0-9]{1,4};[0-9]{1,10}\.[0-9]{9};[0-9]+\n){3}"
)

_SUMMARY = re.compile(
    rf"t:\s*{INTEGER}\s*\(\s*({INTEGER})\)\s+a:\s*({INTEGER})\s+c:\s*({INTEGER})\s+"
    rf"min:\s*({INTEGER})\s+(avg|max):\s*({NUMBER})\s+(?:avg|max):\s*({NUMBER})"
)
_SAMPLE = re.compile(rf"\s*({INTEGER});{NUMBER};({INTEGER})\s*")


class _SystemInfo(JsonPart):
    release: str = ""
    resolution_in_ns: int | None = Field(None, gt=0, le=10**9)


class _Results(JsonPart):
    sysinfo: _SystemInfo = Field(default_factory=_SystemInfo)
    cpu: dict[str, JsonThread] = Field(min_length=1)


def _unstated_unit(source: TextSource, options: Options, least: float) -> float:
    if least >= DOUBTFUL and not options.unit:
        raise source.error(
            f"the unit is not stated, and latencies from {least:.0f} up suggest nanoseconds; add "
            "--unit ns or --unit us"
        )
    return options.unit or 1000


def read_json(source: TextSource, options: Options) -> Reading:
    documents, tallies = read_documents(source, _Results), Tallies(source)
    runs: list[dict[str, Series]] = []
    for document in documents:
        if stated := document.sysinfo.resolution_in_ns:
            unit = stated_unit(source, options, stated)
        else:
            unit = _unstated_unit(source, options, min(cpu.min for cpu in document.cpu.values()))
        runs.append({})
        for name, cpu in document.cpu.items():
            tally = tallies[f"{len(runs)}/{name}"]
            bins = round(10**6 / unit)  # the histogram ends at 1 ms
            runs[-1][name] = thread_series(source, cpu, tally, unit, bins * (cpu.max >= bins), None)
    kernel = documents[0].sysinfo.release if documents else ""
    return Reading(by_run(runs), provenance={"kernel": kernel} if kernel else {})


def read_text(source: TextSource, options: Options) -> Reading:
    runs: list[dict[str, Series]] = [{}]
    threads: dict[str, str] = {}
    tallies = Tallies(source)
    for written in source.lines():
        line = written[:400].casefold()
        if match := _SAMPLE.fullmatch(line):
            unit = options.unit or 1000
            tallies[match[1]].add(int(match[2]) * unit)
        elif match := _SUMMARY.search(line):
            thread, cpu, count, least = match.groups()[:4]
            # Early versions print the maximum first, and the latencies' sum in place of a count.
            is_early = match[5] == "max"
            mean, most = map(number, (match[7], match[6]) if is_early else (match[6], match[7]))
            padded = len(line[match.end(6) : match.end(7)]) == len(" max:") + 10
            if written == source.unfinished and "max:  " in line and not (padded or is_early):
                source.skip("cut last line")
                continue
            if threads.get(cpu, thread) != thread:  # a redrawn line keeps its thread
                runs.append({})
                threads.clear()
            threads[cpu] = thread
            unit = _unstated_unit(source, options, int(least) if int(count) else 0)
            figures = [figure * unit for figure in (int(least), mean, most)]
            cycles = None if is_early and int(count) else int(count)
            runs[-1][cpu] = summarised(source, cycles, figures, **meaning(None, unit))
            check_series_count(source, max(len(runs), len(threads)))
        elif "affinity:" not in line:
            source.skip(OTHER_LINES)
    for cpu in tallies:
        unit = _unstated_unit(source, options, tallies[cpu].histogram().values[0] / 1000)
        runs[-1][cpu] = tallied(source, tallies[cpu], **meaning(None, unit))
    return Reading(by_run(runs))
