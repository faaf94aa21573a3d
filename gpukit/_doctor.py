"""`gpukit doctor`: what this machine has, what the database covers, and how to record what it lacks."""

import platform
import shutil
import textwrap
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from contextlib import closing
from datetime import date
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from gpukit import __version__
from gpukit import _text as words
from gpukit._collect import Clock, sampled
from gpukit._collect.gpus import Gpus
from gpukit._errors import GpukitError
from gpukit._measures import inventory
from gpukit._measures.scope import Scope
from gpukit._notebook.chart import has_cjk_font
from gpukit._recipes import SCHEDULERS
from gpukit._store.database import Database
from gpukit._verdict.fleet import decide
from gpukit._verdict.presenter import Item, sections

_LIBRARIES = ("duckdb", "polars", "altair", "jupyterlab", "ipywidgets", "nvidia-ml-py", "psutil")
_TOOLS = {
    "Scheduler tools": tuple(tool for scheduler in SCHEDULERS.values() for tool in scheduler.tools),
    "GPU tools": ("nvidia-smi", "dcgmi", "amd-smi", "rocm-smi", "npu-smi"),
    "Host tools": ("iostat", "mpstat", "sar", "vmstat"),
}
_MEASURES = {
    "util_pct": "utilization",
    "mem_used_mib": "memory",
    "power_w": "power",
    "throttle_reasons": "throttling",
    "sm_active_pct": "SM activity",
    "pcie_tx_mib_s": "PCIe traffic",
    "nvlink_tx_mib_s": "NVLink traffic",
}
_LABEL_WIDTH = 18
_WIDTH = 100


def examine(database_path: Path) -> str:
    """Never creates the database."""
    parts = {"This machine": list(_machine()), **_database(database_path)}
    return "\n\n".join("\n".join([title, *lines]) for title, lines in parts.items() if lines)


def _machine() -> Iterator[str]:
    yield _fact("gpukit", f"{__version__}, on Python {platform.python_version()} and {platform.platform()}")
    yield _fact("Libraries", ", ".join(map(_installed, _LIBRARIES)))
    try:
        yield from _driver()
    except GpukitError as error:
        yield _fact("Driver", f"{error} Only `gpukit collect` and the live panel need it.")
    for label, tools in _TOOLS.items():
        found = {tool: bool(shutil.which(tool)) for tool in tools}
        yield _fact(label, _sorted_out(found, "found", "not on PATH"))
    drawn = "can be drawn" if has_cjk_font() else "show as boxes. Install fonts-noto-cjk (Debian)"
    yield _fact("Fonts", f"In PNG files, Chinese, Japanese and Korean names {drawn}")


def _installed(library: str) -> str:
    try:
        return f"{library} {version(library)}"
    except PackageNotFoundError:
        return f"{library} missing"


def _driver() -> Iterator[str]:
    with closing(Gpus()) as gpus:
        yield _fact("Driver", f"NVIDIA {gpus.driver_version()}")
        _, tables = next(sampled([gpus.read], Clock(), interval_s=1))
    rows = tables["gpu_samples"]
    kinds = Counter(f"{row['gpu_model']}{' MIG instance' * ('/' in row['gpu'])}" for row in rows)
    yield _fact("GPUs", ", ".join(f"{count} x {kind}" for kind, count in kinds.items()) or "none answers")
    given = {name: any(row.get(column) is not None for row in rows) for column, name in _MEASURES.items()}
    yield _fact("gpukit collect", _sorted_out(given, "gets", "cannot get"))
    for event in tables["gpu_events"]:
        yield _fact(f"GPU {event['gpu']}", f"{event['kind']}: {event['detail']}")


def _database(path: Path) -> dict[str, list[str]]:
    database = Database(path)
    title = f"The database, {path}"
    if not database.exists():
        advice = "  There is none yet. `gpukit pull` or `gpukit ingest LOGS` makes it."
        return {title: [advice], **_lacking(())}
    scope = Scope(database)
    try:
        with database.reading():
            logs = inventory.log_totals(inventory.log_spells(scope).data)
            covered = [_files(scope), *(_fact(log.pop("log"), _extent(**log)) for log in logs.to_dicts())]
        unchecked = sections(decide(scope)).get("Not checked", []) if len(logs) else []
    except GpukitError as error:
        return {title: [f"  {error}"]}
    return {
        title: covered,
        "Checks that cannot run": _advice(unchecked) or ["  None."] * bool(len(logs)),
        **_lacking(logs["log"].to_list()),
    }


def _files(scope: Scope) -> str:
    files = inventory.sources(scope).data
    rejected = files["reject_count"].sum()
    where = '; see why with: gpukit sql "from rejects"' if rejected else ""
    return _fact("Files", f"{len(files):,}, with {words.count(float(rejected), 'line')} rejected{where}")


def _extent(row_count: int, first_day: date | None, last_day: date | None, days_with_rows: int | None) -> str:
    rows = words.count(row_count, "row") if row_count else "recorded"
    if not (first_day and last_day):
        return rows
    days = "" if first_day == last_day else f"{words.count(days_with_rows, 'day')}, "
    return f"{rows} on {days}{words.days(first_day, last_day)}"


def _lacking(present: Container[str]) -> dict[str, list[str]]:
    missing = (log for log in inventory.LOGS if log.recipe and log.name not in present)
    items = (Item(f"{log.name}, for {log.answers}.", commands=(log.recipe,)) for log in missing)
    return {"Logs that it lacks": _advice(items)}


def _advice(items: Iterable[Item]) -> list[str]:
    # A command is never wrapped, so that it can be pasted.
    return [f"{_wrapped('  - ', item.text)}\n    $ {item.commands[0]}" for item in items]


def _sorted_out(had: dict[str, bool], yes: str, no: str) -> str:
    groups = {yes: [name for name in had if had[name]], no: [name for name in had if not had[name]]}
    return "; ".join(f"{label}: {', '.join(names)}" for label, names in groups.items() if names)


def _fact(label: str, text: str) -> str:
    return _wrapped(f"  {label:<{_LABEL_WIDTH}} ", text)


def _wrapped(head: str, text: str) -> str:
    indent = " " * len(head)
    return textwrap.fill(text, _WIDTH, initial_indent=head, subsequent_indent=indent, break_on_hyphens=False)
