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
    def week_of(self) -> Ints:
        return np.unique(self.model.history.week[self.rows], return_inverse=True)[1]

    @cached_property
    def recorded(self) -> Outcome:
        return self._score(self.model.history.wait_s, range(len(self.model.history.pools)))

    def waits(self, trial: Trial) -> Floats:
        """By row of the record: NaN for a job that was not replayed, infinite for one that never fitted."""
        changes = [what_ifs.use_policy(trial.policy), *(step.change for step in _in_order(trial).steps)]
        if trial.gpus is not None:
            changes.insert(0, what_ifs.resize(self.pool, trial.gpus))
        workload, cluster = what_ifs.chain(changes)(self.model.history.workload, self.model.cluster)
        recorded = workload.origin >= 0
        wait_s = np.full(len(self.model.history.asked), np.nan)
        wait_s[workload.origin[recorded]] = simulate(workload, cluster, [self.pool]).wait_s[recorded]
        return wait_s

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
        history, wait_s = self.model.history, self.waits(trial)
        # A job that never fits has waited at least to the end of the record.
        to_the_end = history.waited_until_s.max() - history.asked.queued_s + self.site.target.wait_s + 1
        replayed = np.unique(history.asked.pool[~np.isnan(wait_s)])
        return self._score(np.where(np.isinf(wait_s), to_the_end, wait_s), replayed.tolist())

    def _score(self, wait_s: Floats, pools: Iterable[int]) -> Outcome:
        history, kept = self.model.history, ~np.isnan(wait_s[self.rows])
        waits, weeks, gpus = wait_s[self.rows[kept]], self.week_of[kept], history.asked.gpus[self.rows[kept]]
        large = (
            (gpus >= np.quantile(gpus, 0.95, method="lower")) & (gpus > np.median(gpus))
            if len(gpus)
            else kept[:0]
        )
        others = {pool: wait_s[history.scored(pool) & ~np.isnan(wait_s)] for pool in pools}
        return Outcome(
            overall=self._figures(waits),
            alternate_weeks=tuple(self._figures(waits[weeks % 2 == half]) for half in (0, 1)),
            weekly_share=np.bincount(weeks, self._on_time(waits)) / np.maximum(np.bincount(weeks), 1),
            large_wait_s=float(waits[large].mean()) if large.any() else 0,
            by_pool={pool: float(self._on_time(w).mean()) for pool, w in others.items() if len(w)},
        )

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
