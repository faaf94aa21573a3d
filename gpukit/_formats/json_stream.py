"""JSON of any size, an item at a time."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice, takewhile
from typing import Any, TypeVar

import ijson
import msgspec
import numpy as np
import polars as pl

from gpukit._errors import UnreadableError
from gpukit._formats import Log, batches, blocks
from gpukit._formats.blocks import Position
from gpukit._formats.decoding import clean

Shape = TypeVar("Shape")

MAX_DEPTH = 200  # ijson has no limit of its own, and needs memory by the square of the depth
_HEAD_EVENTS = 4000
_OF_ONE_OBJECT = ("job_id", "metadata")  # in Slurm's and Kubernetes' objects
_PIECE_BYTES = 1 << 18
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"', re.DOTALL)
_START = re.compile(r'^[ \t]*(?:\{\s*["}]|\[\s*[{\]\[])', re.MULTILINE)
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1


def is_json(log: Log) -> bool:
    """Whether a JSON document starts within the first few lines."""
    return _title_lines(log.head_text) is not None


def _title_lines(head: str) -> int | None:
    start = _START.search(head, 0, 4096)
    return lines if start and (lines := head.count("\n", 0, start.start())) < 10 else None


@lru_cache(maxsize=1)
def paths_in(log: Log) -> set[str]:
    """The paths, such as `jobs.item.name`, that occur near the start of the file."""
    text = log.head_text.split("\n", _title_lines(log.head_text) or 0)[-1] if is_json(log) else ""
    events = ijson.parse(text.encode(), use_float=True, multiple_values=True, buf_size=1024)
    paths: set[str] = set()
    with suppress(ijson.JSONError, UnicodeDecodeError, SystemError):  # the head ends anywhere
        found = (path for path, _, _ in islice(events, _HEAD_EVENTS))
        paths.update(takewhile(lambda path: path.count(".") <= MAX_DEPTH, found))
    return paths


def place_of(log: Log, key: str) -> str:
    """Where the objects of a listing lie: under `key`, in a bare list, or alone."""
    is_alone = key not in paths_in(log) and not paths_in(log).isdisjoint(_OF_ONE_OBJECT)
    return "item" if "item" in paths_in(log) else "" if is_alone else f"{key}.item"


def lists(log: Log, key: str, *telling: str) -> bool:
    """Whether the objects of a listing have one of the `telling` paths."""
    return any(f"{place_of(log, key)}.{path}".lstrip(".") in paths_in(log) for path in telling)


def record_lines(log: Log) -> Iterator[pl.DataFrame]:
    """As `log.chunks`, for a log of a record on each line, even if it was saved again as one list."""
    if "item" not in paths_in(log):
        return log.chunks()
    records = ((number, msgspec.json.encode(value).decode()) for number, value in items(log, "item"))
    return (pl.DataFrame(batch, ["line", "text"], orient="row") for batch in batches(records))


def objects(log: Log, place: str, shape: type[Shape]) -> Iterator[tuple[int, Shape]]:
    """Each object with its number. Only what `shape` names is kept, and no reject quotes a value."""
    for number, value in items(log, place):
        try:
            yield number, msgspec.convert(value, shape, strict=False)
        except msgspec.ValidationError as error:
            log.reject(number, f"object {number:,} in the file has an unexpected shape: {error}")


def items(log: Log, prefix: str) -> Iterator[tuple[int, Any]]:
    """The values at an ijson `prefix`, such as `jobs.item`, each with its number, which stands in for a line.

    Documents may follow one another, as when a loop appends them. Where the text breaks off, the items
    before it are kept and the place is rejected.
    """
    at, number = Position(line=1), 0
    text = ijson.from_iter(_within_limits(_text(log, at), at))
    try:
        for number, value in enumerate(ijson.items(text, prefix, use_float=True, multiple_values=True), 1):
            yield number, value
    except (ijson.JSONError, UnicodeDecodeError) as error:
        cause = str(error).removeprefix("b'").splitlines()[0].split("\\n")[0][:80]
        place = f"the JSON breaks off at or before line {at.line} ({cause})"
        if not number:
            raise UnreadableError(f"{place}. Export it again") from None
        log.reject(at.line, f"{place}; the {number:,} items before it were kept")


def _text(log: Log, at: Position) -> Iterator[bytes]:
    """Clean pieces, without the title. Each ends after a comma, so that no character or escape is split."""
    carried, title = b"", _title_lines(log.head_text) or 0
    for piece in chain(log.pieces(_PIECE_BYTES), [b""]):
        data = carried + piece
        end = (data.rfind(b",") + 1 or len(data)) if piece else len(data)
        data, carried = clean(data[:end]), data[end:]
        at.line += data.count(b"\n")
        yield data.split(b"\n", title)[-1]
        title = 0


def _within_limits(pieces: Iterator[bytes], at: Position) -> Iterator[bytes]:
    open_quote, depth, value_bytes = b"", 0, 0
    for data in filter(None, pieces):
        bare, open_quote, _ = _STRING.sub(b"", open_quote + data).partition(b'"')
        depths = depth + np.cumsum(_STEPS[np.frombuffer(bare + b" ", np.uint8)], dtype=np.int64)
        depth, value_bytes = int(depths[-1]), 0 if b"," in bare else value_bytes + len(data)
        if (is_deep := depths.max() > MAX_DEPTH) or value_bytes > blocks.MAX_LINE_BYTES:
            deep = f"is nested deeper than the limit of {MAX_DEPTH} levels"
            long = f"has a value longer than the limit of {blocks.MAX_LINE_BYTES >> 20} MiB"
            fault = deep if is_deep else long
            raise UnreadableError(f"the JSON {fault}, by line {at.line}. Check its source")
        yield data
