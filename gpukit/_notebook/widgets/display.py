"""Showing things in a cell: live, with a snapshot for the saved notebook; or as HTML for a report."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

import anywidget
import ipywidgets
from IPython import get_ipython
from IPython.display import DisplayHandle, display
from markupsafe import Markup
from traitlets import Unicode

from gpukit._notebook.chart import vega_javascript
from gpukit._notebook.widgets.figure import Figure, error_figure
from gpukit._notebook.widgets.html import Charts, macros, static_text
from gpukit._notebook.widgets.table import Table, datatables_javascript
from gpukit._notebook.widgets.worker import Worker

State = dict[str, Any]  # plain JSON

_SNAPSHOT_DELAY_S = 1.5
_POLL_S = 1


@dataclass
class Report:
    """What a report's kernel keeps. A later cell may change a panel, so all are redrawn at the end."""

    states: list[State]  # for the views, in the order of their making
    views: list[Any] = field(default_factory=list)
    shown: list[tuple["Displayable", DisplayHandle]] = field(default_factory=list)

    def add(self, view: Any) -> None:
        if len(self.views) < len(self.states):
            view._restore(self.states[len(self.views)])
        self.views.append(view)

    def draw(self) -> None:
        for view, state in zip(self.views, self.states, strict=False):
            view._restore(state)  # what was chosen on screen came after what the cells set
        for each, handle in self.shown:
            is_only_view = [each] == self.views  # whose selection the top of the page states
            handle.update({"text/plain": ""} if is_only_view else each._in_report(), raw=True)


for_report: Report | None = None  # set in a report's kernel, which gives HTML and no widgets


class Screen(ipywidgets.Widget):
    """What the browser shows of one thing.

    anywidget drops every update to a model whose script took over 2 s to load, as on a busy machine.
    So the content travels in this plain model, and `_View` only brings the script that draws it.
    """

    _model_module_version = Unicode(ipywidgets.__jupyter_widgets_base_version__).tag(sync=True)
    html = Unicode().tag(sync=True)
    status = Unicode().tag(sync=True)  # progress or a message
    detail = Unicode().tag(sync=True)  # the model id of a screen to show beneath


class _View(anywidget.AnyWidget):
    _esm = static_text("charts.js", "tables.js", "view.js")
    _css = static_text("figure.css", "notebook.css")
    screen = Unicode().tag(sync=True)
    vega = Unicode().tag(sync=True)
    datatables = Unicode().tag(sync=True)
    snapshot = Unicode().tag(sync=True)  # the CSS class of the output that it hides


@cache
def _libraries() -> dict[str, str]:
    """The ids of the models that carry the large scripts to the browser, once per kernel."""
    scripts = {"vega": vega_javascript(), "datatables": datatables_javascript()}
    return {name: Screen(html=script).model_id for name, script in scripts.items()}


class Snapshot:
    """Displays a screen, and after it static HTML that takes its place once the kernel is gone."""

    def __init__(self, screen: Screen) -> None:
        self._class = f"gk-snapshot-{uuid4().hex}"
        self._data = {"text/plain": ""}
        self._state: State = {}
        self._handle = DisplayHandle()
        self._worker = Worker()
        view = _View(screen=screen.model_id, snapshot=self._class, **_libraries())
        widget = {"model_id": view.model_id, "version_major": 2, "version_minor": 1}
        fallback = "Run this cell for its controls."
        display({"application/vnd.jupyter.widget-view+json": widget, "text/plain": fallback}, raw=True)
        self._handle.display(self._data, raw=True)

    def update(self, html: Markup, text: str) -> None:
        self._data = {"text/html": str(macros.snapshot(html, self._class)), "text/plain": text}
        self._handle.update(self._data, raw=True, metadata={"gpukit": self._state})

    def update_later(self, html: Callable[[], Markup], text: str) -> None:
        """Waits until the changes pause, since a picture takes longer to make than the live chart."""

        def task() -> None:
            time.sleep(_SNAPSHOT_DELAY_S)
            self._worker.stop_if_stale()
            self.update(html(), text)

        self._worker.submit(task)

    def keep(self, state: State) -> None:
        """Puts a part of the view's state in the notebook file, for a report of it."""
        if state != self._state:
            self._state = state
            self._handle.update(self._data, raw=True, metadata={"gpukit": state})


class Displayable(ABC):
    """Live in a notebook, HTML in a report, and its `repr` anywhere else.

    The browser's message `{"do": "name", ...}` calls the method `_on_name(...)`.
    """

    _screen: Screen | None = None
    _snapshot: Snapshot | None = None

    @abstractmethod
    def _html(self, charts: Charts) -> Markup: ...

    def _refresh(self) -> None:
        """Bring the screen up to date."""
        self._connect().html = self._html("live")

    def _poll(self) -> None:  # noqa: B027
        """Called now and then in a notebook, to notice an ingest."""

    def _connect(self) -> Screen:
        if not self._screen:
            self._screen = Screen()
            self._screen.on_msg(lambda _screen, message, _buffers: self._receive(**message))
            if _in_notebook():
                _polled()[self] = None
        return self._screen

    def _receive(self, do: str, **details: Any) -> None:
        try:
            getattr(self, f"_on_{do}")(**details)
        except Exception as error:
            self._fail(error)
        self._connect().send({"answers": do})  # the browser shows that it waits until it gets this

    def _on_sight(self, place: str) -> None:  # noqa: B027
        """`place` is "visible", "hidden" or "gone"."""

    def _on_retry(self) -> None:
        self._connect().send_state()  # some of it may have been lost with the connection
        self._refresh()

    def _say(self, text: str) -> None:
        self._connect().status = macros.message(text, "gk-said")

    def _fail(self, error: Exception) -> None:
        self._connect().status = macros.message(error_figure(error).sentence, "gk-failed")

    def _show_progress(self, share: float | None = None, text: str = "", answer: str = "") -> None:
        if self._screen:
            self._screen.status = macros.progress(share, text, answer)

    def _download(self, name: str, content: bytes) -> None:
        self._connect().send({"file": name}, [content])

    def _in_report(self) -> dict[str, str]:
        return {"text/html": str(self._html("report"))}

    def _ipython_display_(self) -> None:
        if for_report:
            for_report.shown.append((self, display(self._in_report(), raw=True, display_id=True)))
        elif _in_notebook():
            snapshot = Snapshot(self._connect())
            self._refresh()
            snapshot.update(self._html("picture"), repr(self))
            self._snapshot = snapshot
            self._keep_state()
        else:
            print(self)

    def _keep_state(self) -> None:  # noqa: B027
        """Put its part of the view's state in its snapshot."""


@cache
def _polled() -> WeakKeyDictionary[Displayable, None]:
    shown: WeakKeyDictionary[Displayable, None] = WeakKeyDictionary()  # in the order of their showing

    def poll() -> None:
        while True:
            time.sleep(_POLL_S)
            for each in shown.copy():
                each._poll()

    threading.Thread(target=poll, name="gpukit-poll", daemon=True).start()
    return shown


class WithTables(Displayable):
    """Keeps the order, the search and the page that the reader has chosen for each of its tables."""

    def __init__(self) -> None:
        self._tables: State = {}
        self._drawn: dict[str, Table] = {}

    def _arranged(self, figure: Figure, prefix: str = "") -> Figure:
        tables = {f"{prefix}{number}": table for number, table in enumerate(figure.tables, 1)}
        self._drawn |= tables
        return replace(figure, tables=[self._as_chosen(key, table) for key, table in tables.items()])

    def _as_chosen(self, key: str, table: Table) -> Table:
        return replace(table, key=key, **self._tables.get(key, {}))

    def _on_table(self, table: str, **chosen: Any) -> None:
        self._tables = self._tables | {table: chosen}
        self._refresh()

    def _on_export_table(self, table: str) -> None:
        rows = self._as_chosen(table, self._drawn[table]).rows
        self._download(f"{self._name}-{table}.csv", Figure("", data=rows).export(".csv")[0])

    @property
    @abstractmethod
    def _name(self) -> str: ...


class _ChartOutput(Displayable):
    def __init__(self, chart: Any) -> None:
        self._figure = Figure("", chart)

    def __repr__(self) -> str:
        return "Chart"

    def _html(self, charts: Charts) -> Markup:
        return macros.figure(self._figure, "UTC", charts)


def draw_charts_offline() -> None:
    """Have this kernel show Altair charts through our widget; Altair's own renderer needs the internet."""
    show_with("altair.vegalite.v6.api.TopLevelMixin", _show_chart)  # by name, so that it need not be loaded


def show_with(kind: type | str, show: Callable[[Any], None]) -> None:
    if _in_notebook():
        get_ipython().display_formatter.ipython_display_formatter.for_type(kind, show)


def _show_chart(chart: Any) -> None:
    import altair as alt

    if not for_report and alt.renderers.active != "default":
        raise NotImplementedError  # IPython goes on to the renderer that the user chose
    _ChartOutput(chart)._ipython_display_()


def is_watched() -> bool:
    """Whether a person runs this cell. A script sends no id with it, and looks at no screen."""
    return not for_report and _in_notebook() and "cellId" in get_ipython().get_parent().get("metadata", ())


def _in_notebook() -> bool:
    return hasattr(get_ipython(), "kernel")
