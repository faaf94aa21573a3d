"""This machine's GPUs as they are now. It needs no database, and so is no part of an explorer."""

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime, timedelta
from typing import ClassVar

import polars as pl
from markupsafe import Markup

from gpukit import _text as words
from gpukit._collect import SHORTEST_INTERVAL_S, Clock, Tables, sampled
from gpukit._collect.command import this_host
from gpukit._collect.gpus import Gpus
from gpukit._errors import UsageError
from gpukit._measures import recent
from gpukit._notebook import marks, theme
from gpukit._notebook.chart import Chart
from gpukit._notebook.widgets.display import WithTables
from gpukit._notebook.widgets.figure import Figure, error_figure
from gpukit._notebook.widgets.html import Charts, macros
from gpukit._notebook.widgets.table import Table

_KEPT_SAMPLES = 60
_READINGS = ("busy_pct", "sm_active_pct", "mem_used_mib", "mem_total_mib", "power_w", "temp_c")


def live(interval_s: float = 2) -> "Live":
    """A notebook panel that follows this machine's GPUs, with start and stop. It writes nothing."""
    if not SHORTEST_INTERVAL_S <= interval_s <= 3600:
        raise UsageError(f"interval_s must be from {SHORTEST_INTERVAL_S} to 3600, not {interval_s}.")
    panel = Live(interval_s)
    panel.start()
    return panel


class Live(WithTables):
    # Running a cell again would otherwise leave its old panel sampling, unseen, for the kernel's life.
    _latest: ClassVar["Live | None"] = None
    _name = "live"

    def __init__(self, interval_s: float) -> None:
        super().__init__()
        self._interval_s = interval_s
        self._samples: deque[tuple[datetime, Tables]] = deque(maxlen=_KEPT_SAMPLES)
        self._figure = Figure("There is no sample yet.")
        self._running = False
        self._thread: threading.Thread | None = None
        self._stopping = threading.Event()

    @property
    def running(self) -> bool:
        """Whether it is sampling."""
        return self._running

    @property
    def data(self) -> pl.DataFrame:
        """The samples on show, with columns as in `gpu_samples`."""
        return recent.frame("gpu_samples", self._samples.copy())

    def start(self) -> None:
        """Sample until `stop`, or until another live panel starts. It returns with the first sample."""
        if Live._latest:
            Live._latest.stop()
        Live._latest = self
        self._stopping.clear()
        shown = threading.Event()
        self._thread = threading.Thread(target=self._sample, args=[shown], name="gpukit-live", daemon=True)
        self._thread.start()
        shown.wait()

    def stop(self) -> None:
        """Stop sampling, and release the driver."""
        self._stopping.set()
        if self._thread:
            self._thread.join()
            self._thread = None
            if self._snapshot:
                self._snapshot.update(self._html("picture"), repr(self))

    _on_start, _on_stop = start, stop

    def __repr__(self) -> str:
        return self._figure.sentence

    def _html(self, charts: Charts) -> Markup:
        buttons = macros.start_stop(self._running) if charts == "live" else Markup()
        return buttons + macros.figure(self._arranged(self._figure), "UTC", charts)

    def _sample(self, shown: threading.Event) -> None:
        try:
            with closing(Gpus()) as gpus:
                self._running = True
                for sample in sampled([gpus.read], Clock(self._stopping.wait), self._interval_s):
                    self._samples.append(sample)
                    self._figure = _figure(list(self._samples), self._interval_s)
                    self._refresh()
                    shown.set()
        except Exception as error:
            self._figure = error_figure(error)
        finally:
            self._running = False
            self._refresh()
            shown.set()


def _figure(samples: Sequence[tuple[datetime, Tables]], interval_s: float) -> Figure:
    moment, tables = samples[-1]
    devices = recent.devices(recent.frame("gpu_samples", samples))
    latest = devices.filter(ts=moment)
    processes = recent.frame("gpu_processes", samples[-1:]).drop("ts", "gpu_uuid")
    busy = recent.mean_busy_pct(latest)
    state = "do not say how busy they are" if busy is None else f"are {words.percent(busy)} busy"
    strips, finding = devices.filter(~pl.col("is_split")), f"The GPUs of {this_host()} {state}"
    chart = _chart(strips, timedelta(seconds=interval_s), finding) if len(strips) else None
    faults = "".join(f" GPU {event['gpu']}: {event['detail']}." for event in tables["gpu_events"])
    holders = words.count(len(processes), "process", "processes")
    listed = [
        _table(latest.select("gpu", "gpu_model", *_READINGS), "Devices"),
        _table(processes, "Processes"),
    ]
    said = f"At {moment.astimezone():%H:%M:%S}, {holders} held GPU memory.{faults}"
    return Figure(said, chart, tables=listed)


def _table(rows: pl.DataFrame, title: str) -> Table:
    return Table(rows, title, limit=16, hide=[column.name for column in rows if column.is_null().all()])


def _chart(devices: pl.DataFrame, step: timedelta, finding: str) -> Chart:
    """A strip for each device that fills from the right, on this machine's clock."""
    now = devices["ts"][-1].astimezone()
    end, until = now.replace(tzinfo=None), pl.col("ts").dt.replace_time_zone(None) + now.utcoffset()
    start = end - step * _KEPT_SAMPLES
    cells = devices.select("gpu", "busy_pct", "mem_used_mib", since=until - step, ts=until)
    color = marks.amount("busy_pct", scale={"domain": [0, 100], "range": theme.RAMP})
    x = marks.times("since", now.tzname(), scale={"domain": [start.isoformat(), end.isoformat()]})
    y = marks.rows(devices["gpu"], "GPU", scale={"paddingInner": 0.15})
    base = marks.plot(cells.filter(pl.col("ts") > start).drop_nulls("busy_pct"), hide=["since"])
    # The stroke closes the hairlines between neighbours.
    strips = base.mark("rect", clip=True, strokeWidth=1).encode(x=x, x2="ts", y=y, fill=color, stroke=color)
    strips = strips.having(height={"step": 22 if devices["gpu"].n_unique() <= 16 else 12})
    return strips.titled(finding, "Share of time in which a kernel ran. Blank means not measured.")
