"""One pool queues while another's GPUs of the same model idle."""

from collections.abc import Sequence

from gpukit import _text as words
from gpukit._replay.changes import merging
from gpukit._replay.waiting import Queue
from gpukit._replay.world import Mask
from gpukit._verdict.queue import Fix, QueueCause, Waited


def explains(queue: Queue, left: Mask) -> Mask:
    return queue.served_from(queue.left_over + queue.lendable, left & queue.contending & (queue.lendable > 0))


def examine(waited: Waited) -> Fix | None:
    if not waited.share:
        return None
    own, pools = waited.pool.name, waited.history.pools
    lenders = [name for name in pools if name != own]
    summary = f"Jobs queue in {own} while GPUs sit idle in {words.listing(lenders, 3)}."
    evidence = waited.sentence("for GPUs that another pool had free and nobody there had asked for")
    found = waited.finding(summary, evidence, advice(own, lenders))
    return Fix(found, merging(waited.model.pool), settings={"merge": list(pools)})


def advice(borrower: str, lenders: Sequence[str]) -> str:
    return (
        f"Let {borrower} borrow idle GPUs from {words.listing(lenders, 3)}, and let owners take them back "
        "(Slurm: overlapping partitions with preemption; Kueue: a cohort)."
    )


CAUSE = QueueCause(
    name="pool_walls",
    title="Walls between pools",
    remedy="let pools borrow",
    order=6,
    explains=explains,
    examine=examine,
)
