"""A small Slurm: FIFO, backfill or fair share on nodes, with user limits, outages and requeues."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from generator.model import DAY, HOUR, MINUTE, Attempt, History, Job, Outage, Pool, Site
from generator.nodes import Node, Nodes, choose
from generator.stalls import host_stall, idle_stretch, program_stall, run_time

BACKFILL_DEPTH = 200
USAGE_HALF_LIFE_S = 5 * DAY
FULL_AGE_S = 2 * DAY  # the wait at which age counts for as much as having used nothing
REQUEUE_DELAY_S = 2 * MINUTE
USUAL_LIMITS_S = [int(hours * HOUR) for hours in (0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 16, 24, 36, 48, 72)]


def simulate(site: Site) -> History:
    schedulers = [_Scheduler(site, pool) for pool in site.pools]
    for scheduler in schedulers:
        scheduler.run()
    # Like sacct, leave out what has not yet become eligible.
    attempts = [a for scheduler in schedulers for a in scheduler.attempts if a.eligible < site.horizon]
    attempts.sort(key=lambda attempt: (attempt.job.number, attempt.submit))
    return History(site, attempts, [outage for scheduler in schedulers for outage in scheduler.outages])


class _Scheduler:
    def __init__(self, site: Site, pool: Pool) -> None:
        self.site, self.pool, self.nodes = site, pool, Nodes(pool)
        self.attempts: list[Attempt] = []
        self.outages: list[Outage] = []
        self.queue: list[Attempt] = []
        self.finishes: dict[Attempt, int] = {}
        self.jobs_held: Counter[str] = Counter()
        self.gpus_held: Counter[str] = Counter()
        self.usage: defaultdict[str, float] = defaultdict(float)
        self.events: list[tuple[int, int, Callable[[], None]]] = []
        self.order = itertools.count()
        self.now = 0
        self.pass_due = False

    def run(self) -> None:
        for job in self.site.jobs:
            if job.program.pool == self.pool.name:
                self._submit(job, job.submit, job.eligible, job.work_s)
        for outage in self.site.outages:
            if outage.host in self.nodes.by_host:
                self._at(outage.start, partial(self._take_down, outage))
        while self.events and self.events[0][0] < self.site.horizon:
            self.now, _, action = heapq.heappop(self.events)
            action()

    def _at(self, time: int, action: Callable[[], None]) -> None:
        heapq.heappush(self.events, (time, next(self.order), action))

    def _submit(self, job: Job, submit: int, eligible: int, work_s: float) -> None:
        # Owners know how long their own program takes, faults and all; they cannot foresee a bad host.
        wanted_s = job.slack * run_time(job, job.work_s, program_stall(self.site.stalls, job))
        limit_s = next((s for s in USUAL_LIMITS_S if s >= wanted_s), self.pool.max_limit_s)
        attempt = Attempt(job, self.pool, submit, eligible, work_s, min(limit_s, self.pool.max_limit_s))
        self.attempts.append(attempt)
        self._at(eligible, partial(self._enqueue, attempt))

    def _enqueue(self, attempt: Attempt) -> None:
        self.queue.append(attempt)
        self._at(self.now + attempt.job.patience_s, partial(self._give_up, attempt))
        self._wake()

    def _give_up(self, attempt: Attempt) -> None:
        if attempt.state == "PENDING":
            attempt.state, attempt.end = "CANCELLED", self.now
            self.queue.remove(attempt)
            self._wake()

    def _wake(self) -> None:
        if self.queue and not self.pass_due:
            self.pass_due = True
            self._at(self.now + self.pool.latency_s, self._schedule)

    def _schedule(self) -> None:
        self.pass_due = False
        room = self.nodes.with_room()
        reservation: tuple[int, Collection[Node]] | None = None
        for attempt in self._by_priority()[:BACKFILL_DEPTH] if room else ():
            if self._at_user_limit(attempt):
                continue
            barred = reservation[1] if reservation and self.now + attempt.limit_s > reservation[0] else ()
            if nodes := choose(attempt, room, barred):
                self._start(attempt, nodes)
                room = self.nodes.with_room()
            elif self.pool.policy == "fifo" or not room:
                return
            elif reservation is None:
                reservation = self.nodes.reserve(attempt, self.now)

    def _by_priority(self) -> list[Attempt]:
        if self.pool.policy != "fairshare" or len(self.queue) < 2:
            return self.queue
        mean_usage = sum(self.usage.values()) / max(1, len(self.usage)) or 1

        def priority(attempt: Attempt) -> float:
            fair_share = 2 ** -(self.usage[attempt.job.program.user] / mean_usage)
            return fair_share + min(1, (self.now - attempt.eligible) / FULL_AGE_S)

        return sorted(self.queue, key=priority, reverse=True)

    def _at_user_limit(self, attempt: Attempt) -> bool:
        user, jobs, gpus = attempt.job.program.user, self.pool.max_jobs_per_user, self.pool.max_gpus_per_user
        if jobs is not None and self.jobs_held[user] >= jobs:
            return True
        return gpus is not None and self.gpus_held[user] + attempt.gpus > gpus

    def _start(self, attempt: Attempt, nodes: list[Node]) -> None:
        job, stalls = attempt.job, self.site.stalls
        self.queue.remove(attempt)
        self.nodes.occupy(attempt, nodes, self.now)
        self.jobs_held[job.program.user] += 1
        self.gpus_held[job.program.user] += attempt.gpus
        attempt.state, attempt.start = "RUNNING", self.now
        attempt.stall = program_stall(stalls, job) or host_stall(stalls, attempt.devices, self.now)
        attempt.idle = idle_stretch(job, attempt.stall)
        run_s = int(run_time(job, attempt.work_s, attempt.stall))
        self.finishes[attempt] = self.now + min(run_s, attempt.limit_s)
        state = job.outcome if run_s <= attempt.limit_s else "TIMEOUT"
        self._at(self.finishes[attempt], partial(self._stop, attempt, state))

    def _stop(self, attempt: Attempt, state: str) -> None:
        if self.finishes.pop(attempt, None) is None:  # its node failed first
            return
        user = attempt.job.program.user
        attempt.state, attempt.end = state, self.now
        self.nodes.release(attempt)
        self.jobs_held[user] -= 1
        self.gpus_held[user] -= attempt.gpus
        # Weighting new usage up gives the same shares as decaying the old.
        self.usage[user] += attempt.gpus * self._age(attempt) * 2 ** (self.now / USAGE_HALF_LIFE_S)
        self._wake()

    def _age(self, attempt: Attempt) -> int:
        return self.now - (attempt.start or 0)

    def _take_down(self, outage: Outage) -> None:
        node = self.nodes.by_host[outage.host]
        if not node.up:
            return
        node.up = False
        for attempt in list(node.running) if outage.state == "DOWN" else ():
            self._requeue(attempt)
        empty_at = max((self.finishes[attempt] for attempt in node.running), default=self.now)
        spell = replace(outage, start=empty_at, end=empty_at + outage.end - outage.start)
        if spell.start < self.site.horizon:
            self.outages.append(spell)
        self._at(spell.end, partial(self._restore, node))

    def _requeue(self, attempt: Attempt) -> None:
        self._stop(attempt, "NODE_FAIL")
        job, age = attempt.job, self._age(attempt)
        saved = (age - age % job.program.checkpoint_every_s) / run_time(job, attempt.work_s, attempt.stall)
        self._submit(job, self.now, self.now + REQUEUE_DELAY_S, attempt.work_s * (1 - saved))

    def _restore(self, node: Node) -> None:
        node.up = True
        self._wake()
