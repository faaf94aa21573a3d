"""A panel in use: it follows its controls and the view, and gives the user what it shows."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import polars as pl
from cachetools import LRUCache
from markupsafe import Markup

from gpukit._errors import GpukitError, MissingDataError, UsageError
from gpukit._measures.cache import version
from gpukit._measures.scope import Scope
from gpukit._notebook.chart import Chart
from gpukit._notebook.widgets import display
from gpukit._notebook.widgets.controls import Assumed, Choice, Fields, Number
from gpukit._notebook.widgets.display import State, WithTables
from gpukit._notebook.widgets.figure import Figure, Open, error_figure
from gpukit._notebook.widgets.html import Charts, macros
from gpukit._notebook.widgets.spec import FILTERS, Inputs, PanelResult, PanelSpec, compute, find
from gpukit._notebook.widgets.worker import Worker, all_idle

Assume = Callable[[Mapping[str, Any]], None]

_KEPT_RESULTS = 6


def plain(value: Any) -> Any:
    """`value` as JSON holds it."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=str))


class Panel(WithTables):
    """A chart or a table with its controls. Its attributes wait for any running update."""

    def __init__(self, inputs: Inputs, assume: Assume = lambda _keys: None) -> None:
        super().__init__()
        self._inputs = inputs
        self._assume = assume  # changes the view's assumptions
        self._view = ""  # its id, which groups the states in a saved notebook
        self._coded = inputs
        self._left: dict[str, Inputs] = {}  # the other tabs, as they were left
        self._call = plain([inputs.spec.name, inputs.given])  # by which a restored state finds it
        self._chosen: State | None = None  # {"picked": a selection in the chart} or {"table": key, "row": n}
        self._detail_state: State | None = None  # restored, for the detail once it opens
        self._place, self._put_off = "visible", False
        self._tabbed = True  # which a detail is not
        self._version = version(inputs.scope)
        self._worker = Worker(self._show_progress)
        # Only the worker writes these.
        self._kept: LRUCache[object, PanelResult] = LRUCache(_KEPT_RESULTS)
        self._result: PanelResult | None = None
        self._opened: State | None = None
        self._detail: Panel | None = None

    @property
    def data(self) -> pl.DataFrame:
        """The rows behind it; none where a log is missing."""
        return self._figure().data

    @property
    def sql(self) -> str:
        """The query that gives its data, filters included; or those that it is computed from."""
        return self._figure().sql

    @property
    def chart(self) -> Any:
        """Its Altair chart, if it has one."""
        chart = self._figure().chart
        return chart.to_altair() if isinstance(chart, Chart) else chart

    @property
    def sentence(self) -> str:
        """Its finding, or which log is missing."""
        return self._figure().sentence

    @property
    def available(self) -> bool:
        """False if it lacks a log or a setting; printing it says which."""
        return not isinstance(self._latest().error, MissingDataError | UsageError)

    @property
    def detail(self) -> "Panel | None":
        """The panel that a selection or a chosen row has opened beneath it."""
        self._figure()
        return self._detail

    def set(self, **settings: Any) -> None:
        """Change its controls."""
        self._change(replace(self._inputs, given={**self._inputs.given, **settings}).checked())

    def select(self, **picked: Any) -> None:
        """Select in its chart: `field=(low, high)` as a brush does, `field=value` as a click does."""
        if not self._figure().follow:
            raise UsageError(f"There is nothing to select in this panel. {self.sentence}")
        self._on_pick({field: _to_browser(value) for field, value in picked.items()})

    def save(self, path: str | PathLike[str]) -> Path:
        """Write its data as .csv, or its chart as .png or .svg."""
        target = Path(path)
        content, warning = self._figure().export(target.suffix.lower())
        if warning:
            warnings.warn(warning, stacklevel=2)
        target.write_bytes(content)
        return target

    def __repr__(self) -> str:
        return self._latest().figure.sentence

    def _ipython_display_(self) -> None:
        if display.is_watched():  # so the next cell need not wait, and what is in sight is drawn first
            self._place, self._snapshot = "hidden", display.Snapshot(self._connect())
            self._refresh()
            return
        self._place = "visible"
        super()._ipython_display_()  # which waits for the result, so that a saved notebook has it
        error = self._latest().error
        # In a report, a defect shows in its panel's place, and the other panels are still drawn.
        if error and not isinstance(error, GpukitError) and not display.for_report:
            raise error

    @property
    def _name(self) -> str:
        return self._inputs.spec.name

    def _html(self, charts: Charts) -> Markup:
        return self._render(self._latest(), charts)

    def _render(self, result: PanelResult, charts: Charts) -> Markup:
        if before := result.previous:  # whose rows open nothing, since they lie outside the filters
            figure = replace(before.figure, tables=[replace(t, opens=None) for t in before.figure.tables])
            before = replace(before, figure=self._arranged(figure, "previous-"))
        result = replace(result, figure=self._arranged(result.figure), previous=before)
        html = macros.result(result, charts, self._opened or {}, self._changed(), self._tabbed)
        return html + macros.detail(self._detail._html(charts)) if self._detail and charts != "live" else html

    def _changed(self) -> dict[str, Any]:
        given = self._inputs.given.items()
        return {name: value for name, value in given if (name, value) not in self._coded.given.items()}

    def _state(self) -> State:
        is_open, name = self._detail and self._opened is self._chosen, self._inputs.spec.name
        state: State = {"settings": self._changed(), "tables": self._tables, "chosen": self._chosen}
        state["detail"] = self._detail._state() if self._detail and is_open else self._detail_state
        state["tab"] = name if name != self._coded.spec.name else None
        return plain({"call": self._call} | {part: value for part, value in state.items() if value})

    def _restore(self, state: State) -> None:
        tab = self._tab(state.get("tab", self._coded.spec.name))
        self._inputs = replace(self._inputs, spec=tab.spec, given={**tab.given, **state.get("settings", {})})
        self._tables, self._detail_state = dict(state.get("tables", {})), state.get("detail")
        self._chosen = dict(state["chosen"]) if "chosen" in state else None
        self._refresh()

    def _tab(self, name: str) -> Inputs:
        """As it first opens: with the filters and the prices that the cell gives the panel."""
        if name == self._coded.spec.name:
            return self._coded
        spec, given = find(name), self._coded.given
        kept = {*FILTERS} - {*self._coded.spec.settings} | {"prices"} & {*spec.settings}
        return replace(self._coded, spec=spec, given={key: given[key] for key in given.keys() & kept})

    def _keep_state(self) -> None:
        if self._snapshot:
            self._snapshot.keep({"view": self._view, "panels": [self._state()]})

    def _follow(self, scope: Scope, compare: bool) -> None:
        self._change(replace(self._inputs, scope=scope, compare=compare))

    def _change(self, inputs: Inputs) -> None:
        self._inputs, self._version = inputs, version(inputs.scope)
        self._tables = {key: table | {"page": 0} for key, table in self._tables.items()}
        self._choose(None)

    def _choose(self, chosen: State | None) -> None:
        self._chosen, self._detail_state = chosen, None
        self._refresh()

    def _poll(self) -> None:
        if self._version != (latest := version(self._inputs.scope)):
            self._inputs, self._version = replace(self._inputs), latest
            self._refresh()
        # What was never in sight is drawn once there is nothing else to do, for the saved notebook.
        if self._put_off and not self._connect().html and all_idle():
            self._worker.submit(self._update)

    def _refresh(self) -> None:
        """What is out of sight is marked as out of date, and computed once it is scrolled to."""
        if self._screen and self._place != "gone":
            self._show_progress()
            self._keep_state()
            self._put_off = self._place != "visible"
            if not self._put_off:
                self._worker.submit(self._update)

    def _latest(self) -> PanelResult:
        self._poll()
        self._worker.wait()
        while not (self._result and self._is_current()):
            self._worker.submit(self._update)
            self._worker.wait()
        return self._result

    def _is_current(self) -> bool:
        return bool(self._result and self._result.inputs is self._inputs) and self._opened is self._chosen

    def _figure(self) -> Figure:
        result = self._latest()
        if result.error and not isinstance(result.error, MissingDataError):
            raise result.error
        return result.figure

    def _update(self) -> None:
        """The worker's one task: bring the result, the detail and the screen up to date."""
        self._show_progress()
        inputs, chosen = self._inputs, self._chosen
        if not self._result or self._result.inputs is not inputs:
            self._result = self._compute(inputs)
        if chosen is not self._opened:
            if self._detail:
                self._detail._place = "gone"
            self._detail, self._opened = self._open(self._result, chosen) if chosen else None, chosen
        try:
            self._draw(self._result)
        except Exception as error:
            self._result = PanelResult(inputs, error_figure(error), error=error)
            self._draw(self._result)

    def _compute(self, inputs: Inputs) -> PanelResult:
        key = version(inputs.scope), inputs.spec.name, repr(inputs.given), inputs.compare
        result = self._kept.get(key) or compute(inputs)
        if not result.error:
            self._kept[key] = result
        return replace(result, inputs=inputs)

    def _draw(self, result: PanelResult) -> None:
        if not self._screen:
            return
        self._worker.stop_if_stale()
        html = self._render(result, "live")
        self._worker.stop_if_stale()
        detail = self._detail._connect().model_id if self._detail else ""
        if self._detail and not self._detail._connect().html:
            self._detail._refresh()
        with self._screen.hold_sync():
            self._screen.html, self._screen.detail, self._screen.status = html, detail, ""
        if self._snapshot:
            self._snapshot.update_later(lambda: self._render(result, "picture"), result.figure.sentence)

    def _open(self, result: PanelResult, chosen: State) -> "Panel":
        """The panel that shows what was chosen."""

        def find_chosen(_scope: Scope) -> Figure | Open:
            if "picked" in chosen:
                picked = {name: _from_browser(value, result.zone) for name, value in chosen["picked"].items()}
                return result.figure.follow(picked) if result.figure.follow else Figure("")
            table = result.figure.tables[int(chosen["table"]) - 1]
            return table.opens(table.frame.row(chosen["row"], named=True)) if table.opens else Figure("")

        scope = result.inputs.narrowed
        first = compute(Inputs(PanelSpec("selection", find_chosen, {}, compare=False), scope, {}))
        if found := first.opens:
            panel = Panel(Inputs(find(found.panel), scope, found.settings), self._assume)
        else:
            panel = Panel(first.inputs, self._assume)
            panel._result = first
        panel._tabbed, panel._keep_state = False, self._keep_state  # type: ignore[method-assign]
        if self._detail_state:
            panel._restore(self._detail_state)
        return panel

    def _on_sight(self, place: str) -> None:
        self._place = place
        if place == "gone":
            self._kept.clear()
        if place == "visible" and (self._put_off or not self._is_current()):
            self._refresh()

    def _on_retry(self) -> None:
        self._inputs = replace(self._inputs)
        super()._on_retry()

    def _on_set(self, name: str, fields: Fields) -> None:
        inputs, control = self._inputs, self._shown().controls[name]
        value, source = control.read(fields), inputs.spec.sources[name]
        emptied = value is None and not isinstance(control, Number | Choice)
        if isinstance(source, Assumed) and name not in inputs.given:
            self._assume({source.key_for(self._shown().values): value})
        else:
            self._change(replace(inputs, given={**inputs.given, name: control.default if emptied else value}))

    def _on_tab(self, name: str) -> None:
        self._left[self._inputs.spec.name], self._tables = self._inputs, {}
        tab = self._left.get(name) or self._tab(name)
        self._change(replace(self._inputs, spec=tab.spec, given=tab.given))

    def _on_pick(self, picked: State) -> None:
        self._choose({"picked": picked} if picked else None)

    def _on_row(self, table: str, row: int) -> None:
        if self._shown().inputs is self._inputs:  # or the row was one of an older table
            self._choose({"table": table, "row": row})

    def _on_export(self, suffix: str) -> None:
        result = self._shown()
        content, warning = replace(result.figure, data=result.both_periods).export(suffix)
        self._download(self._name + suffix, content)
        if warning:
            self._say(warning)

    def _shown(self) -> PanelResult:
        return self._result or self._latest()


def _to_browser(value: Any) -> Any:
    if isinstance(value, datetime):
        return {"time": value.isoformat()}
    return [_to_browser(item) for item in value] if isinstance(value, tuple | list) else value


def _from_browser(value: Any, zone: str) -> Any:
    if isinstance(value, dict):
        moment = datetime.fromisoformat(value["time"])
        return moment if moment.tzinfo else moment.replace(tzinfo=ZoneInfo(zone))
    if isinstance(value, list):
        items = [_from_browser(item, zone) for item in value]
        # A brush on a y axis arrives top first.
        return tuple(items if any(isinstance(item, str | None) for item in items) else sorted(items))
    return value
