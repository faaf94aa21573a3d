"""Replays of one pool, each run once and boiled down to the figures that are compared."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpukit._replay import Policy, simulate, what_ifs
from gpukit._replay.model import Floats, Ints
from gpukit._site import Site
from gpukit._verdict.model import Model

Progress = Callable[[int, int, str], None]

_JOBS_IN_MEMORY = 2_000_000  # over all the replays that run at once


@dataclass(frozen=True)
class Step:
    """A change to the recorded world. Steps with one name are the same step."""

    name: str
    change: what_ifs.Change = field(compare=False)


class Trial(NamedTuple):
    policy: Policy
    steps: tuple[Step, ...] = ()
    gpus: float | None = None  # in place of the recorded capacity

    def plus(self, *steps: Step) -> "Trial":
        return self._replace(steps=self.steps + steps)


class Figures(NamedTuple):
    on_time_share: float
    mean_wait_s: float
    p95_wait_s: float


@dataclass(frozen=True)
class Outcome:
    """How the scored jobs fared."""

    overall: Figures
    alternate_weeks: tuple[Figures, ...]  # the odd and the even ones
    weekly_share: Floats
    large_wait_s: float  # the mean among the largest jobs
    by_pool: dict[int, float]  # on-time shares, of this pool and any that it was merged with


@dataclass
class Study:
    model: Model
    pool: int
    site: Site
    progress: Progress | None = None
    _outcomes: dict[Trial, Outcome] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.model.history.pools[self.pool]

    @property
    def node_size(self) -> float:
        return self.model.cluster.node_size(self.pool)

    @cached_property
    def rows(self) -> Ints:
        return np.flatnonzero(self.model.history.scored(self.pool))

    @cached_property
    def weeks(self) -> Ints:
        return np.unique(self.model.history.week[self.rows])

    @cached_property
    def weekly_jobs(self) -> Ints:
        return np.bincount(np.searchsorted(self.weeks, self.model.history.week[self.rows]))

    @cached_property
    def recorded(self) -> Outcome:
        history = self.model.history
        return self._score(history.workload.origin, history.wait_s[history.started])

    def world(self, trial: Trial) -> what_ifs.World:
        changes = [what_ifs.use_policy(trial.policy), *(step.change for step in _in_order(trial).steps)]
        if trial.gpus is not None:
            changes.insert(0, what_ifs.resize(self.pool, trial.gpus))
        return what_ifs.chain(changes)(self.model.history.workload, self.model.cluster)

    def replay(self, trial: Trial) -> tuple[Ints, Floats]:
        """Each replayed job's row in the record, and its wait: infinite if it never fitted."""
        workload, cluster = self.world(trial)
        replayed = workload.pool == self.pool
        return workload.origin[replayed], simulate(workload, cluster, [self.pool]).wait_s[replayed]

    def outcome(self, trial: Trial) -> Outcome:
        return self.outcomes([trial])[0]

    def outcomes(self, trials: Iterable[Trial], doing: str = "Replaying") -> list[Outcome]:
        trials = [_in_order(trial) for trial in trials]
        new = [trial for trial in dict.fromkeys(trials) if trial not in self._outcomes]
        room = _JOBS_IN_MEMORY // max(len(self.model.history.asked), 1)
        with ThreadPoolExecutor(max(min(os.cpu_count() or 1, room), 2)) as threads:
            for done, (trial, outcome) in enumerate(zip(new, threads.map(self._run, new), strict=True)):
                self._outcomes[trial] = outcome
                if self.progress:
                    self.progress(done + 1, len(new), doing)
        return [self._outcomes[trial] for trial in trials]

    def watched(self, progress: Progress | None) -> "Study":
        """The same study, with the same replays remembered, reporting to `progress`."""
        return replace(self, progress=progress)

    def _run(self, trial: Trial) -> Outcome:
        history, (rows, wait_s) = self.model.history, self.replay(trial)
        # A job that never fits has waited at least to the end of the record.
        stuck = np.isinf(wait_s)
        end_s = history.waited_until_s.max() + self.site.target.wait_s + 1
        wait_s[stuck] = end_s - history.asked.queued_s[rows[stuck]]
        return self._score(rows, wait_s)

    def _score(self, rows: Ints, wait_s: Floats) -> Outcome:
        """Jobs that a what-if added count as the rows that they came from."""
        history = self.model.history
        pool = np.where(history.selected[rows], history.asked.pool[rows], -1)
        by_pool = {other: wait_s[pool == other] for other in range(len(history.pools))}
        waits, rows = by_pool[self.pool], rows[pool == self.pool]
        week, gpus = np.searchsorted(self.weeks, history.week[rows]), history.asked.gpus[rows]
        large = gpus >= self._large_gpus
        return Outcome(
            overall=self._figures(waits),
            alternate_weeks=tuple(self._figures(waits[week % 2 == half]) for half in (0, 1)),
            weekly_share=np.bincount(week, self._on_time(waits)) / np.maximum(np.bincount(week), 1),
            large_wait_s=float(waits[large].mean()) if large.any() else 0,
            by_pool={other: float(self._on_time(w).mean()) for other, w in by_pool.items() if len(w)},
        )

    @cached_property
    def _large_gpus(self) -> float:
        """From this size up: about the largest twentieth of jobs, and all of them above the median."""
        gpus = self.model.history.asked.gpus[self.rows]
        above = gpus[gpus > np.median(gpus)]
        return max(float(np.quantile(gpus, 0.95, method="lower")), above.min(initial=np.inf))

    def _on_time(self, wait_s: Floats) -> Floats:
        return (wait_s <= self.site.target.wait_s).astype(float)

    def _figures(self, wait_s: Floats) -> Figures:
        if not len(wait_s):
            return Figures(np.nan, np.nan, np.nan)
        return Figures(
            float(self._on_time(wait_s).mean()), float(wait_s.mean()), float(np.quantile(wait_s, 0.95))
        )


def _in_order(trial: Trial) -> Trial:
    return trial._replace(steps=tuple(sorted(set(trial.steps), key=lambda step: step.name)))
