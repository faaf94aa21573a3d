"""Enough GPUs are free, but not where a job can use them; or whole nodes are held for a part of one."""

from typing import NamedTuple

import numpy as np

from gpukit import _text as words
from gpukit._replay.changes import Change, configure, ignore_host_resources, shrink
from gpukit._replay.model import Model
from gpukit._replay.waiting import names_hosts
from gpukit._verdict.cause import MissingLog
from gpukit._verdict.queue import Fix, QueueCause, Waited


class _Kind(NamedTuple):
    setting: str
    action: str
    summary: str
    advice: str


_WHOLE_NODES = _Kind(
    "share_nodes",
    "let jobs share nodes",
    "Jobs hold whole nodes for a part of one.",
    "Let jobs share nodes, so that each holds only the GPUs it asks for; give the smallest MIG slices.",
)
_STRANDED = _Kind(
    "ignore_cpus",
    "keep CPUs and memory for each GPU",
    "Free GPUs are stranded on nodes whose CPUs or memory other jobs have taken.",
    "Keep CPUs and memory for each GPU: cap them per GPU asked for, and for CPU jobs on GPU nodes.",
)
_SPREAD = _Kind(
    "pack",
    "pack small jobs",
    "Small jobs are spread over all nodes, so larger jobs find no room among the free GPUs.",
    "Pack small jobs instead of spreading them: drop LLN in Slurm, or score by MostAllocated in Kubernetes.",
)
_SCATTERED = _Kind(
    "span_nodes",
    "let jobs span nodes",
    "Free GPUs are scattered over nodes, so larger jobs find no room.",
    "Let jobs that can do so take GPUs on any nodes (in Slurm, --gpus in place of --gpus-per-node).",
)


def examine(waited: Waited) -> Fix | None:
    model, history = waited.model, waited.history
    asked, held = history.jobs["requested_gpus"].to_numpy(), history.asked.gpus
    needed = np.where(asked > 0, np.fmin(asked, held), held)
    hours = np.nan_to_num(waited.pool.hours_within(history.start_s, history.end_s))
    surplus = (held - needed) * hours * (history.asked.pool == model.pool)
    if not waited.share and not surplus.any():
        return None
    evidence = waited.sentence("with enough GPUs free, but not on nodes that had room")
    if surplus.any():
        evidence.append(
            f"{words.count(int((surplus > 0).sum()), 'job')} held more GPUs than they asked for: "
            f"{words.count(round(surplus.sum()), 'GPU-hour')} in all."
        )
    seen = {
        _WHOLE_NODES: (surplus.sum() > waited.gpu_hours, shrink(needed)),
        _STRANDED: (_is_stranded(model, waited), ignore_host_resources),
        _SPREAD: (model.trust.best.cluster.placement == "spread", configure(placement="packed")),
    }
    steps = {kind: step for kind, (present, step) in seen.items() if present}
    direct = bool(steps)
    if not direct:  # a replay on one heap of GPUs knows no CPUs either, so its promise needs both steps
        steps = {_SCATTERED: configure(placement="anywhere"), _STRANDED: ignore_host_resources}
    summary, advice = next(iter(steps)).summary, " ".join(kind.advice for kind in steps)
    at_stake, by_job = waited.gpu_hours + float(surplus.sum()), surplus + waited.hours * held
    found = waited.finding(summary, evidence, advice, gpu_hours=at_stake, by_job=by_job)
    action, settings = words.listing(kind.action for kind in steps), {kind.setting: True for kind in steps}
    return Fix(found, Change.of(CAUSE.name, *steps.values()), action, settings, direct=direct)


def _is_stranded(model: Model, waited: Waited) -> bool:
    """Others' CPUs or memory kept jobs off free GPUs: in most of the waiting, or by enough to matter."""
    limits, stranded = model.history.site.thresholds, model.queue.has_nodes & waited.sightings
    if stranded.sum() > waited.sightings.sum() / 2:
        return True
    if not stranded.any() or waited.share < limits.waiting_floor_share:
        return False
    freed = Change.of("free the stranded GPUs", ignore_host_resources)
    return model.share([freed]) - model.share() >= limits.comfort_share


def missing_log(model: Model) -> MissingLog | None:
    whole_nodes = model.node_size > 1 and not (model.history.asked.gpus[model.scored] % model.node_size).any()
    if whole_nodes or names_hosts(model.history, model.pool):
        return None
    return MissingLog("The jobs do not name their hosts.")


CAUSE = QueueCause(
    name="fragmentation",
    title="Fragmentation",
    remedy="end fragmentation",
    order=3,
    explains=lambda queue, _left: queue.had_gpus & ~queue.has_room,
    examine=examine,
    missing_log=missing_log,
    wastes=True,
)
