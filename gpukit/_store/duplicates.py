"""Samples that two sources both hold. Each keeps its copy and one is flagged, so either can be removed."""

from collections import Counter
from collections.abc import Iterator

from duckdb import DuckDBPyConnection as Connection

from gpukit._store.connection import one_column
from gpukit._store.tables import COLUMNS, SERIES_KEYS, stored, take_in

_OVERLAPPING = """
create or replace temp table overlapping as
with changed as (
    from _extents a where exists (
        from _stale s where s.table_name = a.table_name and s.host is not distinct from a.host
        and s.first_at <= a.last_at and a.first_at <= s.last_at)
)
select distinct a.table_name, a.host, a.source_id, a.parquet_path,
    greatest(a.first_at, b.first_at) as first_at, least(a.last_at, b.last_at) as last_at
from changed a join changed b
on a.table_name = b.table_name and coalesce(a.host, a.pool, '') = coalesce(b.host, b.pool, '')
    and a.source_id != b.source_id and a.first_at <= b.last_at and b.first_at <= a.last_at
"""
# Logs that disagree at one moment; or namesakes in several folders, side by side with no moment in common.
_SUSPECTS = """
select list(distinct path order by path) from _sources
where source_id in (select source_id from twins where clashes) or source_id in (
    select source_id from overlapping join _sources using (source_id) anti join twins using (source_id)
    where table_name = '_{table}' and (bookmark ->> 'first_uuid') is null
    qualify count(distinct path) over (partition by host, format, parse_filename(path)) > 1
) having count(*) > 0
"""


def mark_duplicates(connection: Connection, stale_tables: set[str]) -> Iterator[str]:
    """Yields warnings."""
    connection.execute(_OVERLAPPING)
    listing = "select table_name[2:], list_distinct(list(parquet_path)) from overlapping group by all"
    overlapping = dict(connection.execute(listing).fetchall())
    for table in sorted(stale_tables & SERIES_KEYS.keys()):
        if connection.execute(f"from _{table} where duplicate limit 1").fetchall():
            stale = f"select place {_within('_stale', table)} where duplicate"
            connection.execute(f"update _{table} set duplicate = null where rowid in ({stale})")
        if files := overlapping.get(table):  # rows in Parquet files cannot be flagged
            take_in(connection, table, files)
        if table in overlapping:
            _flag(connection, table)
            for paths in one_column(connection, _SUSPECTS.format(table=table)):
                yield (
                    f"{' and '.join(paths[:2])} hold different {table} for one device at one time, so all "
                    "were kept. If they come from different machines, ingest each with its own --host."
                )


def _within(stretches: str, table: str) -> str:
    """A query for the stored rows that lie in these stretches of time."""
    host = "and s.host = r.host" if "host" in COLUMNS[table] else ""
    return f"""from ({stored(table)}) r semi join (from {stretches} where table_name = '_{table}') s
        on r.ts between first_at and last_at {host}"""


def _flag(connection: Connection, table: str) -> None:
    """Flag each row for which another source has the same series, moment and values."""
    keys = ("cluster", *SERIES_KEYS[table], "ts")
    values = [name for name in COLUMNS[table] if name not in (*keys, "source_id", "line", "duplicate")]
    overlap = _within("overlapping", table)
    same_moment = " and ".join(f"a.{key} is not distinct from b.{key}" for key in keys)

    def covers(full: str, part: str) -> str:
        return " and ".join(
            f"({part}.{v} is null or {part}.{v} is not distinct from {full}.{v})" for v in values
        )

    connection.execute(f"""
        create or replace temp table twins as
        with overlap as not materialized (select *, hash({", ".join(keys[1:])}) as moment {overlap}),
        -- Most logs that overlap have no moment in common, which is found without reading their values.
        shared as (select moment from overlap group by all having min(source_id) != max(source_id)),
        candidates as (
            select r.* replace (coalesce(cluster, (from _default_cluster)) as cluster),
                line is not distinct from torn_line as torn, format
            from overlap r semi join shared using (moment) join _sources using (source_id)
        )
        select a.place, any_value(a.source_id) as source_id,
            bool_or(if(a.torn != b.torn, a.torn,
                {covers("b", "a")} and (b.source_id < a.source_id or not ({covers("a", "b")})))) as redundant,
            bool_and(a.format = b.format and not a.torn and not b.torn
                and ({" or ".join(f"a.{v} != b.{v}" for v in values)}) is true) as clashes
        from candidates a join candidates b
        on {same_moment} and a.source_id != b.source_id
        group by a.place;
        update _{table} set duplicate = true where rowid in (select place from twins where redundant)""")


def count_duplicates(connection: Connection, sources: list[int]) -> Counter[int]:
    """For each of these sources, how many of its rows are flagged as duplicates."""
    flagged = " union all ".join(f"select source_id from _{table} where duplicate" for table in SERIES_KEYS)
    counts = f"select source_id, count(*) from ({flagged}) where source_id in {sources} group by all"
    return Counter(dict(connection.execute(counts).fetchall()) if sources else {})
