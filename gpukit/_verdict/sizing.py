"""The on-time share against the size of a pool, swept in whole nodes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpukit._replay import Policy, what_ifs
from gpukit._verdict.expectation import Expectation
from gpukit._verdict.queue_causes.suspect import CONFIGURATION, Suspect, remedied
from gpukit._verdict.study import Step, Study, Trial

_FIRST_STRIDE = 0.05  # of the pool's size
_STRIDE_GROWTH = 1.4
_PRECISION = 0.01  # of the pool's size; a sweep is exact to a node in pools of up to 200 nodes


@dataclass
class Curve:
    """One policy's expected share by size. Sizes count nodes added to `gpus`, or taken from it."""

    expectation: Expectation
    policy: Policy
    gpus: float
    suspects: Sequence[Suspect] = ()
    steps: tuple[Step, ...] = ()
    new_policy: Policy | None = None
    points: dict[int, float] = field(default_factory=dict, init=False)

    def size(self, added: int) -> float:
        return self.gpus + added * self.expectation.study.node_size

    def trial(self, gpus: float) -> Trial:
        trial = remedied(Trial(self.policy, self.steps, gpus), self.suspects)
        return trial._replace(policy=self.new_policy or trial.policy)

    def share_at(self, gpus: float) -> float:
        """Where the replay is harsher than the record, that credit shrinks as more GPUs cure the lateness."""
        expectation, base = self.expectation, Trial(self.policy)
        reconfigured = replace(self, steps=tuple(step for step in self.steps if step.name in CONFIGURATION))
        trials = self.trial(gpus), reconfigured.trial(self.gpus)
        share, share_now = (expectation.share(base, trial) for trial in trials)
        late, late_now = (1 - expectation.study.outcome(trial).overall.on_time_share for trial in trials)
        if self.suspects and expectation.starves(base, trials[1]):
            return min(share, 1 - late)
        if gpus < self.gpus:
            # Nor may the credit, carried over whole, suggest that far fewer GPUs would do.
            plain_late = 1 - expectation.study.outcome(base).overall.on_time_share
            share = min(share, _in_proportion(late, plain_late, 1 - expectation.recorded_share))
        return min(share, _in_proportion(late, late_now, 1 - share_now)) if late < late_now else share

    def shares(self, added: Iterable[int]) -> dict[int, float]:
        added = list(added)
        self.expectation.study.outcomes((self.trial(self.size(nodes)) for nodes in added), "Sizing the pool")
        return {nodes: self.share_at(self.size(nodes)) for nodes in added}

    def measure(self, added: Iterable[int]) -> None:
        self.points |= self.shares(added)

    @property
    def ceiling(self) -> float:
        """The share with so many GPUs that no job waits for one."""
        return self.share_at(self.size(self._plenty))

    @property
    def _plenty(self) -> int:
        study = self.expectation.study
        workload, _ = study.world(Trial(self.policy, self.steps))
        # A node to every part of every job that would run at once.
        nodes = np.maximum(np.ceil(workload.gpus / study.node_size), workload.nodes)
        edges = np.concatenate([workload.queued_s + workload.run_s, workload.queued_s])
        return int(np.concatenate([-nodes, nodes])[np.argsort(edges, kind="stable")].cumsum().max(initial=1))

    def needed(self, target: float, near: float | None = None) -> float | None:
        """The least size from which every larger one that was tried reaches the target; None if none does.

        The curve is not monotonic, so a size counts only once a larger one has confirmed it.
        """
        start = 0 if near is None else round((near - self.gpus) / self.expectation.study.node_size)
        self.measure([start])
        if not self._climb(start, target):
            return None
        self._descend(target)
        while len(between := self._between(target)):
            self.measure(between)
        return self.size(self._lasting(target))

    def _strides(self, start: int, direction: int) -> Iterator[int]:
        stride = max(_FIRST_STRIDE * self.size(start) / self.expectation.study.node_size, 1)
        while True:
            start += direction * round(stride)
            stride *= _STRIDE_GROWTH
            yield start

    def _climb(self, start: int, target: float) -> bool:
        strides = self._strides(start, 1)
        while len(top := sorted(self.points)[-2:]) < 2 or min(self.points[nodes] for nodes in top) < target:
            far = self.size(top[-1]) > 2 * self.gpus
            if far and (self.ceiling < target or top[-1] > self._plenty):
                return self.points[top[-1]] >= target
            self.measure([next(strides), next(strides)])
        return True

    def _descend(self, target: float) -> None:
        study = self.expectation.study
        largest_job = study.model.history.asked.gpus[study.rows].max()
        fewest = math.ceil((min(largest_job, self.gpus) - self.gpus) / study.node_size)
        strides = self._strides(min(self.points), -1)
        while min(self.points.values()) >= target and min(self.points) > fewest:
            self.measure({max(next(strides), fewest) for _ in range(2)})

    def _lasting(self, target: float) -> int:
        missed = max((nodes for nodes, share in self.points.items() if share < target), default=-math.inf)
        return min(nodes for nodes in self.points if nodes > missed)

    def _between(self, target: float) -> set[int]:
        """Sizes yet to try between the last miss and the lasting success."""
        high = self._lasting(target)
        low = max((nodes for nodes in self.points if nodes < high), default=high)
        if high - low <= max(_PRECISION * self.size(high) / self.expectation.study.node_size, 1):
            return set()
        return {round(low + (high - low) * part / 3) for part in (1, 2)} - {low, high}


def _in_proportion(late: float, replayed: float, real: float) -> float:
    """The on-time share, if lateness is overstated by as much as `replayed` overstates `real`."""
    return round(1 - late * (real / replayed if replayed > real else 1), 9)


@dataclass(frozen=True)
class Sizing:
    """`low` is None where no size reaches the target under the best policy."""

    curves: tuple[Curve, ...]  # one for each fitting policy, the best first
    with_unserved: Curve | None  # the most demanding of them, with the jobs that never ran added back
    low: float | None
    high: float | None

    @property
    def assumes(self) -> tuple[str, ...]:
        return tuple(suspect.cause for suspect in self.curves[0].suspects)


def size_pool(like: Curve, target: float) -> Sizing:
    """Sweep a curve like this one under each policy that fits the record."""
    curves = tuple(replace(like, policy=policy) for policy in like.expectation.trust.policies)
    first = curves[0].needed(target)
    if first is None:
        return Sizing(curves, None, None, None)
    sizes = [first, *(curve.needed(target, near=first) for curve in curves[1:])]
    reached = {size: curve for size, curve in zip(sizes, curves, strict=True) if size is not None}
    low, high = min(reached), max(reached)
    if high <= like.gpus or not (unserved := _unserved(like.expectation.study)):
        return Sizing(curves, None, low, high)
    hidden = replace(reached[high], steps=(*like.steps, unserved))
    return Sizing(curves, hidden, low, max(high, hidden.needed(target, near=high) or high))


def _unserved(study: Study) -> Step | None:
    jobs = study.model.history.unserved(study.pool, study.site.target.wait_s)
    jobs = jobs.take(jobs.gpus <= study.model.history.workload.gpus.max())
    return Step("unserved", what_ifs.add_jobs(jobs)) if len(jobs) else None
