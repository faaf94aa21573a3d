"""`sacctmgr show event`: the periods in which nodes were down or drained."""

from collections.abc import Iterator

import polars as pl

from gpukit import _recipes
from gpukit._errors import UnreadableError
from gpukit._formats import Format, Log, Rows
from gpukit._formats.numbers import each_distinct
from gpukit._formats.schedulers import slurm_table as table
from gpukit._formats.schedulers.slurm_table import first_of, time_cells
from gpukit._formats.schedulers.slurm_values import node_state

# Events that are not outages, by a pattern of their state.
_NO_OUTAGE = {
    r"^(idle\+)?power": "periods in which nodes were powered down to save energy",
    "future": "periods in which nodes were not installed yet (FUTURE)",
}
_COLUMNS = table.Columns(
    command="sacctmgr",
    used={
        **dict.fromkeys(("cluster", "nodename"), table.WORD),
        **dict.fromkeys(("timestart", "timeend"), table.TIME),
        "state": table.STATE,
        "reason": table.FREE_TEXT,
    },
    aliases={"start": "timestart", "end": "timeend"},
    unused={
        "event(raw)?|duration|stateraw|cpus": table.WORD,
        "user": table.USER,
        "tres": table.TRES,
        "clusternodes": table.HOSTS,
    },
    accepts=lambda names: {"nodename", "timestart"} <= names and "flags" not in names,  # reservations
    looks_like_row=r"\dT\d\d:\d\d:\d\d.*(?:\b(?:DOWN|DRAIN|MAINT|FUTR)|Cluster Registered)",
)


def read(log: Log) -> Iterator[Rows]:
    events = table.SlurmTable(log, _COLUMNS)
    if not {"nodename", "timestart", "timeend"} <= events.names:
        raise UnreadableError(f"events need NodeName, TimeStart and TimeEnd. Use: {_recipes.NODE_EVENTS}")
    for rows in events:
        note = "events of the whole cluster are not outages, and were passed over"
        yield Rows(
            "node_events", _events(log, log.pass_over(rows, first_of(rows, "nodename").is_null(), note))
        )


def _events(log: Log, rows: pl.DataFrame) -> pl.DataFrame:
    # Only the events of one node come in order.
    started = log.times(time_cells(rows, "timestart"), by=rows["nodename"])
    ends = time_cells(rows, "timeend")
    events = rows.select(
        "line",
        cluster=first_of(rows, "cluster"),
        host="nodename",
        state=each_distinct(first_of(rows, "state"), node_state, pl.String),
        started_at=started,
        ended_at=log.times(ends, not_before=started),
        reason=first_of(rows, "reason"),
    )
    dated = pl.col("started_at").is_not_null() & (pl.col("ended_at").is_not_null() | ends.is_null())
    events = log.keep(events, dated, "its times are not full dates; check SLURM_TIME_FORMAT")
    events = log.keep(events, ~pl.col("host").str.ends_with("+"), "its NodeName is cut short; export with -P")
    for pattern, periods in _NO_OUTAGE.items():
        note = f"{periods} are not outages, and were passed over"
        events = log.pass_over(events, events["state"].str.contains(pattern), note)
    return events


FORMAT = Format(
    "sacctmgr-events", "Capacity", "Node outages", _recipes.NODE_EVENTS, _COLUMNS.detect, read, precedence=-12
)
