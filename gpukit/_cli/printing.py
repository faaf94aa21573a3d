"""Text, tables and JSON for the terminal."""

import json
import math
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    import polars as pl


_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_TABLE_ROWS = 200


def say(text: object, file: TextIO | None = None) -> None:
    print(_harmless(str(text)), file=file)


@contextmanager
def replaying() -> Iterator[None]:
    """On a terminal, a line says what the replays are doing until they end."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console

    from gpukit._replay.model import reporting

    status = Console(stderr=True).status("Reading the jobs")
    with status, reporting(lambda _done, _total, doing: status.update(doing)):
        yield


def _harmless(text: str) -> str:
    """Text from logs must not reach the terminal as control codes."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def print_json(value: Any) -> None:
    print(json.dumps(_jsonable(value), indent=2))


def _jsonable(value: Any) -> Any:
    match value:
        case dict():
            return {str(key): _jsonable(item) for key, item in value.items()}
        case list() | tuple():
            return [_jsonable(item) for item in value]
        case float():
            return value if math.isfinite(value) else None
        case datetime() if value.tzinfo:
            return value.astimezone(UTC).isoformat()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
    return value if value is None or isinstance(value, int | str) else str(value)


def print_table(frame: "pl.DataFrame") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, kind in frame.schema.items():
        side: Any = "right" if kind.is_numeric() else "left"
        table.add_column(Text(_harmless(name)), justify=side, overflow="fold")
    for row in frame.head(_TABLE_ROWS).iter_rows():
        table.add_row(*(Text("NULL", "dim") if cell is None else Text(_cell(cell)) for cell in row))
    # Wide results run on, as in other SQL shells, rather than being squeezed out of shape.
    Console(width=None if sys.stdout.isatty() and frame.width <= 6 else 10_000).print(table)
    if len(frame) > _TABLE_ROWS:
        say(f"The first {_TABLE_ROWS} of {len(frame):,} rows; --csv or --json gives them all.", sys.stderr)


def _cell(value: object) -> str:
    if isinstance(value, float) and (value == 0 or abs(value) >= 0.001):
        return f"{value:z.4f}".rstrip("0").rstrip(".")
    return _harmless(str(value))
