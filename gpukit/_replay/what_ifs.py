"""Remedies and what-ifs. Each gives a function from (workload, cluster) to (workload, cluster)."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from gpukit._replay.model import Cluster, Floats, Nodes, Policy, Spells, Workload

World = tuple[Workload, Cluster]
Change = Callable[[Workload, Cluster], World]

_DAY_S = 86400


def chain(changes: Iterable[Change]) -> Change:
    steps = tuple(changes)

    def change(workload: Workload, cluster: Cluster) -> World:
        for step in steps:
            workload, cluster = step(workload, cluster)
        return workload, cluster

    return change


def _configure(**settings: Any) -> Change:
    return lambda workload, cluster: (workload, replace(cluster, **settings))


def use_policy(policy: Policy) -> Change:
    return _configure(policy=policy)


def reserve_for(jobs: int) -> Change:
    return _configure(reservations=jobs)


def lift_limits() -> Change:
    return _configure(max_jobs=None, max_gpus=None)


def place_anywhere() -> Change:
    return _configure(placement="anywhere")


def pack() -> Change:
    """Small jobs fill nodes one by one, and no job takes the CPUs or memory of GPUs that it does not hold."""

    def change(workload: Workload, cluster: Cluster) -> World:
        nodes = Nodes.of(cluster.nodes.gpus, pool=cluster.nodes.pool)
        return workload, replace(cluster, nodes=nodes, placement="packed")

    return change


def restore_nodes() -> Change:
    return _configure(outages=Spells.of())


def merge_pools(pools: Iterable[int], into: int) -> Change:
    """Jobs keep the limits of the pool they were sent to."""
    merged = list(pools)

    def change(workload: Workload, cluster: Cluster) -> World:
        job_pool, node_pool = (
            np.where(np.isin(p, merged), into, p) for p in (workload.pool, cluster.nodes.pool)
        )
        return replace(workload, pool=job_pool), replace(
            cluster, nodes=replace(cluster.nodes, pool=node_pool)
        )

    return change


def shorten(share: Floats) -> Change:
    """Take from each recorded job the given share of its run time."""

    def change(workload: Workload, cluster: Cluster) -> World:
        kept = 1 - share[workload.origin]
        return replace(workload, run_s=workload.run_s * kept), cluster

    return change


def shrink(gpus: Floats) -> Change:
    """Give each recorded job only these GPUs, and CPUs and memory in proportion."""

    def change(workload: Workload, cluster: Cluster) -> World:
        kept = gpus[workload.origin] / workload.gpus
        smaller = {name: getattr(workload, name) * kept for name in ("gpus", "cpus", "mem_mib")}
        return replace(workload, **smaller), cluster

    return change


def speed_up(factor: float) -> Change:
    """Faster GPUs. Users are taken to cut their time limits to match."""
    return lambda workload, cluster: (
        replace(workload, run_s=workload.run_s / factor, limit_s=workload.limit_s / factor),
        cluster,
    )


def add_jobs(jobs: Workload) -> Change:
    return lambda workload, cluster: (workload.joined(jobs), cluster)


def grow(growth: float) -> Change:
    """That share more jobs, or fewer if negative.

    The new jobs are copies of recorded ones, sent by new users up to three days away. That keeps bursts and
    the time of day, without making every burst coincide with its copy.
    """

    def change(workload: Workload, cluster: Cluster) -> World:
        # Taking every so-manyth job by size makes the GPU-hours grow by the same share as the count.
        by_size = np.argsort(workload.gpus * workload.run_s, kind="stable")
        quota = np.floor(np.arange(len(workload) + 1) * abs(growth) + 0.5).astype(np.int64)
        chosen = np.sort(np.repeat(by_size, np.diff(quota)))
        if growth < 0:
            return workload.take(np.delete(np.arange(len(workload)), chosen)), cluster
        limited = [limits for limits in (cluster.max_jobs, cluster.max_gpus) if limits is not None]
        owners = len(limited[0]) if limited else int(workload.owner.max(initial=0)) + 1
        generations = int(np.ceil(growth)) + 1
        generation = 1 + np.arange(len(chosen)) - np.searchsorted(chosen, chosen)
        copies = workload.take(chosen)
        owner = copies.owner + owners * generation
        days = np.random.default_rng(0).choice([-3, -2, -1, 1, 2, 3], owners * generations)[owner]
        queued_s = _wrapped(copies.queued_s + days * _DAY_S, workload.queued_s)
        copies = replace(copies, queued_s=queued_s, owner=owner)
        max_jobs, max_gpus = (
            None if limits is None else np.tile(limits, generations)
            for limits in (cluster.max_jobs, cluster.max_gpus)
        )
        return workload.joined(copies), replace(cluster, max_jobs=max_jobs, max_gpus=max_gpus)

    return change


def _wrapped(moments: Floats, span: Floats) -> Floats:
    if not len(moments):
        return moments
    return span.min() + (moments - span.min()) % max(float(np.ptp(span)), 1)


def resize(pool: int, gpus: float) -> Change:
    """The pool holds this many GPUs at all times. New nodes are like its commonest, and never fail."""

    def change(workload: Workload, cluster: Cluster) -> World:
        nodes, own = cluster.nodes, cluster.nodes.pool == pool
        before = np.cumsum(nodes.gpus * own) - nodes.gpus
        kept = replace(nodes, gpus=np.where(own, np.clip(gpus - before, 0, nodes.gpus), nodes.gpus))
        size, missing = cluster.node_size(pool), max(gpus - nodes.gpus[own].sum(), 0)
        like = np.flatnonzero(own & (nodes.gpus == size))[:1]
        spec = {"cpus": nodes.cpus[like], "mem_mib": nodes.mem_mib[like]} if len(like) else {}
        added = Nodes.of(np.minimum(missing - np.arange(0, missing, size), size), pool=pool, **spec)
        absences = cluster.absences.take(~own[cluster.absences.node])
        return workload, replace(cluster, nodes=kept.joined(added), absences=absences)

    return change
