"""Site files in the database."""

from pathlib import Path

import polars as pl
from duckdb import DuckDBPyConnection as Connection

from gpukit._site import PoolSettings, Site, parse_site
from gpukit._store import schema
from gpukit._store.frames import insert
from gpukit._store.quoting import literal


def stored_sites(connection: Connection) -> dict[str, Site]:
    """By path, oldest first."""
    rows = connection.execute("select path, content from _sites order by stored_at").fetchall()
    return {path: parse_site(content, path) for path, content in rows}


def sites_by_cluster(connection: Connection) -> dict[str, Site]:
    """Where two files speak of one cluster, each key is as the later one that sets it has it."""
    ((default,),) = connection.execute("from _default_cluster").fetchall()
    sites: dict[str, Site] = {}
    for site in stored_sites(connection).values():
        cluster = site.cluster or default
        sites[cluster] = sites.get(cluster, Site()).overlaid(site)
    return sites


def store_site(connection: Connection, path: Path, content: str, site: Site) -> bool:
    """Returns whether that changed anything. The same cluster's file in a place that is gone has moved."""
    rows = connection.execute("select path, cluster, content from _sites").fetchall()
    if (str(path), site.cluster, content) in rows:
        return False
    for old, cluster, _ in rows:
        if old == str(path) or (cluster == site.cluster and not Path(old).exists()):
            forget_site(connection, old)
    values = ", ".join(map(literal, (str(path), site.cluster, content)))
    connection.execute(f"insert into _sites values ({values}, now())")
    schema.mark_records_stale(connection)
    return True


def forget_site(connection: Connection, path: str) -> None:
    connection.execute(f"delete from _sites where path = {literal(path)}")
    schema.mark_records_stale(connection)


def declare_sites(connection: Connection) -> dict[str, Site]:
    """Put what the site files say into temporary tables, for the refresh scripts to join."""
    sites = sites_by_cluster(connection)
    connection.execute(
        """
        create or replace temp table site_clusters (
            cluster varchar, timezone varchar, target_wait_s double, target_share double);
        create or replace temp table site_pools (
            cluster varchar, pool varchar, workload varchar, queues varchar[], gpu_model varchar,
            max_jobs_per_user integer, max_gpus_per_user double);
        """
    )
    clusters = [
        {"cluster": cluster, "timezone": site.timezone or "UTC"}
        | {"target_wait_s": float(site.target.wait_s), "target_share": site.target.share}
        for cluster, site in [*sites.items(), (None, Site())]  # the row with no cluster holds the defaults
    ]
    insert(connection, "site_clusters", pl.DataFrame(clusters))
    pools = [_pool_row(cluster, site, pool) for cluster, site in sites.items() for pool in site.pool_names]
    insert(connection, "site_pools", pl.DataFrame(pools, infer_schema_length=None))
    zone = next((site.timezone for _, site in sorted(sites.items()) if site.timezone), "UTC")
    schema.write_meta(connection, "timezone", zone)
    connection.execute(f"set TimeZone = {literal(zone)}")
    return sites


def _pool_row(cluster: str, site: Site, pool: str) -> dict[str, object]:
    settings = site.pools.get(pool, PoolSettings())
    models = [entry.gpu_model for entry in site.capacity if entry.pool == pool and entry.gpu_model]
    return {
        "cluster": cluster,
        "pool": pool,
        "workload": settings.workload,
        "queues": settings.queues or [pool],
        "gpu_model": models[-1] if models else None,
        "max_jobs_per_user": settings.max_jobs_per_user,
        "max_gpus_per_user": settings.max_gpus_per_user,
    }
