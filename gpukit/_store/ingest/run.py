"""An ingest from start to end, and the removal of what one has read."""

import tempfile
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection as Connection

from gpukit._errors import GpukitError
from gpukit._formats.registry import FORMATS, format_named
from gpukit._site import FileOptions
from gpukit._store.connection import streaming, transaction
from gpukit._store.database import Database
from gpukit._store.duplicates import count_duplicates
from gpukit._store.ingest.discovery import discover
from gpukit._store.ingest.options import SiteFiles
from gpukit._store.ingest.reading import Batch, End, parse_all
from gpukit._store.ingest.receipt import FileReport, ProgressBar, Receipt, cross_check
from gpukit._store.ingest.sources import Planner, Source, Task, load_sources
from gpukit._store.ingest.workers import parse_on_workers, sweep_parts
from gpukit._store.ingest.writer import Writer
from gpukit._store.refresh import refresh
from gpukit._store.sites import forget_site
from gpukit._store.tables import delete_rows


def ingest(database: Database, paths: list[str], flags: FileOptions, again: bool, scheduler: Any) -> Receipt:
    if flags.format:
        format_named(flags.format)
    with tempfile.TemporaryDirectory(prefix="gpukit-") as spool:
        files = discover(paths, database.path, Path(spool))
        if all(file.problem for file in files):
            database.discard_if_unused()  # a typo must not leave one behind
            return Receipt([f.report("failed" if f.named else "skipped", problem=f.problem) for f in files])
        with database.writing() as connection:
            sites, sources = SiteFiles(connection, files), load_sources(connection)
            # The first release read a tar archive as one log, whose rows its members now replace.
            folders = {str(folder) for file in files if file.copy for folder in file.path.parents}
            if superseded := [s.source_id for s in sources if s.path in folders - {"stdin"}]:
                _forget(connection, superseded, [])
            planner = Planner([s for s in sources if s.source_id not in superseded], sites, flags, again)
            plans = planner.plan([file for file in files if not file.is_site_file])
            tasks = [plan for plan in plans if isinstance(plan, Task)]
            writer = Writer(connection)
            for source in planner.moved:
                writer.finish(source)
            reports, warnings = _carry_out(connection, tasks, writer, scheduler, database.beside("parts"))
            if any(not task.resume for task in tasks) or any(r.status == "read" for r in sites.reports):
                warnings += cross_check(connection)
    listed = [reports.pop(0) if isinstance(plan, Task) else plan for plan in plans]
    return Receipt([*sites.reports, *listed], warnings)


def _carry_out(
    connection: Connection, tasks: list[Task], writer: Writer, scheduler: Any, parts: Path
) -> tuple[list[FileReport], list[str]]:
    """A report for each task, and warnings."""
    duplicates_before = count_duplicates(connection, [t.source.source_id for t in tasks if t.earlier])
    with ProgressBar(sum(task.source.bookmark.stat[0] for task in tasks)) as bar:
        events = parse_on_workers(tasks, scheduler, parts, bar) if scheduler else parse_all(tasks, bar)
        with streaming(connection):
            reports = [_store(task, events, writer) for task in tasks]
            next(events, None)  # lets the thread or the Dask client close
            writer.commit()
        bar.show("Summing up")
        with transaction(connection):
            warnings = refresh(connection)
    sweep_parts(connection, parts)
    added = count_duplicates(connection, [task.source.source_id for task in tasks]) - duplicates_before
    for task, report in zip(tasks, reports, strict=True):
        if duplicates := added[task.source.source_id]:
            report.rows = max(report.rows - duplicates, 0)
            report.notes.append(f"rows that another file also holds, counted once: {duplicates:,}")
    return reports, warnings


def _store(task: Task, events: Iterator[Batch | End], writer: Writer) -> FileReport:
    """Write the batches of one file, up to its `End`."""
    report, begun = task.file.report("read", task.source.format), False
    while isinstance(event := next(events), Batch):
        if event.after_line is not None:
            writer.begin(task.source, event.after_line, stored=begun or task.earlier is not None)
            begun, report._first_rejects = True, []
        writer.add(event, task.source.bookmark.options.pool)
        if event.table == "rejects":
            first = event.frame.select("line", "reason").bottom_k(5, by="line").rows()
            report._first_rejects = sorted([*report._first_rejects, *first])[:5]
    if begun or (task.resume and not event.problem):
        writer.finish(event.source)
    return _concluded(report, task.earlier, event)


def _concluded(report: FileReport, earlier: Source | None, end: End) -> FileReport:
    source = end.source
    same_options = earlier and earlier.bookmark.options == source.bookmark.options
    grown = earlier and same_options and earlier.bookmark.complete and earlier.size != source.size
    report.rows = max(source.row_count - (earlier.row_count if earlier and grown else 0), 0)
    report.rejected, report.notes, report.problem = source.reject_count, list(source.notes), end.problem
    if earlier and not grown and source.row_count:
        report.notes.insert(0, "read again from its start; these rows replace its earlier ones")
    if end.problem or (source.reject_count and not source.row_count):
        report.status, report.problem = "failed", end.problem or "no line of it could be read"
    elif not source.row_count and FORMATS[source.format].kind == "Policy" and source.notes:
        # An export of the policy may rightly be empty, and its reader says why.
        report.status, report.problem, report._named = "skipped", report.notes.pop(), False
    elif not source.row_count:
        report.status, report.problem = "failed" if report._named else "skipped", "it holds no rows"
    return report


def remove(database: Database, targets: Iterable[object]) -> list[str]:
    """Each target is a path, a folder, a glob or a source_id. Returns the paths that were removed."""
    with database.writing() as connection:
        listing = "select source_id, path from _sources union all select null, path from _sites"
        stored = connection.execute(listing).fetchall()
        chosen: dict[tuple[int | None, str], None] = {}
        for target in map(str, targets):
            if not (matches := [entry for entry in stored if _is_meant(target, *entry)]):
                raise GpukitError(f'Nothing was ingested from {target}. See: gpukit sql "from sources"')
            chosen |= dict.fromkeys(matches)
        _forget(connection, [key for key, _ in chosen if key], [path for key, path in chosen if not key])
        sweep_parts(connection, database.beside("parts"))
    return [path for _, path in chosen]


def _forget(connection: Connection, sources: list[int], site_files: list[str]) -> None:
    with transaction(connection):
        delete_rows(connection, dict.fromkeys(sources, 0))
        connection.execute(f"delete from _sources where source_id in {sources}")
        for path in site_files:
            forget_site(connection, path)
        refresh(connection)


def _is_meant(target: str, source_id: int | None, path: str) -> bool:
    given = Path(target).expanduser()
    places = (given.resolve(), given.parent.resolve() / given.name)
    inside = (Path(path).is_relative_to(place) or fnmatchcase(path, str(place)) for place in places)
    return target in (str(source_id), path) or any(inside)
