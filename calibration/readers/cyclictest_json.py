"""The file of `cyclictest --json`, or several such files joined."""

import json
import re
from email.utils import parsedate_to_datetime
from typing import Annotated, TypeVar

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from hyperlag.calibration.readers.common import (
    Options,
    Overflows,
    Reading,
    binned,
    stated_unit,
    summarised,
)
from hyperlag.calibration.readers.cyclictest import Command, meaning
from hyperlag.model.measurements.runs import Series
from hyperlag.model.measurements.source import TextSource, strip_console
from hyperlag.model.measurements.statistics import COUNT, Tallies, Tally

SIGNATURE = r'"(?:resolution_in_ns|rt_test_version:?|num_threads)"\s*:'

Count = Annotated[int, Field(ge=0, le=COUNT)]
Figure = Annotated[float, Field(ge=-1e18, le=1e19)]


class JsonPart(BaseModel):
    model_config = ConfigDict(defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        return {key.casefold().rstrip(":"): value for key, value in given.items()}


class JsonThread(JsonPart):
    histogram: dict[Count, Count] = {}
    cycles: Count = Field(validation_alias=AliasChoices("cycles", "count"))
    min: Figure
    max: Figure
    avg: Figure


class _Document(JsonPart):
    cmdline: str = ""
    rt_test_version: str | float = ""
    start_time: str = ""
    sysinfo: dict[str, object] = {}
    resolution_in_ns: bool | None = None
    thread: dict[str, JsonThread] = Field(min_length=1)


Document = TypeVar("Document", bound=JsonPart)


def read_documents(source: TextSource, kind: type[Document]) -> list[Document]:
    """Every JSON object in the file, whatever stands between them."""
    text, messages = strip_console(source.whole())
    source.skip("kernel messages", messages)
    documents, place = [], 0
    opening = re.compile(r'\{\s*"')
    while match := opening.search(text, place):
        try:
            content, place = json.JSONDecoder().raw_decode(text, match.start())
            documents.append(kind.model_validate(content))
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))[:100]
            raise source.error(f"{key}: {problem['msg']}; give the tool's own JSON") from None
        except (ValueError, RecursionError) as error:
            raise source.error(f"damaged or cut JSON ({error}); copy the file again") from None
    return documents


def thread_series(
    source: TextSource,
    thread: JsonThread,
    tally: Tally,
    unit: float,
    bins: int,
    interval: int | None,
) -> Series:
    details = meaning(interval, unit)
    least, mean, most = (figure * unit for figure in (thread.min, thread.avg, thread.max))
    if not thread.histogram:
        return summarised(source, thread.cycles, (least, mean, most), **details)
    tally.add_bins([label * unit for label in thread.histogram], list(thread.histogram.values()))
    start = max(max(thread.histogram) + 1, bins)
    # Overflows are not listed: they are the cycles that no bin holds.
    missing = max(thread.cycles - sum(thread.histogram.values()), 0)
    if missing and thread.max < start:
        source.note("bins and cycles differ although nothing overflowed, so the file is damaged")
        missing = 0
    rounded = (mean - 0.005 * unit, mean + 0.005 * unit)
    over = Overflows(missing, round(start * unit), round(least), round(most), rounded)
    return binned(source, tally, over, **details)


def read(source: TextSource, options: Options) -> Reading:
    documents, tallies, series = read_documents(source, _Document), Tallies(source), {}
    if not documents:
        raise source.error("damaged JSON; copy the file again")
    for index, document in enumerate(documents, 1):
        command = Command(document.cmdline)
        nanoseconds = document.resolution_in_ns or command.nanoseconds
        unit = stated_unit(source, options, 1 if nanoseconds else 1000)
        for place, (key, thread) in enumerate(document.thread.items()):
            name = f"run{index}/{key}" if len(documents) > 1 else key
            series[name] = thread_series(
                source, thread, tallies[name], unit, command.bins, command.interval(place)
            )
    first = documents[0]
    system = {key: str(value) for key, value in first.sysinfo.items()}
    provenance = {
        "command": first.cmdline,
        "tool_version": str(first.rt_test_version),
        "kernel": f"{system.get('release', '')} {system.get('version', '')}".strip(),
        "architecture": system.get("machine", ""),
    }
    try:
        taken = parsedate_to_datetime(first.start_time).isoformat()
    except (ValueError, OverflowError):
        taken = ""
    return Reading(series, provenance={k: v for k, v in provenance.items() if v}, taken=taken)
