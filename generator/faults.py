"""The thirteen causes, each as a change to a healthy site."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from numpy.random import Generator

from generator.model import DAY, HOUR, Outage, Pool, Program, Site, Stall

FAILURES = (
    "Xid 79: GPU has fallen off the bus",
    "Not responding",
    "ECC errors",
    "NVLink fault",
    "PSU failed",
)


def change_pools(site: Site, **changes: Any) -> Site:
    return replace(site, pools=tuple(replace(p, **changes) if p in site.training else p for p in site.pools))


def change_programs(site: Site, change: Callable[[Program], Program]) -> Site:
    changed = {program: change(program) for program in _work(site)}
    return replace(site, jobs=tuple(replace(j, program=changed.get(j.program, j.program)) for j in site.jobs))


def _work(site: Site) -> dict[Program, float]:
    """The GPU-seconds that each training program asks for."""
    pools = {pool.name for pool in site.training}
    work: defaultdict[Program, float] = defaultdict(float)
    for job in site.jobs:
        if job.program.pool in pools:
            work[job.program] += job.program.gpus * job.work_s
    return work


def pick_programs(
    rng: Generator, site: Site, share: float, least_gpus: int = 2
) -> frozenset[tuple[str, str]]:
    """Programs without a fault so far, which together do about this share of the work."""
    work = _work(site)
    taken = {key for stall in site.stalls for key in stall.programs}
    candidates = [p for p in work if p.gpus >= least_gpus and p.key not in taken]
    picked, missing = set(), share * sum(work.values())
    for index in rng.permutation(len(candidates)):
        if work[candidates[index]] < 1.5 * missing:
            picked.add(candidates[index].key)
            missing -= work[candidates[index]]
    return frozenset(picked)


def _with_stall(site: Site, stall: Stall) -> Site:
    return replace(site, stalls=(*site.stalls, stall))


def _in_programs(rng: Generator, site: Site, stall: Stall, least_gpus: int = 2) -> Site:
    """Give the stall to enough programs for it to waste a sixth to a quarter of all GPU time."""
    waste, loss = rng.uniform(0.16, 0.25), stall.depth * stall.cover
    share = waste / (1 - waste) * (1 - loss) / loss
    return _with_stall(site, replace(stall, programs=pick_programs(rng, site, share, least_gpus)))


def _in_hosts(rng: Generator, site: Site, stall: Stall, share: float) -> Site:
    hosts = site.training[0].hosts
    faulty = rng.permutation(hosts[: math.ceil(0.75 * len(hosts))])[: math.ceil(share * len(hosts))]
    return _with_stall(site, replace(stall, hosts=frozenset(map(str, faulty))))


def _idle_allocations(rng: Generator, site: Site, symptom: str) -> Site:
    programs = pick_programs(rng, site, rng.uniform(0.1, 0.22))
    idle_s = rng.uniform(5, 12) * HOUR
    return _with_stall(site, Stall("idle_allocations", idle_s=idle_s, symptom=symptom, programs=programs))


def _gpu_memory(rng: Generator, site: Site, symptom: str) -> Site:
    return _in_programs(rng, site, Stall("gpu_memory", rng.uniform(0.26, 0.34)))


def _storage(rng: Generator, site: Site, symptom: str) -> Site:
    stall = Stall("storage", rng.uniform(0.4, 0.65), rng.choice([0.6, 0.8, 1]), symptom=symptom)
    return _in_hosts(rng, site, stall, 0.3) if symptom == "worn disks" else _in_programs(rng, site, stall)


def _cpu(rng: Generator, site: Site, symptom: str) -> Site:
    stall = Stall("cpu", rng.uniform(0.35, 0.65), rng.choice([0.75, 1]), symptom=symptom)
    if symptom == "steal":
        return _in_hosts(rng, site, stall, 0.3)
    return _in_programs(rng, site, stall, least_gpus=site.training[0].gpus_per_node)


def _communication(rng: Generator, site: Site, symptom: str) -> Site:
    programs = frozenset(program.key for program in _work(site) if program.nodes > 1)
    return _with_stall(
        site, Stall("communication", rng.uniform(0.35, 0.6), symptom=symptom, programs=programs)
    )


def _straggler(rng: Generator, site: Site, symptom: str) -> Site:
    device = None if symptom == "whole host" else int(rng.integers(site.training[0].gpus_per_node))
    stall = Stall("straggler", rng.uniform(0.35, 0.55), symptom=symptom, device=device)
    return _in_hosts(rng, site, stall, share=0.01)


def _low_efficiency(rng: Generator, site: Site, symptom: str) -> Site:
    return _in_programs(rng, site, Stall("low_efficiency", rng.uniform(0.6, 0.8)))


def _availability(rng: Generator, site: Site, symptom: str) -> Site:
    hosts = site.training[0].hosts
    repair_s = rng.uniform(8, 20) * HOUR if symptom == "frequent failures" else rng.uniform(3, 6) * DAY
    outages = []
    for _ in range(math.ceil(rng.uniform(0.25, 0.5) * len(hosts) * site.horizon / repair_s)):
        start = int(rng.uniform(HOUR, site.horizon - DAY))
        end = start + int(repair_s * rng.uniform(0.5, 1.5))
        outage = Outage(str(rng.choice(hosts)), start, end, "DOWN", str(rng.choice(FAILURES)))
        outages.append(replace(outage, state="DRAIN") if symptom == "drained" else outage)
    return replace(site, outages=(*site.outages, *outages))


def _user_limits(rng: Generator, site: Site, symptom: str) -> Site:
    if symptom == "jobs":
        return change_pools(site, max_jobs_per_user=int(rng.integers(1, 4)))
    return change_pools(site, max_gpus_per_user=max(program.gpus for program in _work(site)))


def _scheduling(rng: Generator, site: Site, symptom: str) -> Site:
    return change_pools(site, policy="fifo")


def _fragmentation(rng: Generator, site: Site, symptom: str) -> Site:
    if symptom == "spread":
        return change_pools(site, placement="spread")
    if symptom == "exclusive":
        return change_pools(site, exclusive=True)
    full, greed = site.training[0].gpus_per_node, float(rng.choice([2, 3, 4]))
    return change_programs(site, lambda p: replace(p, core_share=greed) if p.gpus < full else p)


def _pool_walls(rng: Generator, site: Site, symptom: str) -> Site:
    """Fence off nodes for one group, which has far less work than that."""
    pool = site.pools[0]
    fenced = round(len(pool.hosts) * rng.uniform(0.3, 0.5))
    owners = pick_programs(rng, site, rng.uniform(0.05, 0.15), least_gpus=1)
    site = change_programs(site, lambda p: replace(p, pool="lab") if p.key in owners else p)
    halves = replace(pool, hosts=pool.hosts[:-fenced]), replace(pool, name="lab", hosts=pool.hosts[-fenced:])
    return replace(site, pools=(*halves, *site.pools[1:]))


def _capacity(rng: Generator, site: Site, symptom: str) -> Site:
    load = sum(_work(site).values()) / (sum(pool.gpus for pool in site.training) * site.horizon)
    kept = min(0.9, load / rng.uniform(0.72, 1.1))

    def shrunk(pool: Pool) -> Pool:
        return replace(pool, hosts=pool.hosts[: max(4, round(kept * len(pool.hosts)))])

    return replace(site, pools=tuple(shrunk(p) if p in site.training else p for p in site.pools))


@dataclass(frozen=True)
class Fault:
    plant: Callable[[Generator, Site, str], Site]
    symptoms: tuple[str, ...] = ("",)
    wastes: bool = False  # it wastes allocated GPU time, and so matters even where the target is met


# In the order in which they are planted when a site has several.
FAULTS = {
    "communication": Fault(_communication, ("saturated", "latency"), wastes=True),
    "straggler": Fault(_straggler, ("heat", "power brake", "whole host"), wastes=True),
    "idle_allocations": Fault(_idle_allocations, ("shell", "notebook", "pause"), wastes=True),
    "gpu_memory": Fault(_gpu_memory, wastes=True),
    "storage": Fault(_storage, ("sawtooth", "steady", "worn disks"), wastes=True),
    "cpu": Fault(_cpu, ("all cores", "one core", "steal"), wastes=True),
    "low_efficiency": Fault(_low_efficiency, wastes=True),
    "availability": Fault(_availability, ("frequent failures", "slow repairs", "drained")),
    "user_limits": Fault(_user_limits, ("jobs", "gpus")),
    "scheduling": Fault(_scheduling),
    "fragmentation": Fault(_fragmentation, ("spread", "exclusive", "stranded")),
    "pool_walls": Fault(_pool_walls),
    "capacity": Fault(_capacity),
}
CAUSES = tuple(FAULTS)
