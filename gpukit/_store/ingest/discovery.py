"""From the paths that a user names to the files behind them. An archive counts as a folder."""

import glob
import os
import shutil
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

from gpukit._errors import GpukitError
from gpukit._formats.decoding import RawFile
from gpukit._site import SITE_FILE
from gpukit._store.ingest.receipt import FileReport, Status

STDIN = "-"
MAX_EXPANSION = 200  # times its own size; logs shrink 5 to 50 times
ANY_EXPANSION_BYTES = 256 << 20  # what even the smallest archive may unpack to
MAX_MEMBERS = 100_000
MAX_DEPTH = 4  # archives within archives
_TAR_HEADER_BYTES = 1 << 20
_NOT_REGULAR = "it is not a regular file"

# Its name, its time of change, and its bytes unless it is a link.
Member = tuple[str, float, IO[bytes] | None]


@dataclass(frozen=True)
class Found:
    path: Path  # absolute, unless it came through a pipe
    shown: str  # as the user would write it
    root: Path  # the folder that was named, or the file's own
    named: bool  # by itself, rather than through a folder or a pattern
    problem: str | None = None
    piped: bool = False
    copy: Path | None = None  # the temporary file that holds a pipe or an archive's member

    @property
    def content(self) -> Path:
        return self.copy or self.path

    @property
    def key(self) -> str:
        """Its path in the database."""
        return _printable(str(self.path))

    @property
    def is_site_file(self) -> bool:
        is_toml = self.path.name == SITE_FILE or (self.named and self.path.suffix == ".toml")
        return is_toml and not self.problem

    def report(self, status: Status, format: str | None = None, **details: Any) -> FileReport:
        return FileReport(self.shown, status, format, _named=self.named, **details)


def _printable(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def discover(paths: list[str], database: Path, spool: Path) -> list[Found]:
    """Pipes and archives are copied into `spool`."""
    found: dict[Path, Found] = {}
    for file in (file for given in paths for file in _expand(given, spool)):
        # Opening the database as a plain file would drop this process's lock on it.
        if not _belongs_to(file.path, database) and (file.named or file.path not in found):
            found[file.path] = file
    return list({file.path: file for outer in found.values() for file in _unpacked(outer, spool)}.values())


def _expand(given: str, spool: Path) -> Iterator[Found]:
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if given == STDIN or path.is_fifo():
        with open(sys.stdin.fileno() if given == STDIN else path, "rb", closefd=given != STDIN) as pipe:
            name = "stdin" if given == STDIN else given
            yield Found(Path(name), name, spool, named=True, piped=True, copy=_spooled(pipe, spool))
    elif path.exists():
        yield from _walk(path) if path.is_dir() else [_file(path, path.parent, named=True)]
    elif matches := sorted(glob.glob(str(path), recursive=True)):  # noqa: PTH207 (the pattern may be absolute)
        for match in map(Path, matches):
            yield from _walk(match) if match.is_dir() else [_file(match, match.parent, named=False)]
    else:
        missing = "there is no such file or folder. Check the path"
        yield Found(path.absolute(), _printable(given), path, named=True, problem=missing)


def _walk(root: Path) -> Iterator[Found]:
    visited: set[Path] = set()
    errors: list[OSError] = []
    for folder, subfolders, names in os.walk(root, onerror=errors.append, followlinks=True):
        real = Path(folder).resolve()
        subfolders[:] = sorted(name for name in subfolders if real not in visited and not _is_hidden(name))
        if real not in visited:
            yield from (_file(Path(folder, name), root, named=False) for name in sorted(names))
        visited.add(real)
    for error in errors:
        path = Path(error.filename)
        yield Found(path.absolute(), _printable(str(path)), root, path == root, f"{error.strerror}")


def _is_hidden(folder: str) -> bool:
    return folder.startswith(".") or folder == "__MACOSX"


def _file(path: Path, root: Path, *, named: bool) -> Found:
    problem = None if path.is_file() else _NOT_REGULAR
    return Found(path.parent.resolve() / path.name, _printable(str(path)), root.resolve(), named, problem)


def _belongs_to(path: Path, database: Path) -> bool:
    sides = tuple(f"{database}.{side}" for side in ("wal", "lock", "new", "parts", "tmp"))
    return str(path).startswith(sides) or (path.is_file() and database.exists() and path.samefile(database))


def _spooled(content: IO[bytes], spool: Path) -> Path:
    # Under a name of our own, so that no name in an archive can decide where bytes land.
    with tempfile.NamedTemporaryFile(dir=spool, delete=False) as copy:
        shutil.copyfileobj(content, copy)
    return Path(copy.name)


class Allowance:
    """What a compressed file may still unpack to."""

    def __init__(self, path: Path) -> None:
        self.bytes = self._limit = max(MAX_EXPANSION * path.stat().st_size, ANY_EXPANSION_BYTES)
        self._files = MAX_MEMBERS

    def spend(self, size: int, files: int = 0) -> None:
        self.bytes, self._files = self.bytes - size, self._files - files
        if self.bytes < 0 or self._files < 0:
            raise GpukitError(
                f"it unpacks to more than the limit of {self._limit >> 20:,} MiB or {MAX_MEMBERS:,} files. "
                "If you trust it, unpack it and ingest the result"
            )


def _unpacked(file: Found, spool: Path) -> list[Found]:
    """The file itself, or the files in it. An archive past a limit is refused whole."""
    try:
        return [file] if file.problem else list(_contents(file, spool, Allowance(file.content), MAX_DEPTH))
    except GpukitError as error:
        return [replace(file, problem=str(error), named=True)]


def _contents(file: Found, spool: Path, allowance: Allowance, depth: int) -> Iterator[Found]:
    if file.problem or not (members := _archive_reader(file)):
        yield file
        return
    if not depth:
        raise GpukitError(f"it nests archives deeper than the limit of {MAX_DEPTH}. Unpack it first")
    try:
        for name, changed_at, content in members(file.content, allowance):
            parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]
            if any(map(_is_hidden, parts[:-1])):
                continue
            path, shown = file.path.joinpath(*parts), _printable("/".join([file.shown, *parts]))
            member = Found(path, shown, file.root, False, _NOT_REGULAR, file.piped)
            if content:
                member = replace(member, problem=None, copy=_spooled(content, spool))
                os.utime(member.content, (changed_at, changed_at) if 0 < changed_at < time.time() else None)
            yield from _contents(member, spool, allowance, depth - 1)
    except GpukitError:
        raise
    except Exception as error:  # each of zipfile's decompressors has its own error type
        way_out = "Copy it again, or unpack it yourself"
        way_out += f"; {spool.parent} may be full" if isinstance(error, OSError) else ""
        yield replace(file, named=True, problem=f"the archive was not read to its end ({error}). {way_out}")


def _archive_reader(file: Found) -> Callable[[Path, Allowance], Iterator[Member]] | None:
    try:
        with RawFile(file.content) as raw:
            start = raw.read(512)
    except (GpukitError, OSError):
        return None  # reading it will say what is wrong
    # Checkpoints and documents are zip files too, so one in a folder must be named as such.
    if start.startswith(b"PK\3\4") and (file.named or file.path.suffix.lower() == ".zip"):
        return _zip_members
    return _tar_members if start[257:263] in (b"ustar\0", b"ustar ") else None


def _zip_members(path: Path, allowance: Allowance) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
        allowance.spend(sum(entry.file_size for entry in entries), len(entries))
        for entry in entries:
            with archive.open(entry.filename) as content:
                yield entry.filename, time.mktime((*entry.date_time, 0, 0, -1)), content


def _tar_members(path: Path, allowance: Allowance) -> Iterator[Member]:
    def read(size: int) -> bytes:
        # tarfile holds a header in memory, however long that claims to be.
        if raw.offset > announced + _TAR_HEADER_BYTES:
            raise tarfile.ReadError("a header is too long")
        return raw.read(size)

    announced = 0
    stream: Any = SimpleNamespace(read=read)
    with RawFile(path) as raw, tarfile.open(fileobj=stream, mode="r|") as archive:
        for entry in archive:
            announced = entry.offset_data + entry.size
            allowance.spend(announced - entry.offset, files=1)
            if not entry.isdir():
                yield entry.name, entry.mtime, archive.extractfile(entry) if entry.isfile() else None
        # tarfile takes a cut or spoilt header for the end.
        if raw.read(_TAR_HEADER_BYTES).strip(b"\0") or raw.damage or raw.offset < announced + 1024:
            raise tarfile.ReadError(raw.damage or "it is cut short or damaged")
