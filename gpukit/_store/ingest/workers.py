"""Parsing on Dask workers, which leave their samples in Parquet files beside the database."""

import uuid
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl
from duckdb import DuckDBPyConnection as Connection

from gpukit._errors import GpukitError
from gpukit._store.ingest.reading import Batch, End, parse
from gpukit._store.ingest.receipt import ProgressBar
from gpukit._store.ingest.sources import Task
from gpukit._store.ingest.writer import extents_of
from gpukit._store.tables import COLUMNS, SERIES_KEYS, files_outside


def parse_on_workers(
    tasks: list[Task], scheduler: Any, parts: Path, bar: ProgressBar
) -> Iterator[Batch | End]:
    """`scheduler` is a Dask client or an address. Dask runs the files of a lost worker again elsewhere."""
    try:
        from distributed import Client, KilledWorker

        is_address = isinstance(scheduler, str)
        connected = Client(scheduler, set_as_default=False) if is_address else nullcontext(scheduler)
    except ImportError:
        raise GpukitError('--scheduler needs Dask. In a gpukit checkout: pip install ".[dask]"') from None
    except (OSError, ValueError) as error:
        raise GpukitError(f"Cannot reach the Dask scheduler at {scheduler}: {error}. Check it.") from None
    parts.mkdir(exist_ok=True)
    with connected as client:
        # The temporary copy of a pipe or an archive is on this machine only.
        futures = [
            None if t.file.copy else client.submit(_parse_to_files, t, parts, pure=False) for t in tasks
        ]
        # In the order of the files, so that the result does not depend on which worker is quicker.
        for task, future in zip(tasks, futures, strict=True):
            try:
                events = future.result() if future else parse(task)
            except (KilledWorker, OSError, ImportError) as error:
                advice = "Workers need gpukit, and the logs and the database's folder under the same paths"
                events = [End(task.source, f"no worker could read it ({error}). {advice}")]
            yield from (_taken_in(event) if isinstance(event, Batch) else event for event in events)
            bar.done += task.source.bookmark.stat[0]
            bar.show(task.file.shown)


def _taken_in(batch: Batch) -> Batch:
    """Only samples stay outside. A torn last line is replaced when the log grows, so it must be deletable."""
    if batch.parquet and (batch.torn or batch.table not in SERIES_KEYS):
        return replace(batch, frame=pl.read_parquet(batch.parquet, glob=False), parquet=None)
    return batch


def _parse_to_files(task: Task, parts: Path) -> list[Batch | End]:
    # A folder for each attempt, so that a worker given up for lost cannot write into its successor's files.
    folder = parts / f"{task.source.source_id}-{uuid.uuid4().hex[:12]}"
    folder.mkdir()
    events: list[Batch | End] = []
    for event in parse(task):
        if isinstance(event, Batch):
            path, table = folder / f"{event.table}-{len(events)}.parquet", event.table
            pl.concat([pl.DataFrame(schema=COLUMNS[table]), event.frame], how="diagonal").write_parquet(path)
            extents = extents_of(table, event.frame) if table in SERIES_KEYS else pl.DataFrame()
            event = replace(event, frame=extents, parquet=path)
        events.append(event)
    return events


def sweep_parts(connection: Connection, parts: Path) -> None:
    """Delete the Parquet files that the database does not, or no longer, refer to."""
    used = {Path(path).parts[-2:] for paths in files_outside(connection).values() for path in paths}
    for file in [file for file in parts.glob("*/*.parquet") if file.parts[-2:] not in used]:
        file.unlink()
    for folder in list(parts.glob("*/")):
        with suppress(OSError):  # it is not empty
            folder.rmdir()
