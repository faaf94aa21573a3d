"""The on-time share against the size of a pool, swept in whole nodes."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from gpukit._replay.changes import Change, remove_jobs
from gpukit._replay.model import Changes, Forecast, Model
from gpukit._replay.world import Floats
from gpukit._thresholds import Thresholds

_FIRST_STRIDE = 0.05  # of the pool's size
_STRIDE_GROWTH = 1.6
_PRECISION = 0.01  # of the pool's size; a sweep is exact to a node in pools of up to 150 nodes
_LATE = 0.05  # about the share of jobs that a target lets be late

Margin = Callable[[Forecast], float]  # by which a size reaches the goal


@dataclass(frozen=True)
class Size:
    """`high` reaches the goal under every policy that fits, however the record is shaken; `low` may."""

    low: float
    high: float
    on_time_share: float  # with `high`


@dataclass(frozen=True)
class Sweep:
    """A pool with some changes, at other sizes. Steps count nodes added to those on hand, or taken away."""

    model: Model
    changes: Changes = ()

    def gpus(self, added: int) -> float:
        return self.model.gpus + added * self.model.node_size

    def forecasts(self, added: Iterable[int]) -> dict[int, Forecast]:
        added = list(added)
        self.model.prepare(((self.changes, self.gpus(nodes)) for nodes in added), "Sizing the pool")
        return {nodes: self.model.forecast(self.changes, self.gpus(nodes)) for nodes in added}

    @cached_property
    def ceiling(self) -> Forecast:
        """With enough nodes for no job to wait for one."""
        return self.forecasts([self._plenty])[self._plenty]

    def size(self, target: float | None = None) -> Size | None:
        """For a target, by default the site's. None if no size reaches it."""
        tried = self.forecasts([0])
        high = self._least(tried, lambda forecast: forecast.sure_margin(target))
        if high is None:
            return None
        hoped = partial(Forecast.hoped_margin, level=target)
        low = min(high, self._descend(tried, hoped)) if hoped(tried[max(tried)]) >= 0 else high
        # Jobs that gave up waiting may have been sent again, and so be counted twice.
        gave_up = ~self.model.history.started
        if low > 0 and gave_up[self.model.calibration.workload.origin].mean() > Thresholds.noise_share:
            without = Change.of("only jobs that ran", remove_jobs(gave_up), unscored=gave_up)
            lighter = Sweep(self.model, [*self.changes, without])
            if hoped((fewer := lighter.forecasts([low - 1]))[low - 1]) >= 0:
                low = lighter._descend(fewer, hoped)
        return Size(self.gpus(low), self.gpus(high), tried[high].share)

    def _least(self, tried: dict[int, Forecast], margin: Margin) -> int | None:
        """The curve is not monotonic, so a size counts only if each larger one that was tried does too."""
        strides = self._strides(max(tried), 1)
        while len(tried) < 2 or any(margin(tried[nodes]) < 0 for nodes in sorted(tried)[-2:]):
            reached = margin(tried[top := max(tried)]) >= 0
            if self.gpus(top) > 2 * self.model.gpus and (margin(self.ceiling) < 0 or top > self._plenty):
                if not reached:
                    return None
                break
            tried |= self.forecasts([top + 1] if reached else [next(strides), next(strides)])
        return self._descend(tried, margin)

    def _descend(self, tried: dict[int, Forecast], margin: Margin) -> int:
        """From the largest size tried, which will do, to the last that does before one misses."""
        strides = self._strides(min(tried), -1)
        while min(map(margin, tried.values())) >= 0 and min(tried) > self._fewest:
            tried |= self.forecasts({max(next(strides), self._fewest) for _ in range(2)})
        while True:
            missed = max((nodes for nodes in tried if margin(tried[nodes]) < 0), default=min(tried) - 1)
            least = min(nodes for nodes in tried if nodes > missed)
            step = max(round(_PRECISION * self.gpus(least) / self.model.node_size), 1)
            if least - missed <= step:
                return least
            # Lateness falls about exponentially, so two sizes astride that curve's crossing often settle it.
            short, spare = (abs(math.log(max(1 - margin(tried[n]) / _LATE, 0.1))) for n in (missed, least))
            part = min(max(short / (short + spare), 0.15), 0.85)
            guess = min(math.ceil(missed + (least - missed) * part + (step - 1) / 2), least - 1)
            tried |= self.forecasts({guess, max(guess - step, missed + 1)})

    def _strides(self, start: int, direction: int) -> Iterator[int]:
        stride = max(_FIRST_STRIDE * self.gpus(start) / self.model.node_size, 1)
        while True:
            start += direction * round(stride)
            stride *= _STRIDE_GROWTH
            yield start

    @cached_property
    def _fewest(self) -> int:
        """The largest job must still fit."""
        model, history = self.model, self.model.history
        largest = history.asked.gpus[history.ran_in(model.pool)].max()
        return math.ceil((min(largest, model.gpus) - model.gpus) / model.node_size)

    @cached_property
    def _plenty(self) -> int:
        """Upper bound: enough nodes for no job to wait."""
        jobs, _ = self.model.world(self.changes)
        nodes = np.maximum(np.ceil(jobs.gpus / self.model.node_size), jobs.nodes)
        return int(held_over_time(jobs.queued_s, jobs.queued_s + jobs.run_s, nodes)[1].max(initial=1))

    def added_gpus_held(self, gpus: float, added: float, edges_s: Floats) -> tuple[Floats, Floats]:
        """With `gpus` in all, the mean and the most held of the `added` ones, between each pair of edges."""
        model = self.model
        (jobs, cluster), wait_s = model.waits(self.changes, gpus)
        start_s = jobs.queued_s + wait_s
        ran = np.isfinite(start_s)
        # Counted from the nodes, since a remedy may have merged other pools into this one.
        today = cluster.nodes.gpus[cluster.nodes.pool == model.pool].sum() - added
        # Each edge is an interval of nothing, so that a stretch of the curve starts there.
        at_s, held = held_over_time(
            np.concatenate([start_s[ran], edges_s]),
            np.concatenate([(start_s + jobs.run_s)[ran], edges_s]),
            np.concatenate([jobs.gpus[ran], 0 * edges_s]),
        )
        seconds = np.diff(at_s, append=at_s[-1])
        extra, firsts = np.clip(held - today, 0, added) * (seconds > 0), np.searchsorted(at_s, edges_s)
        mean = np.add.reduceat(extra * seconds, firsts)[:-1] / np.diff(edges_s)
        return mean, np.maximum.reduceat(extra, firsts)[:-1]


def held_over_time(start_s: Floats, end_s: Floats, amount: Floats) -> tuple[Floats, Floats]:
    """Each start and end in order, and the amount held from then on."""
    at_s = np.concatenate([end_s, start_s])
    order = np.argsort(at_s, kind="stable")
    return at_s[order], np.concatenate([-amount, amount])[order].cumsum().round(6)
