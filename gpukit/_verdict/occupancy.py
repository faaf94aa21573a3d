"""What the record shows to have been free and held at chosen moments."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpukit._replay import Spells
from gpukit._replay.model import Floats, Ints
from gpukit._verdict.history import History
from gpukit._verdict.machines import Machines

# Enough moments to estimate a share within a point or two, in tables that stay small on any fleet.
_MOMENTS = (200, 4000)
_CELLS = 2_000_000


def moments_for(machines: Machines) -> int:
    return int(np.clip(_CELLS // max(len(machines.names), 1), *_MOMENTS))


@dataclass(frozen=True)
class Occupancy:
    """Tables have a row for each of `at_s`, which ascends, and a column for each node or pool."""

    history: History
    machines: Machines
    at_s: Floats

    def levels(self, column: Ints, columns: int, start_s: Floats, end_s: Floats, amount: Floats) -> Floats:
        """The sum of `amount` over the intervals that hold each moment."""
        cells = (len(self.at_s) + 1) * columns
        up, down = (
            np.bincount(np.searchsorted(self.at_s, edge) * columns + column, amount, cells)
            for edge in (start_s, end_s)
        )
        return (up - down).reshape(-1, columns).cumsum(axis=0, dtype=float)[:-1]

    def _taken(self, spells: Spells, resource: str) -> Floats:
        amount = getattr(spells, resource)
        return self.levels(spells.node, len(self.machines.names), spells.start_s, spells.end_s, amount)

    @cached_property
    def installed(self) -> Floats:
        cluster = self.machines.cluster
        return np.maximum(cluster.nodes.gpus - self._taken(cluster.absences, "gpus"), 0)

    @cached_property
    def down(self) -> Floats:
        return np.minimum(self._taken(self.machines.cluster.outages, "gpus"), self.installed)

    def used(self, resource: str) -> Floats:
        """By node, with a job spread evenly over its hosts."""
        history, row = self.history, self.machines.stay_row
        each = getattr(history.asked, resource)[row] / np.bincount(history.stays.row)[row]
        stays = Spells.of(
            self.machines.stay_node, history.start_s[row], history.end_s[row], **{resource: each}
        )
        return self._taken(stays.joined(self.machines.cluster.neighbours), resource)

    @cached_property
    def node_free(self) -> Floats:
        return self.installed - self.down - self.used("gpus")

    def by_pool(self, by_node: Floats) -> Floats:
        return by_node @ np.eye(len(self.history.pools))[self.machines.cluster.nodes.pool]

    @cached_property
    def pool_free(self) -> Floats:
        history, ran = self.history, self.history.started
        jobs = history.workload
        held = self.levels(jobs.pool, len(history.pools), history.start_s[ran], history.end_s[ran], jobs.gpus)
        return np.maximum(self.by_pool(self.installed - self.down) - held, 0)


def held_by_owner(history: History, owner: Ints, at_s: Floats) -> tuple[Floats, Floats]:
    """The jobs and the GPUs that each given owner held at the matching moment."""
    jobs, ran = history.workload, history.started
    first = history.asked.queued_s.min()
    span = max(history.end_s[ran].max(), at_s.max(initial=first)) - first + 1

    def on_one_line(whose: Ints, moments: Floats) -> Floats:
        return whose * span + (moments - first)

    edges = on_one_line(np.tile(jobs.owner, 2), np.concatenate([history.start_s[ran], history.end_s[ran]]))
    order = np.argsort(edges)
    passed = np.searchsorted(edges[order], on_one_line(owner, at_s), side="right")

    def level(amount: Floats) -> Floats:
        return np.concatenate([[0], np.concatenate([amount, -amount])[order].cumsum()])[passed].round(4)

    return level(np.ones(len(jobs))), level(jobs.gpus)
