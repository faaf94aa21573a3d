"""Which pool each queue draws on: as the site file says, else one pool for queues that share GPU nodes."""

from collections import Counter, defaultdict

import polars as pl
from duckdb import DuckDBPyConnection as Connection

from gpukit._store.frames import insert

# A node that served one queue and later another was moved, not shared: its spells must overlap.
_SHARED_HOSTS = """
with used as (
    select coalesce(cluster, (from _default_cluster)) as cluster, host, queue,
        min(started_at) as first_at, max(coalesce(ended_at, started_at)) as last_at
    from (select cluster, unnest(hosts) as host, queue, started_at, ended_at from _job_records where gpus > 0)
    where queue is not null group by all
)
select cluster, host, queues from listed_nodes where gpus > 0 and len(queues) > 0
union all
select a.cluster, a.host, [a.queue, b.queue] from used a join used b using (cluster, host)
where a.first_at <= b.last_at and b.first_at <= a.last_at
"""
# A namespace owns no nodes, unlike a partition.
_NAMESPACES = """
select distinct coalesce(cluster, (from _default_cluster)), queue from _job_records
where queue is not null and source_id in (select source_id from _sources where format like 'k8s%')
"""
Queue = tuple[str, str]  # with its cluster


def fill_queue_pools(connection: Connection) -> None:
    declared = {
        (cluster, queue): pool
        for cluster, queue, pool in connection.execute(
            "select cluster, unnest(queues), pool from site_pools"
        ).fetchall()
    }
    groups: dict[Queue, frozenset[Queue]] = {}
    hosts: dict[Queue, set[str]] = defaultdict(set)
    for cluster, host, names in connection.execute(_SHARED_HOSTS).fetchall():
        queues = [(cluster, name) for name in names]
        group = frozenset(queues).union(*(groups.get(queue, ()) for queue in queues))
        groups.update(dict.fromkeys(group, group))
        for queue in queues:
            hosts[queue].add(host)
    pools = {queue: _name(group, declared, hosts) for queue, group in groups.items()}
    for namespace in connection.execute(_NAMESPACES).fetchall():
        if declared.keys().isdisjoint(groups.get(namespace, ())):
            pools[namespace] = "default"
    pools |= declared
    connection.execute("delete from _queue_pools")
    rows = [(*queue, pool) for queue, pool in pools.items()]
    insert(connection, "_queue_pools", pl.DataFrame(rows, ["cluster", "queue", "pool"], orient="row"))


def _name(group: frozenset[Queue], declared: dict[Queue, str], hosts: dict[Queue, set[str]]) -> str:
    """The declared pool among these queues, else the queue with the most hosts."""
    sizes = Counter({queue: len(hosts[queue]) for queue in sorted(group & declared.keys() or group)})
    largest = sizes.most_common(1)[0][0]
    return declared.get(largest, largest[1])
