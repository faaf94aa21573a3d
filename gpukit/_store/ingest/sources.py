"""The files read so far, and what to do with one now: nothing, resume it, or read it from its start."""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec
from duckdb import DuckDBPyConnection as Connection

from gpukit._errors import GpukitError, UnreadableError
from gpukit._formats import Format, registry, views
from gpukit._formats.decoding import RawFile, is_binary
from gpukit._formats.log import Log, Memory
from gpukit._site import FileOptions
from gpukit._store.connection import fetch
from gpukit._store.ingest.discovery import Allowance, Found
from gpukit._store.ingest.options import SiteFiles, folders_of, names_by_folder, stem, undated
from gpukit._store.ingest.receipt import FileReport

# Raise it whenever readers change what they keep in `Memory`. A log with another version's bookmark is still
# recognised, but is read again from its start once it has grown.
BOOKMARK_VERSION = 2
_HEAD_LENGTHS = (16, 128, 1024, 4096)
_WINDOW_BYTES = 1 << 16
_MACHINE = re.compile(r"(?i)(?:node|host|server|srv|worker|compute|gpu|[dh]gx|\bc?n|\bip)[-_a-z]?\d")
_UUID = re.compile(rb"GPU-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")


@dataclass(frozen=True)
class Fingerprint:
    """Recognises a log after it has grown, moved or been compressed, and keeps none of its content."""

    size: int  # after decompression
    digest: str
    sampled: bool  # the digest covers only the two ends, which is enough for a log that is only appended to

    @classmethod
    def of(cls, path: Path, *, sampled: bool, size: int | None = None) -> "Fingerprint":
        """Of the first `size` bytes, or of as many as there are."""
        allowance = Allowance(path)
        size = allowance.bytes + 1 if size is None else size
        with RawFile(path) as raw:
            window = raw.read(min(size, _WINDOW_BYTES))
            digest = hashlib.sha1(window, usedforsecurity=False)
            if sampled and not raw.compressed:
                raw.skip_to(max(raw.offset, min(size, path.stat().st_size) - _WINDOW_BYTES))
            while data := raw.read(min(size - raw.offset, 1 << 22)):
                if sampled:
                    window = (window + data[-_WINDOW_BYTES:])[-_WINDOW_BYTES:]
                else:
                    digest.update(data)
        allowance.spend(raw.offset)
        digest.update(window if sampled else b"")
        return cls(raw.offset, digest.hexdigest(), sampled)

    def starts(self, path: Path) -> bool:
        return path.is_file() and self.of(path, sampled=self.sampled, size=self.size) == self


@dataclass
class Resume:
    """The state after the last whole line."""

    memory: Memory
    rows: int
    rejects: int


@dataclass
class Bookmark:
    """Part of the database's format: a field may be added with a default, but not removed or redefined."""

    name: str  # of its host or run, where nothing else gives one
    flags: FileOptions  # given by hand, and kept until they are given anew
    options: FileOptions  # that it was read with
    heads: list[str]  # hashes of ever longer starts, so that two files compare whichever is shorter
    fingerprint: Fingerprint
    stat: tuple[int, int]  # size on disk and time of change
    complete: bool = False
    clocked: bool = False  # whether its lines carry times
    first_uuid: str | None = None
    resume: Resume | None = None
    version: int = BOOKMARK_VERSION
    first_row: str | None = None  # a hash of the first two lines, since a header may outlast short `heads`


@dataclass
class Source:
    """A row of `_sources`."""

    source_id: int
    path: str
    format: str
    bookmark: Bookmark
    row_count: int = 0
    reject_count: int = 0
    notes: list[str] = field(default_factory=list)
    torn_line: int | None = None

    @property
    def size(self) -> int:
        """In bytes, after decompression."""
        return self.bookmark.fingerprint.size


def load_sources(connection: Connection) -> list[Source]:
    rows = fetch(connection, "select * exclude (ingested_at) from _sources order by ingested_at, source_id")
    sources = [row | {"bookmark": msgspec.json.decode(row["bookmark"])} for row in rows.to_dicts()]
    for mark in (source["bookmark"] for source in sources):
        if mark.get("version") != BOOKMARK_VERSION:
            mark.update(resume=None, version=BOOKMARK_VERSION)
    return msgspec.convert(sources, list[Source], str_keys=True)


View = Literal["hosts", "table"] | None  # how `views` rewrites a file for its reader


class _NotALogError(UnreadableError):
    """A file that a folder may well hold beside its logs."""


@dataclass
class Task:
    """One file to read. It holds no connection, so it can be sent to another machine."""

    file: Found
    source: Source  # as it will be stored
    earlier: Source | None  # what it replaces or continues
    resume: Resume | None
    view: View
    layout: tuple[bytes, str] | None  # its header and options, if each row can be read with only those


class Planner:
    """Gives each file a `Task`, or else a report that says why there is nothing to read."""

    def __init__(self, sources: list[Source], sites: SiteFiles, flags: FileOptions, again: bool) -> None:
        self._sources = {source.source_id: source for source in sources}
        self._at_path = {source.path: source for source in sources}
        self._sites, self._flags, self._again = sites, flags, again
        self._given = cache(lambda file: sites.options_for(file, flags))  # asked for each look-alike
        self._copies: dict[str, Path] = {}  # where the members of archives are, for now
        self._formats: dict[tuple[bytes, str], Format] = {}  # by layout, since detection takes long
        self.moved: list[Source] = []  # these hold nothing new, but their record must be updated

    def plan(self, files: list[Found]) -> list[Task | FileReport]:
        self._copies = {file.key: file.copy for file in files if file.copy and not file.piped}
        plans: list[Task | FileReport] = []
        for file in files:
            try:
                plans.append(self._plan(file))
            except (GpukitError, OSError) as error:
                skipped = isinstance(error, _NotALogError) and not file.named
                problem = f"{error.strerror}. Check its permissions" if isinstance(error, OSError) else error
                plans.append(file.report("skipped" if skipped else "failed", problem=str(problem)))
        _name_hosts([plan for plan in plans if isinstance(plan, Task)], list(self._sources.values()))
        return plans

    def _plan(self, file: Found) -> Task | FileReport:
        if file.problem:
            raise _NotALogError(file.problem)
        status = file.content.stat()
        stat, here = (status.st_size, status.st_mtime_ns), self._at_path.get(file.key)
        if here and here.bookmark.stat == stat and not file.copy and self._is_settled(here, file):
            return file.report("unchanged", here.format)
        log = Log(file.content, FileOptions(), stem(file.key))
        heads, first_row = _opening_hashes(log.head_bytes)
        similar = [source for source in self._sources.values() if _agree(source.bookmark, heads, first_row)]
        similar.sort(key=lambda source: source.path != file.key)
        earlier = next((source for source in similar if self._continues(source, file)), None)
        if copied := self._copy_of(file, [earlier] if earlier else similar, grown=earlier is not None):
            note = f"holds nothing that {copied.path} does not; if it is another machine's, give its --host"
            return file.report("unchanged", copied.format, notes=[note])

        flags, log.options = self._options(file, earlier)
        settled = earlier if earlier and self._is_settled(earlier, file) else None
        resume = settled.bookmark.resume if settled else None
        known = registry.FORMATS.get(settled.format) if settled and resume else None
        format, view, layout = (known, None, None) if known else self._identify(log)
        fingerprint = Fingerprint.of(file.content, sampled=format.resumable)
        name = earlier.bookmark.name if earlier else log.name
        mark = Bookmark(name, flags, log.options, heads, fingerprint, stat)
        mark.first_row, mark.first_uuid = first_row, _first_uuid(log.head_bytes)
        mark.clocked = bool(layout) or log.has(r"\d:\d\d:\d\d")
        source_id = earlier.source_id if earlier else max(self._sources, default=0) + 1
        source = Source(source_id, file.key, format.name, mark)
        if settled and settled.size == source.size:
            self.moved.append(replace(settled, path=file.key, bookmark=replace(settled.bookmark, stat=stat)))
            self._sources[source_id] = self._at_path[file.key] = self.moved[-1]
            note = f"the same content as {settled.path}, which was read before"
            return file.report("unchanged", settled.format, notes=[note] if settled.path != file.key else [])
        self._sources[source_id] = self._at_path[file.key] = source
        return Task(file, source, earlier, resume if known else None, view, layout)

    def _options(self, file: Found, earlier: Source | None) -> tuple[FileOptions, FileOptions]:
        flags = earlier.bookmark.flags.overlaid(self._flags) if earlier and not self._again else self._flags
        return flags, self._sites.options_for(file, flags)

    def _is_settled(self, source: Source, file: Found) -> bool:
        """Whether the source was read to its end, with the options that apply now."""
        mark = source.bookmark
        return mark.complete and not self._again and self._options(file, source) == (mark.flags, mark.options)

    def _continues(self, source: Source, file: Found) -> bool:
        """Whether the file is this source, as it was or grown, here or moved."""
        known = source.bookmark.fingerprint
        if source.path != file.key or file.piped:
            if self._labelled_apart(source, file) and (file.piped or known.starts(self._place_of(source))):
                return False
            if not _is_comparable(source, file):
                return Fingerprint.of(file.content, sampled=known.sampled) == known
        return known.starts(file.content)

    def _copy_of(self, file: Found, similar: list[Source], *, grown: bool) -> Source | None:
        """A source that is still in its own place, and begins with all of this file."""
        others = [s for s in similar if s.path != file.key and (grown or _is_comparable(s, file))]
        if not (others := [source for source in others if not self._labelled_apart(source, file)]):
            return None
        whole = Fingerprint.of(file.content, sampled=True)
        return next((s for s in others if whole.size <= s.size and whole.starts(self._place_of(s))), None)

    def _labelled_apart(self, source: Source, file: Found) -> bool:
        """Whether the file was given another cluster, host or pool than the source has."""
        ours, theirs = self._given(file), source.bookmark.options
        host = theirs.host or source.bookmark.name
        pairs = [(ours.cluster, theirs.cluster), (ours.host, host), (ours.pool, theirs.pool)]
        return any(mine and mine != other for mine, other in pairs)

    def _place_of(self, source: Source) -> Path:
        return self._copies.get(source.path) or Path(source.path)

    def _identify(self, log: Log) -> tuple[Format, View, tuple[bytes, str] | None]:
        """The format, and the task's `view` and `layout`."""
        options = msgspec.structs.replace(log.options, cluster=None, pool=None, host=None)
        layout = log.head_bytes[: log.head_bytes.find(b"\n") + 1], repr(options)
        if (known := self._formats.get(layout)) and _is_plain(known, log):
            return known, None, layout
        format, view = _detect(log)
        if is_plain := _is_plain(format, log):
            self._formats[layout] = format
        return format, view, layout if is_plain else None


def _is_plain(format: Format, log: Log) -> bool:
    given = log.options.fields or log.options.map or log.options.encoding or log.options.start
    return bool(not given and format.plain_start and format.plain_start.match(log.head_bytes))


def _detect(log: Log) -> tuple[Format, View]:
    if not log.head_text.strip():
        raise _NotALogError("it is empty")
    if is_binary(log.head_text[:8192].encode()) and not log.head_bytes.startswith(b"PAR1"):
        raise _NotALogError("it is a binary file, not a text log or Parquet. Export it as text or CSV")
    named = registry.format_named(log.options.format) if log.options.format else None
    if (one_host := views.first_host(log)) and (format := named or registry.detect(one_host)):
        return format, None if format.kind == "Training" else "hosts"  # the ranks of a run write one log
    format = named or registry.detect(log)
    table = None if format and format.precedence > -15 else views.as_ordinary_table(log, whole=False)
    if table and (found := named or registry.detect(table)):
        return found, "table"
    if format:
        return format, None
    raise _NotALogError(
        registry.how_to_map(table or log)
        or "its format is not recognised. `gpukit formats` lists those that are; "
        "for a log with no header, pass --fields"
    )


def _opening_hashes(head: bytes) -> tuple[list[str], str | None]:
    """A bookmark's `heads` and `first_row`."""

    def hashed(length: int) -> str:
        return hashlib.sha1(head[:length], usedforsecurity=False).hexdigest()[:12]

    two_lines = re.match(rb".*\n.*\n", head)
    first_row = hashed(two_lines.end()) if two_lines else None
    return [hashed(length) for length in _HEAD_LENGTHS if length <= len(head)], first_row


def _agree(mark: Bookmark, heads: list[str], first_row: str | None) -> bool:
    if first_row and mark.first_row and first_row != mark.first_row:
        return False
    return all(map(str.__eq__, mark.heads, heads))


def _is_comparable(source: Source, file: Found) -> bool:
    """A few idle lines with no clock look the same on every machine."""
    return source.bookmark.clocked or source.bookmark.name == stem(file.key)


def _first_uuid(head: bytes) -> str | None:
    found = _UUID.search(head[:16384].replace(b"\0", b""))
    # Blanked ones are alike everywhere.
    return found[1].decode() if found and len(set(found[1])) > 9 else None


def _name_hosts(tasks: list[Task], sources: list[Source]) -> None:
    """A new log's host is its stem, unless its card or its folder says otherwise.

    Logs of one machine may go by any names, but list the same card first. Logs of one name in several folders
    are from several machines if their cards differ, if that name has no number, as `gpu.csv` has none, or if
    the folders are named as machines are.
    """
    new = {task.source.source_id for task in tasks if not task.earlier}
    namesakes = defaultdict(list)
    for source in sources:
        namesakes[source.format, undated(stem(source.path))].append(source)
    for (_, name), group in namesakes.items():
        cards = {source.bookmark.first_uuid for source in group}
        names = names_by_folder(folders_of(source.path) for source in group)
        folders_tell = not re.search(r"\d", name) or all(map(_MACHINE.search, names.values()))
        if len(cards - {None}) > 1 or (None in cards and folders_tell):
            names |= {folders_of(s.path): s.bookmark.name for s in group if s.source_id not in new}
            for source in (source for source in group if source.source_id in new and len(names) > 1):
                source.bookmark.name = names[folders_of(source.path)] or source.bookmark.name
    by_card: dict[str, str] = {}
    for source in sorted(sources, key=lambda source: source.source_id):
        if card := (mark := source.bookmark).first_uuid:
            mark.name = by_card.get(card, mark.name) if source.source_id in new else mark.name
            by_card.setdefault(card, mark.options.host or mark.name)
