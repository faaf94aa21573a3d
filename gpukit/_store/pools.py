"""Which pool each queue draws on, and each pool's size over time."""

from collections import defaultdict
from itertools import accumulate, groupby

import polars as pl
from duckdb import DuckDBPyConnection as Connection

from gpukit._store.connection import fetch_once, insert, literal
from gpukit._store.schema import script
from gpukit._thresholds import Thresholds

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
# The commonest spelling comes first.
_QUEUES = """
select coalesce(cluster, (from _default_cluster)), queue, bool_or(format like 'k8s%') as is_namespace
from (
    select source_id, cluster, queue from _job_records
    union all select source_id, cluster, unnest(queues) from _node_records
    union all select distinct source_id, cluster, queue from _live_pool_samples
) join _sources using (source_id)
where queue is not null group by 1, 2 order by count(*) desc, 2 desc
"""
Queue = tuple[str, str]  # its cluster, and its name in lower case


def fill_queue_pools(connection: Connection) -> bool:
    """As the site file says; otherwise queues that share GPU nodes, or differ only in case, form one pool.

    Returns whether that changed anything.
    """
    as_written = dict(connection.execute("select (cluster, unnest(queues)), pool from site_pools").fetchall())
    declared = {(cluster, name.lower()): pool for (cluster, name), pool in as_written.items()}
    groups: dict[Queue, frozenset[Queue]] = {}
    hosts: dict[Queue, set[str]] = defaultdict(set)
    for cluster, host, names in connection.execute(_SHARED_HOSTS).fetchall():
        queues = [(cluster, name.lower()) for name in names]
        group = frozenset(queues).union(*(groups.get(queue, ()) for queue in queues))
        groups.update(dict.fromkeys(group, group))
        for queue in queues:
            hosts[queue].add(host)
    seen = connection.execute(_QUEUES).fetchall()
    spelling = {(cluster, name.lower()): name for cluster, name, _ in reversed(seen)}
    rows = set()
    for cluster, name, is_namespace in seen:
        queue = (cluster, name.lower())
        group = groups.get(queue, frozenset([queue]))
        # A group is named after its declared queue, else after the one with the most hosts.
        leaders = [queue] if queue in declared else sorted(group & declared.keys() or group)
        leader = max(leaders, key=lambda queue: len(hosts[queue]))
        # A namespace owns no nodes, unlike a partition.
        pool = declared.get(leader, "default" if is_namespace else spelling[leader])
        rows.add((cluster, name, as_written.get((cluster, name), pool)))
    before = connection.execute("delete from _queue_pools returning *").fetchall()
    insert(connection, "_queue_pools", pl.DataFrame(sorted(rows), ["cluster", "queue", "pool"], orient="row"))
    return rows != set(before)


def fill_capacity(connection: Connection) -> None:
    """A pool's size is declared, else observed, else inferred from its allocation.

    An inferred size is never below what was allocated. It is below the all-time peak only where the pool sat
    at a lower ceiling while jobs queued, so a quiet month is not mistaken for a small cluster.
    """
    connection.execute(script("refresh/observed_sizes"))
    for pool in connection.execute("from unsized_pools").fetchall():
        cluster, name = map(literal, pool)
        days = fetch_once(connection, script("refresh/daily_peaks").format(cluster=cluster, pool=name))
        sizes = _without_brief_steps(_envelope(days["peak"].to_list(), days["plateau"].to_list()))
        insert(connection, "sizes", days.drop("peak", "plateau").with_columns(gpus=pl.Series(sizes)))
    connection.execute(script("refresh/capacity"))


def _envelope(peaks: list[float], plateaus: list[bool]) -> list[float]:
    """Per day, the lower of the highest peak up to the next plateau, and the highest from the last one on."""

    def growing(peaks: list[float], plateaus: list[bool]) -> list[float]:
        highest, sizes = list(accumulate(peaks, max)), []
        size = max(peaks, default=0)
        for high, peak, plateau in zip(highest[::-1], peaks[::-1], plateaus[::-1], strict=True):
            size = high if plateau and peak >= Thresholds.plateau_share * high else size
            sizes.append(size)
        return sizes[::-1]

    return list(map(min, growing(peaks, plateaus), growing(peaks[::-1], plateaus[::-1])[::-1]))


def _without_brief_steps(sizes: list[float]) -> list[float]:
    """A lower size that lasted only days was more likely an outage or a ragged edge of the export."""
    steps = [(size, len(list(days))) for size, days in groupby(sizes)]
    top = max(range(len(steps)), key=lambda place: steps[place][0], default=0)
    for place in (*range(top - 1, -1, -1), *range(top + 1, len(steps))):
        if steps[place][1] < Thresholds.shortest_size_days:
            steps[place] = (steps[place + (1 if place < top else -1)][0], steps[place][1])
    return [size for size, days in steps for _ in range(days)]
