"""What a file does not say about itself: the options that site files give it, and its host."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection as Connection
from msgspec import structs

from gpukit._errors import GpukitError
from gpukit._formats.decoding import decode
from gpukit._site import SITE_FILE, FileOptions, Site, parse_site
from gpukit._store.connection import transaction
from gpukit._store.ingest.discovery import Found
from gpukit._store.ingest.receipt import FileReport
from gpukit._store.sites import store_site, stored_sites

_ROTATION = re.compile(
    r"(?i)(?:\.(?:gz|bz2|xz|zst|old|bak)|\.\d{1,3}|[-.]20\d\d-?\d\d-?\d\d(?:[-_T]?\d{2,10})?)+$"
)
_EXTENSION = re.compile(r"\.[A-Za-z][A-Za-z0-9]*$")
_TOOL = re.compile(r"(?i)\.(?:iostat|mpstat|vmstat|sar|dmon|pmon|gpu|smi)$")
_DATE = re.compile(r"[-_.]20\d\d-?[01]\d-?[0-3]\d(?:[-_T]?\d{2,6})?$")
# The words in a path that say when a log was written or how it was packed, and so name no machine.
_WHEN = re.compile(
    r"(?i)(?<![a-z0-9])(?:(?:19|20)\d\d(?:[-_./T]?\d\d){0,5}|(?:week|day|month|q)[-_]?\d+|old|new|archive|backup"
    r"|jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?|zip|tar|tgz|gz|bz2|xz|zst)(?![a-z0-9])"
)
_GLOB_PARTS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


def _before_rotation(name: str) -> str:
    """`gpu01.csv.2.gz` and `gpu01.csv-20260301` were both `gpu01.csv`."""
    return name if re.fullmatch(r"\d+(\.\d+){3}", name) else _ROTATION.sub("", name) or name


@cache
def stem(path: str) -> str:
    """The file's name without its extension or a day's date either, so that the files of one host agree."""
    name = Path(path).name
    bare = _EXTENSION.sub("", _before_rotation(name))
    return _TOOL.sub("", _DATE.sub("", bare)) or bare or name


def undated(text: str) -> str:
    return _WHEN.sub("", text).strip("-_. ")


@cache
def folders_of(path: str) -> tuple[str, ...]:
    """The folders above a file that could name a machine."""
    return tuple(filter(None, map(undated, undated(path.rpartition("/")[0]).split("/"))))


def names_by_folder(places: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], str]:
    """For each of `folders_of`, its last folder that not all share; or all those, if that is not unique."""
    places = set(places)
    shared = set.intersection(*map(set, places))
    own = {place: [name for name in place if name not in shared] or [""] for place in places}
    unique = len({names[-1] for names in own.values()}) == len(own)
    return {place: "-".join(names[-1:] if unique else names) for place, names in own.items()}


class SiteFiles:
    """Those in or beside what is being ingested, and those stored earlier. Reading one stores it."""

    def __init__(self, connection: Connection, files: list[Found]) -> None:
        places = {file.path.parent for file in files}
        folders = places.union(*(place.parents for place in places))
        nearby = {file.root / SITE_FILE for file in files}
        nearby |= {path for path in map(Path, stored_sites(connection)) if path.parent in folders}
        found = {path: Found(path, str(path), path.parent, named=True) for path in nearby if path.is_file()}
        found |= {file.path: file for file in files if file.is_site_file}
        self._by_folder: dict[Path, Site | None] = {}  # None where the file is broken
        self.reports = [self._read(connection, found[path]) for path in sorted(found)]
        known = {Path(path).parent: site for path, site in stored_sites(connection).items()}
        self._by_folder = known | self._by_folder
        self._zones = {site.cluster: site.timezone for site in known.values() if site.timezone}
        zones = {site.timezone for site in known.values() if site.timezone}
        self._only_zone = zones.pop() if len(zones) == 1 else None

    def _read(self, connection: Connection, file: Found) -> FileReport:
        try:
            content = decode(file.content.read_bytes())
            site = self._by_folder[file.path.parent] = parse_site(content, file.shown)
        except (GpukitError, OSError) as error:
            self._by_folder[file.path.parent] = None
            problem = str(error).removeprefix(file.shown).lstrip(":, ")
            return FileReport(file.shown, "failed", "site file", problem=problem, _named=True)
        with transaction(connection):
            changed = store_site(connection, file.key, content, site)
        return FileReport(file.shown, "read" if changed else "unchanged", "site file")

    def options_for(self, file: Found, flags: FileOptions) -> FileOptions:
        """The site's zone and cluster, under its rules for this file, under the flags."""
        options = FileOptions()
        for folder in (folder for folder in reversed(file.path.parents) if folder in self._by_folder):
            if (site := self._by_folder[folder]) is None:
                raise GpukitError(
                    f"not read, because the site file in {folder} has an error. Correct it first"
                )
            options = options.overlaid(FileOptions(timezone=site.timezone, cluster=site.cluster))
            for rule in site.files:
                if (captured := _match(rule.match, file.path.relative_to(folder))) is not None:
                    options = options.overlaid(FileOptions(**captured)).overlaid(rule)
        options = options.overlaid(flags)
        zone = options.timezone or self._zones.get(options.cluster) or self._only_zone
        return structs.replace(options, timezone=zone, start=options.start and str(options.start))


def _match(pattern: str, path: Path) -> dict[str, Any] | None:
    """What the pattern captures. A rotated or compressed log matches as it did under its first name."""
    for name in (_before_rotation(path.name), path.name, path.name.removesuffix(".gz")):
        if found := _compile(pattern).fullmatch(path.with_name(name).as_posix()):
            return found.groupdict()
    return None


@cache
def _compile(pattern: str) -> re.Pattern[str]:
    parts, seen = [], set()
    for token in re.findall(r"\*\*/?|\{(?:host|pool|cluster)\}|\[[\w-]+\]|.", pattern.removeprefix("./")):
        if token.startswith("{") and (name := token[1:-1]):
            parts.append(f"(?P={name})" if name in seen else f"(?P<{name}>[^/]+)")
            seen.add(name)
        else:
            parts.append(_GLOB_PARTS.get(token) or (token if len(token) > 2 else re.escape(token)))
    try:
        return re.compile("".join(parts))
    except re.error as error:
        raise GpukitError(f"the site file's pattern {pattern!r} is not a glob: {error}") from None
