"""How the scheduler behaved, read off the record: its latency, placement, backfill and limits."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpukit._replay import POLICIES, Cluster, Nodes, simulate
from gpukit._replay.model import Floats, Mask, Placement
from gpukit._site import PoolSettings
from gpukit._verdict.history import History
from gpukit._verdict.machines import Machines
from gpukit._verdict.occupancy import Occupancy, held_by_owner, moments_for
from gpukit._verdict.queue import Queue

_LONGEST_LATENCY_S = 300
_DEEP_BACKFILL = 8  # reservations; Slurm plans for many waiting jobs, simpler schedulers for one
_CLEARLY_CLOSER = 1.5
_JOBS_TO_COMPARE = 30_000
_LONGEST_WAIT_S = 30 * 86400
_FEWEST_CASES = 10
# An undeclared limit must explain this share of the waiting that had room, and be broken by this few starts.
_EXPLAINED_SHARE = 0.1
_BROKEN_SHARE = 0.02


class Limits(NamedTuple):
    """What one user may run at once."""

    jobs: float = np.inf
    gpus: float = np.inf
    inferred: bool = False

    def __bool__(self) -> bool:
        return bool(min(self.jobs, self.gpus) < np.inf)

    def hold_back(self, queue: Queue) -> Mask:
        over = (queue.owner_jobs >= self.jobs) | (queue.owner_gpus + queue.gpus > self.gpus)
        return over & (queue.owner_jobs > 0)


def latency_s(history: History) -> float:
    """The usual lag between a start and the submission or ending that made it possible."""
    start_s, ends = history.start_s[history.started], np.sort(history.end_s[history.started])
    last_end = np.concatenate([[-np.inf], ends])[np.searchsorted(ends, start_s, side="right")]
    lag = start_s - np.maximum(history.workload.queued_s, last_end)
    lag = lag[lag <= _LONGEST_LATENCY_S]
    return float(np.median(lag)) if len(lag) else 0.0


def placement(history: History, machines: Machines) -> Placement:
    """Whether small jobs went to the fullest node that had room, or to the emptiest."""
    cluster, row, node = machines.cluster, machines.stay_row, machines.stay_node
    small = (np.bincount(history.stays.row)[row] == 1) & (history.asked.gpus[row] < cluster.nodes.gpus[node])
    if cluster.placement == "anywhere" or not small.any():
        return cluster.placement
    cases = np.flatnonzero(small)[np.argsort(history.start_s[row[small]], kind="stable")]
    # Jobs that start together see one another's choices, in an order that the record does not give.
    _, counts = np.unique(history.start_s[row[cases]], return_counts=True)
    alone = cases[np.repeat(counts == 1, counts)]
    cases = alone if len(alone) >= 10 * _FEWEST_CASES else cases
    cases = cases[:: 1 + len(cases) // moments_for(machines)]
    row, node, each = row[cases], node[cases], np.arange(len(cases))
    free = Occupancy(history, machines, history.start_s[row]).node_free
    free[each, node] += history.asked.gpus[row]
    had_room = (free >= history.asked.gpus[row, None]) & (
        cluster.nodes.pool == cluster.nodes.pool[node, None]
    )
    chosen = free[each, node, None]
    fuller, emptier = ((had_room & other).any(axis=1).sum() for other in (free < chosen, free > chosen))
    return "spread" if fuller > max(emptier, _FEWEST_CASES) else "packed"


def closest_cluster(history: History, machines: Machines, target_s: float) -> Cluster:
    """Settle what the record does not show outright by the variant whose waits, job by job, come closest."""
    cluster = machines.cluster
    if cluster.placement == "anywhere":
        return cluster
    jobs = history.workload.take(
        np.sort(np.argsort(history.workload.queued_s, kind="stable")[:_JOBS_TO_COMPARE])
    )
    variants = [cluster, replace(cluster, reservations=_DEEP_BACKFILL)]
    if (jobs.gpus % cluster.node_size(0)).any():
        others: list[Placement] = ["anywhere"] if len(machines.stay_row) else ["anywhere", "spread"]
        variants += [replace(cluster, placement=other) for other in others]

    def scaled(wait_s: Floats) -> Floats:
        return np.log1p(np.minimum(wait_s, _LONGEST_WAIT_S) / max(target_s, 1))

    def error(variant: Cluster) -> float:
        replays = (simulate(jobs, replace(variant, policy=policy)).wait_s for policy in POLICIES)
        least = min(np.abs(scaled(wait_s) - scaled(history.wait_s[jobs.origin])).sum() for wait_s in replays)
        return float(least * (1 if variant.placement == cluster.placement else _CLEARLY_CLOSER))

    return min(variants, key=error)


def host_resources(history: History, machines: Machines) -> Nodes:
    """No node has fewer CPUs or less memory than its jobs held. With no listing, the most that any held."""
    nodes, starts = machines.cluster.nodes, np.sort(history.start_s[machines.stay_row])
    state = Occupancy(history, machines, starts[:: 1 + len(starts) // moments_for(machines)])
    settled = {}
    for name in ("cpus", "mem_mib"):
        listed, peak = getattr(nodes, name), state.used(name).max(axis=0, initial=0)
        in_pool = np.array([peak[nodes.pool == pool].max(initial=0) for pool in range(len(history.pools))])
        seen = np.where(in_pool > 0, in_pool, np.inf)[nodes.pool]
        settled[name] = np.where(np.isfinite(listed), np.maximum(listed, peak), seen)
    return replace(nodes, **settled)


def user_limits(history: History, pool: int, settings: PoolSettings | None, queue: Queue | None) -> Limits:
    """As declared. Failing that, a level that users reach, wait at beside free GPUs, and hardly ever pass."""
    if settings and (settings.max_jobs_per_user or settings.max_gpus_per_user):
        return Limits(settings.max_jobs_per_user or np.inf, settings.max_gpus_per_user or np.inf)
    ran = history.started & (history.asked.pool == pool)
    if queue is None or len(np.unique(history.asked.owner[ran])) < 2:
        return Limits()
    # One job often starts a moment before another's end is written down.
    settled_s = np.minimum(history.start_s + _LONGEST_LATENCY_S, (history.start_s + history.end_s) / 2)
    jobs, gpus = held_by_owner(history, history.asked.owner[ran], settled_s[ran])
    gpus = gpus[jobs > 1]
    found, unexplained = Limits(inferred=True), queue.fits
    for _ in range(2):
        options = [
            *(found._replace(jobs=level) for level in _ceilings(jobs) if found.jobs == np.inf),
            *(found._replace(gpus=level) for level in _ceilings(gpus) if found.gpus == np.inf),
        ]
        best = max(options, key=lambda limits: _explained(limits, queue, unexplained).sum(), default=found)
        explained = _explained(best, queue, unexplained)
        if (
            explained.sum() < _EXPLAINED_SHARE * unexplained.sum()
            or len(set(queue.row[explained])) < _FEWEST_CASES
        ):
            break
        found, unexplained = best, unexplained & ~explained
    return found


def _ceilings(held: Floats) -> list[float]:
    """Levels that starts pile up at, with hardly any above."""
    levels, counts = np.unique(held, return_counts=True)
    above = len(held) - counts.cumsum()
    sharp = (above <= _BROKEN_SHARE * len(held)) & (counts >= np.maximum(_FEWEST_CASES, 3 * above))
    return levels[sharp].tolist()


def _explained(limits: Limits, queue: Queue, among: Mask) -> Mask:
    return (
        among
        & limits.hold_back(queue)
        & (queue.owner_jobs <= limits.jobs)
        & (queue.owner_gpus <= limits.gpus)
    )
