"""Schedulers that behave like the site's, as the record shows its latency, placement and order."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl

from gpukit._replay.history import History
from gpukit._replay.limits import broken_share, find_limits, find_tiers, overtook
from gpukit._replay.simulate import replay
from gpukit._replay.waiting import Occupancy, Queue, most_moments
from gpukit._replay.world import POLICIES, Cluster, Floats, Limit, Mask, Nodes, Placement, Policy, Workload
from gpukit._thresholds import Thresholds

Task = TypeVar("Task")
Result = TypeVar("Result")

_JOBS_IN_MEMORY = 2_000_000  # over all the replays that run at once
_DAY_S = 86400

# Threads are kept, since each new one may take its own heap from malloc and never give it back.
_threads = cache(ThreadPoolExecutor)
os.register_at_fork(after_in_child=_threads.cache_clear)


def in_parallel(function: Callable[[Task], Result], tasks: Sequence[Task], jobs: int) -> Iterable[Result]:
    """The engine releases the GIL, so threads use every core."""
    return _threads(max(min(os.cpu_count() or 1, _JOBS_IN_MEMORY // max(jobs, 1)), 2)).map(function, tasks)


def load_engine() -> None:
    """Have numba load the engine, or compile it the first time, while the caller reads the jobs."""
    in_parallel(lambda nodes: replay(Workload.of([0], [1]), Cluster(nodes)), [Nodes.of([1])], 1)


@dataclass(frozen=True)
class Calibration:
    """What the record shows of a group of pools, before any replay. Tuples have an entry for each pool."""

    history: History  # its cluster has the limits and the latency
    queues: tuple[Queue, ...]
    limits: tuple[list[Limit], ...]
    suspected: tuple[list[Limit], ...]  # possible quotas that a full pool kept from showing
    broken: dict[Limit, float]  # exported limits that are left out, with the share of starts that passed each

    @cached_property
    def released_s(self) -> Floats:
        """By row: until when something that no log shows held a late job; else NaN."""
        passed_s = np.where(_passed_by_twin(self.history), self.history.waited_until_s, np.nan)
        return np.fmax.reduce([passed_s, *(queue.released_s for queue in self.queues)])

    @cached_property
    def held(self) -> Mask:
        """Late jobs that nothing on record explains."""
        return ~np.isnan(self.released_s)

    @cached_property
    def in_line(self) -> Mask:
        """Jobs that only room and the scheduler's order ever held back."""
        return ~self.held & (sum(queue.hours(~queue.contending) for queue in self.queues) == 0)

    @cached_property
    def tiers(self) -> dict[int, int]:
        history = self.history
        if stated := history.policy.tiers:
            return history.by_qos(stated)
        by_pool = (find_tiers(history, self.in_line & (history.asked.pool == q.pool)) for q in self.queues)
        return {qos: tier for tiers in by_pool for qos, tier in tiers.items()}

    @cached_property
    def workload(self) -> Workload:
        """With the jobs that gave up after a long wait. Held jobs join the queue when they were let go."""
        history, asked = self.history, self.history.whole_jobs
        possible = ~np.isnan(asked.run_s) & (asked.gpus <= asked.gpus[history.started].max())
        gave_up = history.late & ~self.held & possible
        queued_s = np.fmax(asked.queued_s, self.released_s - history.machines.cluster.latency_s)
        rows = np.flatnonzero((history.started | gave_up) & ~history.resumed)
        # In the engine's order, which spares each replay a copy.
        rows = rows[np.argsort(queued_s[rows], kind="stable")]
        return replace(asked, queued_s=queued_s, run_s=history.expected_run_s()).take(rows)

    def without_export(self) -> "Calibration":
        """With the order of the queue left to be inferred. The limits stay."""
        if not self.history.policy.scheduler:
            return self
        history = replace(self.history, policy=replace(self.history.policy, scheduler={}))
        return replace(self, history=history, queues=tuple(Queue(history, q.pool) for q in self.queues))

    def contradicts(self, policy: Policy, pool: int) -> bool:
        """Where many jobs overtook an older one, the site is not FIFO, however well FIFO's totals fit."""
        if policy != "fifo":
            return False
        history = self.history
        rows = self.in_line & (history.asked.pool == pool)
        tier = np.zeros(len(rows))
        for qos, level in self.tiers.items():
            tier[history.asked.qos == qos] = level
        peers = (rows & (tier == level) for level in np.unique(tier[rows]))
        passed = sum(overtook(history, some, some & history.started).sum() for some in peers)
        return bool(passed > Thresholds.overtaking_share * (passed + (rows & history.late).sum()))


def calibrate(history: History) -> Calibration:
    history = history.with_cluster(nodes=_host_resources(history), latency_s=_latency_s(history))
    history = history.with_cluster(placement=_placement(history))
    queues = tuple(Queue(history, pool) for pool in range(len(history.pools)))
    exported = (limit for limit in history.policy.limits if limit.basis == "exported")
    shares = {limit: broken_share(history, limit) for limit in exported}
    broken = {limit: share for limit, share in shares.items() if share > Thresholds.limit_broken_share}
    stated = [limit for limit in history.policy.limits if limit not in broken]
    limits, suspected = zip(*(find_limits(queue, stated) for queue in queues), strict=True)
    history = history.with_cluster(limits=tuple(dict.fromkeys(limit for found in limits for limit in found)))
    for queue in queues:
        queue.history = history  # which now has the limits
    return Calibration(history, queues, limits, suspected, broken)


def by_row(history: History, workload: Workload, wait_s: Floats) -> Floats:
    """The workload's waits, by row of the record."""
    start_s = np.full(len(history.asked), np.nan)
    # A job comes before its copies, so it is written last.
    start_s[workload.origin[::-1]] = (workload.queued_s + wait_s)[::-1]
    return start_s - history.asked.queued_s


def job_errors(history: History, wait_s: Floats) -> Floats:
    """How far each replayed wait is from the recorded one, on a scale where minutes and days both count."""
    scale_s = max(history.site.target.wait_s, 1)
    replayed, recorded = (np.log1p(np.minimum(w, 30 * _DAY_S) / scale_s) for w in (wait_s, history.wait_s))
    return np.abs(replayed - recorded)


def schedulers(calibration: Calibration, pool: int, rows: Mask) -> dict[Policy, Cluster]:
    """Each policy, set up so that the waits of `rows` come closest to the record; the closest first.

    An exported policy leaves nothing to guess, and is the only one. A long history gets only close ones.
    """
    history, jobs = calibration.history, calibration.workload
    if exported := history.policy.scheduler:
        tiers, checkpoint_s = history.by_qos(history.policy.tiers), 0 if history.checkpoints else np.inf
        return {"site": replace(history.machines.cluster, **exported, tiers=tiers, checkpoint_s=checkpoint_s)}
    own = np.flatnonzero(jobs.pool == pool)
    first = min(int(rows[jobs.origin[own]].argmax()), max(len(own) - Thresholds.calibration_jobs, 0))
    jobs = jobs.take(own[first : first + Thresholds.calibration_jobs])
    base = replace(history.machines.cluster, tiers=calibration.tiers)
    possible = [policy for policy in POLICIES if not calibration.contradicts(policy, pool)]
    options = _options(calibration, base, jobs)

    @cache
    def error(policy: Policy, chosen: frozenset[int]) -> float:
        cluster = variant(policy, chosen)
        wait_s = by_row(history, jobs, replay(jobs, cluster, pool).wait_s)
        compared = rows & ~np.isnan(wait_s)
        if not compared.any():
            return 0
        # A kinder replay leaves lateness that no promise can cure, so it counts against the variant twice.
        kinder = history.late[compared].mean() - (wait_s[compared] > history.site.target.wait_s).mean()
        doubt = 1 + Thresholds.share_gap_weight * (abs(kinder) + max(kinder, 0))
        # The placement that the hosts show gives way only to a clearly closer one.
        doubt *= 1 if cluster.placement == base.placement else Thresholds.clearly_closer_ratio
        return float(job_errors(history, wait_s)[compared].sum() * doubt)

    def variant(policy: Policy, chosen: frozenset[int]) -> Cluster:
        settings = {name: value for index in sorted(chosen) for name, value in options[index].items()}
        return replace(base, policy=policy, **settings)

    def closest(policy: Policy) -> tuple[float, Cluster]:
        chosen: frozenset[int] = frozenset()
        for index, option in enumerate(options):
            if _matters(option, policy) and error(policy, chosen | {index}) < error(policy, chosen):
                chosen |= {index}
        return error(policy, chosen), variant(policy, chosen)

    ranked = sorted(in_parallel(closest, possible, len(jobs)), key=lambda found: found[0])
    if len(calibration.workload) > Thresholds.long_history_jobs:
        most = ranked[0][0] * Thresholds.clearly_closer_ratio
        return {cluster.policy: cluster for distance, cluster in ranked if distance <= most}
    ruled_out = {policy: replace(base, policy=policy) for policy in POLICIES if policy not in possible}
    return {cluster.policy: cluster for _, cluster in ranked} | ruled_out


def _options(calibration: Calibration, base: Cluster, jobs: Workload) -> list[dict[str, Any]]:
    """What the record does not show outright. Each is tried in turn, and kept if it comes closer."""
    history, options = calibration.history, list[dict[str, Any]]()
    if yielding := frozenset(history.groups("qos", history.best_effort)):
        options.append({"preemptible": yielding})
    if base.tiers and not history.policy.tiers:
        options.append({"tiers": {}})
    options += [{"max_age_s": days * _DAY_S} for days in Thresholds.max_age_days]
    if base.placement != "anywhere":
        options.append({"reservations": Thresholds.deep_reservations})
        if (jobs.gpus % base.node_size(int(jobs.pool[0]))).any():
            others = ["anywhere"] if len(history.machines.stay_row) else ["anywhere", "spread"]
            options += [{"placement": other} for other in others]
    return options


def _matters(option: dict[str, Any], policy: Policy) -> bool:
    if "max_age_s" in option:
        return policy == "fairshare"
    return "reservations" not in option or policy in ("backfill", "fairshare")


def _passed_by_twin(history: History) -> Mask:
    """Late jobs that the same user's later job of the same shape overtook, as no policy would let it."""
    shape = ("role", "gpus", "nodes", "cpus", "mem_mib", "limit_s")
    columns = {name: getattr(history.asked, name) for name in (*shape, "queued_s")}
    jobs = pl.DataFrame(columns | {"start_s": np.nan_to_num(history.start_s, nan=np.inf)}).with_row_index()
    # Among jobs sent at the same moment any may go first, so the last to start is put last.
    later = pl.col("start_s").cum_min(reverse=True).over(shape)
    first_s = jobs.sort("queued_s", "start_s").select("index", later).sort("index")["start_s"].to_numpy()
    overtaken = history.waited_until_s - first_s > Thresholds.longest_latency_s
    return history.late & history.started & overtaken


def _latency_s(history: History) -> float:
    """The usual lag between a start and the submission or ending that made it possible."""
    start_s, ends = history.start_s[history.started], np.sort(history.end_s[history.started])
    last_end = np.concatenate([[-np.inf], ends])[np.searchsorted(ends, start_s, side="right")]
    lag = start_s - np.maximum(history.asked.queued_s[history.started], last_end)
    lag = lag[lag <= Thresholds.longest_latency_s]
    if not len(lag) or not history.policy.scheduler:
        return float(np.median(lag)) if len(lag) else 0
    # An exact policy is worth an exact lag. In whole seconds, a third of one shows as 0, 0 and 1.
    return float(lag[np.abs(lag - np.quantile(lag, 0.5, method="lower")) <= 1].mean())


def _placement(history: History) -> Placement:
    """Whether small jobs went to the fullest node that had room, or to the emptiest."""
    machines, gpus = history.machines, history.asked.gpus
    cluster, row, node = machines.cluster, machines.stay_row, machines.stay_node
    small = (machines.host_counts[row] == 1) & (gpus[row] < cluster.nodes.gpus[node])
    if cluster.placement == "anywhere" or not small.any():
        return cluster.placement
    cases = np.flatnonzero(small)[np.argsort(history.start_s[row[small]], kind="stable")]
    # Jobs that start together see one another's choices, in an order that the record does not give.
    _, counts = np.unique(history.start_s[row[cases]], return_counts=True)
    alone = cases[np.repeat(counts == 1, counts)]
    cases = alone if len(alone) >= 10 * Thresholds.fewest_cases else cases
    cases = cases[:: 1 + len(cases) // most_moments(history)]
    row, node, each = row[cases], node[cases], np.arange(len(cases))
    state = Occupancy(history, history.start_s[row])
    free = state.node_free
    free[each, node] += gpus[row]
    had_room = (free >= gpus[row, None]) & (cluster.nodes.pool == cluster.nodes.pool[node, None])
    for name in ("cpus", "mem_mib"):
        had_room &= getattr(cluster.nodes, name) - state.used(name) >= getattr(history.asked, name)[row, None]
    chosen = free[each, node, None]
    fuller, emptier = ((had_room & other).any(axis=1).sum() for other in (free < chosen, free > chosen))
    return "spread" if fuller > max(emptier, Thresholds.fewest_cases) else "packed"


def _host_resources(history: History) -> Nodes:
    """No node has fewer CPUs or less memory than its jobs held. With no listing, the most that any held."""
    nodes, starts = history.machines.cluster.nodes, np.sort(history.start_s[history.machines.stay_row])
    state = Occupancy(history, starts[:: 1 + len(starts) // most_moments(history)])
    settled = {}
    for name in ("cpus", "mem_mib"):
        listed, peak = getattr(nodes, name), state.used(name).max(axis=0, initial=0)
        in_pool = np.array([peak[nodes.pool == pool].max(initial=0) for pool in range(len(history.pools))])
        seen = np.where(in_pool > 0, in_pool, np.inf)[nodes.pool]
        settled[name] = np.where(np.isfinite(listed), np.maximum(listed, peak), seen)
    return replace(nodes, **settled)
