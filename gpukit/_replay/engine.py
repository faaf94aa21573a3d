"""The event loop for one pool, compiled by numba. `simulate` lays out the records that it works on.

It stays in one file because numba's cache notices changes only in the file of the function that it stores.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from numba import njit

FIFO, BACKFILL, FAIRSHARE, FIRSTFIT = range(4)
EPSILON = 1e-6  # fractional GPUs do not add up exactly
DEPTH = 200  # waiting jobs tried in one pass, like Slurm's bf_max_job_test
DEPTH_AT_LIMIT = 20  # the same, among the jobs that one user's limit holds back
USAGE_DECAY_S = 7 * 86400 / math.log(2)  # Slurm's default half-life
PRIORITY_PERIOD_S = 300

Record = Any


class State(NamedTuple):
    jobs: Any  # in the order they were queued
    nodes: Any
    owners: Any
    lanes: Any  # linked lists of waiting jobs: one per owner, or one for all where owners do not matter
    changes: Any  # to the nodes' resources, in time order
    slots: Any  # the nodes of each job, from job.slot on
    busy_lanes: Any  # the lanes that hold a job
    by_due: Any  # running jobs, by the end that the scheduler expects
    endings: Any  # a heap of running jobs, by their real end
    turns: Any  # a heap of each lane's next job, by priority


def _compiled(function: Callable[..., Any]) -> Any:
    # Nothing here allocates, and counting references to State's arrays would take most of the time.
    options = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
    if function.__name__.startswith("_"):
        return njit(no_cpython_wrapper=True, **options)(function)
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # no folder to cache in
        return njit(**options)(function)


@_compiled
def run(s: State, pools: Any) -> None:
    """Set each job's `start`. It stays infinite for a job that never fits."""
    pool = pools[0]
    arrived = changed = 0
    while True:
        now = s.jobs[arrived].queued if arrived < len(s.jobs) else math.inf
        if pool.running:
            now = min(now, s.endings[0].key)
        if changed < len(s.changes):
            now = min(now, s.changes[changed].at)
        if now == math.inf:
            return
        pool.now = now
        worth_a_pass = False
        while pool.running and s.endings[0].key <= now:
            _finish(s, pool)
            worth_a_pass = True
        while changed < len(s.changes) and s.changes[changed].at <= now:
            _change(s, pool, s.changes[changed])
            changed += 1
            worth_a_pass = True
        while arrived < len(s.jobs) and s.jobs[arrived].queued <= now:
            _enqueue(s, pool, s.jobs[arrived])
            worth_a_pass |= s.jobs[arrived].gpus <= pool.free + EPSILON
            arrived += 1
        if worth_a_pass and pool.busy_lanes and pool.free > EPSILON:
            _schedule(s, pool)


@_compiled
def _schedule(s: State, pool: Record) -> None:
    """One pass over the queue in priority order. The first job that must wait is the head."""
    turns = _line_up(s, pool)
    pool.head = pool.refused = -1
    pool.reserved = False
    tried = 0
    while turns and tried < DEPTH and pool.free > EPSILON:
        priority, job = s.turns[0].key, s.jobs[s.turns[0].job]
        turns = _pop(s.turns, turns)
        lane = s.lanes[job.lane]
        if _over_limit(s.owners[job.owner], job):
            lane.held_back += 1
        elif _find_room(s, pool, job):
            _start(s, pool, job)
        else:
            tried += 1
            if pool.head < 0 and pool.policy != FIRSTFIT and _could_fit(s, pool, job):
                if pool.policy == FIFO:
                    return
                pool.head = job.id
        if job.next >= 0 and lane.held_back < DEPTH_AT_LIMIT:
            turns = _push(s.turns, turns, priority, job.next)


@_compiled
def _line_up(s: State, pool: Record) -> int:
    turns = 0
    for place in range(pool.busy_lanes):
        lane = s.lanes[s.busy_lanes[place]]
        owner = s.owners[s.jobs[lane.first].owner]
        if owner.jobs >= owner.max_jobs or owner.gpus + EPSILON >= owner.max_gpus:
            continue
        if pool.policy == FAIRSHARE and pool.now - owner.charged_at >= PRIORITY_PERIOD_S:
            _charge(owner, pool.now)
        lane.held_back = 0
        turns = _push(s.turns, turns, owner.usage, lane.first)
    return turns


@_compiled
def _over_limit(owner: Record, job: Record) -> bool:
    # A job that alone exceeds the limit did run, so it may when its owner has nothing else.
    return owner.jobs > 0 and (
        owner.jobs >= owner.max_jobs or owner.gpus + job.gpus > owner.max_gpus + EPSILON
    )


@_compiled
def _charge(owner: Record, now: float) -> None:
    kept = math.exp((owner.charged_at - now) / USAGE_DECAY_S)
    owner.usage = owner.usage * kept + owner.gpus * (1 - kept)
    owner.charged_at = now


# Placement


@_compiled
def _holds(room: Record, job: Record) -> bool:
    need = job.each
    return room.gpus + EPSILON >= need.gpus and room.cpus + EPSILON >= need.cpus and room.mem + 1 >= need.mem


@_compiled
def _add(room: Record, amount: Record, sign: float) -> None:
    room.gpus += sign * amount.gpus
    room.cpus += sign * amount.cpus
    room.mem += sign * amount.mem


@_compiled
def _could_fit(s: State, pool: Record, job: Record) -> bool:
    """Whether it would fit on the nodes now in service, were they empty. If not, it blocks nobody."""
    found = 0
    for node in s.nodes:
        found += node.gpus + EPSILON >= job.each.gpus
        if found == job.nodes:
            return True
    return False


@_compiled
def _find_room(s: State, pool: Record, job: Record) -> bool:
    """Choose the job's nodes, if it can start now without delaying the head."""
    if job.gpus > pool.free + EPSILON:
        return False
    if pool.head >= 0 and not pool.reserved:
        _reserve(s, pool, s.jobs[pool.head])
    job.overstays = pool.head >= 0 and pool.now + job.limit > pool.reserved_from
    if pool.refused >= 0:
        smaller = s.jobs[pool.refused]
        if job.nodes >= smaller.nodes and job.overstays >= smaller.overstays and _holds(job.each, smaller):
            return False
    pool.search += 1
    for slot in range(job.slot, job.slot + job.nodes):
        best = _best_node(s, pool, job)
        if best < 0:
            pool.refused = job.id
            return False
        s.slots[slot] = best
        s.nodes[best].chosen_in = pool.search
    return True


@_compiled
def _best_node(s: State, pool: Record, job: Record) -> int:
    best, best_gap = -1, math.inf
    least = job.each.gpus - EPSILON
    for index in range(len(s.nodes)):
        node = s.nodes[index]
        if node.free.gpus < least or node.chosen_in == pool.search or not _holds(node.free, job):
            continue
        if job.overstays and node.spare < least:
            continue
        gap = node.gpus - node.free.gpus if pool.spread else node.free.gpus - job.each.gpus
        if gap < EPSILON:
            return index
        if gap < best_gap:
            best, best_gap = index, gap
    return best


@_compiled
def _reserve(s: State, pool: Record, head: Record) -> None:
    """Find when and where the head can start, going by time limits, and hold those nodes whole."""
    found = 0
    for node in s.nodes:
        node.then = node.free
        node.spare = math.inf
        if found < head.nodes and _holds(node.then, head):
            node.spare = 0
            found += 1
    pool.reserved_from = pool.now
    for place in range(pool.running):
        if found == head.nodes:
            break
        job = s.jobs[s.by_due[place]]
        pool.reserved_from = job.due
        for slot in range(job.slot, job.slot + job.nodes):
            node = s.nodes[s.slots[slot]]
            _add(node.then, job.each, 1.0)
            if found < head.nodes and node.spare > 0 and _holds(node.then, head):
                node.spare = 0
                found += 1
    if pool.anywhere:
        s.nodes[0].spare = s.nodes[0].then.gpus - head.gpus
    pool.reserved = True


# Events


@_compiled
def _enqueue(s: State, pool: Record, job: Record) -> None:
    lane = s.lanes[job.lane]
    job.next = -1
    if lane.length:
        job.previous = lane.last
        s.jobs[lane.last].next = job.id
    else:
        job.previous = -1
        lane.first = job.id
        lane.place = pool.busy_lanes
        s.busy_lanes[lane.place] = job.lane
        pool.busy_lanes += 1
    lane.last = job.id
    lane.length += 1


@_compiled
def _dequeue(s: State, pool: Record, job: Record) -> None:
    lane = s.lanes[job.lane]
    if job.previous >= 0:
        s.jobs[job.previous].next = job.next
    else:
        lane.first = job.next
    if job.next >= 0:
        s.jobs[job.next].previous = job.previous
    else:
        lane.last = job.previous
    lane.length -= 1
    if not lane.length:
        pool.busy_lanes -= 1
        moved = s.busy_lanes[pool.busy_lanes]
        s.busy_lanes[lane.place] = moved
        s.lanes[moved].place = lane.place


@_compiled
def _start(s: State, pool: Record, job: Record) -> None:
    _dequeue(s, pool, job)
    _occupy(s, pool, job, 1.0)
    if job.overstays and pool.anywhere:
        s.nodes[0].spare -= job.gpus
    job.start = pool.now + pool.latency
    job.due = pool.now + job.limit
    place = _place_by_due(s, pool, job)
    for later in range(pool.running, place, -1):
        s.by_due[later] = s.by_due[later - 1]
    s.by_due[place] = job.id
    pool.running = _push(s.endings, pool.running, job.start + job.run, job.id)


@_compiled
def _finish(s: State, pool: Record) -> None:
    job = s.jobs[s.endings[0].job]
    for later in range(_place_by_due(s, pool, job), pool.running - 1):
        s.by_due[later] = s.by_due[later + 1]
    pool.running = _pop(s.endings, pool.running)
    _occupy(s, pool, job, -1.0)


@_compiled
def _occupy(s: State, pool: Record, job: Record, sign: float) -> None:
    owner = s.owners[job.owner]
    if pool.policy == FAIRSHARE:
        _charge(owner, pool.now)
    owner.jobs += sign
    owner.gpus += sign * job.gpus
    pool.free -= sign * job.gpus
    for slot in range(job.slot, job.slot + job.nodes):
        _add(s.nodes[s.slots[slot]].free, job.each, -sign)


@_compiled
def _change(s: State, pool: Record, change: Record) -> None:
    # A job outlives its node's outage, since the record's failures are already in the run times.
    # `pool.free` carries the debt, so the pool as a whole loses those GPUs at once.
    node = s.nodes[change.node]
    _add(node.free, change.by, 1.0)
    node.gpus += change.by.gpus
    pool.free += change.by.gpus


# Ordered containers


@_compiled
def _before(key: float, job: int, other_key: float, other_job: int) -> bool:
    return key < other_key or (key == other_key and job < other_job)


@_compiled
def _place_by_due(s: State, pool: Record, job: Record) -> int:
    low, high = 0, pool.running
    while low < high:
        middle = (low + high) // 2
        other = s.jobs[s.by_due[middle]]
        if _before(other.due, other.id, job.due, job.id):
            low = middle + 1
        else:
            high = middle
    return low


@_compiled
def _push(heap: Any, size: int, key: float, job: int) -> int:
    place = size
    while place:
        parent = (place - 1) // 2
        if not _before(key, job, heap[parent].key, heap[parent].job):
            break
        heap[place] = heap[parent]
        place = parent
    heap[place].key, heap[place].job = key, job
    return size + 1


@_compiled
def _pop(heap: Any, size: int) -> int:
    size -= 1
    last, place, child = heap[size], 0, 1
    while child < size:
        if child + 1 < size:
            child += _before(heap[child + 1].key, heap[child + 1].job, heap[child].key, heap[child].job)
        if not _before(heap[child].key, heap[child].job, last.key, last.job):
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    heap[place] = last
    return size
