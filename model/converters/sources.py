"""Loads the files of a conversion, and knows those of partitioning hypervisors and of tasks.

The hypervisors' readers are imported only when needed, as they bring parsers of their own.
"""

import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

from hyperlag.model.base.errors import InputError
from hyperlag.model.base.files import decode_text, read_bytes
from hyperlag.model.converters import spreadsheets, task_table
from hyperlag.model.converters.amalthea import tasks
from hyperlag.model.converters.draft import Draft
from hyperlag.model.converters.workloads import TaskSet

_FILE_BYTES = 2**20
_MODEL_BYTES = 2**25
TASK_TABLE, AMALTHEA, DEVICE_TREE = "task table", "Amalthea", "Xen device tree"
_BLOB = b"\xd0\x0d\xfe\xed"
_FENCE = re.compile(r"^```\w*$", re.MULTILINE)  # as pasted from a page in Markdown
_SIGNATURES = {
    AMALTHEA: r"(?i:<\w++:amalthea\b)",
    "ACRN": r"<acrn-config\b",
    "Bao": r"\.vmlist\b",
    "Jailhouse": r"struct\s++jailhouse_|[<\"]jailhouse/cell-config|# *+include *+\"[^\"\n]*\.c\"",
    DEVICE_TREE: r"/dts-v1/|xen,(domain|xen-bootargs|dom0-bootargs|cpupool)\b|\bpassthrough\s*+\{"
    r"|^[ \t]*+(export )?(NUM_DOMUS|DOM0_KERNEL|XEN_CMD)=|^[ \t]*+fdt ++set\b",
}
_HYPERVISORS = {"Jailhouse": "jailhouse", "Bao": "bao", "ACRN": "acrn", DEVICE_TREE: "dom0less"}
Contents = Mapping[str, str | bytes]


def load(path: Path) -> str | bytes:
    """Text, unless it is a workbook or a device tree blob."""
    content = read_bytes(path, _MODEL_BYTES + 1)
    is_workbook = content.startswith(spreadsheets.SIGNATURES)
    is_model = re.search(rb"(?i):amalthea|<acrn-config", content[:8192].replace(b"\0", b""))
    if len(content) > (limit := _MODEL_BYTES if is_workbook or is_model else _FILE_BYTES):
        raise InputError(f"{path}: larger than the limit of {limit >> 20} MiB; check the path")
    if is_workbook or content.startswith(_BLOB):
        return content
    return _FENCE.sub("", decode_text(content, path))


def kind_of_binary(content: bytes) -> str:
    return DEVICE_TREE if content.startswith(_BLOB) else TASK_TABLE


def kind_of(content: str) -> str | None:
    """A task table in text is not among these: it is what remains when no format fits."""
    code = re.sub(r"(?m)^[ \t]*+#(?! *+(include|define)).*", "", content)
    return next((kind for kind, sign in _SIGNATURES.items() if re.search(sign, code, re.M)), None)


def _as_typed(content: str | bytes) -> str | bytes:
    """Without what a web page or a terminal adds to code."""
    if isinstance(content, bytes):
        return content
    return re.sub(r"\x1b\[[0-9;]*m", "", content).replace("\xa0", " ")


def read_hypervisors(contents: Contents, formats: Mapping[str, str], draft: Draft) -> None:
    for kind, module in _HYPERVISORS.items():
        if own := {
            where: _as_typed(contents[where]) for where in contents if formats[where] == kind
        }:
            import_module(f"hyperlag.model.converters.partitioning.{module}").read(own, draft)


def read_tasks(
    contents: Contents, formats: Mapping[str, str], draft: Draft
) -> dict[str, list[TaskSet]]:
    """By file. The files of an Amalthea model count as one, the first."""
    sets = {
        where: task_table.read(content, where, draft.hints, draft.notes)
        for where, content in contents.items()
        if formats[where] == TASK_TABLE
    }
    if parts := {w: str(text) for w, text in contents.items() if formats[w] == AMALTHEA}:
        sets[next(iter(parts))] = [tasks.read(parts, draft.hints, draft.notes)]
    return sets
