"""Bringing the derived tables up to date with what `_stale` lists."""

from duckdb import DuckDBPyConnection as Connection

from gpukit._store import pools, rollups, schema
from gpukit._store.connection import literal, one_column, one_row
from gpukit._store.duplicates import mark_duplicates
from gpukit._store.sites import declare_sites
from gpukit._store.tables import RECORD_TABLES, declare_live_views, mark_records_stale

_ZONE = "select current_setting('TimeZone')"
_HAS_RECORDS = "select exists (from _jobs) or exists (from nodes) or exists (from _pool_spells)"


def refresh(connection: Connection) -> list[str]:
    """Returns warnings. Run it in a transaction: a refresh that is cut off is then simply due again."""
    stale = {name[1:] for name in one_column(connection, "select distinct table_name from _stale")}
    if not stale:
        return []
    zone, labels_changed = one_row(connection, _ZONE), _labels_changed(connection)
    records_changed = _choose_default_cluster(connection) or not stale.isdisjoint(RECORD_TABLES)
    warnings = list(mark_duplicates(connection, stale))
    use_changed = records_changed or "pool_samples" in stale
    if use_changed or labels_changed:
        declare_sites(connection)
        if use_changed:
            connection.execute(schema.script("refresh/listings"))
            records_changed |= pools.fill_queue_pools(connection)
        if records_changed:
            connection.execute(schema.script("refresh/jobs"))
            mark_records_stale(connection)
        connection.execute(schema.script("refresh/pools"))
        pools.fill_capacity(connection)
        if use_changed or one_row(connection, _HAS_RECORDS)[0]:
            connection.execute(schema.script("derived/50_timeline"))
    rollups.roll_up(connection, zone_changed=zone != one_row(connection, _ZONE))
    connection.execute("delete from _stale")
    return warnings


def _labels_changed(connection: Connection) -> bool:
    """Whether the samples name other clusters, hosts, pools or models than at the last refresh."""
    now, before = one_row(
        connection,
        "select bit_xor(distinct hash(cluster, host, pool, gpu_model))::varchar, "
        "(select value from _meta where key = 'labels') from _extents",
    )
    if now != before:
        schema.write_meta(connection, "labels", now)
    return now != before


def _choose_default_cluster(connection: Connection) -> bool:
    """The site's, else the only one that the logs name. Returns whether that changed it."""
    named = " union all ".join(f"select cluster from _{table}" for table in (*RECORD_TABLES, "extents"))
    only = "select case when min(cluster) = max(cluster) then min(cluster) end"
    now, before = one_row(
        connection,
        f"select coalesce(({only} from _sites), ({only} from ({named})), 'default'), (from _default_cluster)",
    )
    if now != before:
        connection.execute(f"update _default_cluster set cluster = {literal(now)}")
        declare_live_views(connection)
    return now != before
