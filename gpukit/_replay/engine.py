"""The event loop for one pool, compiled by numba. `simulate` lays out the records that it works on.

It stays in one file because numba's cache notices changes only in the file of the function that it stores.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from numba import njit, uint64

from gpukit._replay.by_reference import reference_to

EPSILON = 1e-6  # fractional GPUs do not add up exactly
_NOBODY = -2  # no grade, and not the -1 of heads that cannot preempt

Record = Any


class State(NamedTuple):
    jobs: Any  # in the order they were queued
    nodes: Any
    free_gpus: Any  # by node; apart from `nodes`, to be scanned quickly
    zones: Any  # by zone and node: whether a job of that zone may use it
    tallies: Any  # what a limit counts, for all its jobs or for one user or account
    counted_in: Any  # rows of the tallies that count a job, ending in -1
    tree: Any  # the associations, level by level from the root
    ranked: Any  # the same, each family in order of its fair share
    preempts: Any  # by the grades of two jobs: whether the first may preempt the second
    lanes: Any  # linked lists of waiting jobs that have the same size, priority and limits
    changes: Any  # to the nodes' resources, in time order
    slots: Any  # the nodes of each job, from job.slot on
    busy_lanes: Any  # the lanes that hold a job
    by_due: Any  # running jobs, by the end that the scheduler expects
    openings: Any  # what a node will have free and from when, in the order that running jobs end
    events: Any  # a heap of what happens next to each job that is running or on its way back to the queue
    heads: Any  # the waiting jobs that get a reservation in this pass
    turns: Any  # a heap of each lane's next job, by priority
    victims: Any  # a heap of the jobs that could be preempted; those taken off it pile up at the far end
    attempts: Any  # as they end; `pool.attempts` counts on past the last


def _compiled(function: Callable[..., Any]) -> Any:
    # Nothing here allocates, and counting references to State's arrays would take most of the time.
    options: dict[str, Any] = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
    if function.__name__.startswith("_"):
        options["no_cpython_wrapper"] = True
        return njit(**options)(function)
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # no folder to cache in
        return njit(**options)(function)


@_compiled
def run(state: State, pools: Any) -> None:
    """Fill in the attempts, and each job's wait, delay and lost work."""
    s, pool = reference_to(state), pools[0]
    arrived = changed = 0
    while True:
        now = min(pool.backfill_at, s.jobs[arrived].queued if arrived < len(s.jobs) else math.inf)
        if pool.events:
            now = min(now, s.events[0].key)
        if changed < len(s.changes):
            now = min(now, s.changes[changed].at)
        if now == math.inf:
            return
        _advance(s, pool, now)
        worth_a_pass = backfilling = now >= pool.backfill_at
        while pool.events and s.events[0].key <= now:
            _next_event(s, pool)
            worth_a_pass = True
        while changed < len(s.changes) and s.changes[changed].at <= now:
            _change(s, pool, s.changes[changed])
            changed += 1
            worth_a_pass = True
        while arrived < len(s.jobs) and s.jobs[arrived].queued <= now:
            _enqueue(s, pool, s.jobs[arrived])
            worth_a_pass |= _within_reach(pool, s.jobs[arrived])
            arrived += 1
        pool.strict = pool.fifo or (pool.backfill_every_s > 0 and not backfilling)
        while worth_a_pass and pool.busy_lanes and _schedule(s, pool):
            pass
        if backfilling:
            pool.backfill_at = math.inf
        elif worth_a_pass and pool.busy_lanes and pool.backfill_every_s > 0:
            pool.backfill_at = _next_multiple(now, pool.backfill_every_s)


@_compiled
def _next_multiple(now: float, period: float) -> float:
    return (math.floor(now / period + EPSILON) + 1) * period


@_compiled
def _schedule(s: State, pool: Record) -> bool:
    """One pass over the queue in priority order, cut short (True) by a preemption.

    The first jobs that must wait are its heads. In a strict pass none is overtaken on nodes it could use.
    """
    turns = _line_up(s, pool)
    pool.passes += 1
    pool.heads, pool.reserved, pool.outlook_for = 0, 0, _NOBODY
    pool.refused, pool.crowded = -1, False
    while turns and pool.free + pool.yielding > EPSILON:
        job = s.jobs[s.turns[0].job]
        turns = _pop(s.turns, turns)
        following = job.next
        if pool.now > job.give_up:
            _dequeue(s, pool, job)
        elif _at_limit(s, job):
            continue
        elif _find_room(s, pool, job):
            _start(s, pool, job, 0.0)
        elif job.preempts and _within_reach(pool, job) and _preempt_for(s, pool, job):
            return True
        elif pool.strict and _could_fit(s, job):
            if job.partition == 0:
                return False
            for index, node in enumerate(s.nodes):
                if s.zones[job.partition, index]:
                    node.reserved_in, node.reserved_from = pool.passes, -math.inf
            continue
        elif pool.heads < len(s.heads) and _could_fit(s, job):
            s.heads[pool.heads] = job.id
            pool.heads += 1
        else:
            following = _next_candidate(s, pool, job)
        if following >= 0:
            turns = _take_turn(s, pool, turns, s.jobs[following])
    return False


@_compiled
def _within_reach(pool: Record, job: Record) -> bool:
    return job.gpus <= pool.free + pool.yielding * job.preempts + EPSILON


@_compiled
def _line_up(s: State, pool: Record) -> int:
    """Heap the first job of each lane, unless none has enough GPUs in reach."""
    turns, hopeful = 0, False
    for place in range(pool.busy_lanes * (pool.free + pool.yielding > EPSILON)):
        job = s.jobs[s.lanes[s.busy_lanes[place]].first]
        hopeful = _within_reach(pool, job) and not _at_limit(s, job)
        if hopeful:
            break
    for place in range(pool.busy_lanes * hopeful):
        lane = s.lanes[s.busy_lanes[place]]
        job = s.jobs[lane.first]
        if pool.classic and pool.now - s.tree[job.association].rated_at >= pool.period_s:
            _rate_classic(s, pool, s.tree[job.association])
        lane.looked_past = 0
        turns = _take_turn(s, pool, turns, job)
    return turns


@_compiled
def _take_turn(s: State, pool: Record, turns: int, job: Record) -> int:
    """The highest priority goes first, and among equals the job that was queued first."""
    age = min((pool.now - job.queued) / pool.max_age_s, 1.0)
    priority = job.points + pool.share_weight * s.tree[job.association].fair_share + pool.age_weight * age
    return _push(s.turns, turns, -priority, job.ticket, job.id)


@_compiled
def _next_candidate(s: State, pool: Record, refused: Record) -> int:
    """The next job in the lane that may start although this one cannot: a shorter or a leaner one."""
    lane = s.lanes[refused.lane]
    if not _within_reach(pool, refused) or not (pool.crowded or lane.shortest <= pool.gap):
        return -1
    following, shortest = refused.next, refused.limit
    while following >= 0 and lane.looked_past < pool.depth:
        job = s.jobs[following]
        lane.looked_past += 1
        if job.limit <= pool.gap or (pool.crowded and not _holds(job.each.gpus, job.each, refused)):
            return following
        following, shortest = job.next, min(shortest, job.limit)
    if refused.id == lane.first:
        lane.shortest = shortest
    return -1


@_compiled
def _at_limit(s: State, job: Record) -> bool:
    place = 0
    while s.counted_in[job.limits, place] >= 0:
        tally = s.tallies[s.counted_in[job.limits, place]]
        # A job that alone exceeds the limit did run, so it may when its group has nothing else.
        if tally.jobs > 0 and (
            tally.jobs >= tally.max_jobs or tally.gpus + job.gpus > tally.max_gpus + EPSILON
        ):
            return True
        place += 1
    return False


# Fair share. Usage is a moving average of the rate of use, so it is `rate + lag * pool.kept` at any time.


@_compiled
def _advance(s: State, pool: Record, now: float) -> None:
    pool.now = now
    if pool.share_weight and now >= pool.decayed_from:
        pool.kept = math.exp((pool.decayed_from - now) / pool.decay)
        if pool.kept < 0.01:
            for member in s.tree:
                member.lag *= pool.kept
            pool.kept, pool.decayed_from = 1.0, now
        if not pool.classic and now >= pool.ranked_until:
            _rank_tree(s, pool)
            pool.ranked_until = _next_multiple(now, pool.period_s)


@_compiled
def _charge(s: State, pool: Record, job: Record, sign: float) -> None:
    index = job.association
    while index >= 0:
        s.tree[index].rate += sign * job.billing
        s.tree[index].lag -= sign * job.billing / pool.kept
        index = s.tree[index].parent
    if pool.classic:
        _rate_classic(s, pool, s.tree[job.association])


@_compiled
def _rate_classic(s: State, pool: Record, user: Record) -> None:
    """Slurm's classic factor: 1 for a user who used nothing, and a half for one who used just their share."""
    own, everyone = user.rate + user.lag * pool.kept, s.tree[0].rate + s.tree[0].lag * pool.kept
    user.fair_share, user.rated_at = 0.5 ** (own / user.share / (everyone + EPSILON)), pool.now


@_compiled
def _rank_tree(s: State, pool: Record) -> None:
    """Fair Tree: siblings go by shares over usage, and all the users of one before those of the next."""
    for place in range(1, len(s.tree)):
        index = s.ranked[place]
        member, to = s.tree[index], place
        usage = member.rate + member.lag * pool.kept
        member.level = member.share / usage if usage > EPSILON**2 else math.inf
        while (
            s.tree[s.ranked[to - 1]].parent == member.parent and s.tree[s.ranked[to - 1]].level < member.level
        ):
            s.ranked[to] = s.ranked[to - 1]  # an insertion sort, since the order seldom changes
            to -= 1
        s.ranked[to] = index
    left = 0.0
    for place in range(1, len(s.tree)):
        member, before = s.tree[s.ranked[place]], s.tree[s.ranked[place - 1]]
        if before.parent != member.parent:
            left = s.tree[member.parent].fair_share
        tied = before.parent == member.parent and before.level == member.level
        member.fair_share = before.fair_share if tied else left
        left -= member.users / s.tree[0].users


# Placement


@_compiled
def _holds(gpus: float, room: Record, job: Record) -> bool:
    need = job.each
    return gpus + EPSILON >= need.gpus and room.cpus + EPSILON >= need.cpus and room.mem + 1 >= need.mem


@_compiled
def _free_up(s: State, index: int, amount: Record, sign: float) -> None:
    s.free_gpus[index] += sign * amount.gpus
    s.nodes[index].cpus += sign * amount.cpus
    s.nodes[index].mem += sign * amount.mem


@_compiled
def _hold(s: State, pool: Record, job: Record, sign: float) -> None:
    pool.free -= sign * job.gpus
    for slot in range(job.slot, job.slot + job.nodes):
        _free_up(s, s.slots[slot], job.each, -sign)


@_compiled
def _could_fit(s: State, job: Record) -> bool:
    """Whether it would fit on the nodes now in service, were they empty. If not, it blocks nobody."""
    found = 0
    for index, node in enumerate(s.nodes):
        found += node.gpus + EPSILON >= job.each.gpus and s.zones[job.partition, index]
        if found == job.nodes:
            return True
    return False


@_compiled
def _find_room(s: State, pool: Record, job: Record) -> bool:
    """Choose the job's nodes, if it can start now without delaying a head."""
    if job.gpus > pool.free + EPSILON:
        return False
    if not _choose_nodes(s, pool, job):
        return False
    # A reservation is dear to work out, so it waits until it could keep a job out.
    while pool.reserved < pool.heads:
        _reserve(s, pool, s.jobs[s.heads[pool.reserved]])
        barred = False
        for slot in range(job.slot, job.slot + job.nodes):
            barred |= job.limit > _free_for(pool, s.nodes[s.slots[slot]])
        if barred and not _choose_nodes(s, pool, job):
            return False
    return True


@_compiled
def _choose_nodes(s: State, pool: Record, job: Record) -> bool:
    """On failure, `pool.gap` is the longest that a node with room is free before its reservation."""
    if pool.refused >= 0 and job.limit > pool.gap:
        other = s.jobs[pool.refused]
        if job.zone == other.zone and job.nodes >= other.nodes and _holds(job.each.gpus, job.each, other):
            return False
    pool.refused, pool.gap = -1, -1
    for zone in range(job.zone, job.zone + job.zones):
        pool.search += 1
        for slot in range(job.slot, job.slot + job.nodes):
            best = _best_node(s, pool, job, zone)
            if best < 0:
                break
            s.slots[slot] = best
            s.nodes[best].chosen_in = pool.search
        else:
            return True
    pool.refused = job.id
    return False


@_compiled
def _best_node(s: State, pool: Record, job: Record, zone: int) -> int:
    """The fullest that has room, or the emptiest. `pool.crowded` notes one short of CPUs or memory."""
    best, least, most = -1, job.each.gpus - EPSILON, math.inf
    for index, free in enumerate(s.free_gpus):
        if not ((least <= free) & (free <= most)):
            continue
        node = s.nodes[index]
        if node.chosen_in == pool.search or not s.zones[zone, index]:
            continue
        if not _holds(free, node, job):
            pool.crowded = True
        elif job.limit > _free_for(pool, node) and node.spare + EPSILON < job.each.gpus:
            pool.gap = max(pool.gap, _free_for(pool, node))
        else:
            best = index
            least, most = (free + EPSILON, most) if pool.spread else (least, free - EPSILON)
            if most <= least or least > pool.widest:  # no node could be better
                break
    return best


@_compiled
def _free_for(pool: Record, node: Record) -> float:
    """The time until the node is kept for a head, or for maintenance."""
    reserved_from = node.reserved_from if node.reserved_in == pool.passes else math.inf
    return min(reserved_from, node.closes) - pool.now


@_compiled
def _reserve(s: State, pool: Record, head: Record) -> None:
    """Hold whole, from then, the nodes on which a head can start first."""
    pool.reserved += 1
    if pool.anywhere and s.nodes[0].reserved_in == pool.passes:
        return
    best, start = head.zone, math.inf
    for zone in range(head.zone, head.zone + head.zones):
        soonest = _plan(s, pool, head, zone)
        if soonest < start:
            best, start = zone, soonest
    if start - pool.now < pool.window_s:
        if head.zones > 1:
            _plan(s, pool, head, best)
        for slot in range(head.slot, head.slot + head.nodes):
            node = s.nodes[s.slots[slot]]
            node.reserved_in, node.reserved_from, node.spare = pool.passes, start, pool.spare * pool.anywhere


@_compiled
def _plan(s: State, pool: Record, head: Record, zone: int) -> float:
    """When it can start in the zone, going by time limits."""
    if pool.outlook_for != (head.grade if head.preempts else -1):
        _look_afresh(s, pool, head)
    pool.search += 1
    place, claimed, least = 0, 0, head.each.gpus - EPSILON
    while place < pool.openings or _look_further(s, pool, head):
        opening = s.openings[uint64(place)]
        place += 1
        if opening.gpus < least:
            continue
        node = s.nodes[opening.node]
        unclaimed = node.reserved_in != pool.passes and node.chosen_in != pool.search
        usable = unclaimed and s.zones[zone, opening.node] and opening.at + head.limit <= node.closes
        if usable and _holds(opening.gpus, opening, head):
            node.chosen_in, s.slots[head.slot + claimed] = pool.search, opening.node
            claimed += 1
            if claimed == head.nodes:
                pool.spare = opening.gpus - head.gpus
                return opening.at
    return math.inf


@_compiled
def _look_afresh(s: State, pool: Record, head: Record) -> None:
    """Begin the openings with what is free now. The heads of a pass share them until a job starts."""
    pool.outlooks += 1
    pool.outlook_for = head.grade if head.preempts else -1
    pool.openings, pool.looked_at = 0, 0 if head.preempts else pool.running
    for index, free in enumerate(s.free_gpus):
        if free > EPSILON:
            _open(s, pool, index, pool.now)


@_compiled
def _look_further(s: State, pool: Record, head: Record) -> bool:
    """Add the next job to end. A first round takes those that the head may preempt, which count as gone."""
    while pool.looked_at < 2 * pool.running:
        first_round = pool.looked_at < pool.running
        job = s.jobs[s.by_due[pool.looked_at - (0 if first_round else pool.running)]]
        pool.looked_at += 1
        if first_round == (head.preempts and s.preempts[head.grade, job.grade]):
            for slot in range(job.slot, job.slot + job.nodes):
                opening = _open(s, pool, s.slots[slot], pool.now if first_round else job.due)
                opening.gpus += job.each.gpus
                opening.cpus += job.each.cpus
                opening.mem += job.each.mem
            return True
    return False


@_compiled
def _open(s: State, pool: Record, index: int, at: float) -> Record:
    """One more opening on a node: as its last, or as it is now."""
    node, opening = s.nodes[index], s.openings[pool.openings]
    if node.foreseen_in == pool.outlooks:
        last = s.openings[node.opening]
        opening.gpus, opening.cpus, opening.mem = last.gpus, last.cpus, last.mem
    else:
        opening.gpus, opening.cpus, opening.mem = s.free_gpus[index], node.cpus, node.mem
    opening.at, opening.node, node.opening, node.foreseen_in = at, index, pool.openings, pool.outlooks
    pool.openings += 1
    return opening


# Preemption


@_compiled
def _preempt_for(s: State, pool: Record, job: Record) -> bool:
    """As Slurm does: take away the least valued jobs until this one fits, and spare those not in its way."""
    while pool.reserved < pool.heads:
        _reserve(s, pool, s.jobs[s.heads[pool.reserved]])
    left = 0
    for place in range(pool.running):
        other = s.jobs[s.by_due[place]]
        if s.preempts[job.grade, other.grade] and other.exposed:
            worth = other.grade * (len(s.nodes) + 1) + other.nodes
            left = _push(s.victims, left, worth, other.id, other.id)
    candidates, found, delay = left, False, 0.0
    while left and not found:
        other = s.jobs[s.victims[0].job]
        left = _pop(s.victims, left)
        s.victims[left].job = other.id
        _hold(s, pool, other, -1.0)
        for slot in range(other.slot, other.slot + other.nodes):
            if s.free_gpus[s.slots[slot]] + EPSILON >= job.each.gpus:
                pool.refused = -1
                found = _choose_nodes(s, pool, job)
                break
    _hold(s, pool, job, 1.0 * found)
    for place in range(left, candidates):
        other = s.jobs[s.victims[place].job]
        _hold(s, pool, other, 1.0)
        if found and _in_the_way(s, pool, other):
            delay = max(delay, _evict(s, pool, other))
    if found:
        _hold(s, pool, job, -1.0)
        _start(s, pool, job, delay)
    return found


@_compiled
def _in_the_way(s: State, pool: Record, job: Record) -> bool:
    for slot in range(job.slot, job.slot + job.nodes):
        node, gpus = s.nodes[s.slots[slot]], s.free_gpus[s.slots[slot]]
        if node.chosen_in == pool.search and (min(gpus, node.cpus) < -EPSILON or node.mem < -1):
            return True
    return False


@_compiled
def _evict(s: State, pool: Record, job: Record) -> float:
    """Gives the time that the job takes to leave."""
    place = 0
    while s.events[place].job != job.id:
        place += 1
    _push(s.events, place, -math.inf, 0, job.id)  # which lifts it to the top
    pool.events = _pop(s.events, pool.events)
    end = min(pool.now + job.grace, job.end)
    _stop(s, pool, job, max(end, job.start))
    return end - pool.now


# Events


@_compiled
def _enqueue(s: State, pool: Record, job: Record) -> None:
    lane = s.lanes[job.lane]
    job.next, job.queued, job.ticket = -1, pool.now, pool.tickets
    pool.tickets += 1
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
    lane.shortest = min(lane.shortest, job.limit)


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
    if lane.length > pool.depth:
        lane.shortest = 0  # a job comes into view
    lane.length -= 1
    if not lane.length:
        pool.busy_lanes -= 1
        moved = s.busy_lanes[pool.busy_lanes]
        s.busy_lanes[lane.place] = moved
        s.lanes[moved].place = lane.place


@_compiled
def _start(s: State, pool: Record, job: Record, delay: float) -> None:
    _dequeue(s, pool, job)
    _occupy(s, pool, job, 1.0)
    pool.outlook_for = _NOBODY
    if pool.anywhere and job.limit > _free_for(pool, s.nodes[0]):
        s.nodes[0].spare -= job.gpus
    job.start, job.due = pool.now + delay + pool.latency_s, pool.now + delay + job.limit
    job.end, job.delay = job.start + min(job.run, job.limit), job.delay + job.start - job.queued
    if not job.preempted:
        job.wait = max(job.wait, job.start - job.queued)
    job.running, job.exposed = True, job.exempt == 0
    place = _place_by_due(s, pool, job)
    for later in range(pool.running, place, -1):
        s.by_due[uint64(later)] = s.by_due[uint64(later - 1)]  # unsigned, it compiles to a memmove
    s.by_due[place] = job.id
    pool.running += 1
    _expect(s, pool, job, job.end if job.exposed else min(job.end, job.start + job.exempt))


@_compiled
def _expect(s: State, pool: Record, job: Record, at: float) -> None:
    pool.events = _push(s.events, pool.events, at, job.id, job.id)


@_compiled
def _next_event(s: State, pool: Record) -> None:
    """A job comes back to the queue, loses its exemption from preemption, or ends."""
    job = s.jobs[s.events[0].job]
    pool.events = _pop(s.events, pool.events)
    if not job.running:
        _enqueue(s, pool, job)
    elif pool.now < job.end:
        job.exposed = True
        _expect(s, pool, job, job.end)
    else:
        _stop(s, pool, job, job.end)


@_compiled
def _stop(s: State, pool: Record, job: Record, end: float) -> None:
    """A preempted job keeps its work up to the last checkpoint, and one at its time limit all of it."""
    pool.running -= 1
    for later in range(_place_by_due(s, pool, job), pool.running):
        s.by_due[uint64(later)] = s.by_due[uint64(later + 1)]
    _occupy(s, pool, job, -1.0)
    ran, preempted = end - job.start, end < job.end
    lost = 0.0 if not preempted or pool.checkpoint_s == 0 else ran % pool.checkpoint_s
    if pool.attempts < len(s.attempts):
        attempt = s.attempts[pool.attempts]
        attempt.job, attempt.queued, attempt.start, attempt.end = job.id, job.queued, job.start, end
        attempt.lost, attempt.preempted = lost, preempted
    pool.attempts += 1
    job.running, job.give_up, job.preempted = False, math.inf, job.preempted | preempted
    job.lost += lost
    job.run -= ran - lost if preempted else job.limit
    if job.run > 0 and not (preempted and job.cancelled):
        _expect(s, pool, job, end + pool.requeue_s)
        job.delay += pool.requeue_s


@_compiled
def _occupy(s: State, pool: Record, job: Record, sign: float) -> None:
    _hold(s, pool, job, sign)
    pool.yielding += sign * job.gpus * job.yields
    if pool.share_weight:
        _charge(s, pool, job, sign)
    place = 0
    while s.counted_in[job.limits, place] >= 0:
        s.tallies[s.counted_in[job.limits, place]].jobs += sign
        s.tallies[s.counted_in[job.limits, place]].gpus += sign * job.gpus
        place += 1


@_compiled
def _change(s: State, pool: Record, change: Record) -> None:
    # A job outlives its node's outage, since the record's failures are already in the run times.
    # `pool.free` carries the debt, so the pool as a whole loses those GPUs at once.
    _free_up(s, change.node, change.by, 1.0)
    s.nodes[change.node].gpus += change.by.gpus
    s.nodes[change.node].closes = change.closes
    pool.free += change.by.gpus


# Ordered containers


@_compiled
def _before(key: float, tie: int, other_key: float, other_tie: int) -> bool:
    return key < other_key or (key == other_key and tie < other_tie)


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
def _push(heap: Any, size: int, key: float, tie: int, job: int) -> int:
    place = size
    while place:
        parent = (place - 1) // 2
        if not _before(key, tie, heap[parent].key, heap[parent].tie):
            break
        heap[place] = heap[parent]
        place = parent
    heap[place].key, heap[place].tie, heap[place].job = key, tie, job
    return size + 1


@_compiled
def _pop(heap: Any, size: int) -> int:
    size -= 1
    last, place, child = heap[size], 0, 1
    while child < size:
        if child + 1 < size:
            child += _before(heap[child + 1].key, heap[child + 1].tie, heap[child].key, heap[child].tie)
        if not _before(heap[child].key, heap[child].tie, last.key, last.tie):
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    heap[place] = last
    return size
