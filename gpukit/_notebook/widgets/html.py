"""The HTML templates, which escape all text, and how they format a table's headings and cells."""

import base64
import re
from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

import jinja2
import polars as pl

from gpukit import _text as words
from gpukit._errors import MissingDataError, UsageError
from gpukit._measures.ordering import sort_key
from gpukit._measures.scope import Scope
from gpukit._notebook import chart
from gpukit._notebook.widgets.controls import ASSUMPTIONS, Choice, Control, Several, Slider
from gpukit._notebook.widgets.figure import TABLES, Stat
from gpukit._notebook.widgets.spec import PanelResult, tabs_of
from gpukit._notebook.widgets.table import MOST_REPORT_ROWS

STATIC = Path(__file__).parents[1] / "static"

# Drawn by charts.js, with controls; a PNG; or drawn by charts.js, with none.
Charts = Literal["live", "picture", "report"]

_UNKNOWN = "–"

_SYMBOLS = ("KiB/s", "MiB/s", "GB/s", "MiB", "GiB", "GB", "kWh", "kW", "W", "ms", "MHz", "h")
_UNITS = {f"_{unit.lower().replace('/', '_')}": unit for unit in _SYMBOLS} | {"_per_s": "per s", "_c": "°C"}
_CAPITALS = "CPU CPUs DRAM GPU GPUs HFU ID KV MFU MIG OOM PID PUE QOS SM SQL TFLOPS"
_SPELLINGS = {word.lower(): word for word in _CAPITALS.split()}
_SPELLINGS |= {"mem": "memory", "util": "busy", "ts": "time", "temp": "temperature"}
_RENAMED = {"user_name": "user", "mean_peak": "mean_and_peak"}
_RENAMED |= {"on_time_if_unchanged_share": "on_time_if_unchanged"}
_LABELS = ("year", "line", "pid", "step")  # numbers that count nothing, so take no separator
_SECONDS = {" s": 1, " min": 60, " h": 3600, " day": 86400, " days": 86400}


def static_text(*names: str) -> str:
    return "\n".join((STATIC / name).read_text(encoding="utf-8") for name in names)


def heading(column: str) -> str:
    """`mean_wait_s` is "Mean wait", and `idle_gpu_hours` "Idle GPU-hours". Any other style is kept."""
    if column != column.lower() or " " in column:
        return column
    column = _RENAMED.get(column, column)
    suffix = _unit_suffix(column)
    stem = column.removesuffix(suffix)
    if not suffix:
        stem = re.sub("(_at)?(_pct)?(_s)?$", "", stem)
    text = " ".join(_SPELLINGS.get(word, word) for word in stem.split("_"))
    text = text.replace("GPU hour", "GPU-hour").replace("GPU day", "GPU-day")
    return text[:1].upper() + text[1:] + (f" ({_UNITS[suffix]})" if suffix else "")


def describe_filters(scope: Scope) -> str:
    """The filters and assumptions that are set, in words."""
    filters = scope.selection.given()
    since, until = filters.pop("since", None), filters.pop("until", None)
    parts = [words.period(since, until, scope.timezone)] if since or until else []
    parts += [f"{heading(name)}: {words.listing(values)}" for name, values in filters.items()]
    for key, value in scope.assumptions.items():
        label = ASSUMPTIONS[key].label if key in ASSUMPTIONS else key
        is_band, column = isinstance(value, tuple | list), key.replace(".", "_")
        parts.append(f"{label}: {words.span(*value) if is_band else cell_text(column, value, '')}")
    return " · ".join(parts)


def describe_controls(result: PanelResult, names: Iterable[str]) -> str:
    """The values of those controls, for a page that does not show them."""

    def text(control: Control, value: Any) -> str:
        if isinstance(control, Choice | Several):
            chosen = value if isinstance(control, Several) else [value]
            return ", ".join(label for label, each in control.labelled.items() if each in chosen) or "none"
        return control.text(value) if isinstance(control, Slider) else cell_text("", value, "")

    controls = {name: result.controls[name] for name in names if name in result.controls}
    return " · ".join(f"{each.label}: {text(each, result.values[name])}" for name, each in controls.items())


def change(stat: Stat, earlier: Iterable[Stat]) -> str:
    """How a figure differs from that of the same label in the period before, as both are shown."""
    texts = [stat.value, *(each.value for each in earlier if each.label == stat.label)][:2]
    found = [re.fullmatch(r"([^\d<>+-]*)([+-]?\d[\d,.]*)(\D*)", text) for text in texts]
    if len(found) < 2 or not (found[0] and found[1]):
        return ""
    (prefix, _, unit), (_, _, earlier_unit) = found[0].groups(), found[1].groups()
    now, before = (float(each[2].replace(",", "")) * _SECONDS.get(each[3], 1) for each in found if each)
    if unit in _SECONDS and earlier_unit in _SECONDS:
        return "+" * (now > before) + words.duration(now - before)
    if unit != earlier_unit:
        return ""
    if unit == "%":
        return words.points(round(now - before, 9) / 100)
    return prefix + words.number(round(now - before, 9), signed=True) + unit


def cells(rows: pl.DataFrame, zone: str, raw: bool, ranked: bool) -> Iterator[tuple[list[str], Any]]:
    """Each row's texts, and if `ranked`, the rank of each value in its column."""
    ranks = (
        rows.select(sort_key(each).rank("dense") for each in rows).rows() if ranked else [None] * len(rows)
    )
    for row, rank in zip(rows.iter_rows(named=True), ranks, strict=True):
        yield [cell_text(column, value, zone, raw) for column, value in row.items()], rank


def cell_text(column: str, value: Any, zone: str, raw: bool = False) -> str:
    match value:
        case None:
            return _UNKNOWN
        case float() if raw:
            return f"{value:.10g}"
        case int() | datetime() | date() if raw:
            return str(value)
        case bool():
            return "yes" if value else "no"
        case int() | float() | Decimal():
            return _quantity(column, float(value)).replace(words.UNKNOWN, _UNKNOWN)
        case datetime():
            return words.moment(value, zone)
        case date():
            return words.day(value).removeprefix("1 " * (column == "month"))
        case timedelta():
            return words.duration(value)
        case list():
            return words.listing((cell_text(column, item, zone) for item in value), limit=6)
    return str(value)


def _unit_suffix(column: str) -> str:
    return next((suffix for suffix in _UNITS if column.endswith(suffix)), "")


def _quantity(column: str, value: float) -> str:
    if column.endswith("_share") or column == "share":
        return words.share(value, 1)
    if column.endswith("_pct"):
        return words.percent(value, 1)
    if column.endswith("_s") and not _unit_suffix(column):
        return words.duration(value)
    if column in _LABELS or column.endswith("_id"):
        return f"{value:.0f}"
    return "<0.001" if 0 < value < 0.001 else words.number(value)


templates = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
templates.loader, templates.undefined = jinja2.FileSystemLoader(STATIC), jinja2.StrictUndefined
templates.globals.update(words=words, vega=chart, cells=cells, describe_filters=describe_filters)
templates.globals.update(change=change, ASSUMPTIONS=ASSUMPTIONS, LASTING=(MissingDataError, UsageError))
templates.globals.update(
    describe_controls=describe_controls, tabs_of=tabs_of, MOST_REPORT_ROWS=MOST_REPORT_ROWS
)
templates.globals.update(TABLES=TABLES)
templates.tests.update(instance=isinstance)
templates.filters.update(heading=heading, base64=lambda content: base64.b64encode(content).decode())
templates.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":"), "default": str}

# The macros of figure.html, as functions.
macros: Any = templates.get_template("figure.html").module
