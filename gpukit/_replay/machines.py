"""The nodes behind a history: listed ones where there is a list, else as many as the capacity implies."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from gpukit._measures.scope import Scope
from gpukit._replay.policy import SitePolicy
from gpukit._replay.world import Cluster, Floats, Ints, Mask, Nodes, Spells, Workload
from gpukit._store.connection import literal
from gpukit._thresholds import Thresholds

Barred = dict[int, tuple[int, ...]]

_CLOCK_SLACK_S = 120
_SPELL = "epoch({}) as since_s, coalesce(epoch({}), 'infinity') as until_s"


@dataclass(frozen=True)
class Machines:
    cluster: Cluster
    names: tuple[str | None, ...]  # by node; None for one that no log names
    stay_row: Ints  # which job ran on which of the nodes
    stay_node: Ints
    host_counts: Ints  # by job: the hosts that the record names
    outages_logged: bool
    node_size_known: bool

    @property
    def spans_racks(self) -> Mask:
        """By job."""
        stays = pl.DataFrame({"row": self.stay_row, "rack": self.cluster.nodes.rack[self.stay_node]})
        rows = stays.filter(pl.col("rack") >= 0).unique()["row"].to_numpy()
        return np.bincount(rows, minlength=len(self.host_counts)) > 1


def in_pools(cluster: str, pools: tuple[str, ...]) -> str:
    return f"cluster = {literal(cluster)} and pool in ({', '.join(map(literal, pools))})"


def load_machines(
    scope: Scope,
    cluster: str,
    pools: tuple[str, ...],
    jobs: Workload,
    start_s: Floats,
    job_hosts: pl.Series,
    policy: SitePolicy,
) -> Machines:
    where = in_pools(cluster, pools)
    hosts = scope.frame(f"""select pool, host, short_name, gpus, cpus, mem_mib, rack, model
from (select *, short_host(host) as short_name from _gpu_hosts) left join (
    select cluster, short_host(host) as short_name, max(columns(['cpus', 'mem_mib', 'rack'])),
        max(gpu_model) as model from nodes group by all
) using (cluster, short_name) where {where}""")
    own = f"where cluster = {literal(cluster)}"

    def by_host(columns: str, view: str, condition: str = "true") -> pl.DataFrame:
        listed = f"(select *, unnest(hosts) as host from {view} {own} and {condition})"
        return scope.frame(f"select short_host(host) as short_name, {columns} from {listed} order by all")

    exported = policy.settings.as_of is not None
    if exported:
        switches = by_host("switch", "topology", "level = 0").unique("short_name", keep="first")
        hosts = hosts.join(switches, on="short_name", how="left")
        hosts = hosts.with_columns(rack=pl.coalesce("switch", "rack"))
    sizes = scope.frame(
        f"select pool, epoch(since) as since_s, gpus, gpus_per_node from capacity where {where} "
        "and gpus is not null order by since nulls first"
    )
    spellings = scope.frame(f"select host, short_name from hosts where cluster = {literal(cluster)}")
    stays = pl.DataFrame({"host": job_hosts, "start_s": start_s, "end_s": start_s + jobs.run_s})
    stays = stays.with_row_index("row").explode("host").join(spellings, on="host").drop("host")
    hosts = _longest_serving_first(hosts, stays)

    ran_in = np.where(np.isnan(start_s), -1, jobs.pool)
    node_sizes = [_node_size(jobs, ran_in == i, sizes.filter(pool=pool)) for i, pool in enumerate(pools)]
    table = pl.concat(
        _pool_nodes(hosts.filter(pool=pool), sizes.filter(pool=pool), size).with_columns(pool_index=index)
        for index, (pool, size) in enumerate(zip(pools, node_sizes, strict=True))
    ).with_row_index("node")
    rack = table["rack"].rank("dense").cast(pl.Int64).fill_null(-1)
    nodes = Nodes.of(*table["gpus", "cpus", "mem_mib", "pool_index"], rack=rack)
    absences = (_absences(nodes, i, sizes.filter(pool=pool)) for i, pool in enumerate(pools))
    named = table.select("node", "short_name")
    stays = stays.join(named, on="short_name")
    spell = _SPELL.format("since", "until")
    outages = scope.frame(f"select short_host(host) as short_name, {spell} from _outages where {where}")
    maintenance, barred = Spells.of(), Barred()
    if exported:
        reserved = by_host(_SPELL.format("started_at", "ended_at"), "reservations")
        maintenance = _out_of_service(reserved, named, nodes, stays)
        barred = _barred(policy, by_host('lower("partition") as queue', "partitions"), table, stays, jobs)
    machines = Cluster(
        nodes=nodes,
        absences=reduce(Spells.joined, absences),
        outages=_out_of_service(outages, named, nodes, stays),
        maintenance=maintenance,
        neighbours=_neighbours(scope, cluster, spellings.join(named, on="short_name")),
        barred=_other_models(table, stays, jobs, barred),
        placement="anywhere" if None in node_sizes else "packed",
    )
    logged = scope.frame(f"select count(*) > 0 from node_events where cluster = {literal(cluster)}")
    return Machines(
        cluster=machines,
        names=tuple(table["host"]),
        stay_row=_ints(stays["row"]),
        stay_node=_ints(stays["node"]),
        host_counts=_ints(job_hosts.list.len().fill_null(0)),
        outages_logged=logged.item(),
        node_size_known=None not in node_sizes,
    )


def _ints(values: pl.Series) -> Ints:
    return values.to_numpy().astype(np.int64)


def _longest_serving_first(hosts: pl.DataFrame, stays: pl.DataFrame) -> pl.DataFrame:
    """A dated capacity does not say which nodes came or went. They are taken from the end of this order."""
    served = stays.group_by("short_name").agg(served=pl.max("end_s") - pl.min("start_s"))
    ranked = hosts.join(served, on="short_name", how="left")
    return ranked.sort("served", "host", descending=[True, False], nulls_last=True).drop("served")


def _node_size(jobs: Workload, ran: Mask, sizes: pl.DataFrame) -> float | None:
    stated = sizes["gpus_per_node"].drop_nulls()
    if len(stated) and stated[-1] > 0:
        return float(stated[-1])
    spanning = ran & (jobs.nodes > 0)
    return float(np.ceil(jobs.gpus[spanning] / jobs.nodes[spanning]).max()) if spanning.any() else None


def _pool_nodes(hosts: pl.DataFrame, sizes: pl.DataFrame, node_size: float | None) -> pl.DataFrame:
    """Where the size of a node is unknown, each GPU stands for one."""
    size = node_size or 1.0
    hosts = hosts.with_columns(pl.col("gpus").fill_null(size))
    missing = max(sizes["gpus"].to_numpy().max(initial=0) - hosts["gpus"].to_numpy().sum(), 0)
    unnamed = pl.DataFrame({"gpus": np.minimum(missing - np.arange(0, missing, size), size)})
    host_resources = pl.col("cpus", "mem_mib")
    return pl.concat([hosts, unnamed], how="diagonal_relaxed").with_columns(
        host_resources.fill_null(host_resources.max()).fill_null(np.inf)
    )


def _absences(nodes: Nodes, pool: int, sizes: pl.DataFrame) -> Spells:
    if sizes.is_empty():
        return Spells.of()
    members = np.flatnonzero(nodes.pool == pool)
    full = nodes.gpus[members]
    edges = np.concatenate([[-np.inf], sizes["since_s"].to_numpy()[1:], [np.inf]])
    absent: Floats = np.clip(np.cumsum(full) - sizes["gpus"].to_numpy()[:, None], 0, full)
    period, member = np.nonzero(absent)
    return Spells.of(members[member], edges[period], edges[period + 1], gpus=absent[period, member])


def _barred(
    policy: SitePolicy, partitions: pl.DataFrame, nodes: pl.DataFrame, stays: pl.DataFrame, jobs: Workload
) -> Barred:
    """By role: the named nodes of its pool that its partition does not list, and on which it never ran."""
    queues = pl.Series([(role.queue or "").lower() for role in policy.roles], dtype=pl.String)
    used = stays.select("short_name", queue=queues.gather(jobs.role[stays["row"].to_numpy()])).unique()
    outside = {
        (pool, queue): tuple(own.drop_nulls("host").join(hosts, on="short_name", how="anti")["node"].sort())
        for (queue,), hosts in pl.concat([partitions, used]).group_by("queue")
        for (pool,), own in nodes.group_by("pool_index")
        if queue in partitions["queue"]
    }
    by_role = (outside.get((role.pool, queue), ()) for role, queue in zip(policy.roles, queues, strict=True))
    return {role: barred for role, barred in enumerate(by_role) if barred}


def _other_models(nodes: pl.DataFrame, stays: pl.DataFrame, jobs: Workload, barred: Barred) -> Barred:
    """Logs keep the model that a job got. A user who always got the same, against the odds, asked for it."""
    if nodes.drop_nulls("model").n_unique(["pool_index", "model"]) <= nodes["pool_index"].n_unique():
        return barred
    share = pl.col("gpus").sum().over("pool_index", "model") / pl.col("gpus").sum().over("pool_index")
    runs = stays.join(nodes.select("node", "model", share=share), on="node").unique("row")
    runs = runs.with_columns(user=jobs.user[runs["row"]], role=jobs.role[runs["row"]])
    chance = pl.col("share") ** pl.len().over("user")
    loyal = runs.filter(pl.col("model").n_unique().over("user") == 1, chance < Thresholds.one_model_chance)
    return barred | {
        role: tuple(sorted({*barred.get(role, ()), *nodes.filter(pl.col("model") != model)["node"]}))
        for role, model in loyal.select("role", "model").drop_nulls().unique().iter_rows()
    }


def _out_of_service(events: pl.DataFrame, named: pl.DataFrame, nodes: Nodes, stays: pl.DataFrame) -> Spells:
    """A draining or reserved node is out once its last job ends, and back when a job starts on it."""
    events = events.join(named, on="short_name")
    if events.is_empty():
        return Spells.of()
    stays = stays.sort("start_s").select("node", "start_s", clear_s=pl.col("end_s").cum_max().over("node"))
    nearest: Any = {"left_on": "probe_s", "right_on": "start_s", "by": "node", "check_sortedness": False}
    out, back = pl.max_horizontal("since_s", "clear_s"), pl.min_horizontal("until_s", "start_s")
    events = (
        events.with_columns(probe_s=pl.col("since_s") + _CLOCK_SLACK_S)
        .sort("probe_s")
        .join_asof(stays, **nearest)
        .drop("start_s")
        .join_asof(stays.drop("clear_s"), strategy="forward", **nearest)
        .filter(back > out)
    )
    node = _ints(events["node"])
    return Spells.of(node, *events.select(out, back), gpus=nodes.gpus[node])


def _neighbours(scope: Scope, cluster: str, named: pl.DataFrame) -> Spells:
    jobs = scope.frame(
        f"""select node, start_s, end_s, cpus, mem_mib from (
    select unnest(hosts) as host, epoch(started_at) as start_s, epoch(coalesce(ended_at, seen_at)) as end_s,
        coalesce(cpus, 0) / len(hosts) as cpus, coalesce(mem_mib, 0) / len(hosts) as mem_mib
    from _jobs where cluster = {literal(cluster)} and gpus = 0 and end_s > start_s
) join named using (host) order by all""",
        named=named,
    )
    return Spells.of(*jobs["node", "start_s", "end_s"], cpus=jobs["cpus"], mem_mib=jobs["mem_mib"])
