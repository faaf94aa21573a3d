"""What a report's kernel runs before the notebook's cells, and after them."""

import json
import os
from pathlib import Path
from typing import Any

import polars as pl
from IPython import get_ipython

import gpukit
from gpukit import _text as words
from gpukit._errors import UsageError
from gpukit._measures import inventory
from gpukit._notebook.widgets import display
from gpukit._notebook.widgets.figure import Figure
from gpukit._notebook.widgets.html import describe_filters, macros
from gpukit._notebook.widgets.spec import all_panels
from gpukit._notebook.widgets.table import Table

ORDER = "GPUKIT_REPORT"  # holds the views' states, and the real database if names are hidden
_FRAME_ROWS = 50


def before() -> None:
    order, fleet = json.loads(os.environ[ORDER]), gpukit.connect()
    zone = fleet._scope.timezone

    def as_table(frame: pl.DataFrame) -> str:
        return str(macros.figure(Figure("", tables=[Table(frame, limit=_FRAME_ROWS)]), zone, "report"))

    def connect_to_copy(path: Any = None) -> gpukit.Fleet:
        if path and Path(path).expanduser().resolve() not in (Path(order["real"]), fleet.path):
            raise UsageError(f"Only the report's database is anonymized, not {path}. Name it with --db.")
        return fleet

    display.for_report = display.Report(order["states"])
    display.draw_charts_offline()
    all_panels()  # imported now, while the other process bundles Vega
    formatters = get_ipython().display_formatter.formatters
    formatters["text/html"].for_type(pl.DataFrame, as_table)
    for kind in (gpukit.Fleet, Path):  # which would print this machine's paths
        formatters["text/plain"].for_type(kind, lambda *_: None)
    if order["real"]:
        # The real database, or the logs read again, would bring the real names back.
        gpukit.connect = connect_to_copy
        gpukit.Fleet.ingest = lambda *_paths, **_options: None  # type: ignore[method-assign, assignment]


def after() -> None:
    """Draws every panel as it ends up, and prints what the top of the page says about the selection."""
    report = display.for_report
    assert report
    report.draw()
    scope = (report.views[0] if report.views else gpukit.connect())._scope
    selection, facts = scope.selection, []
    clusters = [name for name in inventory.filter_values(scope)["cluster"] if name != "default"]
    if clusters and not selection.cluster:
        facts.append(f"Cluster: {words.listing(clusters)}")
    if not (selection.since or selection.until) and (days := inventory.days_with_data(scope)):
        facts.append(f"Logs of {words.days(days[0], days[-1])}")
    chosen = describe_filters(scope)
    print(json.dumps({"facts": facts, "selection": chosen, "description": scope.site.description}))
