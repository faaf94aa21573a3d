"""From files to batches of typed, labelled and checked rows. Nothing here touches the database."""

import re
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain, groupby, pairwise, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import structs

from gpukit._errors import GpukitError
from gpukit._formats import Rows, blocks, views
from gpukit._formats.blocks import Position, count_byte
from gpukit._formats.clock import UTC_TIME, DateOrderChangedError
from gpukit._formats.decoding import RawFile
from gpukit._formats.log import HEAD_BYTES, Log, Memory
from gpukit._formats.registry import FORMATS
from gpukit._formats.ticks import times_from_start
from gpukit._store.ingest.receipt import ProgressBar
from gpukit._store.ingest.sources import Resume, Source, Task
from gpukit._store.tables import COLUMNS, SERIES_KEYS

_BATCHES_AHEAD = 3
_FEW_FILES = 30  # so few are quick enough to read one by one
DEFECT = "gpukit failed on this file, which is a defect; please report it with a few of the lines"
# Ranges by the end of a column's name; the first match applies. The wide ones catch drivers' blank values.
_POSSIBLE: dict[str, tuple[float, float]] = {
    "disk_samples.util_pct": (0, 105),  # iostat's own rounding passes 100
    "priority": (-1e14, 1e14),
    "policy_records.amount": (-1e18, 1e18),
    "_pct": (0, 100),
    "_share": (0, 1),
    "temp_c": (-60, 200),
    "_w": (0, 20_000),
    "_mhz": (0, 20_000),
    "mem_used_mib": (0, 1e8),
    "mem_total_mib": (0, 1e8),
    "": (0, 1e14),
}
_POSSIBLE_US = (0, int(datetime(2200, 1, 1, tzinfo=UTC).timestamp() * 1e6))


@dataclass(frozen=True)
class Batch:
    table: str
    frame: pl.DataFrame
    after_line: int | None  # on a reading's first batch: stored rows after this line are about to come again
    torn: bool
    parquet: Path | None = None  # where the rows lie; `frame` then has only their extents


@dataclass(frozen=True)
class End:
    source: Source
    problem: str | None = None


class _Share(NamedTuple):
    """One file's part of what was read together, and what its reader would have known at its end."""

    rows: list[Rows]
    head: bytes
    memory: Memory


def parse_all(tasks: list[Task], bar: ProgressBar) -> Iterator[Batch | End]:
    """Each file's batches and end in turn. A thread parses the next while the caller writes the last."""

    def events(bundle: list[Task]) -> Iterator[Batch | End]:
        for task, share in _with_shares(bundle):
            yield from parse(task, share, partial(bar.show, task.file.shown))
            bar.done += task.source.bookmark.stat[0]

    def portions() -> Iterator[list[Batch | End]]:
        """A bundle goes whole, or the thread would be only a few small files ahead."""
        for bundle in _bundles(tasks):
            yield from [list(events(bundle))] if len(bundle) > 1 else ([event] for event in events(bundle))

    source = portions()
    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(next, source, None) for _ in range(_BATCHES_AHEAD))
        while (portion := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, source, None))
            yield from portion


def parse(
    task: Task, share: _Share | None = None, on_progress: Callable[[int], None] = lambda done: None
) -> Iterator[Batch | End]:
    """`End` always comes last. Only a batch replaces stored rows, so a failed reading replaces nothing."""
    reading, problem = _Reading(task, on_progress), None
    try:
        try:
            yield from reading.batches(share)
        except DateOrderChangedError as changed:
            reading = _Reading(replace(task, resume=None), on_progress)
            reading.log.options = structs.replace(reading.log.options, date_order=str(changed))
            yield from reading.batches(None)
    except GpukitError as error:
        problem = str(error)
    except OSError as error:
        problem = f"{error.strerror or error}. Check the file and its permissions"
    except (Exception, pl.exceptions.PanicException) as error:  # one file must never lose the others
        problem = f"{DEFECT} ({type(error).__name__}: {str(error).partition(chr(10))[0][:200]})"
    yield End(reading.outcome(complete=problem is None), problem)


class _Reading:
    def __init__(self, task: Task, on_progress: Callable[[int], None]) -> None:
        mark, start = task.source.bookmark, task.resume or Resume(Memory(), 0, 0)
        self._task = task
        self.log = Log(task.file.content, mark.options, mark.name, deepcopy(start.memory))
        self.log.on_read = on_progress
        self._after_line: int | None = start.memory.position.line
        self._counts = {"rows": start.rows, "rejects": start.rejects}
        self._torn_counts = {"rows": 0, "rejects": 0}

    def batches(self, share: _Share | None) -> Iterator[Batch]:
        if share:
            self.log.head_bytes, self.log.memory = share.head, share.memory
        table = views.as_ordinary_table(self.log, whole=True) if self._task.view == "table" else None
        parts = views.split_by_host(self.log) if self._task.view == "hosts" else [("", table or self.log)]
        for label, log in parts:
            if label.isdigit():  # a task of srun, and not a host
                log.name = f"{self.log.options.host or log.name}-task{label}"
                log.options, label = structs.replace(log.options, host=None), ""
            for rows in share.rows if share else _read(self._task.source.format, log):
                yield self._batch(rows.table, labelled(rows, log, label))

    def _batch(self, table: str, frame: pl.DataFrame) -> Batch:
        counted = "rejects" if table == "rejects" else "rows"
        self._counts[counted] += len(frame)
        if self.log.torn:
            self._torn_counts[counted] += int((frame["line"] > self.log.memory.position.line).sum())
        source_id = pl.Series("source_id", [self._task.source.source_id], pl.Int32)
        frame = frame.hstack([source_id.new_from_index(0, len(frame))])
        after_line, self._after_line = self._after_line, None
        return Batch(table, frame, after_line, self.log.torn)

    def outcome(self, *, complete: bool) -> Source:
        log, task = self.log, self._task
        mark = replace(task.source.bookmark, complete=complete)
        # What a reader concludes from the head holds only once the head can no longer grow.
        if complete and FORMATS[task.source.format].resumable and not (task.view or log.encoding):
            whole = {kind: count - self._torn_counts[kind] for kind, count in self._counts.items()}
            mark.resume = Resume(log.before_torn_line or log.memory, **whole) if log.outgrows_head else None
        zone, clock = log.options.timezone, log.memory.clock
        assumed = "times assumed to be UTC; --tz or the site file's timezone says otherwise"
        notes = [assumed] if clock.zone_needed and not zone else []
        notes += [*log.memory.remarks.sentences(), *(f"warning: {t}" for t in clock.warnings(zone or "UTC"))]
        source = replace(task.source, bookmark=mark, notes=notes)
        source.row_count, source.reject_count = self._counts["rows"], self._counts["rejects"]
        source.torn_line = log.memory.position.line + 1 if log.torn else None
        return source


def _read(format: str, log: Log) -> Iterator[Rows]:
    """The checked rows, and the rejected lines as rows of `rejects`."""
    for rows in chain(FORMATS[format].read(log), [None]):
        if rows and len(rows.frame):
            yield Rows(rows.table, checked(rows, log))
        if log.rejects.single or log.rejects.frames:
            yield Rows("rejects", log.rejects.take())


def _bundles(tasks: list[Task]) -> Iterator[list[Task]]:
    """Small files of one layout are parsed as one, since starting on a file costs as much as 50,000 rows."""
    for layout, alike in groupby(tasks, lambda task: task.layout):
        bundle: list[Task] = []
        size = 0
        for task in alike:
            size += task.source.size
            if bundle and (size > blocks.BLOCK_BYTES or not layout):
                yield bundle
                bundle, size = [], task.source.size
            bundle.append(task)
        yield bundle


def _with_shares(bundle: list[Task]) -> Iterator[tuple[Task, _Share | None]]:
    """This is only a short cut. Files that are out of the ordinary are narrowed down, and get no share."""
    shares: list[_Share] = []
    with suppress(Exception, pl.exceptions.PanicException):  # the file at fault will raise it again
        shares = _read_together(bundle) if len(bundle) > 1 else []
    if shares or len(bundle) <= _FEW_FILES:
        yield from zip_longest(bundle, shares)
    else:
        yield from _with_shares(bundle[: len(bundle) // 2])
        yield from _with_shares(bundle[len(bundle) // 2 :])


def _read_together(bundle: list[Task]) -> list[_Share]:
    first, contents = bundle[0].source, []
    for task in bundle:
        with RawFile(task.file.content) as raw:
            contents.append(data := raw.read(task.source.size + 1))
        if raw.damage or len(data) != task.source.size or not data.endswith(b"\n") or b"\r" in data:
            return []
    header = contents[0].index(b"\n") + 1
    bodies = [memoryview(data)[header:] for data in contents]
    with tempfile.NamedTemporaryFile(prefix="gpukit-") as file:
        file.writelines([contents[0][:header], *bodies])
        file.flush()
        log = Log(Path(file.name), first.bookmark.options, first.bookmark.name)
        found = list(_read(first.format, log))
    lines = [count_byte(data, b"\n") - 1 for data in contents]
    # A line with no digit may be another header, which would rule the files after it too.
    all_rows = sum(len(frame) for table, frame in found if table != "rejects") == sum(lines)
    clock, remarks = log.memory.clock, log.memory.remarks
    has_header = not all_rows and any(re.search(rb"(?m)^[^\d\n]+\n", body) for body in bodies)
    if log.encoding or clock.repeated_hours or clock.dates or has_header:
        return []
    if remarks.sentences():
        if len(bundle) <= _FEW_FILES:
            return []
        log.note(f"read as one with {len(bundle) - 1:,} other files, which its notes cover too")
    known = Memory(clock=clock, remarks=remarks)
    shares = [
        _Share([], data[:HEAD_BYTES], replace(deepcopy(known), position=Position(len(data), count + 1)))
        for data, count in zip(contents, lines, strict=True)
    ]
    before = np.cumsum([0, *lines])  # each file's first row is on line 2 more than this
    for table, frame in found:
        frame = frame if frame["line"].is_sorted() else frame.sort("line", maintain_order=True)
        starts = np.searchsorted(frame["line"].to_numpy(), before + 2)
        frame = frame.with_columns(pl.col("line") - np.repeat(before[:-1], np.diff(starts)))
        for share, (start, end) in zip(shares, pairwise(starts.tolist()), strict=True):
            share.rows.extend([Rows(table, frame.slice(start, end - start))] if end > start else [])
    return shares


def checked(rows: Rows, log: Log) -> pl.DataFrame:
    """A reader's rows in the table's types, with times from `--start`, and impossible values as NULL."""
    table, frame = rows
    if table in SERIES_KEYS or table == "node_records":
        frame = _with_clock(frame, table, log)
    typed = (frame[name].cast(kind, strict=False) for name, kind in COLUMNS[table].items() if name in frame)
    frame = pl.DataFrame([_in_range(log, values, table) for values in typed])
    if "mem_used_mib" in frame and "mem_total_mib" in frame:
        used = frame["mem_used_mib"]
        frame = frame.with_columns(log.possible(used, used > frame["mem_total_mib"]))
    if "started_at" in frame and "ended_at" in frame:
        frame = frame.with_columns(log.possible(frame["ended_at"], frame["ended_at"] < frame["started_at"]))
    return frame


def labelled(rows: Rows, log: Log, host: str | None) -> pl.DataFrame:
    """`host` overrules the file's own; without it the file's name fills in where the file names none."""
    table, frame = rows
    options = log.options
    labels = {"cluster": options.cluster, "pool": options.pool, "run": log.name}
    if "host" in SERIES_KEYS.get(table, ()):
        if host:
            frame = frame.drop("host", strict=False)
        labels["host"] = host or options.host or log.name
        if not (host or options.host) and ("host" not in frame or frame["host"].has_nulls()):
            log.note(f"host assumed to be {log.name}, from the file's name or folder; --host says otherwise")
    return frame.with_columns(
        (pl.col(name).cast(pl.String).fill_null(label) if name in frame else pl.lit(label)).alias(name)
        for name, label in labels.items()
        if label and name in COLUMNS[table]
    )


def _with_clock(frame: pl.DataFrame, table: str, log: Log) -> pl.DataFrame:
    if "ts" in frame and not frame["ts"].has_nulls():
        return frame
    if log.options.start is None:
        if table not in ("node_records", "train_steps"):
            log.note(
                "rows with no time count only where time does not matter; --start and --interval give a clock"
            )
        return frame
    keys = [name for name in SERIES_KEYS.get(table, ("host",)) if name in frame and name != "step"]
    counted = times_from_start(log, frame, table, keys)
    return frame.with_columns(ts=pl.col("ts").cast(UTC_TIME).fill_null(counted) if "ts" in frame else counted)


def _in_range(log: Log, values: pl.Series, table: str) -> pl.Series:
    if values.dtype not in (UTC_TIME, pl.Float64):
        return values
    name, numbers = f"{table}.{values.name}", values.to_physical()
    spans = (span for ending, span in _POSSIBLE.items() if name.endswith(ending))
    low, high = _POSSIBLE_US if values.dtype == UTC_TIME else next(spans)
    return log.possible(values, (numbers < low) | (numbers > high))  # NaN is above any number
