"""Jobs wait at their owner's limit while GPUs are free."""

from gpukit import _text as words
from gpukit._replay.changes import lifting
from gpukit._verdict.queue import Fix, QueueCause, Waited, basis, requires


def examine(waited: Waited) -> Fix | None:
    if not (limits := waited.binding("user")):
        return None
    limit, users = words.listing(limits, 3), waited.history.costliest("user_name", waited.hours, limit=None)
    evidence = waited.sentence("by jobs at their owner's limit, with enough GPUs free")
    found = waited.finding(
        f"Jobs wait at the limit of {limit} while GPUs are free.",
        [*evidence, f"It held back {words.count(len(users), 'user')}.", *map(basis, limits[:3])],
        f"Make the limit of {limit} soft: let further jobs run on idle GPUs, preemptible.",
    )
    settings = {"max_jobs_per_user": None, "max_gpus_per_user": None}
    change = lifting(waited.history.policy, waited.model.limits)
    return Fix(found, change, settings=settings, at_any_size=True)


CAUSE = QueueCause(
    name="user_limits",
    title="Per-user limits",
    remedy="lift the per-user limits",
    order=2,
    explains=lambda queue, _left: queue.at_limit_of("user") & (queue.gpus <= queue.free),
    examine=examine,
    missing_log=requires("user_name", why="The jobs do not name their users."),
)
