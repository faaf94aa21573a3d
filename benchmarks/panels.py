"""How long each exploring panel takes after a filter change, and whether rollups give what raw samples do.

    python -m benchmarks.panels [--samples 100000000 1000000000] [--raw 100000000] [--jobs 200000]

It runs on the sample logs, and on data generated in SQL: hosts of eight GPUs, sampled every minute for 90
days, which run one job at a time. Beyond `--raw` samples, a host has only rollups, copied from one that has
both.
"""

import argparse
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import polars as pl
from duckdb import DuckDBPyConnection as Connection

import gpukit
from benchmarks.timing import print_head, print_row
from gpukit._measures.bands import busy
from gpukit._measures.cache import kept_frame
from gpukit._measures.regimes import plane
from gpukit._measures.scope import Scope
from gpukit._notebook import SAMPLE_LOGS
from gpukit._notebook.widgets.html import macros
from gpukit._notebook.widgets.spec import Inputs, compute, find
from gpukit._store.database import Database
from gpukit._store.refresh import refresh
from gpukit._store.schema import script
from gpukit._store.tables import append, mark_records_stale

Filters = dict[str, dict[str, Any]]

PANELS = (
    *("scatter", "heatmap", "waits", "wait_groups", "queue", "alarm", "pools"),
    *("headroom", "mean_peak", "load_duration", "bands", "band_history", "key_figures", "coverage"),
    *("waterfall", "timeline", "job_waste", "job", "rules", "usage", "changes"),
)
SAMPLE_FILTERS: Filters = {
    "a month": {"since": "2026-10-01", "until": "2026-11-01"},
    "a pool": {"pool": "train"},
    "a host": {"host": "gpu01"},
    "a size": {"size": "5-8"},
}
FILTERS: Filters = {
    "a month": {"since": "2026-02-01", "until": "2026-03-01"},
    "a pool": {"pool": "pool0"},
    "a model": {"gpu_model": "NVIDIA H100 80GB HBM3"},
    "a host": {"host": "node001"},
    "a user": {"user": "user7"},
}
_START_S = 1_767_225_600  # 2026-01-01
_MINUTES = 90 * 24 * 60
_HOST_SAMPLES = 8 * _MINUTES


def build(path: Path, samples: int, jobs: int, raw: int) -> Scope:
    hosts, raw_hosts = (2 * math.ceil(count / _HOST_SAMPLES / 2) for count in (samples, min(samples, raw)))
    slot = max(1, _MINUTES * hosts // jobs)  # minutes for each job
    database = Database(path)
    with database.writing() as connection:
        _add_jobs(connection, hosts, slot)
        _add_samples(connection, raw_hosts, slot)
        mark_records_stale(connection)
        refresh(connection)
        if hosts > raw_hosts:
            _copy_rollups(connection, raw_hosts)
    return Scope(database)


def _add_jobs(connection: Connection, hosts: int, slot: int) -> None:
    connection.execute(f"""
        create temp table fleet as select n, printf('node%03d', n) as name, 'pool' || n % 2 as own_pool,
            if(n % 2 = 0, 'NVIDIA A100-SXM4-80GB', 'NVIDIA H100 80GB HBM3') as model
        from range({hosts}) numbers(n);
        create temp macro owner(job) as 'user' || hash(job::bigint) % 200;
        insert into _sources by name select 1 as source_id, 'generated' as path, 'generated' as format,
            0 as row_count, 0 as reject_count, [] as notes, now() as ingested_at, '{{}}' as bookmark;
        insert into _sites values ('gpukit.toml', 'generated', 'timezone = "Europe/Paris"', now());
        insert into _node_records by name
        select 1 as source_id, n as line, name as host, own_pool as pool, model as gpu_model, 8 as gpus
        from fleet;
        insert into _job_records by name
        select 1 as source_id, turn * {hosts} + n as line, line::varchar as job_id, own_pool as pool,
            [name] as hosts, owner(line) as user_name, 'completed' as state, 8 as gpus, 1 as node_count,
            to_timestamp({_START_S} + turn * {slot * 60}) as started_at,
            to_timestamp({_START_S} + (turn + 1) * {slot * 60}) as ended_at,
            to_timestamp({_START_S} + turn * {slot * 60} - (hash(turn, n) % 100)::int ** 2) as submitted_at
        from fleet, range({math.ceil(_MINUTES / slot)}) turns(turn)""")


def _add_samples(connection: Connection, hosts: int, slot: int) -> None:
    for host in range(hosts):
        rows = connection.sql(f"""
            select 1 as source_id, tick as line, name as host, model as gpu_model, (tick % 8)::varchar as gpu,
                to_timestamp({_START_S} + tick // 8 * 60) as ts, 81920 as mem_total_mib,
                least(100, hash(n, tick // {8 * slot}, 1) % 100 + hash(n, tick) % 15) as util_pct,
                hash(n, tick // {8 * slot}, 2) % 81920 as mem_used_mib
            from fleet, range({_HOST_SAMPLES}) ticks(tick) where n = {host} order by tick""")
        append(connection, "gpu_samples", pl.DataFrame(rows))
    connection.execute("""
        insert into _extents by name
        select 1 as source_id, '_gpu_samples' as table_name, host, gpu_model, min(ts) as first_at,
            max(ts) as last_at
        from _live_gpu_samples group by all;
        insert into _stale select table_name, host, first_at, last_at from _extents""")


def _copy_rollups(connection: Connection, raw_hosts: int) -> None:
    """Every host's jobs start at the same times, so a copy differs only in its names."""
    job = f"job_id::bigint + n - n % {raw_hosts}"
    names = {"host": "name", "short_name": "name", "job_id": job, "user_name": f"owner({job})"}
    hosts = connection.table("fleet").shape[0]
    for table in ("_gpu_slices", "_gpu_cells", "_holds", "_job_samples", "_job_days"):
        columns = ", ".join(names.get(name, name) for name in connection.table(table).columns)
        connection.execute(f"""
            create or replace temp table originals as from {table};
            insert into {table} select {columns} from originals
            join fleet on n % {raw_hosts} = job_id::bigint % {hosts} and n >= {raw_hosts}""")
    connection.execute(script("refresh/summaries").format(stale="true"))


def milliseconds(scope: Scope, name: str, filters: Filters, clock: Callable[[], float]) -> Iterator[float]:
    """From each new filter to what is sent to the browser. No filter is met twice."""
    kept_frame.cache_clear()  # type: ignore[attr-defined]
    compute(Inputs(find(name), scope, {}))
    for selection in filters.values():
        started = clock()
        result = compute(Inputs(find(name), scope.narrow(**selection), {}))
        if result.error:
            raise SystemExit(f"{name} under {selection}: {result.figure.sentence}")
        macros.result(result, "live")
        yield 1000 * (clock() - started)


def equals_raw(scope: Scope) -> bool:
    """Whether every cell of the scatter, and the busy share, are what the raw samples give."""
    raw = scope.frame(f"""
        select least(floor(util_pct / 5), 19) * 5 + 2.5 as util_pct,
            floor(mem_used_pct / 5) * 5 + 2.5 as memory,
            count(*) as samples, sum(util_pct) as total
        from gpu_samples where {scope.where("gpu_samples")} group by 1, 2 order by 1, 2""")
    mean = float(raw["total"].sum()) / float(raw["samples"].sum())
    cells = plane(scope).cells.select("util_pct", "memory", "samples")
    return cells.rows() == raw.drop("total").rows() and math.isclose(
        busy(scope).data["busy_pct"].item(), mean, rel_tol=1e-5
    )


def print_table(scope: Scope, filters: Filters, runs: int, cpu: bool) -> None:
    clock = time.process_time if cpu else time.perf_counter
    print_head(["Panel, ms after filtering by", *filters])
    for name in PANELS:
        times = zip(*(list(milliseconds(scope, name, filters, clock)) for _ in range(runs)), strict=True)
        print_row(name, *(f"{statistics.median(each):.0f}" for each in times))


def main(samples: list[int], raw: int, jobs: int, runs: int, cpu: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        fleet = gpukit.connect(Path(folder, "sample.duckdb"))
        fleet.ingest(SAMPLE_LOGS)
        print(f"The sample logs; the median of {runs} runs. The target is 100 ms.\n")
        print_table(fleet._scope, SAMPLE_FILTERS, runs, cpu)
        for size in samples:
            scope = build(Path(folder, f"{size}.duckdb"), size, jobs, raw)
            counts = "(select sum(samples) from _gpu_days), (select count(*) from gpu_samples), count(*)"
            sizes = scope.frame(f"select {counts} from jobs").row(0)
            print("\n{:,} generated samples, {:,} of them also raw, and {:,} jobs.\n".format(*sizes))
            print_table(scope, FILTERS, runs, cpu)
            if size <= raw:
                same = (equals_raw(scope.narrow(**each)) for each in FILTERS.values())
                print_row("equal to raw", *("yes" if each else "NO" for each in same))
            scope.database.path.unlink()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--samples", type=int, nargs="*", default=[100_000_000, 1_000_000_000])
    parser.add_argument("--raw", type=int, default=100_000_000)
    parser.add_argument("--jobs", type=int, default=200_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--cpu", action="store_true", help="CPU time of all threads, for a busy machine")
    main(**vars(parser.parse_args()))
