"""What a panel's function returns, and its export as a file."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import polars as pl
from markupsafe import Markup

from gpukit import _text as words
from gpukit._csv import to_csv
from gpukit._errors import GpukitError, MissingDataError, UsageError
from gpukit._notebook.chart import AnyChart, font_warning, to_png, to_spec, to_svg
from gpukit._notebook.widgets.controls import ASSUMPTIONS, Control
from gpukit._notebook.widgets.table import Table

FAILED = "This panel failed"
TABLES = Markup("<!--tables-->")  # in a figure's `html`, the place for its tables

Tone = Literal["good", "warning", "bad"]
# A selection in a chart, by field: (low, high) from a brush, a value from a click.
Picked = Mapping[str, Any]


class Open:
    """Another panel, with its settings."""

    def __init__(self, panel: str, /, **settings: Any) -> None:
        self.panel = panel
        self.settings = settings


@dataclass(frozen=True)
class Stat:
    """One headline figure, already formatted."""

    label: str
    value: str
    note: str = ""
    tone: Tone | None = None


@dataclass(frozen=True)
class Figure:
    """Shown in this order: title, html, stats, chart, sentence, tables, notes, commands."""

    sentence: str
    chart: AnyChart | None = None
    data: pl.DataFrame = field(default_factory=pl.DataFrame)
    sql: str = ""  # only if one query gives `data`
    title: str = ""  # for a figure with no chart to carry one
    stats: Sequence[Stat] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()  # small print: assumptions and coverage
    commands: Sequence[str | None] = ()  # what would record the logs that are missing
    html: str = ""  # the one field that is not escaped
    follow: "Callable[[Picked], Figure | Open] | None" = None  # what a selection in the chart shows

    @property
    def suffixes(self) -> list[str]:
        """The kinds of file that it can be exported as."""
        return [".csv"] * bool(self.data.width) + [".png", ".svg"] * (self.chart is not None)

    def export(self, suffix: str) -> tuple[bytes, str | None]:
        """The file's content, and a warning about it if there is one."""
        if suffix not in self.suffixes:
            kinds = words.listing(self.suffixes, conjunction="or")
            reason = f"Name a file that ends in {kinds}." if kinds else self.sentence
            raise UsageError(f"This panel has nothing to save as {suffix or 'that'!r}. {reason}")
        if suffix == ".csv" or self.chart is None:
            # Without the byte order mark, Excel garbles names that are not ASCII.
            return to_csv(self.data).encode("utf-8-sig"), None
        spec = to_spec(self.chart)
        if suffix == ".svg":
            return to_svg(spec).encode(), None
        return to_png(spec), font_warning(spec)


def error_figure(error: Exception, controls: Mapping[str, Control] | None = None) -> Figure:
    """What is shown in place of a figure that cannot be drawn. A `name` becomes its control's label."""
    if isinstance(error, MissingDataError):
        return Figure(error.message, commands=[error.needs])
    if isinstance(error, GpukitError):
        labels = {name: f"“{each.label}”" for name, each in {**ASSUMPTIONS, **(controls or {})}.items()}
        return Figure(re.sub(r"`([\w.]+)`", lambda name: labels.get(name[1], name[0]), str(error)))
    return Figure(f"{FAILED}, which is a defect in gpukit ({type(error).__name__}: {error}).")
