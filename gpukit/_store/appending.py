"""Rows into the tables of `tables.sql`, which says why GPU samples change shape on the way."""

import numpy as np
import polars as pl
from duckdb import DuckDBPyConnection as Connection

from gpukit._store.frames import insert, registered
from gpukit._store.live_views import declare_live_views
from gpukit._store.tables import COLUMNS, DEVICE_LABELS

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
