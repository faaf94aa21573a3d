"""What an ingest tells the user: its progress, what it did with each file, and where logs disagree."""

import math
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from html import escape
from typing import Any, Literal

from duckdb import DuckDBPyConnection as Connection

from gpukit._store.schema import script
from gpukit._text import count, listing

_SHOWN_REJECTS = 3
_SHOWN_NOTES = 5
_SHOWN_FILES = 30
_HIDDEN = "select list(records order by records), max(seen_by) from hidden_records group by cluster"
_QUIET_S = 0.7  # before a progress bar appears

Status = Literal["read", "unchanged", "skipped", "failed"]


@dataclass
class FileReport:
    path: str
    status: Status
    format: str | None = None
    rows: int = 0  # new in this ingest
    rejected: int = 0
    notes: list[str] = field(default_factory=list)
    problem: str | None = None
    _first_rejects: list[tuple[int, str]] = field(default_factory=list, repr=False)
    _named: bool = field(default=False, repr=False)

    def _lines(self) -> Iterator[str]:
        done = {
            "read": "stored" if self.format == "site file" else count(self.rows, "new row"),
            "unchanged": "nothing new",
        }.get(self.status, self.status)
        rejected = f", {count(self.rejected, 'line')} rejected" if self.rejected else ""
        yield f"{self.path}: {self.format + ', ' if self.format else ''}{done}{rejected}"
        if self.problem:
            yield f"    {self.problem}"
        yield from (f"    line {line}: {reason}" for line, reason in self._first_rejects[:_SHOWN_REJECTS])
        if self.rejected > _SHOWN_REJECTS:
            yield '    (all of them: gpukit sql "from rejects")'
        yield from (f"    {note}" for note in self.notes)


@dataclass
class Receipt:
    """`files` has a report for each, and `warnings` concerns them together. Printing it shows all that."""

    files: list[FileReport]
    warnings: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """False if a file that was named could not be read, or if none could."""
        failed = any(file._named and file.status in ("failed", "skipped") for file in self.files)
        return not failed and any(file.status in ("read", "unchanged") for file in self.files)

    def __str__(self) -> str:
        statuses = Counter(file.status for file in self.files)
        outcomes = ", ".join(f"{number:,} {status}" for status, number in statuses.items()) or "none found"
        rows, rejected = sum(file.rows for file in self.files), sum(file.rejected for file in self.files)
        return "\n".join(
            [
                *(line for file in _folded(self.files) for line in file._lines()),
                *(f"warning: {warning}" for warning in self.warnings),
                f"Files: {outcomes}. {count(rows, 'new row')}, {count(rejected, 'line')} rejected.",
            ]
        )

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{escape(str(self))}</pre>'


def _folded(files: list[FileReport]) -> Iterator[FileReport]:
    """Of many files, those with the same outcome and warnings take one entry."""
    groups = defaultdict(list)
    for place, file in enumerate(files):
        apart = len(files) <= _SHOWN_FILES or file.problem or file.rejected
        warnings = tuple(note for note in file.notes if note.startswith("warning"))
        groups[place if apart else None, file.format, file.status, warnings].append(file)
    for (*_, warnings), (first, *others) in groups.items():
        if not others:
            yield first
            continue
        notes = Counter(note for file in (first, *others) for note in file.notes if note not in warnings)
        shown = [f"{note} ({count(number, 'file')})" for note, number in notes.most_common(_SHOWN_NOTES)]
        shown += ['(each file: gpukit sql "from sources")'] * (len(notes) > len(shown))
        name, rows = f"{first.path} and {len(others):,} more", sum(file.rows for file in (first, *others))
        yield FileReport(name, first.status, first.format, rows, notes=[*shown, *warnings])


def cross_check(connection: Connection) -> Iterator[str]:
    """Warnings about logs that each make sense alone, but not together."""

    def found(check: str) -> list[tuple[Any, ...]]:
        return connection.execute(script(f"checks/{check}")).fetchall()

    for cluster, hours in found("zones"):
        yield (
            f"GPU samples of cluster {cluster} show each job {count(abs(hours), 'hour')} "
            f"{'later' if hours > 0 else 'earlier'} than the job history does, so one of them is probably in "
            "another time zone. Ingest that one again with the right --tz; its rows will be replaced."
        )
    for ran_on, sampled in found("hosts_apart"):
        if ran_on and sampled:
            yield (
                f"jobs and GPU samples share no host names (such as {ran_on} against {sampled}), so they "
                "cannot be joined. Ingest each GPU log again with --host, or add "
                'match = "gpu/{host}.csv" under [[files]] in gpukit.toml.'
            )
    for cluster, pool, undeclared in found("unused_pools"):
        yield (
            f"the site file gives a capacity for pool {pool} of cluster {cluster}, but the jobs ran in "
            f"{listing(undeclared)}. Use the logs' names there, or list the queues "
            f"under [pools.{pool}]."
        )
    has_policy = connection.execute("from _policy_records limit 1").fetchall()
    for records, user in connection.execute(_HIDDEN).fetchall() if has_policy else ():
        only = " The job history is only theirs, so no verdict can speak for the cluster."
        only = only if "jobs" in records else ""
        yield (
            f"Slurm's PrivateData hid {listing(records)} from {user or 'whoever made these exports'}.{only} "
            "Have a Slurm operator run gpukit pull."
        )


class ProgressBar(ExitStack):
    """Appears only when the work turns out to be long, and someone is watching."""

    def __init__(self, total_bytes: int) -> None:
        super().__init__()
        self._total, self.done = total_bytes, 0
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._due = time.monotonic() + (_QUIET_S if watched else math.inf)

    def show(self, doing: str, of_this_file: int = 0) -> None:
        if time.monotonic() > self._due:
            self._update(description=doing[-40:], completed=self.done + of_this_file)

    @cached_property
    def _update(self) -> Callable[..., None]:
        from rich.console import Console
        from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn()
        bar = self.enter_context(Progress(*columns, console=Console(stderr=True), transient=True))
        return partial(bar.update, bar.add_task("", total=self._total))
