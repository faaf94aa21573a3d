"""Bringing the derived tables up to date with what `_stale` lists."""

from duckdb import DuckDBPyConnection as Connection

from gpukit._store import schema, summaries, usage
from gpukit._store.capacity import fill_capacity
from gpukit._store.overlaps import mark_duplicates
from gpukit._store.queues import fill_queue_pools
from gpukit._store.quoting import literal
from gpukit._store.sites import declare_sites
from gpukit._store.tables import RECORD_TABLES


def refresh(connection: Connection) -> list[str]:
    """Returns warnings. Run it in a transaction: a refresh that is cut off is then simply due again."""
    stale = {name[1:] for (name,) in connection.execute("select distinct table_name from _stale").fetchall()}
    if not stale:
        return []
    labels_changed = _labels_changed(connection)
    records_changed = _choose_default_cluster(connection) or not stale.isdisjoint(RECORD_TABLES)
    warnings = mark_duplicates(connection, stale)
    if records_changed or labels_changed or "pool_samples" in stale:
        sites = declare_sites(connection)
        if records_changed:
            connection.execute(schema.refresh_sql("listings"))
            fill_queue_pools(connection)
            connection.execute(schema.refresh_sql("jobs"))
            schema.mark_records_stale(connection)
        connection.execute(schema.refresh_sql("pools"))
        fill_capacity(connection, sites)
        schema.run_derived(connection, "5*")
    usage.refresh(connection)
    summaries.refresh(connection, everything=records_changed or labels_changed)
    connection.execute("delete from _stale")
    return warnings


def _labels_changed(connection: Connection) -> bool:
    """Whether the samples name other clusters, hosts, pools or models than at the last refresh."""
    ((now, before),) = connection.execute(
        "select bit_xor(distinct hash(cluster, host, pool, gpu_model))::varchar, "
        "(select value from _meta where key = 'labels') from _extents"
    ).fetchall()
    schema.write_meta(connection, "labels", now)
    return now != before


def _choose_default_cluster(connection: Connection) -> bool:
    """The site's, else the only one that the logs name. Returns whether that changed it."""
    named = " union all ".join(f"select cluster from _{table}" for table in (*RECORD_TABLES, "extents"))
    only = "select case when min(cluster) = max(cluster) then min(cluster) end"
    ((now, before),) = connection.execute(
        f"select coalesce(({only} from _sites), ({only} from ({named})), 'default'), (from _default_cluster)"
    ).fetchall()
    if now != before:
        connection.execute(f"update _default_cluster set cluster = {literal(now)}")
    return now != before
