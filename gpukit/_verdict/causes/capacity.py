"""The target is missed, and no remedy short of buying reaches it."""

import numpy as np

from gpukit import _text as words
from gpukit._verdict.cause import Finding
from gpukit._verdict.queue import QueueCause, Waited


def shortage(waited: Waited, advice: str) -> Finding:
    """At stake is the work that could not start on time for want of GPUs."""
    history = waited.history
    late, held_up = history.started & history.late, np.zeros(len(history.asked))
    for_want_of_gpus = np.minimum(waited.hours[late] * 3600 / history.wait_s[late], 1)
    held_up[late] = for_want_of_gpus * (history.asked.gpus * history.asked.run_s)[late] / 3600
    evidence = [
        f"Jobs held {words.share(waited.pool.hours.allocated_share)} of the available GPU-hours.",
        f"{words.share(waited.share)} of all waiting was with no GPUs left for the job.",
        f"That held up {words.count(round(held_up.sum()), 'GPU-hour')} of work.",
    ]
    summary = "Jobs wait because every GPU is taken."
    return waited.finding(summary, evidence, advice, gpu_hours=float(held_up.sum()), by_job=held_up)


# It takes whatever waiting is left. A full pool is not yet a shortage, so only the plan can name it.
CAUSE = QueueCause(
    name="capacity",
    title="Too few GPUs",
    remedy="add nodes",
    order=9,
    explains=lambda queue, _left: queue.possible,
    configuration=False,
)
