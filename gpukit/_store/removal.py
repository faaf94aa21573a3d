"""Taking a source's rows out again."""

from collections import defaultdict

from duckdb import DuckDBPyConnection as Connection

from gpukit._store import schema
from gpukit._store.live_views import declare_live_views, stored
from gpukit._store.tables import COLUMNS, RECORD_TABLES, SERIES_KEYS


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
    for table in (*SERIES_KEYS, *RECORD_TABLES, "rejects"):
        ((count,),) = connection.execute(f"delete from _{table} where {chosen}").fetchall()
        if count and table in RECORD_TABLES:
            schema.mark_records_stale(connection)
        if count and table == "gpu_samples":
            connection.execute(
                "delete from _gpu_devices where device not in (select device from _gpu_samples)"
            )
    if any(
        path
        for (path,) in connection.execute(
            f"delete from _extents where {chosen} returning parquet_path"
        ).fetchall()
    ):
        declare_live_views(connection)


def _delete_tails(connection: Connection, sources: list[int], tails: str) -> None:
    connection.execute(f"delete from _rejects where {tails}")
    listing = f"select distinct table_name from _extents where source_id in {sources}"
    for (table,) in connection.execute(listing).fetchall():
        host = "host" if "host" in COLUMNS[table[1:]] else "null"
        rows = f"({stored(table[1:])}) where {tails}"
        changed = f"select '{table}', {host}, min(ts), max(ts) from {rows} group by 2, ts is null"
        if connection.execute(f"insert into _stale {changed}").fetchall() != [(0,)]:
            connection.execute(f"delete from {table} where {tails}")
