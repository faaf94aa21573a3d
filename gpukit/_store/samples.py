"""Rows into the tables of `tables.sql`, and samples out again, wherever and however they are stored."""

import numpy as np
import polars as pl
from duckdb import DuckDBPyConnection as Connection

from gpukit._store.frames import insert, registered
from gpukit._store.quoting import literal
from gpukit._store.tables import COLUMNS, DEVICE_LABELS, SERIES_KEYS

_CLUSTER = "coalesce(cluster, (from _default_cluster))"
_SQL_TYPES: dict[pl.DataType, str] = {pl.Float64(): "double", pl.Int64(): "bigint"}


def append(connection: Connection, table: str, rows: pl.DataFrame) -> None:
    """`rows` has any of the columns that `COLUMNS` gives for the table."""
    if table == "gpu_samples" and len(rows):
        rows = _with_room_for_measures(connection, _with_device_numbers(connection, rows))
    insert(connection, f"_{table}", rows)


def take_in(connection: Connection, table: str, files: list[str]) -> None:
    """Move rows from Parquet files into the database."""
    for file in files:
        append(connection, table, pl.read_parquet(file, glob=False, hive_partitioning=False))
    connection.execute(
        "update _extents set parquet_path = null where list_contains(?, parquet_path)", [files]
    )
    declare_live_views(connection)


def stored(table: str) -> str:
    """A query for the samples inside the database, duplicates too, each with its rowid as `place`."""
    if table != "gpu_samples":
        return f"select *, rowid as place from _{table}"
    return f"""
        from _gpu_measures where false union all by name
        select s.*, s.rowid as place, {", ".join(DEVICE_LABELS)}
        from _gpu_samples s join _gpu_devices using (device)"""


def forget_unused_devices(connection: Connection) -> None:
    connection.execute("delete from _gpu_devices where device not in (select device from _gpu_samples)")


def files_outside(connection: Connection) -> dict[str, list[str]]:
    """The Parquet files of each table that has any."""
    return dict(
        connection.execute(
            "select table_name[2:], list(distinct parquet_path order by parquet_path) from _extents "
            "where parquet_path is not null group by all"
        ).fetchall()
    )


def declare_live_views(connection: Connection) -> None:
    """`_live_<table>` has no duplicates, the cluster filled in, and the rows in Parquet files too."""
    connection.execute("create table if not exists _default_cluster as select 'default' as cluster")
    outside = files_outside(connection)
    for table in SERIES_KEYS:
        parts = _live_gpu_parts() if table == "gpu_samples" else [_live(table, f"_{table}")]
        if files := outside.get(table):
            listed = ", ".join(map(literal, files))
            parts.append(_live(table, f"read_parquet([{listed}], hive_partitioning = false)"))
        connection.execute(f"create or replace view _live_{table} as {' union all by name '.join(parts)}")


def _live(table: str, rows: str) -> str:
    return f"{_labelled(table, rows)} where duplicate is not true"


def _live_gpu_parts() -> list[str]:
    devices = _labelled("gpu_samples", "_gpu_devices")
    return [
        "from _gpu_measures where false",
        f"select d.*, s.* exclude (device) from _gpu_samples s join ({devices}) d using (device) "
        "where duplicate is not true",
    ]


def _labelled(table: str, rows: str) -> str:
    """`label` is a hash of the texts by which samples are rolled up, and far cheaper to group by."""
    if "host" not in COLUMNS[table]:
        return f"select * replace ({_CLUSTER} as cluster) from {rows}"
    texts = ", ".join([_CLUSTER, *(DEVICE_LABELS[1:] if table == "gpu_samples" else ["host"])])
    return f"select * replace ({_CLUSTER} as cluster), hash({texts}) as label from {rows}"


def _with_device_numbers(connection: Connection, rows: pl.DataFrame) -> pl.DataFrame:
    labels = pl.DataFrame([rows[name] for name in DEVICE_LABELS if name in rows])
    # Most labels are the same throughout a batch, and comparing is quicker than hashing.
    varying = [column for column in labels if column.ne_missing(column.head(1)).any()]
    hashes = pl.DataFrame(varying or labels).hash_rows()
    firsts = hashes.arg_unique()
    seen = _numbered(connection, labels[firsts].with_columns(hash=hashes[firsts])).sort("hash")
    places = np.searchsorted(seen["hash"].to_numpy(), hashes.to_numpy())
    return rows.drop(labels.columns).hstack([pl.Series("device", seen["device"].to_numpy()[places])])


def _numbered(connection: Connection, devices: pl.DataFrame) -> pl.DataFrame:
    """The devices with their numbers, which new ones are given here."""
    none = pl.DataFrame(schema={name: COLUMNS["gpu_devices"][name] for name in DEVICE_LABELS})
    same = " and ".join(f"seen.{name} is not distinct from d.{name}" for name in DEVICE_LABELS)
    devices = pl.concat([none, devices], how="diagonal_relaxed")
    with registered(connection, seen=devices):
        known = pl.DataFrame(
            connection.sql(f"select seen.*, device from seen left join _gpu_devices d on {same}")
        )
    if not known["device"].has_nulls():
        return known
    ((last,),) = connection.execute("select coalesce(max(device), 0) from _gpu_devices").fetchall()
    new = known.filter(pl.col("device").is_null()).sort(DEVICE_LABELS)
    new = new.with_columns(device=pl.int_range(last + 1, last + 1 + len(new), dtype=pl.Int32))
    insert(connection, "_gpu_devices", new.drop("hash"))
    return pl.concat([known.drop_nulls("device"), new])


def _with_room_for_measures(connection: Connection, rows: pl.DataFrame) -> pl.DataFrame:
    present = connection.table("_gpu_samples").columns
    for name, kind in COLUMNS["gpu_measures"].items():
        if name in rows and name not in present:
            if rows[name].count():
                connection.execute(f"alter table _gpu_samples add column {name} {_SQL_TYPES[kind]}")
            else:
                rows = rows.drop(name)
    return rows
