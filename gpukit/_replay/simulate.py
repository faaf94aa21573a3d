"""A workload and a cluster in, start times out. This lays out the records that the engine works on."""

import math
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np

from gpukit._replay.world import Cluster, Floats, Ints, Mask, Nodes, Priority, Spells, Tree, Workload


def _record(floats: str = "", ints: str = "", flags: str = "", resources: str = "") -> np.dtype[Any]:
    amounts = [("gpus", "f8"), ("cpus", "f8"), ("mem", "f8")]
    kinds: list[tuple[str, Any]] = [(resources, amounts), (floats, "f8"), (ints, "i4"), (flags, "?")]
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


_JOB = _record(
    "limit gpus queued give_up points run start due end wait delay lost billing grace exempt",
    "next previous id ticket nodes slot lane limits association partition zone zones grade",
    "preempts yields cancelled running exposed preempted",
    resources="each",
)
# Searches and passes are counted in floats, which do not overflow.
# Neither begins with the three resources, or numba would warn that it takes them for a job's `each`.
_NODE = _record("closes gpus cpus mem reserved_from spare chosen_in foreseen_in reserved_in", "opening")
_OPENING = _record("at gpus cpus mem", "node")
_TALLY = _record("jobs gpus max_jobs max_gpus")
_ASSOCIATION = _record("share users rate lag level fair_share rated_at", "parent")
_LANE = _record("shortest", "first last length place looked_past")
_CHANGE = _record("at closes", "node", resources="by")
_ENTRY = _record("key", "tie job")
_ATTEMPT = _record("queued start end lost", "job", "preempted")
_POOL = _record(
    "now free yielding widest gap search passes backfill_at decay decayed_from kept ranked_until spare "
    "outlooks latency_s window_s backfill_every_s checkpoint_s requeue_s max_age_s age_weight share_weight "
    "period_s",
    "running events busy_lanes heads reserved refused depth tickets attempts openings looked_at outlook_for",
    "fifo strict spread anywhere crowded classic",
)
_PLENTY = 1e12  # stands for unknown CPUs or memory; infinity would not survive subtraction
_BLOCK = 4096  # records that fit in the processor's cache

Fields = dict[str, Any]  # an array or one value for each; `each.gpus` names a field of a field


class Outcome(NamedTuple):
    """By job: infinite if it never starts, NaN if it is not replayed."""

    wait_s: Floats  # until its first start; the longest of its waits, if a time limit cuts it into parts
    delay_s: Floats  # all the time in which it got no further
    lost_s: Floats  # the part of that which is work lost to preemption


def replay(workload: Workload, cluster: Cluster, pool: int = 0) -> Outcome:
    rows = _replayed(workload, cluster, pool)
    jobs = _run(workload, rows, cluster, pool, 0)[0].jobs if len(rows) else np.zeros(0, _JOB)
    outcome = Outcome(*(np.full(len(workload), np.nan) for _ in range(3)))
    outcome.wait_s[rows], outcome.lost_s[rows] = np.abs(jobs["wait"]), jobs["lost"]
    outcome.delay_s[rows] = np.maximum(jobs["delay"] + outcome.lost_s[rows], outcome.wait_s[rows])
    return outcome


def attempts(workload: Workload, cluster: Cluster, pool: int = 0) -> Any:
    """Each attempt's `job`, `queued`, `start`, `end`, seconds of work `lost`, and if it was `preempted`."""
    rows = _replayed(workload, cluster, pool)
    if not len(rows):
        return np.zeros(0, _ATTEMPT)
    state, count = _run(workload, rows, cluster, pool, len(rows))
    if count > len(rows):
        state, _ = _run(workload, rows, cluster, pool, count)
    made = state.attempts[:count]
    made["job"] = rows[made["job"]]
    return made[np.argsort(made["job"], kind="stable")]


def node_counts(gpus: Floats, recorded: Ints, node_gpus: Floats) -> Ints:
    """The nodes that each job spans: as recorded, where these nodes allow it."""
    fewest = np.ceil(gpus / node_gpus.max(initial=1) - 1e-9).clip(max=len(node_gpus)).astype(np.int64)
    return np.maximum(np.maximum(np.minimum(recorded, len(node_gpus)), fewest), 1)


def _replayed(workload: Workload, cluster: Cluster, pool: int) -> Ints:
    rows = np.flatnonzero((workload.pool == pool) & ~np.isin(workload.qos, list(cluster.preemptible)))
    return rows[np.argsort(workload.queued_s[rows], kind="stable")]


def _records(kind: np.dtype[Any], count: int, fields: Fields) -> Any:
    """Filled a block at a time, since a million jobs field by field would cross memory for each."""
    records: Any = np.zeros(count, kind)
    pairs = [(reduce(getitem, name.split("."), records), values) for name, values in fields.items()]
    for first in range(0, count, _BLOCK):
        block = slice(first, first + _BLOCK)
        for column, values in pairs:
            column[block] = values[block] if isinstance(values, np.ndarray) else values
    return records


def _run(workload: Workload, rows: Ints, cluster: Cluster, index: int, attempts: int) -> tuple[Any, int]:
    from gpukit._replay import engine  # numba takes half a second to import

    in_order = len(rows) == len(workload) and (np.diff(rows) > 0).all()  # a copy of a million jobs is 100 MB
    arrays, pool = _lay_out(workload if in_order else workload.take(rows), cluster, index, attempts)
    engine.run(state := engine.State(**arrays), pool)
    return state, int(pool["attempts"][0])


def _lay_out(workload: Workload, cluster: Cluster, index: int, attempts: int) -> tuple[Fields, Any]:
    members, anywhere = np.flatnonzero(cluster.nodes.pool == index), cluster.placement == "anywhere"
    nodes = _nodes(cluster.nodes.take(members), anywhere)
    jobs, first_s = _jobs(workload, cluster, nodes), workload.queued_s[0]
    priority = cluster.priority or _textbook_priority(workload, cluster)
    preempts = _grade(jobs, workload.role, cluster)
    _prioritize(jobs, workload, cluster, priority, preempts)
    zones = np.ones((1, 1), bool) if anywhere else _zones(jobs, workload.role, cluster, members)
    tallies, counted_in = _limits(jobs, workload, cluster)
    traits = ["gpus", "nodes", "points", "limits", "zone", "grade"]
    traits += ["association"] * bool(priority.share_weight)
    jobs["lane"] = _numbered([jobs[name] for name in traits if name in jobs])
    tree, lanes = vars(priority.tree) | {"fair_share": 1, "rated_at": first_s}, jobs["lane"].max() + 1
    arrays = dict(  # noqa: C408
        jobs=_records(_JOB, len(workload), jobs),
        nodes=nodes,
        free_gpus=nodes["gpus"].copy(),
        zones=zones,
        tallies=tallies,
        counted_in=counted_in,
        tree=_records(_ASSOCIATION, len(priority.tree), tree),
        ranked=np.arange(len(priority.tree)),
        preempts=preempts,
        lanes=np.zeros(lanes, _LANE),
        changes=_changes(cluster, members, anywhere),
        slots=np.zeros(jobs["nodes"].sum(), np.int64),
        busy_lanes=np.zeros(lanes, np.int64),
        by_due=np.empty(len(workload), np.int64),
        openings=np.empty(len(nodes) + jobs["nodes"].sum(), _OPENING),
        events=np.empty(len(workload), _ENTRY),
        heads=np.zeros(0 if cluster.policy == "firstfit" else cluster.reservations, np.int64),
        turns=np.zeros(lanes, _ENTRY),
        victims=np.empty(len(workload), _ENTRY),
        attempts=np.zeros(attempts, _ATTEMPT),
    )
    return arrays, _records(_POOL, 1, _pool(cluster, priority, nodes["gpus"]) | {"decayed_from": first_s})


def _pool(cluster: Cluster, priority: Priority, node_gpus: Floats) -> Fields:
    """Settings go under their own names. The rest is worked out, or starts at 0."""
    settings = vars(cluster) | vars(priority)
    return {name: value for name, value in settings.items() if name in (_POOL.names or ())} | {
        "free": node_gpus.sum(),
        "widest": node_gpus.max(initial=0),
        "spread": cluster.placement == "spread",
        "anywhere": cluster.placement == "anywhere",
        "fifo": cluster.policy == "fifo",
        "backfill_at": np.inf,
        "classic": priority.classic and priority.share_weight > 0,
        "decay": priority.half_life_s / math.log(2),
        "ranked_until": -np.inf,
    }


def _nodes(given: Nodes, anywhere: bool) -> Any:
    if anywhere:
        given = Nodes.of([given.gpus.sum()])
    cpus, mem = np.minimum(given.cpus, _PLENTY), np.minimum(given.mem_mib, _PLENTY)
    return _records(_NODE, len(given), {"gpus": given.gpus, "cpus": cpus, "mem": mem, "closes": np.inf})


def _jobs(workload: Workload, cluster: Cluster, nodes: Any) -> Fields:
    gpus, anywhere = workload.gpus, cluster.placement == "anywhere"
    spans = np.ones(len(gpus), np.int64) if anywhere else node_counts(gpus, workload.nodes, nodes["gpus"])
    asked = {} if anywhere else {"cpus": workload.cpus, "mem": workload.mem_mib}
    return {
        "id": np.arange(len(gpus)),
        "queued": workload.queued_s,
        "give_up": workload.give_up_s,
        "run": workload.run_s,
        "limit": np.minimum(np.fmax(workload.limit_s, workload.run_s), cluster.longest_s),
        "wait": -np.inf,
        "gpus": gpus,
        "nodes": spans,
        "slot": np.cumsum(spans) - spans,
        "zones": 1,
        "each.gpus": gpus / spans,
        **{f"each.{name}": np.minimum(asked[name] / spans, nodes[name].max(initial=0)) for name in asked},
    }


def _textbook_priority(workload: Workload, cluster: Cluster) -> Priority:
    """Arrival order or, under fair share, equal shares of GPU time and age, each counting for 0 to 1."""
    weight, present = float(cluster.policy == "fairshare"), np.bincount(workload.user) > 0
    parents = np.concatenate([[-1], np.zeros(len(present), np.int64)])
    tree = Tree(parents, np.full(len(parents), 1 / present.sum()), np.ones(len(parents)))
    return Priority(np.zeros(0), np.zeros(0), parents[:0], tree, 3, weight, weight, classic=True)


def _prioritize(
    jobs: Fields, workload: Workload, cluster: Cluster, priority: Priority, preempts: Mask
) -> None:
    """A job that may preempt goes before those it may preempt, whatever their points."""
    role = workload.role
    points: Floats = np.zeros(len(role))
    jobs["association"], jobs["billing"] = workload.user + 1, workload.gpus
    if cluster.priority:
        sizes = 1, workload.gpus, workload.cpus, workload.mem_mib, jobs["nodes"]

        def total(table: Floats) -> Floats:
            rates = zip(table.T, sizes, strict=True)
            return sum((rate[role] * size for rate, size in rates if rate.any()), np.zeros(len(role)))

        points, jobs["billing"] = total(priority.points), total(priority.billing)
        jobs["association"] = priority.association[role]
    for qos, tier in cluster.tiers.items():
        points[workload.qos == qos] += tier * priority.step
    height = np.zeros(len(preempts))
    for _ in range(preempts.any(axis=1).sum()):
        height = (preempts * (height + 1)).max(axis=1)
    jobs["points"] = points + height[jobs.get("grade", 0)] * (np.ptp(points) + priority.step)


def _grade(jobs: Fields, role: Ints, cluster: Cluster) -> Mask:
    if (rules := cluster.preemption) is None:
        return np.zeros((1, 1), bool)
    jobs["grade"] = grade = rules.grade[role]
    present = np.bincount(grade, minlength=len(rules.allowed)) > 0
    allowed: Any = rules.allowed & present & present[:, None]
    jobs["preempts"], jobs["yields"] = allowed.any(axis=1)[grade], allowed.any(axis=0)[grade]
    jobs["cancelled"], jobs["grace"] = rules.cancelled[role], rules.grace_s[role]
    jobs["exempt"] = rules.exempt_s[role] * jobs["yields"]
    return allowed


def _zones(jobs: Fields, role: Ints, cluster: Cluster, members: Ints) -> Mask:
    """Zone 0 is every node. Partitions follow, and then each partition rack by rack, for jobs kept in one."""
    outside = list(dict.fromkeys([(), *cluster.barred.values()]))
    zones = [~np.isin(members, nodes) for nodes in outside]
    if cluster.barred or cluster.one_rack:
        by_role = np.array([outside.index(cluster.barred.get(each, ())) for each in range(role.max() + 1)])
        jobs.update(partition=by_role[role], zone=by_role[role], zones=np.ones(len(role), np.int64))
    rack, gpus = cluster.nodes.rack[members], cluster.nodes.gpus[members]
    for partition in range(len(outside) * cluster.one_rack):
        racks = [zones[partition] & (rack == each) for each in np.unique(rack)]
        room = [np.sort(gpus[nodes])[::-1] for nodes in racks]
        # The GPUs on each node that a job of n nodes can count on in the best rack.
        best = np.array([np.pad(sizes, (1, len(members) - len(sizes))) for sizes in room]).max(axis=0)
        kept = (jobs["partition"] == partition) & (jobs["nodes"] > 1)
        kept[kept] = jobs["each.gpus"][kept] <= best[jobs["nodes"][kept]]
        jobs["zone"][kept], jobs["zones"][kept] = len(zones), len(racks)
        zones += racks
    return np.array(zones)


def _limits(jobs: Fields, workload: Workload, cluster: Cluster) -> tuple[Any, Ints]:
    """The tallies that the limits keep, and each combination of them that counts a job."""
    if not cluster.limits:
        return np.zeros(0, _TALLY), np.full((1, 1), -1)
    kind = _numbered([workload.role, workload.user])  # they differ for the new users of a what-if
    examples = np.zeros(kind.max() + 1, np.int64)
    examples[kind] = jobs["id"]
    sample, numbers, levels = workload.take(examples), dict[tuple[int, int], int](), list[Any]()
    lists: list[tuple[int, ...]] = [()] * len(sample)
    for index, limit in enumerate(cluster.limits):
        owners = limit.tallies(sample)
        for place in np.flatnonzero(owners >= 0):
            lists[place] += (numbers.setdefault((index, owners[place]), len(numbers)),)
        most = (limit.level, np.inf) if limit.unit == "jobs" else (np.inf, limit.level)
        levels += [(0, 0, *most)] * (len(numbers) - len(levels))
    rows = {each: row for row, each in enumerate(dict.fromkeys(lists))}
    jobs["limits"], width = np.array([rows[each] for each in lists])[kind], 1 + max(map(len, rows))
    return np.array(levels, _TALLY), np.array([each + (-1,) * (width - len(each)) for each in rows])


def _numbered(traits: list[Any]) -> Ints:
    """Rows that agree in every trait get the same number, from 0 up."""
    number = np.zeros(len(traits[0]), np.int64)
    for values in traits:
        if values.min() < values.max():
            kind = values - values.min() if values.dtype == int else np.unique(values).searchsorted(values)
            number = number * (kind.max() + 1) + kind
    return np.unique(number).searchsorted(number)


def _changes(cluster: Cluster, members: Ints, anywhere: bool) -> Any:
    """Spells as steps in each node's resources. Overlapping spells take no more GPUs than the node has."""
    planned = cluster.maintenance.take(np.isin(cluster.maintenance.node, members))
    spells: Spells = cluster.absences.joined(cluster.outages).joined(planned)
    if not anywhere:
        # A spell of nothing, long ago, tells a node of its first maintenance.
        notices = Spells.of(np.unique(planned.node), -np.inf, -_PLENTY)
        spells = spells.joined(cluster.neighbours).joined(notices)
    spells = spells.take(np.isin(spells.node, members) & (spells.end_s > spells.start_s))
    node, at = np.tile(spells.node, 2), np.concatenate([spells.start_s, spells.end_s])
    order = np.lexsort((at, node))
    node, at = node[order], at[order]

    def steps(amount: Floats) -> Floats:
        return np.concatenate([-amount, amount])[order]

    # Each node's steps sum to nothing, so one running total serves them all.
    missing = np.maximum(np.cumsum(steps(spells.gpus)), -cluster.nodes.gpus[node])
    changes = np.zeros(len(at), _CHANGE)
    changes["at"], changes["closes"] = np.maximum(at, -_PLENTY), np.inf
    if not anywhere:
        changes["node"], changes["closes"] = np.searchsorted(members, node), planned.next_start_s(node, at)
    changes["by"]["gpus"] = np.diff(missing, prepend=0)
    changes["by"]["cpus"], changes["by"]["mem"] = steps(spells.cpus), steps(spells.mem_mib)
    return changes[np.argsort(at, kind="stable")]
