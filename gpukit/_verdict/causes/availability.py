"""Nodes are down or drained, and work is lost to node failures and requeues."""

import numpy as np

from gpukit import _recipes
from gpukit import _text as words
from gpukit._replay.changes import Change, restore_nodes, shorten
from gpukit._replay.model import Model
from gpukit._replay.waiting import Queue
from gpukit._replay.world import Mask
from gpukit._thresholds import Thresholds
from gpukit._verdict.cause import MissingLog
from gpukit._verdict.queue import Fix, QueueCause, Waited


def explains(queue: Queue, left: Mask) -> Mask:
    lacking = queue.served_from(queue.left_over + queue.down, left & queue.contending & (queue.down > 0))
    return lacking | (queue.had_gpus & queue.before_maintenance)


def examine(waited: Waited) -> Fix | None:
    history, hours = waited.history, waited.pool.hours
    failed = history.having("state", "node_fail", "requeued") & history.ran_in(waited.model.pool)
    lost = waited.held_by(failed)
    down_hours = round((hours.installed_gpu_hours or 0) - (hours.available_gpu_hours or 0), 3)
    if not down_hours + lost.sum():
        return None
    spells, hosts = _outages(waited)
    evidence = []
    if down_hours:
        evidence.append(
            f"{words.count(spells, 'outage')} on {words.count(len(hosts), 'host')} took "
            f"{words.count(round(down_hours), 'GPU-hour')} out of service."
        )
    if lost.any():
        evidence.append(
            f"{words.count(int((lost > 0).sum()), 'attempt')} ended in a node failure or a requeue, after "
            f"{words.count(round(lost.sum()), 'GPU-hour')}; checkpoints may have kept some of that work."
        )
    if down_hours >= lost.sum():
        gpus = words.number(round(down_hours / (hours.hours or 1), 1))
        summary = f"On average {gpus} of the GPUs are down or drained."
        first = f", starting with {words.listing(hosts[:3])}" if hosts else ""
        advice = f"Bring nodes back sooner{first}: shorten repairs, keep spares, and alert on drained nodes."
    else:
        summary = "Work is lost to node failures and requeues."
        advice = "Find and drain the nodes that fail, and have long jobs write checkpoints."
    evidence += waited.sentence("for GPUs that were out of service")
    at_stake = down_hours + float(lost.sum())
    found = waited.finding(summary, evidence, advice, gpu_hours=at_stake, by_job=lost, hosts=hosts)
    change = Change.of(CAUSE.name, restore_nodes, shorten(failed * Thresholds.failed_work_lost_share))
    return Fix(found, change, settings={"outages": False}, direct=waited.pool.is_costly(found))


def _outages(waited: Waited) -> tuple[int, tuple[str, ...]]:
    """How many there were in the period, and their hosts, the costliest first."""
    machines = waited.history.machines
    outages, nodes = machines.cluster.outages, machines.cluster.nodes
    outages = outages.take(nodes.pool[outages.node] == waited.model.pool)
    hours = waited.pool.hours_within(outages.start_s, outages.end_s) * outages.gpus
    by_node = np.bincount(outages.node, hours, len(nodes))
    worst_first = np.argsort(-by_node, kind="stable")[: np.count_nonzero(by_node)]
    return int(np.count_nonzero(hours)), tuple(str(machines.names[node]) for node in worst_first)


def missing_log(model: Model) -> MissingLog | None:
    logged = model.history.machines.outages_logged
    return None if logged else MissingLog("No outages are recorded.", _recipes.NODE_EVENTS)


CAUSE = QueueCause(
    name="availability",
    title="Nodes out of service",
    remedy="restore the nodes",
    order=5,
    explains=explains,
    examine=examine,
    missing_log=missing_log,
    configuration=False,
    wastes=True,
)
