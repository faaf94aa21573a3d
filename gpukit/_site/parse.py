"""Reading the site file, with errors that name the line and the nearest known key."""

import re
import tomllib
from typing import Any

import msgspec
from msgspec import inspect

from gpukit._errors import GpukitError, UsageError, suggest
from gpukit._moments import to_moment
from gpukit._site.model import Site


def parse_site(content: str, path: str) -> Site:
    try:
        tables = tomllib.loads(content)
        if unknown := _unknown_key(tables, inspect.type_info(Site)):
            key, known = unknown
            raise GpukitError(f"{_place(path, content, key)}: unknown key {key!r}. {suggest(key, known)}")
        site = msgspec.convert(tables, Site)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise GpukitError(f"{path}: this is not valid TOML: {error}. Correct it and ingest again.") from None
    except msgspec.ValidationError as error:
        problem, _, trail = str(error).partition(" - at `$.")
        trail = trail.rstrip("`")
        key = re.findall(r"[a-z]\w*", trail)[-1] if trail else "timezone"
        raise GpukitError(f"{_place(path, content, key)}: {trail or key}: {problem}") from None
    _check_times(site, content, path)
    return site


def _check_times(site: Site, content: str, path: str) -> None:
    times = [("since", entry.since) for entry in site.capacity] + [
        ("start", rule.start) for rule in site.files
    ]
    for key, value in times:
        try:
            to_moment(value or "2000-01-01", "UTC", key)
        except UsageError as error:
            raise GpukitError(f"{_place(path, content, key)}: {error}") from None


def _unknown_key(value: Any, shape: inspect.Type) -> tuple[str, list[str]] | None:
    """The first key that no section has, and the keys that could stand in its place."""
    children: list[tuple[Any, inspect.Type]] = []
    if isinstance(shape, inspect.StructType) and isinstance(value, dict):
        known = {field.encode_name: field.type for field in shape.fields}
        if stray := next((key for key in value if key not in known), None):
            return stray, list(known)
        children = [(item, known[key]) for key, item in value.items()]
    elif isinstance(shape, inspect.ListType) and isinstance(value, list):
        children = [(item, shape.item_type) for item in value]
    elif isinstance(shape, inspect.DictType) and isinstance(value, dict):
        children = [(item, shape.value_type) for item in value.values()]
    elif isinstance(shape, inspect.UnionType):
        children = [(value, option) for option in shape.types]
    return next((found for child in children if (found := _unknown_key(*child))), None)


def _place(path: str, content: str, key: str) -> str:
    found = re.search(rf"^[^#\n]*\b{re.escape(key)}\b[\"']?\s*[=\].]", content, re.MULTILINE)
    line = content.count("\n", 0, found.start()) + 1 if found else None
    return f"{path}, line {line}" if line else path
