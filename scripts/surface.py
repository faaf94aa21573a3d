"""Lists all that gpukit offers, and adds what is new to the pinned list: python -m scripts.surface"""

import dataclasses
import inspect
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import inspect as shapes

import gpukit
from gpukit._bundle import SAMPLE_LOGS
from gpukit._collect import command as collector
from gpukit._ingest.receipt import FileReport, Receipt
from gpukit._panels.framework.catalogue import declarations
from gpukit._panels.framework.explorer import Explorer
from gpukit._panels.framework.panel import Panel
from gpukit._planning import Plan
from gpukit._readers.registry import FORMATS
from gpukit._site import Site
from gpukit._verdict import Verdict, replay_history
from scripts import reference

PINNED = Path(__file__).parents[1] / "tests" / "public_surface.txt"
_KEYED_BY_DATA = ("evidence", "waiting", "concerned")


def names() -> Iterator[str]:
    for name in gpukit.__all__:
        yield from _python(f"gpukit.{name}", getattr(gpukit, name))
    for returned in (Explorer, Panel, Plan, Verdict, Receipt, FileReport):
        yield from _python(returned.__name__, returned)
    yield from (
        f"python gpukit.Fleet.replay({name})"
        for name in list(inspect.signature(replay_history).parameters)[1:]
    )
    for name, command in reference.command_list().items():
        yield f"command {name}"
        yield from (f"command {name} {flag}" for parameter in command.params for flag in parameter.opts)
    yield from (
        f"command collect {flag}" for flag in re.findall(r'"(--[\w-]+)"', inspect.getsource(collector))
    )
    yield from (f"format {name}" for name in FORMATS)
    for name, panel in declarations().items():
        yield from (f"panel {name} {setting}".strip() for setting in ("", *panel.settings))
    for name, (_, columns) in reference.schema().items():
        yield from (f"sql {name}.{column} {kind}" for column, kind, _ in columns)
    yield from _site_keys("site ", shapes.type_info(Site))
    with tempfile.TemporaryDirectory() as folder:
        fleet = gpukit.connect(Path(folder, "sample.duckdb"))
        fleet.ingest(SAMPLE_LOGS)
        yield from _json_keys("json ", fleet.verdict().to_dict() | {"pools": []})
        for method in ("waits", "allocation", "replay"):
            yield from (f"frame {method}.{column}" for column in getattr(fleet, method)().columns)


def _python(name: str, offered: Any) -> Iterator[str]:
    yield f"python {name}"
    if inspect.isfunction(offered):
        yield from (f"python {name}({p})" for p in inspect.signature(offered).parameters if p != "self")
        result = inspect.signature(offered).return_annotation
        if dataclasses.is_dataclass(result):
            manual = (reference.DOCS / "hardware.md").read_text(encoding="utf-8")
            documented = [f.name for f in dataclasses.fields(result) if re.search(rf"[`.]{f.name}\b", manual)]
            yield from (f"python {name}().{field}" for field in documented)
    elif inspect.isclass(offered):
        members = dict.fromkeys(vars(offered).get("__annotations__", ())) | dict(vars(offered))
        for member in (member for member in members if not member.startswith("_")):
            yield from _python(f"{name}.{member}", members[member])


def _site_keys(path: str, shape: shapes.Type) -> Iterator[str]:
    if isinstance(shape, shapes.StructType):
        for field in shape.fields:
            yield path + field.encode_name
            yield from _site_keys(f"{path}{field.encode_name}.", field.type)
    elif inner := getattr(shape, "item_type", None) or getattr(shape, "value_type", None):
        yield from _site_keys(path, inner)


def _json_keys(path: str, value: Any) -> Iterator[str]:
    for item in value if isinstance(value, list) else [value]:
        for key, inner in item.items() if isinstance(item, dict) else ():
            yield path + key
            if key not in _KEYED_BY_DATA:
                yield from _json_keys(f"{path}{key}.", inner)


if __name__ == "__main__":
    kept = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{name}\n" for name in sorted({*kept, *names()})))
