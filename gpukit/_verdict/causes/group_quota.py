"""Jobs wait at their account's or QOS's limit while GPUs are free."""

import math
from dataclasses import replace

from gpukit import _text as words
from gpukit._replay.changes import replacing
from gpukit._replay.world import Limit
from gpukit._thresholds import Thresholds
from gpukit._verdict.queue import Fix, QueueCause, Waited, basis, requires


def examine(waited: Waited) -> Fix | None:
    if not (quotas := waited.binding("account", "qos")):
        return None
    found = waited.finding(
        f"Jobs wait at the quota of {words.listing(quotas, 3)} while GPUs are free.",
        [*waited.sentence("by jobs at their group's quota, with enough GPUs free"), *map(basis, quotas)],
    )

    def fix(factor: float) -> Fix:
        raised = [_raised(quota, factor, waited.model.node_size) for quota in quotas]
        lifted = factor == math.inf
        named = words.listing(dict.fromkeys(q.owner if lifted else q for q in raised), len(raised))
        action = f"lift the quota of {named}" if lifted else f"raise the quota to {named}"
        settings: dict[str, dict[str | None, float | None]] = {}
        for quota in raised:
            key = f"{'qos_per_' * bool(quota.each)}{quota.kind}_{quota.unit}"
            settings.setdefault(key, {})[quota.name] = None if lifted else quota.level
        change = replacing(f"{CAUSE.name} x{factor}", waited.history.policy, quotas, raised)
        advised = replace(found, advice=f"{words.capital(action)}.")
        return Fix(advised, change, action, settings, at_any_size=True)

    return replace(fix(math.inf), milder=tuple(map(fix, Thresholds.quota_factors)))


def _raised(quota: Limit, factor: float, node_size: float) -> Limit:
    """GPUs go up in whole nodes."""
    step = node_size if quota.unit == "gpus" else 1
    level = factor if math.isinf(factor) else math.ceil(quota.level * factor / step) * step
    return replace(quota, level=level)


CAUSE = QueueCause(
    name="group_quota",
    title="Group quotas",
    remedy="raise the quota",
    order=1,
    explains=lambda queue, _left: queue.at_limit_of("account", "qos") & (queue.gpus <= queue.free),
    examine=examine,
    missing_log=requires("account", "qos", why="The jobs name no account or QOS."),
)
