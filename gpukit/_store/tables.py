"""The tables that readers fill, as `sql/tables.sql` declares them: adding, reading and deleting rows."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl
from duckdb import DuckDBPyConnection as Connection

from gpukit._store.connection import fetch_once, insert, literal, one_column, one_row, registered

SQL = Path(__file__).with_name("sql")
TABLES_SQL = (SQL / "tables.sql").read_text(encoding="utf-8")

# What tells one series of samples from another.
SERIES_KEYS = {
    "gpu_samples": ("host", "gpu"),
    "gpu_processes": ("host", "gpu", "gpu_uuid", "pid", "job_id"),
    "gpu_events": ("host", "gpu", "kind"),
    "disk_samples": ("host", "device"),
    "cpu_samples": ("host", "cpu"),
    "net_samples": ("host", "interface"),
    "train_steps": ("run", "step"),
    "latency_samples": ("pool", "service"),
    "pool_samples": ("pool", "queue"),
}
RECORD_TABLES = ("job_records", "node_records", "node_events")

_TYPES: dict[str, pl.DataType] = {
    "varchar": pl.String(),
    "varchar[]": pl.List(pl.String),
    "integer": pl.Int32(),
    "bigint": pl.Int64(),
    "double": pl.Float64(),
    "boolean": pl.Boolean(),
    "timestamptz": pl.Datetime("us", "UTC"),
}
_SQL_TYPES = {kind: name for name, kind in _TYPES.items()}


def _columns(table: str) -> dict[str, pl.DataType]:
    body = re.sub(r"--.*", "", TABLES_SQL).partition(f"create table _{table} (")[2].partition(");")[0]
    return {name: _TYPES[kind] for name, kind, *_ in map(str.split, body.split(","))}


COLUMNS = {table: _columns(table) for table in re.findall(r"^create table _(\w+)", TABLES_SQL, re.MULTILINE)}
COLUMNS["gpu_samples"] |= COLUMNS["gpu_devices"] | COLUMNS["gpu_measures"]
del COLUMNS["gpu_samples"]["device"]
DEVICE_LABELS = [name for name in COLUMNS["gpu_devices"] if name != "device"]

_NEW_DEVICES = """
insert into _gpu_devices by name
select {labels}, (select coalesce(max(device), 0) from _gpu_devices) + row_number() over (order by {labels})
    as device
from seen anti join _gpu_devices d on {same}"""


def declare_live_views(connection: Connection) -> None:
    """`_live_<table>` has no duplicates, the cluster filled in, and the rows in Parquet files too."""
    connection.execute("create table if not exists _default_cluster as select 'default' as cluster")
    # Written out, since a subquery here would halve the speed of the join to `_gpu_devices`.
    cluster = f"coalesce(cluster, {literal(*one_row(connection, 'from _default_cluster'))})"
    outside = files_outside(connection)
    for table in SERIES_KEYS:
        parts = [_labelled(table, f"_{table}", cluster)]
        if table == "gpu_samples":
            devices = _labelled(table, "_gpu_devices", cluster)
            parts = ["from _gpu_measures where false", f"from _gpu_samples join ({devices}) using (device)"]
        if files := outside.get(table):
            parquet = f"read_parquet({literal(files)}, hive_partitioning = false)"
            parts.append(_labelled(table, parquet, cluster))
        rows = " union all by name ".join(parts)
        connection.execute(
            f"create or replace view _live_{table} as from ({rows}) where duplicate is not true"
        )


def _labelled(table: str, rows: str, cluster: str) -> str:
    """`label` is a hash of the texts by which samples are rolled up, and far cheaper to group by."""
    texts = ", ".join([cluster, *(DEVICE_LABELS[1:] if table == "gpu_samples" else ["host"])])
    label = f", hash({texts}) as label" if "host" in COLUMNS[table] else ""
    return f"select * replace ({cluster} as cluster){label} from {rows}"


def files_outside(connection: Connection) -> dict[str, list[str]]:
    """The Parquet files of each table that has any."""
    return dict(
        connection.execute(
            "select table_name[2:], list(distinct parquet_path order by parquet_path) from _extents "
            "where parquet_path is not null group by all"
        ).fetchall()
    )


def stored(table: str) -> str:
    """A query for the samples inside the database, duplicates too, each with its rowid as `place`."""
    if table != "gpu_samples":
        return f"select *, rowid as place from _{table}"
    return f"""
        from _gpu_measures where false union all by name
        select s.*, s.rowid as place, {", ".join(DEVICE_LABELS)}
        from _gpu_samples s join _gpu_devices using (device)"""


def append(connection: Connection, table: str, rows: pl.DataFrame) -> None:
    """`rows` has any of the columns that `COLUMNS` gives for the table."""
    if table == "gpu_samples" and len(rows):
        rows = _with_room_for_measures(connection, _with_device_numbers(connection, rows))
    insert(connection, f"_{table}", rows)


def take_in(connection: Connection, table: str, files: list[str]) -> None:
    """Move rows from Parquet files into the database."""
    for file in files:
        append(connection, table, pl.read_parquet(file, glob=False, hive_partitioning=False))
    connection.execute(f"update _extents set parquet_path = null where parquet_path in {literal(files)}")
    declare_live_views(connection)


def _with_device_numbers(connection: Connection, rows: pl.DataFrame) -> pl.DataFrame:
    labels = pl.DataFrame([rows[name] for name in DEVICE_LABELS if name in rows])
    # Most labels are the same throughout a batch, and comparing is quicker than hashing.
    varying = [column for column in labels if column.ne_missing(column.head(1)).any()]
    hashes = pl.DataFrame(varying or labels).hash_rows()
    firsts = hashes.arg_unique()
    none = pl.DataFrame(schema={name: COLUMNS["gpu_devices"][name] for name in DEVICE_LABELS})
    seen = pl.concat([none, labels[firsts].with_columns(hash=hashes[firsts])], how="diagonal_relaxed")
    same = " and ".join(f"seen.{name} is not distinct from d.{name}" for name in DEVICE_LABELS)
    numbers = f"select hash, device from seen left join _gpu_devices d on {same} order by hash"
    with registered(connection, seen=seen):
        if (known := fetch_once(connection, numbers))["device"].has_nulls():
            connection.execute(_NEW_DEVICES.format(same=same, labels=", ".join(DEVICE_LABELS)))
            known = fetch_once(connection, numbers)
    places = np.searchsorted(known["hash"].to_numpy(), hashes.to_numpy())
    return rows.drop(labels.columns).hstack([pl.Series("device", known["device"].to_numpy()[places])])


def _with_room_for_measures(connection: Connection, rows: pl.DataFrame) -> pl.DataFrame:
    present = connection.table("_gpu_samples").columns
    for name, kind in COLUMNS["gpu_measures"].items():
        if name in rows and name not in present:
            if rows[name].count():
                connection.execute(f"alter table _gpu_samples add column {name} {_SQL_TYPES[kind]}")
            else:
                rows = rows.drop(name)
    return rows


def mark_records_stale(connection: Connection) -> None:
    connection.execute(f"insert into _stale (table_name) select '_' || unnest({literal([*RECORD_TABLES])})")


def delete_rows(connection: Connection, after_lines: dict[int, int]) -> None:
    """For each source, the rows that lie after a line; after line 0, all of them."""
    by_line = defaultdict(list)
    for source_id, line in after_lines.items():
        by_line[line].append(source_id)
    if whole := by_line.pop(0, None):
        _delete_whole(connection, f"source_id in {whole}")
    if by_line:
        tails = " or ".join(f"source_id in {ids} and line > {line}" for line, ids in by_line.items())
        _delete_tails(connection, [source for source, line in after_lines.items() if line], tails)


def _delete_whole(connection: Connection, chosen: str) -> None:
    connection.execute(
        f"insert into _stale select table_name, host, first_at, last_at from _extents where {chosen}"
    )
    for table in (*SERIES_KEYS, *RECORD_TABLES, "policy_records", "rejects"):
        (count,) = one_row(connection, f"delete from _{table} where {chosen}")
        if count and table in RECORD_TABLES:
            mark_records_stale(connection)
        if count and table == "gpu_samples":
            connection.execute(
                "delete from _gpu_devices where device not in (select device from _gpu_samples)"
            )
    if any(one_column(connection, f"delete from _extents where {chosen} returning parquet_path")):
        declare_live_views(connection)


def _delete_tails(connection: Connection, sources: list[int], tails: str) -> None:
    connection.execute(f"delete from _rejects where {tails}")
    listing = f"select distinct table_name from _extents where source_id in {sources}"
    for table in one_column(connection, listing):
        host = "host" if "host" in COLUMNS[table[1:]] else "null"
        rows = f"({stored(table[1:])}) where {tails}"
        changed = f"select '{table}', {host}, min(ts), max(ts) from {rows} group by 2, ts is null"
        if connection.execute(f"insert into _stale {changed}").fetchall() != [(0,)]:
            connection.execute(f"delete from {table} where {tails}")
