"""The true figures of a history, known without reading any log."""

from collections import defaultdict

from generator.model import Attempt, History
from generator.stalls import lost_seconds


def _training(history: History) -> list[Attempt]:
    return [attempt for attempt in history.attempts if attempt.pool.workload == "training"]


def _held_s(history: History, attempt: Attempt) -> int:
    return 0 if attempt.start is None else (attempt.end or history.site.horizon) - attempt.start


def on_time_share(history: History) -> float:
    """In the worst training pool. A job that never started is late once it has waited past the target."""
    site, outcomes = history.site, defaultdict(list)
    for attempt in _training(history):
        on_time = (attempt.start or attempt.end or site.horizon) - attempt.eligible <= site.target_wait_s
        if attempt.start is not None or not on_time:
            outcomes[attempt.pool.name].append(on_time)
    return min(sum(pool) / len(pool) for pool in outcomes.values())


def allocated_share(history: History) -> float:
    """Of the training pools' installed GPU-hours."""
    gpus = sum(pool.gpus for pool in history.site.training)
    return sum(a.gpus * _held_s(history, a) for a in _training(history)) / (gpus * history.site.horizon)


def wasted_share(history: History, cause: str) -> float:
    """Of the training pools' allocated GPU-hours."""
    held = [(attempt, _held_s(history, attempt)) for attempt in _training(history)]
    lost = sum(a.gpus * lost_seconds(a, held_s) for a, held_s in held if a.stall and a.stall.cause == cause)
    return float(lost) / sum(attempt.gpus * held_s for attempt, held_s in held)
