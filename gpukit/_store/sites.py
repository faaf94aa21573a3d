"""Site files in the database, and the filters and assumptions that a notebook saved over them."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from duckdb import DuckDBPyConnection as Connection

from gpukit._errors import UsageError
from gpukit._site import PoolSettings, Site, combine_sites, parse_site
from gpukit._store import schema
from gpukit._store.connection import literal, one_column
from gpukit._store.tables import mark_records_stale
from gpukit._text import to_moment


def stored_sites(connection: Connection) -> dict[str, Site]:
    """By path, oldest first."""
    rows = connection.execute("select path, content from _sites order by stored_at").fetchall()
    return {path: parse_site(content, path) for path, content in rows}


def sites_by_cluster(connection: Connection) -> dict[str, Site]:
    rows = connection.execute(
        "select coalesce(nullif(cluster, ''), (from _default_cluster)), list(content order by stored_at) "
        "from _sites group by 1 order by min(stored_at)"
    ).fetchall()
    return {cluster: combine_sites(contents) for cluster, contents in rows}


def store_site(connection: Connection, path: str, content: str, site: Site) -> bool:
    """Returns whether that changed anything. The same cluster's file in a place that is gone has moved."""
    rows = connection.execute("select path, cluster, content from _sites").fetchall()
    if (path, site.cluster, content) in rows:
        return False
    for old, cluster, _ in rows:
        is_there = any(place.is_file() for place in (Path(old), *Path(old).parents))  # or its archive is
        if old == path or (cluster == site.cluster and not is_there):
            forget_site(connection, old)
    connection.execute("insert into _sites values (?, ?, ?, now())", [path, site.cluster, content])
    mark_records_stale(connection)
    return True


def forget_site(connection: Connection, path: str) -> None:
    connection.execute(f"delete from _sites where path = {literal(path)}")
    mark_records_stale(connection)


def declare_sites(connection: Connection) -> None:
    """Put what the site files say into temporary tables, for the refresh scripts to join."""
    sites, assumed = sites_by_cluster(connection), saved(connection, "assumptions")
    connection.execute("""
        create or replace temp table site_clusters as from clusters limit 0;
        create or replace temp table site_pools as from pools limit 0;
        create or replace temp table site_capacity as select * exclude (until, basis) from capacity limit 0
    """)

    def add(table: str, *row: object) -> None:
        connection.execute(f"insert into site_{table} values {literal(row)}")

    for cluster, site in [*sites.items(), (None, Site())]:  # the row with no cluster holds the defaults
        target = assuming(site, assumed).target
        add("clusters", cluster, site.zone, target.wait_s, target.share)
        for entry in site.capacity:
            since = entry.since and to_moment(entry.since, site.zone, "since")
            add("capacity", cluster, entry.pool, since, entry.gpus, entry.gpus_per_node, entry.gpu_model)
        models = {entry.pool: entry.gpu_model for entry in site.capacity if entry.gpu_model}
        for pool, own in ({entry.pool: PoolSettings() for entry in site.capacity} | site.pools).items():
            limits = own.max_jobs_per_user, own.max_gpus_per_user
            add("pools", cluster, pool, own.workload, own.queues or [pool], models.get(pool), *limits)
    zone = next((site.timezone for _, site in sorted(sites.items()) if site.timezone), "UTC")
    schema.write_meta(connection, "timezone", zone)
    connection.execute(f"set TimeZone = {literal(zone)}")


def saved(connection: Connection, part: str) -> dict[str, Any]:
    """The saved `filters` or `assumptions`."""
    values = one_column(connection, f"select value from _meta where key = 'saved_{part}'")
    return json.loads(values[0]) if values else {}


def save(connection: Connection, filters: Mapping[str, Any], assumptions: Mapping[str, Any]) -> None:
    """The caller refreshes the derived tables, since the jobs hold the target wait."""
    if assumptions.get("target.wait_minutes") != saved(connection, "assumptions").get("target.wait_minutes"):
        mark_records_stale(connection)
    for part, values in {"filters": filters, "assumptions": assumptions}.items():
        schema.write_meta(connection, f"saved_{part}", msgspec.json.encode(values).decode())


def assuming(site: Site, assumptions: Mapping[str, Any]) -> Site:
    """`site` with other values for keys such as "target.wait_minutes" or "prices.gpus.l4.purchase"."""
    for key, value in assumptions.items():
        name, _, setting = key.partition(".")
        # The other tables decide how logs are read, which only an ingest can change.
        if name not in ("target", "thresholds", "prices"):
            raise UsageError(f"{key!r} is not a key under [target], [thresholds] or [prices].")
        section = getattr(site, name)
        try:
            changed = msgspec.convert(_with(msgspec.to_builtins(section), setting, value), type(section))
        except msgspec.ValidationError as error:
            raise UsageError(f"`{key}` cannot be {value!r}: {str(error).partition(' - at ')[0]}.") from None
        site = msgspec.structs.replace(site, **{name: changed})
    return site


def _with(table: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    name, _, rest = key.partition(".")
    inner = table.get(name)
    return table | {name: _with(inner if isinstance(inner, dict) else {}, rest, value) if rest else value}
