"""A pool as the replay sees it, and the on-time share to expect from a change. Every promise is made here."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from gpukit._replay.calibration import Calibration, in_parallel
from gpukit._replay.changes import Change, World, apply, lines, resize
from gpukit._replay.outcomes import by_role, effects
from gpukit._replay.simulate import replay
from gpukit._replay.trust import Fit, Trust, without_longest
from gpukit._replay.world import Floats, Ints, Mask
from gpukit._thresholds import Thresholds

Progress = Callable[[int, int, str], None]
Changes = Collection[Change]

_progress: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def reporting(progress: Progress | None) -> Iterator[None]:
    """Within the block, this thread's replays report to `progress`, if one is given."""
    token = _progress.set(progress or _progress.get())
    try:
        yield
    finally:
        _progress.reset(token)


def _report(done: int, total: int, doing: str) -> None:
    if progress := _progress.get():
        progress(done, total, doing)


@dataclass(frozen=True)
class Forecast:
    """On-time shares under a change: for the record as it is, and for each way of shaking it.

    Entry 0 is the record, entry 1 is without its longest waits, and the rest resample its weeks. As for the
    target itself, jobs that never ran after a long wait count in them.
    """

    share: float  # the promise, over the jobs that start
    promised: Floats  # under the least favourable policy that fits
    hoped: Floats  # under the most favourable, if its error shrinks along with the lateness
    goal: Floats  # the target or, where unexplained jobs put it out of reach, the target for the rest
    starves: bool  # the largest jobs would pay for the others' gain

    @property
    def strict_share(self) -> float:
        return round(float(self.promised[0]), 9)

    def surely(self, level: Floats | float | None = None) -> bool:
        """Whether it reaches the level, by default the goal, however the record is shaken."""
        return self.sure_margin(level) >= 0

    def perhaps(self, level: Floats | float | None = None) -> bool:
        """Whether some policy that fits, or some shaking, reaches it."""
        return self.hoped_margin(level) >= 0

    def sure_margin(self, level: Floats | float | None = None) -> float:
        return 1e-9 + _worst(self.promised - (self.goal if level is None else level))

    def hoped_margin(self, level: Floats | float | None = None) -> float:
        return 1e-9 - _worst((self.goal if level is None else level) - self.hoped)


def _worst(shaken: Floats) -> float:
    """The least, where it takes `flip_share` of the resamples to count."""
    return float(min(*shaken[:2], np.quantile(shaken[2:], Thresholds.flip_share, method="inverted_cdf")))


class _Replay(NamedTuple):
    on_time: NDArray[np.float16]  # by row, over the job and its copies; NaN if it was not replayed
    starts: Mask  # before the record ends
    large_wait_s: float
    by_role: Floats
    wait_s: Floats  # by job of the changed workload


class Model:
    """`gpus` are those on hand, which the pool had throughout if it is `constant`."""

    def __init__(self, calibration: Calibration, pool: int, gpus: float, *, constant: bool, overfull: bool):
        _report(0, 0, "Fitting a replay to the record (the first one ever takes 10 s to compile)")
        self.pool, self.gpus, self.constant = pool, gpus, constant
        self.trust = Trust(calibration, pool, overfull)
        # An exported policy that cannot give the record's waits makes way for an inferred one that can.
        self.rejected: Fit | None = None
        if calibration.history.policy.scheduler and self.trust.grade == "red" and not overfull:
            self.rejected, inferred = self.trust.best, calibration.without_export()
            if (second := Trust(inferred, pool, overfull)).tested:
                calibration, self.trust = inferred, second
        self.calibration, self.queue = calibration, calibration.queues[pool]
        self.history = history = calibration.history
        self.limits, self.target = calibration.limits[pool], history.site.target.share
        self.node_size = history.machines.cluster.node_size(pool)
        # The target is about the jobs that started, or waited past it.
        self.scored = history.covered(pool) & (history.started | history.late)
        self.late = self.scored & history.late
        # No change would help the late jobs that were held, or were never fit to replay.
        replayed = np.bincount(calibration.workload.origin, minlength=len(self.scored)) > 0
        self.incurable = calibration.held | (history.late & ~replayed & ~history.resumed)
        # The share of jobs that must be curable, for the target to be worth aiming at.
        self._reachable = min(self.target + Thresholds.reach_share, (1 + self.target) / 2)
        self._replays: dict[object, _Replay] = {}
        self._forecasts: dict[object, Forecast] = {}
        self._shaken: dict[int, Floats] = {}

    @cached_property
    def unexplained_share(self) -> float:
        """Of the scored jobs: those seen to be held or, if more, as many as were held in quiet times."""
        seen = float(self.incurable[self.scored].mean())
        return max(seen, self.queue.hold_rate(self.scored)) if seen else 0

    @property
    def out_of_reach(self) -> bool:
        """Whether unexplained jobs alone would keep the pool from its target."""
        return bool(1 - self.unexplained_share < self._reachable)

    def world(self, changes: Changes = (), gpus: float | None = None, fit: Fit | None = None) -> World:
        workload, cluster = self.calibration.workload, (fit or self.trust.best).cluster
        if gpus is not None:
            workload, cluster = resize(self.pool, gpus)(workload, cluster)
        return apply(changes, workload, cluster)

    def effects(self, changes: Changes = (), gpus: float | None = None) -> pl.DataFrame:
        """Who gains and who loses, under the policy that fits best."""
        best = self.trust.best
        return effects(self.history, best.by_role, self._kept(best, changes, gpus).by_role, self.pool)

    def waits(self, changes: Changes = (), gpus: float | None = None) -> tuple[World, Floats]:
        """The changed world and the wait of each job in it, under the policy that fits best."""
        return self.world(changes, gpus), self._kept(self.trust.best, changes, gpus).wait_s

    def _kept(self, fit: Fit, changes: Changes, gpus: float | None) -> _Replay:
        return self._replays.get(self._key(fit, changes, gpus)) or self._replay(fit, changes, gpus)

    def lines(self, changes: Changes) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return lines(changes) if self.history.policy.settings.slurm else ((), ())

    def share(self, changes: Changes = (), gpus: float | None = None) -> float:
        return self.forecast(changes, gpus).share

    def forecast(self, changes: Changes = (), gpus: float | None = None) -> Forecast:
        """The record, moved by what the change does to the replay. Held jobs stay late."""
        if (key := self._key(self.trust.best, changes, gpus)) in self._forecasts:
            return self._forecasts[key]
        self.prepare([(changes, gpus)])
        history, rows = self.history, self._rows(changes)
        pairs = [(self._kept(fit, (), None), self._kept(fit, changes, gpus)) for fit in self.trust.used]
        promised, hoped, ceiling = self._expected(pairs, rows)
        met = self._shares(~history.late, rows) >= self.target
        ratio, slack_s = history.site.thresholds.starved_wait_ratio, history.site.target.wait_s
        self._forecasts[key] = Forecast(
            share=round(float(self._expected(pairs, rows, started_only=True)[0][0]), 9),
            promised=promised,
            hoped=hoped,
            goal=np.where((ceiling >= self._reachable) | met, self.target, self.target * ceiling),
            starves=any(new.large_wait_s > ratio * old.large_wait_s + slack_s for old, new in pairs),
        )
        return self._forecasts[key]

    def _expected(
        self, pairs: list[tuple[_Replay, _Replay]], rows: Mask, started_only: bool = False
    ) -> tuple[Floats, Floats, Floats]:
        """The promise, the hope and the most that any change could give, from replays before and after."""
        ran = rows & self.history.started if started_only else rows
        recorded, explained = self._shares(~self.history.late, ran), self._shares(~self.incurable, ran)
        if not pairs:  # no policy fits, so the record stands
            return recorded, recorded, np.ones(len(recorded))
        # Holds that a full pool hid are taken to be as common among the jobs that a change would help.
        free = min((1 - self.unexplained_share) / max((~self.incurable[self.scored]).mean(), 1e-9), 1)
        promised, hoped, ceilings = [], [], []
        for before, after in pairs:
            # A job that gave up waiting may start once the queue is shorter, and late.
            plain, changed = (self._shares(r.on_time, ran | (rows & r.starts)) for r in (before, after))
            lenders, wrong = self._lenders_share(after), (before.on_time == self.history.late)[ran].mean()
            promised.append(np.minimum(_promise(recorded, plain, changed, explained, free, wrong), lenders))
            hoped.append(np.minimum(_hope(recorded, plain, changed, explained, free), lenders))
            ceilings.append(_promise(recorded, plain, explained, explained, free))
        return np.min(promised, axis=0), np.max(hoped, axis=0), np.min(ceilings, axis=0)

    def prepare(self, wanted: Iterable[tuple[Changes, float | None]], doing: str = "Replaying") -> None:
        """Run side by side the replays that these forecasts need."""
        tasks = {self._key(fit, *w): (fit, *w) for w in (((), None), *wanted) for fit in self.trust.used}
        new = [key for key in tasks if key not in self._replays]
        replays = in_parallel(lambda key: self._replay(*tasks[key]), new, len(self.scored)) if new else ()
        for done, (key, made) in enumerate(zip(new, replays, strict=True), 1):
            self._replays[key] = made
            _report(done, len(new), doing)

    def _key(self, fit: Fit, changes: Changes, gpus: float | None) -> object:
        return fit.policy, frozenset(changes), None if self.constant and gpus == self.gpus else gpus

    def _replay(self, fit: Fit, changes: Changes, gpus: float | None) -> _Replay:
        history, origin = self.history, self.calibration.workload.origin
        wait_s, replayed_s, sums = fit.wait_s[origin], fit.replayed_s, fit.by_role
        if self._key(fit, changes, gpus) != self._key(fit, (), None):
            world = self.world(changes, gpus, fit)
            outcome, origin = replay(*world, self.pool), world[0].origin
            wait_s = replayed_s = outcome.wait_s
            sums = by_role(history, world, outcome, self.pool)
        origin, wait_s = origin[~np.isnan(wait_s)], wait_s[~np.isnan(wait_s)]
        copies = np.bincount(origin, minlength=len(self.scored))
        punctual = np.bincount(origin, wait_s <= history.site.target.wait_s, len(copies))
        on_time = punctual / np.where(copies, copies, np.nan)
        large = wait_s[(self._large & self._rows(changes))[origin]].clip(max=np.ptp(history.waited_until_s))
        in_record = history.asked.queued_s[origin] + wait_s <= history.waited_until_s.max()
        return _Replay(
            on_time=np.where(self.incurable, 0, on_time).astype(np.float16),
            starts=np.bincount(origin, in_record, len(copies)) > 0,
            large_wait_s=float(large.mean()) if len(large) else 0,
            by_role=sums,
            wait_s=replayed_s,
        )

    def _rows(self, changes: Changes) -> Mask:
        unscored = [change.unscored for change in changes if change.unscored is not None]
        return self.scored & ~np.any(unscored, axis=0) if unscored else self.scored

    @cached_property
    def _large(self) -> Mask:
        """About the largest twentieth of jobs, and all of them above the median size."""
        gpus = self.history.asked.gpus
        own = gpus[self.scored]
        least = max(np.quantile(own, 0.95, method="lower"), own[own > np.median(own)].min(initial=np.inf))
        return (gpus >= least) & self.history.started & ~self.incurable

    def _lenders_share(self, after: _Replay) -> float:
        """Borrowing must not cost a lender its own target: if it does, the lender's share counts."""
        history, shares = self.history, []
        for pool in set(range(len(history.pools))) - {self.pool}:
            rows = history.covered(pool) & history.started & ~self.incurable & ~np.isnan(after.on_time)
            if rows.any() and (~history.late[rows]).mean() >= self.target:
                shares.append(float(after.on_time[rows].mean(dtype=float)))
        return min((share for share in shares if share < self.target), default=1)

    @cached_property
    def _shakes(self) -> tuple[Ints, Floats]:
        """Each job's cell (its week, and whether its wait is among the longest), and each shake's weights."""
        history, scored, limits = self.history, self.scored, self.history.site.thresholds
        weeks, week = np.unique(history.week[scored], return_inverse=True)
        cell = np.zeros(len(scored), np.int64)
        cell[scored] = 2 * week + ~without_longest(history.wait_s[scored], limits.longest_waits_share)
        count = len(weeks)
        drawn = np.random.default_rng(0).multinomial(count, [1 / count] * count, limits.resamples)
        return cell, np.vstack([np.ones(2 * count), np.tile([1, 0], count), drawn.repeat(2, axis=1)])

    def _shares(self, on_time: NDArray[Any], rows: Mask) -> Floats:
        """For each shake. A job that a change took away is left out."""
        if (key := hash((on_time.tobytes(), rows.tobytes()))) not in self._shaken:  # most come up every time
            (cell, weights), own = self._shakes, rows & ~np.isnan(on_time)
            good, every = (weights @ np.bincount(cell[own], w, len(weights.T)) for w in (on_time[own], None))
            self._shaken[key] = np.divide(good, every, out=np.ones(len(every)), where=every > 0)
        return self._shaken[key]


def _in_proportion(recorded: Floats, plain: Floats, explained: Floats) -> Floats:
    """The lateness that a change could cure: in the record, over that in the unchanged replay."""
    return np.maximum(explained - recorded, 1e-9) / np.maximum(explained - plain, 1e-9)


def _promise(
    recorded: Floats, plain: Floats, changed: Floats, explained: Floats, free: float, wrong: float = 0
) -> Floats:
    """A gain is scaled down where the replay has more lateness to cure than the record, and never up.

    `wrong` is the share of jobs that the unchanged replay misjudges. It will misjudge some after the change
    too, in proportion to the queueing that is left, so a gain is reduced by a margin for them.
    """
    gain, left = changed - plain, _in_proportion(changed, plain, explained)
    scaled = gain * np.minimum(_in_proportion(recorded, plain, explained), 1)
    cautious = np.maximum(scaled - Thresholds.caution * wrong * left, 0)
    return _moved(recorded, np.where(gain > 0, cautious, gain), changed, free)


def _hope(recorded: Floats, plain: Floats, changed: Floats, explained: Floats, free: float) -> Floats:
    gain = changed - plain
    scaled = gain * _in_proportion(recorded, plain, explained)
    return _moved(recorded, np.where(gain > 0, scaled, gain), changed, free)


def _moved(recorded: Floats, gain: Floats, changed: Floats, free: float) -> Floats:
    """The record with a gain, which cannot pass the share of jobs that are `free` of hidden holds."""
    cap = np.maximum(np.maximum(changed, recorded + gain) * free, recorded)
    return np.clip(np.minimum(recorded + gain, cap), 0, 1)
