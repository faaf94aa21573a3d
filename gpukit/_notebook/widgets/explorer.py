"""The view: one set of filters and assumptions, the bar that sets them, and the panels that follow it."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary
from zoneinfo import ZoneInfo

import polars as pl
from markupsafe import Markup

from gpukit import _text as words
from gpukit._errors import UsageError, suggest
from gpukit._measures import inventory
from gpukit._measures.cache import version
from gpukit._measures.scope import Scope
from gpukit._notebook.widgets import display
from gpukit._notebook.widgets.controls import ASSUMPTIONS, Assumed, Choice, Control, Fields, Several, Toggle
from gpukit._notebook.widgets.display import Displayable, State, draw_charts_offline
from gpukit._notebook.widgets.html import Charts, describe_filters, heading, macros
from gpukit._notebook.widgets.panel import Panel, plain
from gpukit._notebook.widgets.spec import FILTERS, Inputs, all_panels, assume, find, tabs_of
from gpukit._notebook.widgets.worker import Worker
from gpukit._store import sites
from gpukit._store.connection import transaction
from gpukit._store.refresh import refresh

FilePath = str | PathLike[str]
Render = Callable[[Scope, FilePath, FilePath | None, bool, State], Path]
Period = tuple[datetime | None, datetime | None]

_RECENT_DAYS = (1, 7, 30, 90, 365)


class Explorer(Displayable):
    """Shows as a filter bar. Every panel made from it follows the bar."""

    def __init__(self, scope: Scope, report: Render) -> None:
        self._scope = assume(scope, {})
        self._render = report
        self._id = uuid4().hex
        self._compare = False
        self._panels: WeakKeyDictionary[Panel, None] = WeakKeyDictionary()  # in the order of their making
        self._unclaimed: list[State] = []  # restored states of panels that are not made yet
        self._controls: dict[str, Control] = {}
        self._version: object = None  # of what the bar shows
        self._trouble = ""  # what the last drawing said; the next one clears no other message
        self._worker, self._chores = Worker(), Worker()
        draw_charts_offline()
        if display.for_report:
            display.for_report.add(self)
        elif not self.filters:
            with scope.database.reading() as connection:
                self._scope = self._scope.narrow(**sites.saved(connection, "filters"))

    @property
    def filters(self) -> dict[str, Any]:
        """The filters now set, as `fleet.where(**view.filters)` takes them."""
        return self._scope.selection.given()

    def set(
        self, *, compare: bool | None = None, assume: Mapping[str, Any] | None = None, **filters: Any
    ) -> None:
        """Set filters from code; None clears one. `compare` adds the previous period to each panel.

        `assume` replaces keys of the site file, like {"target.wait_minutes": 60}; None restores one.
        """
        for name in filters.keys() - set(FILTERS):
            raise UsageError(f"There is no filter {name!r}. {suggest(name, FILTERS)}")
        self._change(self._scope.narrow(**filters), assume or {}, compare)

    def save(self) -> None:
        """Keep the filters and assumptions in the database, for later views, commands and reports."""
        with self._scope.database.writing() as connection, transaction(connection):
            sites.save(connection, self.filters, self._scope.assumptions)
            refresh(connection)

    def panel(self, name: str, /, **settings: Any) -> Panel:
        """The panel of that name. `settings` set its controls, or filter it alone."""
        return self._add(Inputs(find(name), self._scope, settings).checked())

    def panels(self) -> pl.DataFrame:
        """Every panel's name, what it shows, its settings, and its further tabs, which are panels too."""
        specs = (spec for spec in all_panels().values() if not spec.under and spec.presets is None)
        rows = [(s.name, s.summary, ", ".join(s.settings), ", ".join(tabs_of(s)[1:])) for s in specs]
        return pl.DataFrame(rows, schema=["name", "shows", "settings", "tabs"], orient="row")

    def report(self, output: FilePath, notebook: FilePath | None = None, anonymize: bool = False) -> Path:
        """Write an HTML report under the filters and assumptions now set: the built-in one, or `notebook`."""
        state = (self._state() if notebook else self._own_state()) | {"view": self._id}
        # On screen, the bar does not filter the notebook's own `connect()`.
        is_own = notebook and Path(notebook).resolve() == _own_notebook().resolve()
        scope = self._scope.unfiltered() if is_own else self._scope
        return self._render(scope, output, notebook, anonymize, state)

    def __repr__(self) -> str:
        return f"Filters: {describe_filters(self._scope) or 'none'}"

    def _add(self, inputs: Inputs) -> Panel:
        panel = Panel(replace(inputs, compare=self._compare), assume=lambda keys: self.set(assume=keys))
        panel._view, self._panels[panel] = self._id, None
        self._hand_state(panel)
        return panel

    def _hand_state(self, panel: Panel) -> None:
        if state := next((each for each in self._unclaimed if each["call"] == panel._call), None):
            self._unclaimed.remove(state)
            panel._restore(state)

    def _change(self, scope: Scope, assumptions: Mapping[str, Any], compare: bool | None) -> None:
        # Opening the file is the slow part of connecting, so it stays open while the panels start.
        with scope.database.reading():
            scope.check_names()
            self._scope = assume(scope, assumptions)
            self._compare = self._compare if compare is None else compare
            for panel in list(self._panels):
                panel._follow(self._scope, self._compare)
            if self._screen:
                self._draw_bar()
        self._keep_state()

    def _state(self) -> State:
        """All that was chosen: filters, assumptions, and each panel's controls and brush."""
        return self._own_state() | {"panels": [panel._state() for panel in self._open_panels()]}

    def _restore(self, state: State) -> None:
        """Panels that are made later take their part of it too."""
        filters = dict.fromkeys(FILTERS) | state["filters"] if "filters" in state else {}
        cleared = dict.fromkeys(self._scope.assumptions) if "assumptions" in state else {}
        self.set(compare=state.get("compare"), assume=cleared | state.get("assumptions", {}), **filters)
        self._unclaimed = list(state.get("panels", ()))
        for panel in self._open_panels():
            self._hand_state(panel)

    def _open_panels(self) -> list[Panel]:
        return [panel for panel in list(self._panels) if panel._place != "gone"]

    def _own_state(self) -> State:
        state = {"filters": self.filters, "assumptions": self._scope.assumptions, "compare": self._compare}
        return plain(state)

    def _keep_state(self) -> None:
        if self._snapshot:
            self._snapshot.keep(self._own_state() | {"view": self._id})
            self._snapshot.update(self._html("picture"), repr(self))

    def _html(self, charts: Charts) -> Markup:
        saved = f"{self!r}. Run the notebook to change them."
        return macros.filters(describe_filters(self._scope) if charts == "report" else saved)

    def _poll(self) -> None:
        if self._version != version(self._scope):
            self._refresh()

    def _refresh(self) -> None:
        self._version = version(self._scope)
        self._worker.submit(self._draw_bar)

    def _draw_bar(self) -> None:
        scope = self._scope.narrow()  # which reads the site file again
        self._version = drawn = version(scope)
        try:
            with scope.database.reading():
                self._controls = _bar_controls(scope, self._compare)
                notes, empty = inventory.filter_notes(scope), not inventory.has_data(scope)
                html = macros.bar(self._controls, _days(scope), scope.assumptions, notes)
        except Exception as error:
            self._fail(error)
            self._trouble = self._connect().status
            return
        if drawn == self._version:
            self._connect().html = html
        if empty or self._connect().status == self._trouble:
            self._say("This database is empty. Ingest some logs first." * empty)
            self._trouble = self._connect().status

    def _on_set(self, name: str, fields: Fields) -> None:
        self._say("")
        value: Any = _period_of(fields) if name == "days" else self._controls[name].read(fields)
        if name in ("period", "days"):
            self.set(since=value[0], until=value[1])
        elif name in ASSUMPTIONS:
            self.set(assume={name: value})
        else:
            self.set(**{name: value})

    def _on_reset(self) -> None:
        self._say("")
        self._restore({"filters": {}, "assumptions": {}, "compare": False})

    def _on_save(self) -> None:
        self._run_chore("Saving", self.save, "Saved in the database, for every notebook and report.")

    def _on_share(self, anonymize: bool) -> None:
        if not (notebook := _own_notebook()).is_file():
            raise UsageError('The file of this notebook is unknown. Run view.report("a.html", "NAME.ipynb").')

        def share() -> None:
            with TemporaryDirectory() as folder:
                page = self.report(Path(folder, f"{notebook.stem}.html"), notebook, anonymize)
                self._download(page.name, page.read_bytes())

        self._run_chore("Writing the report", share, "The report is in your browser's downloads.")

    def _run_chore(self, doing: str, chore: Callable[[], None], done: str) -> None:
        def task() -> None:
            try:
                with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
                    chore()
                self._say(" ".join([done, *(str(each.message) for each in caught)]))
            except Exception as error:
                self._fail(error)

        self._show_progress(None, doing)
        self._chores.submit(task)


def _own_notebook() -> Path:
    return Path(os.environ.get("JPY_SESSION_NAME", ""))  # which Jupyter's server sets


def _bar_controls(scope: Scope, compare: bool) -> dict[str, Control]:
    """Only the filters that would narrow something. Each control's default is the value now set."""
    selection = scope.selection
    period = selection.since, selection.until
    periods = dict(_periods(inventory.days_with_data(scope), ZoneInfo(scope.timezone)))
    if period not in periods.values():
        periods["Custom"] = period
    controls: dict[str, Control] = {"period": Choice("Period", periods, period)}
    for name, values in inventory.filter_values(scope, FILTERS[2:]).items():
        if (chosen := getattr(selection, name)) or len(values) > 1:
            controls[name] = Several(heading(name), list(dict.fromkeys([*values, *chosen])), chosen, "All")
    if selection.since or compare:
        controls["compare"] = Toggle("Compare with the period before", compare)
    return controls | {key: Assumed(key)(scope) for key in ASSUMPTIONS}


def _days(scope: Scope) -> list[date | None]:
    """The first and the last day that are selected."""
    since, until = scope.selection.since, scope.selection.until
    ends = since, until and until - timedelta(microseconds=1)
    return [end and end.astimezone(ZoneInfo(scope.timezone)).date() for end in ends]


def _period_of(days: Fields) -> tuple[date | None, date | None]:
    first, last = (date.fromisoformat(text) if text else None for text in days)
    if first and last and last < first:
        raise UsageError("The period ends before it begins, so it is not applied yet.")
    return first, last and last + timedelta(days=1)


def _periods(days: list[date], zone: ZoneInfo) -> Iterator[tuple[str, Period]]:
    """Ready-made periods. The recent ones end with the logs, not with today."""

    def between(first: date, end: date) -> Period:
        return datetime.combine(first, time(), zone), datetime.combine(end, time(), zone)

    yield "All", (None, None)
    if not days:
        return
    end = days[-1] + timedelta(days=1)
    for length in _RECENT_DAYS:
        if (start := end - timedelta(days=length)) > days[0]:
            yield f"Last {length} days of logs" if length > 1 else "Last day of logs", between(start, end)
    for month in sorted({day.replace(day=1) for day in days}, reverse=True):
        following = (month + timedelta(days=31)).replace(day=1)
        yield words.day(month).removeprefix("1 "), between(month, following)
