"""The recorded queue, looked at on evenly spaced moments: who waited, and what was free for them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpukit._replay.history import History
from gpukit._replay.simulate import node_counts
from gpukit._replay.world import Floats, Ints, Limit, Mask, Spells
from gpukit._thresholds import Thresholds

# Bounds on the tables below. A larger history is looked at less often.
_MOST_CELLS = 2_000_000
_MOST_SIGHTINGS = 1_000_000
_FEWEST_MOMENTS = 2000
_SLACK = 1e-4


def most_moments(history: History) -> int:
    return max(_MOST_CELLS // max(len(history.machines.names), 1), 200)


@dataclass(frozen=True)
class Occupancy:
    """What was installed, down and held. Tables have a row for each of `at_s`, which ascends."""

    history: History
    at_s: Floats
    margin_s: float = 0  # jobs count as holding their GPUs this long before they start and after they end

    def levels(self, column: Ints, columns: int, start_s: Floats, end_s: Floats, amount: Floats) -> Floats:
        """The sum of `amount` over the intervals that hold each moment."""
        edges = np.searchsorted(self.at_s, start_s), np.searchsorted(self.at_s, end_s)
        # Moments with no edge between them share a row of the running total.
        row = np.cumsum(np.bincount(np.concatenate(edges), minlength=len(self.at_s) + 1) > 0)
        up, down = (np.bincount(row[at] * columns + column, amount, (row[-1] + 1) * columns) for at in edges)
        return (up - down).reshape(-1, columns).cumsum(axis=0, dtype=float)[row[:-1]]

    def _by_node(self, spells: Spells, resource: str) -> Floats:
        nodes = len(self.history.machines.names)
        return self.levels(spells.node, nodes, spells.start_s, spells.end_s, getattr(spells, resource))

    def _spans(self, rows: Ints | Mask) -> tuple[Floats, Floats]:
        return self.history.start_s[rows] - self.margin_s, self.history.end_s[rows] + self.margin_s

    @cached_property
    def installed(self) -> Floats:
        cluster = self.history.machines.cluster
        return np.maximum(cluster.nodes.gpus - self._by_node(cluster.absences, "gpus"), 0)

    @cached_property
    def down(self) -> Floats:
        cluster = self.history.machines.cluster
        return np.minimum(self._by_node(cluster.outages.joined(cluster.maintenance), "gpus"), self.installed)

    def used(self, resource: str) -> Floats:
        """By node, with a job spread evenly over its hosts."""
        machines = self.history.machines
        row = machines.stay_row
        each = getattr(self.history.asked, resource)[row] / machines.host_counts[row]
        stays = Spells.of(machines.stay_node, *self._spans(row), **{resource: each})
        return self._by_node(stays.joined(machines.cluster.neighbours), resource)

    @cached_property
    def node_free(self) -> Floats:
        return self.installed - self.down - self.used("gpus")

    def by_pool(self, by_node: Floats) -> Floats:
        return by_node @ np.eye(len(self.history.pools))[self.history.machines.cluster.nodes.pool]

    @cached_property
    def pool_free(self) -> Floats:
        jobs, ran = self.history.asked, self.history.started
        held = self.levels(jobs.pool[ran], len(self.history.pools), *self._spans(ran), jobs.gpus[ran])
        return np.maximum(self.by_pool(self.installed - self.down) - held, 0)


def held_under(
    history: History, limit: Limit, rows: Ints, at_s: Floats, margin_s: float = 0
) -> tuple[Floats, Floats]:
    """The jobs and the GPUs that the limit counted together with each row, at the matching time."""
    tally = limit.tallies(history.asked)
    ran = np.flatnonzero(history.started & (tally >= 0))
    edges = np.concatenate([history.start_s[ran] - margin_s, history.end_s[ran] + margin_s])
    times = np.concatenate([edges, at_s, [history.asked.queued_s[0]]])
    first, span = times.min(), np.ptp(times) + 1
    # The tallies' timelines are laid end to end, so that one running total serves them all.
    edges = np.tile(tally[ran], 2) * span + (edges - first)
    order = np.argsort(edges)
    passed = np.searchsorted(edges[order], tally[rows] * span + (at_s - first), side="right")

    def level(amount: Floats) -> Floats:
        return np.concatenate([[0], np.concatenate([amount, -amount])[order].cumsum()])[passed].round(4)

    return level(np.ones(len(ran))), level(history.asked.gpus[ran])


class Queue:
    """Over the time in which a pool's selected jobs came and waited.

    Arrays have a sighting for each waiting job at each moment: by moment, then first in line first.
    """

    def __init__(self, history: History, pool: int) -> None:
        self.history, self.pool = history, pool
        asked, until_s = history.asked, history.waited_until_s
        own = np.flatnonzero(asked.pool == pool)
        own = own[np.lexsort((asked.queued_s[own], history.best_effort[own]))]
        self.at_s, self.step_s = _moments(history, own)
        state = Occupancy(history, self.at_s, history.start_margin_s)
        first = np.searchsorted(self.at_s, asked.queued_s[own] + state.margin_s)
        counts = np.maximum(np.searchsorted(self.at_s, until_s[own] - state.margin_s) - first, 0)
        moment = np.arange(counts.sum()) + np.repeat(first - np.cumsum(counts) + counts, counts)
        order = np.argsort(moment, kind="stable")
        self.moment, self.row = moment[order], np.repeat(own, counts)[order]
        self.gpus = asked.gpus[self.row]
        self.free = state.pool_free[self.moment, pool]
        self.installed = state.by_pool(state.installed)[self.moment, pool]
        self.down = state.by_pool(state.down)[self.moment, pool]
        wanted = state.levels(asked.pool, len(history.pools), asked.queued_s, until_s, asked.gpus)
        spare = np.maximum(state.pool_free - wanted, 0)
        # Free in the other pools, and not asked for there.
        self.lendable = (spare.sum(axis=1) - spare[:, pool])[self.moment]
        enough_free = self.gpus <= self.free + _SLACK
        self.has_nodes, self.has_room = _placeable(state, pool, self.moment, self.row, enough_free)
        self.possible, self.fits = self.gpus <= self.installed, enough_free & self.has_room
        # The record names no hosts, and the free GPUs may not have been on the same ones.
        self.maybe_scattered = self.free < _surely_room(history, pool)[self.row]
        self._at_limit: dict[Limit, Ints] = {}

    def at(self, *limits: Limit) -> Mask:
        """Starting it would have passed one of these."""
        seen, history, margin_s = np.zeros(len(self.row), bool), self.history, self.history.start_margin_s
        for limit in limits:
            if limit not in self._at_limit:
                own = np.flatnonzero((limit.tallies(history.asked) >= 0)[self.row])
                jobs, gpus = held_under(history, limit, self.row[own], self.at_s[self.moment[own]], margin_s)
                wanted = jobs + 1 if limit.unit == "jobs" else gpus + self.gpus[own]
                self._at_limit[limit] = own[(jobs > 0) & (wanted > limit.level + _SLACK)]
            seen[self._at_limit[limit]] = True
        return seen

    def at_limit_of(self, *kinds: str) -> Mask:
        return self.at(*(limit for limit in self.history.machines.cluster.limits if limit.kind in kinds))

    @cached_property
    def before_maintenance(self) -> Mask:
        """Its time limit reached into a reservation that had not begun."""
        planned, now_s = self.history.machines.cluster.maintenance, self.at_s[self.moment]
        starts = np.append(np.sort(planned.start_s), np.inf)
        limit_s = np.fmax(self.history.asked.limit_s, self.history.asked.run_s)[self.row]
        return starts[np.searchsorted(starts, now_s)] < now_s + limit_s

    @cached_property
    def contending(self) -> Mask:
        """Only room, or the scheduler's order, stood in its way."""
        return self.possible & ~self.at(*self.history.machines.cluster.limits)

    @cached_property
    def had_gpus(self) -> Mask:
        return self.served_from(self.free, self.contending)

    @cached_property
    def behind_another(self) -> Mask:
        """A job that the scheduler may be keeping nodes for was waiting too."""
        # Best-effort work is taken to go last, unless the true order is known.
        counts = ~self.history.best_effort[self.row] | bool(self.history.policy.scheduler)
        return self.total(self.contending & (~self.fits | self.maybe_scattered) & counts) > 0

    @cached_property
    def unexplained(self) -> Mask:
        return self.had_gpus & self.has_room & ~self.behind_another & ~self.before_maintenance

    def total(self, amount: Floats | Mask) -> Floats:
        """For each sighting, the sum over its moment."""
        return np.bincount(self.moment, amount)[self.moment].astype(float)

    def served_from(self, budget: Floats, wanting: Mask) -> Mask:
        """Hand out each moment's GPUs once, in order. One idle GPU does not explain a thousand waits."""
        served = wanting & (self.gpus <= budget + _SLACK)
        moment, running = self.moment[served], np.concatenate([[0], np.cumsum(self.gpus[served])])
        before = running[np.searchsorted(moment, np.arange(len(self.at_s)))]
        served[served] = running[1:] - before[moment] <= budget[served] + _SLACK
        return served

    @cached_property
    def left_over(self) -> Floats:
        """The free GPUs that no waiting job could use."""
        return np.maximum(self.free - self.total(self.gpus * self.had_gpus), 0)

    def hours(self, sightings: Mask) -> Floats:
        """By row of the record."""
        return np.bincount(self.row[sightings], minlength=len(self.history.asked)) * (self.step_s / 3600)

    @cached_property
    def released_s(self) -> Floats:
        """By row: until when a job was held by something that no log shows, if past the target; else NaN."""
        history, seen_s = self.history, self.at_s[self.moment]
        overdue = self.unexplained & (seen_s - history.asked.queued_s[self.row] > history.site.target.wait_s)
        last_s = np.full(len(history.asked), np.nan)
        np.fmax.at(last_s, self.row[overdue], seen_s[overdue])
        return np.minimum(last_s + self.step_s, history.waited_until_s)

    def hold_rate(self, among: Mask) -> float:
        """The share of jobs that are held back, judged on those that came when there was room for all.

        A full pool hides a hold, which shows again once GPUs are added.
        """
        history, margin_s = self.history, self.history.start_margin_s
        contending = self.contending & ~history.best_effort[self.row]
        crowded = np.zeros(len(self.at_s) + 1, bool)
        crowded[self.moment[contending & ~(self.had_gpus & self.has_room & ~self.maybe_scattered)]] = True
        crowded[-1] = True
        first = np.searchsorted(self.at_s, history.asked.queued_s + margin_s)
        at_first = self.moment == first[self.row]
        telling = among & ~crowded[first] & (self.hours(at_first & ~self.contending) == 0)
        held = telling & history.late & (self.hours(at_first & self.unexplained) > 0)
        if held.sum() < 2:  # one job makes no rate
            return 0
        # The jobs that cannot tell get a margin. A user's jobs of one day go together.
        batch = np.unique([history.asked.user[held], history.day[held]], axis=1, return_counts=True)[1]
        doubt = Thresholds.hold_rate_errors * np.linalg.norm(batch) * (1 - telling.sum() / among.sum())
        return min(float((held.sum() + doubt) / max(telling.sum(), history.site.thresholds.min_jobs)), 1)


def _surely_room(history: History, pool: int) -> Floats:
    """By row: the free GPUs that show room without hosts. A job that lacked it starts as another ends."""
    cluster, gpus = history.machines.cluster, history.asked.gpus
    own = history.ran_in(pool)
    if cluster.placement == "anywhere" or names_hosts(history, pool):
        return 0 * gpus
    ends, until_s = np.sort(history.end_s[own]), history.waited_until_s
    after_end = np.searchsorted(ends, until_s - history.start_margin_s) < np.searchsorted(ends, until_s + 1)
    scatters = (gpus > 1) & (after_end | ~history.started) & (gpus[own] % cluster.node_size(pool)).any()
    installed = cluster.nodes.gpus[cluster.nodes.pool == pool].sum()
    return scatters * (gpus + Thresholds.scattered_share * installed)


def _moments(history: History, rows: Ints) -> tuple[Floats, float]:
    """Close enough, where the bounds allow, that every late job is seen several times."""
    queued_s, until_s, selected = history.asked.queued_s, history.waited_until_s, rows[history.selected[rows]]
    if not len(selected):
        return np.zeros(0), 1
    first, last = queued_s[selected].min(), until_s[selected].max()
    waited = (np.clip(until_s[rows], first, last) - np.clip(queued_s[rows], first, last)).sum()
    # Dividing by pi keeps the moments off any cron's beat.
    wanted = min(history.site.target.wait_s / np.pi, (last - first) / _FEWEST_MOMENTS)
    step_s = max(wanted, (last - first) / most_moments(history), waited / _MOST_SIGHTINGS, 1e-3)
    return np.arange(first + step_s / 2, last, step_s), float(step_s)


def names_hosts(history: History, pool: int) -> bool:
    """Whether the record says where the pool's jobs ran."""
    placed = np.zeros(len(history.asked), bool)
    placed[history.machines.stay_row] = True
    ran = history.ran_in(pool)
    return bool(ran.any() and placed[ran].mean() > history.site.thresholds.named_hosts_share)


def _placeable(state: Occupancy, pool: int, moment: Ints, row: Ints, worth_asking: Mask) -> tuple[Mask, Mask]:
    """Whether enough nodes each had the job's share of GPUs free; and its CPUs and memory too."""
    history, cluster = state.history, state.history.machines.cluster
    has_nodes, has_room = np.ones(len(row), bool), np.ones(len(row), bool)
    if cluster.placement == "anywhere" or not names_hosts(history, pool):
        return has_nodes, has_room
    members, asked = cluster.nodes.pool == pool, history.asked
    spans = node_counts(asked.gpus, asked.nodes, cluster.nodes.gpus[members])
    free = {"gpus": state.node_free[:, members]} | {
        name: (getattr(cluster.nodes, name) - state.used(name))[:, members] for name in ("cpus", "mem_mib")
    }
    allowed = np.ones((len(history.policy.roles), len(members)), bool)
    for role, barred in cluster.barred.items():
        allowed[role, barred] = False
    asking = np.flatnonzero(worth_asking)
    for part in np.array_split(asking, 1 + len(asking) * members.sum() // _MOST_CELLS):
        job = row[part]
        gpus, cpus, mem = (
            table[moment[part]] >= (getattr(asked, name)[job] / spans[job] - _SLACK)[:, None]
            for name, table in free.items()
        )
        gpus &= allowed[asked.role[job]][:, members]
        has_nodes[part], has_room[part] = (fit.sum(axis=1) >= spans[job] for fit in (gpus, gpus & cpus & mem))
    return has_nodes, has_room
