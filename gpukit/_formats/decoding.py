"""A file's bytes as clean UTF-8, whatever compression, encoding and line ends it was saved with."""

import csv
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache
from io import BufferedIOBase, BytesIO, StringIO
from pathlib import Path
from typing import Any, cast
from unicodedata import normalize
from zipfile import ZipFile, is_zipfile

import chardet
import numpy as np
from xopen import xopen

from gpukit._errors import UnreadableError

MAX_WORKBOOK_BYTES = 256 << 20  # unpacked; about half a million rows
UTF_8 = "utf-8"
# Without this list, the few accented or Chinese names in an export are often taken for a rarer encoding.
_ENCODINGS = [UTF_8, "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030", "cp1252"]
_LONG_ASCII = re.compile(rb"(?<=[\1-\x7f]{3})[\1-\x7f]{16,}(?=[\1-\x7f])")
_CUT_VALUE = re.compile(rb"[\x80-\xf4]{1,64}\+")  # Slurm shortens a value even within a character, and adds +
_COLOUR_CODE = re.compile(rb"\x1b(?:\[[0-9;?]*[ -/]*[@-~]|\([A-Z])")
_CODE_FENCE = re.compile(rb"(?m)^```\w*$")
_LINE_END = re.compile(rb"\r+\n?")


class RawFile(ExitStack):
    """A file's decompressed bytes, or a workbook's as CSV. If they end early, `damage` says why."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        # Opened without its name, so that xopen goes by the content and not by the suffix.
        self.file = self.enter_context(os.fdopen(os.open(path, os.O_RDONLY), "rb"))
        self._stream = cast(BufferedIOBase, self.enter_context(xopen(self.file, "rb", threads=0)))
        self.other_sheets: list[str] = []
        if self._stream is self.file and self.file.peek(4).startswith(b"PK\3\4"):
            text, self.other_sheets = _workbook_as_csv(path, path.stat().st_mtime_ns)
            self._stream = self.file if text is None else BytesIO(text)
        self.compressed = self._stream is not self.file
        self.damage: str | None = None
        self.corrupt = False  # and not just cut short, so that what came before may be wrong too
        self.offset = 0

    def read(self, size: int) -> bytes:
        data = b"".join(self._inflate(size)) if self.compressed else self.file.read(size)
        self.offset += len(data)
        return data

    def skip_to(self, offset: int) -> None:
        if not self.compressed:
            self.offset = self.file.seek(offset)
        while self.offset < offset and self.read(min(offset - self.offset, 1 << 24)):
            pass

    def _inflate(self, size: int) -> Iterator[bytes]:
        # Small reads, so that damage loses only what lies behind it.
        try:
            while size > 0 and not self.damage and (piece := self._stream.read1(min(size, 1 << 18))):
                size -= len(piece)
                yield piece
        except Exception as error:  # each of xopen's decompressors has its own error type
            self.damage, self.corrupt = str(error), not isinstance(error, EOFError)


@lru_cache(maxsize=1)
def _workbook_as_csv(path: Path, _changed_at: int) -> tuple[bytes | None, list[str]]:
    """The first sheet that has cells, and the names of the later ones. None for any other zip file."""
    try:
        with ZipFile(path) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
        if "xl/workbook.xml" not in sizes:
            return None, []
        if sum(sizes.values()) > MAX_WORKBOOK_BYTES:
            raise ValueError(f"it unpacks to more than the limit of {MAX_WORKBOOK_BYTES >> 20} MiB")
        from openpyxl import load_workbook  # slow to import

        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            sheets = iter(load_workbook(file, read_only=True, data_only=True).worksheets)
            text = next(filter(None, map(_sheet_as_csv, sheets)), b"")
            return text, [sheet.title for sheet in sheets if any(map(any, sheet.values))]
    except Exception as error:  # the zip, XML and workbook layers each have their own error types
        if path.suffix.lower() != ".xlsx" and not is_zipfile(path):
            return None, []
        raise UnreadableError(f"the workbook cannot be read ({error}). Save it as CSV") from None


def _sheet_as_csv(sheet: Any) -> bytes:
    def shown(cell: Any) -> str:
        is_percent = cell.data_type == "n" and "%" in cell.number_format
        return f"{cell.value * 100:.10g}%" if is_percent else str(cell.value)

    sheet.reset_dimensions()  # a formatted but empty column would count towards them
    rows = [{cell.column: shown(cell) for cell in row if cell.value is not None} for row in sheet.rows]
    columns, text = sorted({column for row in rows for column in row}), StringIO()
    if len(rows) * len(columns) > MAX_WORKBOOK_BYTES // 16:
        raise ValueError(f"it has more than the limit of {MAX_WORKBOOK_BYTES // 16:,} cells")
    if len(columns) == 1:  # a log pasted into one column
        return "".join(f"{row.get(columns[0], '')}\n" for row in rows).encode()
    csv.writer(text).writerows([row.get(column) for column in columns] for row in rows if columns)
    return text.getvalue().encode()


def encoding_of(data: bytes) -> str:
    """A log is ASCII with a few names repeated in it, so each of those is shown to chardet once."""
    names = dict.fromkeys(_LONG_ASCII.split(_CUT_VALUE.sub(b"+", data)))
    found = chardet.detect(b"".join(names), include_encodings=_ENCODINGS, no_match_encoding=UTF_8)
    return found["encoding"] or UTF_8  # None for what is no text, which `is_binary` reports


def decode(data: bytes) -> str:
    """A whole small file as clean text."""
    return clean(data.decode(encoding_of(data), "replace").encode()).decode()


def clean(data: bytes) -> bytes:
    """Valid, composed UTF-8 with plain line ends: no colour codes, code fences, NULs or no-break spaces."""
    if b"\0" in data:
        data = data.replace(b"\0", b"")
    if b"\r" in data:
        data = _LINE_END.sub(b"\n", data.replace(b"\r\n", b"\n") if b"\r\r" not in data else data)
    if b"\x1b" in data:
        data = _COLOUR_CODE.sub(b"", data)
    if b"`" in data:
        data = _CODE_FENCE.sub(b"", data)
    if data.isascii():
        return data
    # A log has only a few names that are not ASCII. Checking just those is far quicker.
    codes = np.frombuffer(data, np.uint8)
    in_name = codes > 127
    in_name[np.flatnonzero(in_name) - 1] = True  # an accent may belong to the letter before it
    names = codes[in_name].tobytes()
    return data if _composed(names) == names else _composed(data)


def _composed(data: bytes) -> bytes:
    text = normalize("NFC", data.decode(errors="replace"))
    return text.replace("\ufeff", "").replace("\xa0", " ").replace("\u202f", " ").encode()


def is_binary(text: bytes) -> bool:
    controls = len(text) - len(text.translate(None, bytes([*range(1, 8), *range(14, 27)])))
    return controls > max(4, len(text) // 100)
