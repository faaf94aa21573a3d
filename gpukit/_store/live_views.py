"""The views through which samples are read, wherever and however they are stored."""

from duckdb import DuckDBPyConnection as Connection

from gpukit._store.quoting import literal
from gpukit._store.tables import COLUMNS, DEVICE_LABELS, SERIES_KEYS

_CLUSTER = "coalesce(cluster, (from _default_cluster))"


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
