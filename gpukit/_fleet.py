"""What `connect` returns: a database and a selection, with one method for each question."""

import json
import os
from collections.abc import Sequence
from glob import iglob
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import polars as pl

from gpukit._errors import UsageError, suggest
from gpukit._measures import allocation, bands, changes, chargeback, headroom, user_sql, waits
from gpukit._measures.scope import Names, Scope, When
from gpukit._site import FileOptions
from gpukit._store.database import Database
from gpukit._text import to_moment

# Methods import what they need, so that an ingest from cron never loads the charts or the replay's compiler.
if TYPE_CHECKING:
    from gpukit._measures.changes import Changes
    from gpukit._notebook.widgets.explorer import Explorer
    from gpukit._planning.plan import Plan
    from gpukit._replay.world import Policy
    from gpukit._store.ingest.receipt import Receipt
    from gpukit._verdict.result import Verdict

PathLike = str | os.PathLike[str]


def database_path(given: PathLike | None) -> Path:
    return Path(given or os.environ.get("GPUKIT_DB") or "gpukit.duckdb")


def connect(path: PathLike | None = None) -> "Fleet":
    """Open a database, creating it if need be. The default is `$GPUKIT_DB`, then `gpukit.duckdb`."""
    database = Database(database_path(path))
    database.catch_up()
    fleet = Fleet(Scope(database))
    # A report hands its filters to the notebook that it runs.
    return fleet.where(**json.loads(filters)) if (filters := os.environ.get("GPUKIT_FILTERS")) else fleet


class Fleet:
    """A database and a selection of its rows. It holds no lock between calls. Get one from `connect`."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def __repr__(self) -> str:
        filters = "".join(f", {name}={value}" for name, value in self._scope.selection.given().items())
        return f"Fleet({str(self.path)!r}{filters})"

    @property
    def path(self) -> Path:
        """The DuckDB file."""
        return self._scope.database.path

    def ingest(
        self, *paths: PathLike, again: bool = False, scheduler: Any = None, **options: Any
    ) -> "Receipt":
        """Read files, folders or globs. Only what is new is added.

        `options` are the keys under `[[files]]` in the site file, such as `timezone`, `host` or `fields`.
        They stay with a file until others are given; `again` reads it afresh with only these.
        `scheduler`, a Dask client or address, has workers do the parsing.
        """
        from gpukit._store.ingest.run import ingest

        for path in paths:
            if not isinstance(path, str | os.PathLike):
                raise UsageError(
                    f"ingest takes paths, not a {type(path).__name__}. For a list: ingest(*paths)."
                )
        found = [_locate(path) for path in paths]
        return ingest(self._scope.database, found, _file_options(options), again, scheduler)

    def remove(self, *sources: PathLike | int) -> list[str]:
        """Forget what was read from files, folders, globs or `source_id`s. Returns their paths."""
        from gpukit._store.ingest.run import remove

        return remove(self._scope.database, sources)

    def where(
        self,
        *,
        since: When = None,
        until: When = None,
        cluster: Names = None,
        pool: Names = None,
        gpu_model: Names = None,
        host: Names = None,
        user: Names = None,
        account: Names = None,
        qos: Names = None,
        size: Names = None,
        state: Names = None,
    ) -> "Fleet":
        """The same database under these filters, which replace earlier ones of the same name.

        Times are half-open and in the site's zone. The others take a name, or several. `size` is a job's
        GPUs: 4, "5-8" or "65+".
        """
        filters = {name: value for name, value in locals().items() if name != "self" and value is not None}
        scope = self._scope.narrow(**filters)
        for name in filters.keys() - scope.selection.given().keys():
            raise UsageError(f"`{name}` lists no names. Leave it out to select all of them.")
        scope.check_names()
        return Fleet(scope)

    def sql(self, query: str) -> pl.DataFrame:
        """Run read-only SQL. The documented tables and views show only the selected rows."""
        return user_sql.read(self._fresh(), query)

    def execute(self, statement: str) -> pl.DataFrame:
        """Run SQL that changes the database, to keep views and tables of your own. Filters do not apply."""
        return user_sql.write(self._scope, statement)

    def waits(self, by: str | Sequence[str] | None = None, percentiles: Sequence[float] = ()) -> pl.DataFrame:
        """On-time share and waits of GPU jobs. Best-effort jobs count only when grouped by qos.

        `by` is any of hour, day, week, month, quarter, size, user, account, qos, state, cluster and pool;
        without it there is one row. `percentiles=[99]` adds `p99_wait_s` to the median, p90 and p95.
        """
        return waits.waits(self._fresh(), by, percentiles=percentiles).data

    def allocation(self) -> pl.DataFrame:
        """Installed, available and allocated GPU-hours of each pool."""
        return allocation.pool_hours(self._fresh()).data.drop("basis", "hours")

    def usage(self, by: str | Sequence[str] | None = None) -> pl.DataFrame:
        """GPU-hours and charges, with failed and idle hours, energy, carbon, quota used and waits.

        `by` is any of day, week, month, quarter, cluster, pool, account, user_name, qos, gpu_model, size and
        state; without it there is one row.
        """
        from gpukit._planning.prices import owned_per_gpu_hour

        with (scope := self._fresh()).database.reading():
            return chargeback.usage(scope, by, owned_per_gpu_hour(scope.unfiltered())).data

    def changes(self, by: str | None = None) -> "Changes":
        """The selected period, else the latest month, against the one before: `.figures` and `.drivers`.

        `by` is account, user_name, pool, qos or size.
        """
        from gpukit._planning.prices import owned_per_gpu_hour

        with (scope := self._fresh()).database.reading():
            return changes.changes(scope, by, owned_per_gpu_hour(scope.unfiltered()))

    def headroom(
        self, *, availability: float | None = None, growth: float = 0, margin: float | None = None
    ) -> pl.DataFrame:
        """Supply, demand and headroom of each pool in GPU-days. The arguments are shares, such as 0.85."""
        room = headroom.headroom(self._fresh(), availability=availability, growth=growth, margin=margin)
        return room.pools

    def bands(self, workload: str | None = None) -> pl.DataFrame:
        """Each pool's busy share against the band of its own workload, or of training, inference or mixed."""
        return bands.bands(self._fresh(), workload=workload).data

    def verdict(self) -> "Verdict":
        """Whether there are enough GPUs, why, and what to fix or buy."""
        from gpukit._verdict.fleet import decide

        return decide(self._fresh())

    def replay(
        self,
        policy: "Policy" = "backfill",
        gpus: int | None = None,
        *,
        nodes: int | None = None,
        growth: float = 0,
        speedup: float = 1,
        lift_limits: bool = False,
        merge_pools: bool = False,
        quotas: dict[str, float | None] | None = None,
        user_gpus: int | None = None,
        tiers: list[str] | None = None,
        preemption: bool | None = None,
        checkpoint_minutes: float | None = None,
        time_limit_hours: float | None = None,
        one_rack: bool = False,
    ) -> pl.DataFrame:
        """Each attempt's wait when the history is scheduled again.

        `policy` is site (the exported one), fifo, backfill, fairshare or firstfit.
        """
        from gpukit._verdict.what_if import WhatIf, replay_history

        what_if = WhatIf(
            growth=growth,
            speedup=speedup,
            lift_limits=lift_limits,
            merge_pools=merge_pools,
            quotas=quotas or {},
            user_gpus=user_gpus,
            tiers=tiers or (),
            preemption=preemption,
            checkpoint_minutes=checkpoint_minutes,
            time_limit_hours=time_limit_hours,
            one_rack=one_rack,
        )
        return replay_history(self._fresh(), policy, what_if, gpus, nodes)

    def plan(self, **prices: Any) -> "Plan":
        """Upgrades, costs and next quarter, from this history. `prices` are the keys under `[prices]`."""
        from gpukit._planning.plan import Plan

        return Plan(self._fresh(), prices)

    def explore(self) -> "Explorer":
        """A filter bar for a notebook. Its `panel` method gives the panels that follow it."""
        from gpukit._notebook.report import render
        from gpukit._notebook.widgets.explorer import Explorer

        return Explorer(self._fresh(), report=render)

    def report(self, output: PathLike, notebook: PathLike | None = None, *, anonymize: bool = False) -> Path:
        """Render the report notebook, or one of your own, to a single HTML file."""
        from gpukit._notebook.report import render

        return render(self._fresh(), Path(output), Path(notebook) if notebook else None, anonymize)

    def account_reports(self, folder: PathLike) -> list[Path]:
        """Write the report for each selected account into `folder`. None names anybody else."""
        from gpukit._notebook.report import render_accounts

        return render_accounts(self._fresh(), Path(folder))

    def notices(
        self, folder: PathLike, *, owners: int = 10, markdown: bool = False, preview: bool = False
    ) -> list[Path]:
        """Draft an .eml to each of the `owners` of the costliest waste, from the folder's template.txt.

        No job is in two notices, unless one was a `preview`. Nothing is sent.
        """
        from gpukit._notebook.report.notices import draft

        return draft(self._fresh(), Path(folder), owners, markdown, preview)

    def _fresh(self) -> Scope:
        # A scope remembers the site file, which an ingest since the last call may have changed.
        return self._scope.narrow()


def _locate(path: PathLike) -> str:
    """A notebook runs in its own folder, so a path that is not there is tried where `gpukit lab` started."""
    text, started_in = os.fspath(path), os.environ.get("GPUKIT_STARTED_IN")

    def is_in(folder: str) -> bool:
        return Path(folder, text).exists() or any(iglob(text, root_dir=folder, recursive=True))  # noqa: PTH207

    return str(Path(started_in, text)) if started_in and not is_in(".") and is_in(started_in) else text


def _file_options(given: dict[str, Any]) -> FileOptions:
    known = FileOptions.__struct_fields__
    if stray := next((name for name in given if name not in known), None):
        nearest = suggest("timezone" if stray == "tz" else stray, known)
        raise UsageError(f"ingest has no option {stray!r}. {nearest}")
    if given.get("start") is not None:
        to_moment(given["start"], "UTC", "start")
        given = given | {"start": str(given["start"])}
    try:
        return msgspec.convert(given, FileOptions)
    except msgspec.ValidationError as error:
        raise UsageError(f"An option of ingest is wrong: {error}".replace("`$.", "`")) from None
