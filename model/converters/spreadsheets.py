"""The sheets of an XLSX workbook as rows of text. No formula is calculated."""

import re
import warnings
from io import BytesIO
from itertools import islice
from typing import Any
from zipfile import ZipFile

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # the second is the old .xls
EXACT = "e0"
"""Ends a number that was stored as one, so that its point cannot pass for a thousands mark."""
_COLUMNS = 100
_ROWS = 2 * limits.TASKS


def _text(cell: Any, formula: object) -> str:
    value = cell.value
    if value is None:  # also a formula that no spreadsheet program has calculated yet
        return "" if formula is None or cell.data_type == "str" else str(formula)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return " ".join(str(value).split())
    shown = cell.number_format or ""
    if "%" in shown:
        return f"{100 * value:.9f}{EXACT}%"
    digits = f"{value:.15g}"
    unit = re.search(r"[0#?] *([nuµμm]?s|k?Hz)\b", re.sub(r'["\\]', "", shown))
    return digits + EXACT * ("." in digits and "e" not in digits) + (f" {unit[1]}" if unit else "")


def read_sheets(content: bytes, where: str) -> dict[str, list[list[str]]]:
    """The visible sheets, by name."""
    from openpyxl import load_workbook

    sheets = {}
    try:
        if sum(part.file_size for part in ZipFile(BytesIO(content)).infolist()) > 2**25:
            raise InputError(f"{where}: unpacks to over 32 MiB; save the tasks' sheet alone")
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions
            values, formulas = (
                load_workbook(BytesIO(content), read_only=True, data_only=cached).worksheets
                for cached in (True, False)
            )
            for sheet, source in zip(values, formulas, strict=True):
                if sheet.sheet_state != "visible":
                    continue
                for each in (sheet, source):
                    each.reset_dimensions()  # often stored wrong
                rows = zip(sheet.iter_rows(), source.iter_rows(values_only=True), strict=True)
                sheets[sheet.title] = [
                    list(map(_text, row[:_COLUMNS], written))
                    for row, written in islice(rows, _ROWS)
                ]
    except InputError:
        raise
    except Exception:  # a damaged workbook raises errors of every kind
        raise InputError(
            f"{where}: is not a readable XLSX workbook; save it as .xlsx, without a password, "
            "or as CSV"
        ) from None
    return sheets
