"""Recorded waiting, split by what stood in each job's way."""

from dataclasses import dataclass

import numpy as np

from gpukit._replay.model import Floats, Mask
from gpukit._verdict.habits import Limits
from gpukit._verdict.history import History
from gpukit._verdict.queue import Queue


@dataclass(frozen=True)
class Part:
    """The waiting that one cause explains."""

    share: float
    hours: Floats  # by row of the record
    gpu_hours: float  # that those jobs could have had meanwhile


@dataclass(frozen=True)
class Waiting:
    hours: float
    parts: dict[str, Part]
    stranded_share: float = 0  # of fragmentation's part: the GPUs were there, but not the CPUs or memory


def split_waiting(history: History, pool: int, queue: Queue | None, limits: Limits) -> Waiting:
    hours = float(history.wait_s[history.selected & (history.asked.pool == pool)].sum()) / 3600
    if queue is None or not (selected := history.selected[queue.row]).any():
        return Waiting(hours, {})
    causes = {cause: seen & selected for cause, seen in _causes(queue, limits).items()}
    # However many jobs a limit holds back, each free GPU is at stake only once.
    served = dict(causes, user_limits=causes["user_limits"] & queue.served_from(queue.free, queue.possible))
    parts = {
        cause: Part(
            share=float(seen.sum() / selected.sum()),
            hours=np.bincount(queue.row[seen], minlength=len(history.asked)).astype(float) * queue.step_h,
            gpu_hours=float(queue.gpus[served[cause]].sum() * queue.step_h),
        )
        for cause, seen in causes.items()
        if seen.any()
    }
    stranded = queue.has_nodes[causes["fragmentation"]]
    return Waiting(hours, parts, float(stranded.mean()) if len(stranded) else 0)


def _causes(queue: Queue, limits: Limits) -> dict[str, Mask]:
    """Each sighting goes to one cause. The GPUs nearest to hand are tried first."""
    at_limit = limits.hold_back(queue)
    possible = queue.possible
    limited = at_limit & (queue.gpus <= queue.free)
    had_gpus = queue.served_from(queue.free, possible)
    left = queue.free - queue.total(queue.gpus * had_gpus)

    wanting = possible & ~had_gpus & ~at_limit
    if_restored = queue.served_from(left + queue.down, wanting & (queue.down > 0))
    left = np.maximum(left - queue.total(queue.gpus * if_restored), 0)
    if_lent = queue.served_from(left + queue.lendable, wanting & ~if_restored & (queue.lendable > 0))

    could_start = had_gpus & ~at_limit & queue.has_room
    another_blocked = queue.total(possible & ~queue.fits & ~at_limit) > 0
    return {
        "capacity": possible & ~(had_gpus | limited | if_restored | if_lent),
        "pool_walls": if_lent,
        "user_limits": limited | (had_gpus & at_limit),
        "scheduling": could_start & another_blocked,
        "fragmentation": had_gpus & ~at_limit & ~queue.has_room,
        "availability": if_restored,
        "unexplained": (could_start & ~another_blocked) | ~possible,
    }
