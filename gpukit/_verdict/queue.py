"""A pool's recorded queue, looked at on evenly spaced moments: who waited, and what was free for them."""

from dataclasses import dataclass

import numpy as np

from gpukit._replay.model import Floats, Ints, Mask
from gpukit._replay.simulate import node_counts
from gpukit._verdict.history import History
from gpukit._verdict.machines import Machines
from gpukit._verdict.occupancy import Occupancy, held_by_owner, moments_for

_MOST_SIGHTINGS = 1_000_000
_SLACK = 1e-4


@dataclass(frozen=True)
class Queue:
    """Arrays have an entry for each waiting job at each moment: by moment, then first come first."""

    step_h: float
    moment: Ints
    row: Ints
    gpus: Floats
    free: Floats  # in its pool
    installed: Floats
    down: Floats
    lendable: Floats  # free in the other pools, and not asked for there
    has_nodes: Mask  # enough nodes each had its share of GPUs free
    has_room: Mask  # and the CPUs and memory too
    owner_jobs: Floats
    owner_gpus: Floats

    @property
    def possible(self) -> Mask:
        return self.gpus <= self.installed

    @property
    def fits(self) -> Mask:
        return (self.gpus <= self.free + _SLACK) & self.has_room

    def total(self, amount: Floats | Mask) -> Floats:
        """For each entry, the sum over its moment."""
        return np.bincount(self.moment, amount)[self.moment].astype(float)

    def served_from(self, budget: Floats, wanting: Mask) -> Mask:
        """Hand out each moment's GPUs once, in order. One idle GPU does not explain a thousand waits."""
        wanting = wanting & (self.gpus <= budget + _SLACK)
        running = np.concatenate([[0], np.cumsum(self.gpus * wanting)])
        return wanting & (running[1:] - running[np.searchsorted(self.moment, self.moment)] <= budget + _SLACK)


def observe_queue(history: History, machines: Machines, pool: int) -> Queue | None:
    """Over the time in which the selected jobs came and waited. None if none was seen to wait."""
    asked, until_s = history.asked, history.waited_until_s
    own = np.flatnonzero(asked.pool == pool)
    selected = own[history.selected[own]]
    if not history.wait_s[selected].any() or not history.started.any():
        return None
    first, last = asked.queued_s[selected].min(), until_s[selected].max()
    waited = (np.clip(until_s[own], first, last) - np.clip(asked.queued_s[own], first, last)).sum()
    step_s = max((last - first) / moments_for(machines), waited / _MOST_SIGHTINGS)
    state = Occupancy(history, machines, np.arange(first + step_s / 2, last, step_s))
    moment, row = _sightings(state.at_s, own[np.argsort(asked.queued_s[own], kind="stable")], history)
    if not len(row):
        return None
    wanted = state.levels(asked.pool, len(history.pools), asked.queued_s, until_s, asked.gpus)
    spare = np.maximum(state.pool_free - wanted, 0)
    has_nodes, has_room = _placeable(state, pool, moment, row)
    owner_jobs, owner_gpus = held_by_owner(history, asked.owner[row], state.at_s[moment])
    return Queue(
        step_h=step_s / 3600,
        moment=moment,
        row=row,
        gpus=asked.gpus[row],
        free=state.pool_free[moment, pool],
        installed=state.by_pool(state.installed)[moment, pool],
        down=state.by_pool(state.down)[moment, pool],
        lendable=(spare.sum(axis=1) - spare[:, pool])[moment],
        has_nodes=has_nodes,
        has_room=has_room,
        owner_jobs=owner_jobs,
        owner_gpus=owner_gpus,
    )


def _sightings(at_s: Floats, rows: Ints, history: History) -> tuple[Ints, Ints]:
    first = np.searchsorted(at_s, history.asked.queued_s[rows])
    counts = np.searchsorted(at_s, history.waited_until_s[rows]) - first
    moment = np.arange(counts.sum()) + np.repeat(first - np.cumsum(counts) + counts, counts)
    order = np.argsort(moment, kind="stable")
    return moment[order], np.repeat(rows, counts)[order]


def names_hosts(history: History, machines: Machines, pool: int) -> bool:
    """Whether the record says where the pool's jobs ran."""
    placed = np.zeros(len(history.asked), bool)
    placed[machines.stay_row] = True
    ran = history.started & (history.asked.pool == pool)
    return bool(ran.any() and placed[ran].mean() > 0.9)


def _placeable(state: Occupancy, pool: int, moment: Ints, row: Ints) -> tuple[Mask, Mask]:
    history, cluster = state.history, state.machines.cluster
    has_nodes, has_room = np.ones(len(row), bool), np.ones(len(row), bool)
    if cluster.placement == "anywhere" or not names_hosts(history, state.machines, pool):
        return has_nodes, has_room
    members = cluster.nodes.pool == pool
    jobs = history.asked.take(row)
    spans = node_counts(jobs.gpus, jobs.nodes, cluster.nodes.gpus[members])
    each = np.column_stack([jobs.gpus, jobs.cpus, jobs.mem_mib]) / spans[:, None]
    gpus = state.node_free[:, members]
    cpus, mem = (
        (getattr(cluster.nodes, name) - state.used(name))[:, members] for name in ("cpus", "mem_mib")
    )
    starts = np.flatnonzero(np.diff(moment, prepend=-1))
    for here in map(slice, starts, [*starts[1:], len(moment)]):
        now, need = moment[here.start], each[here].T[:, :, None] - _SLACK
        open_nodes = gpus[now] > _SLACK
        with_gpus = gpus[now, open_nodes] >= need[0]
        with_all = with_gpus & (cpus[now, open_nodes] >= need[1]) & (mem[now, open_nodes] >= need[2])
        has_nodes[here], has_room[here] = (fit.sum(axis=1) >= spans[here] for fit in (with_gpus, with_all))
    return has_nodes, has_room
