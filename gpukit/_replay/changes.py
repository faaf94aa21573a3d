"""Remedies and what-ifs. Each is a function from (workload, cluster) to (workload, cluster)."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gpukit._replay.policy import SitePolicy
from gpukit._replay.world import Cluster, Floats, Limit, Mask, Nodes, Policy, Spells, Workload
from gpukit._thresholds import Thresholds

World = tuple[Workload, Cluster]
Step = Callable[[Workload, Cluster], World]

_DAY_S = 86400
_UNOPPOSED_WEIGHT = 1_000_000  # points that outweigh the other factors, where those are unknown


@dataclass(frozen=True)
class Change:
    """Steps under a name. Replays are remembered by the names of their changes."""

    name: str
    steps: tuple[Step, ...] = field(compare=False)
    unscored: Mask | None = field(default=None, compare=False)  # recorded jobs that it gives up on
    last: bool = field(default=False, compare=False)  # it must see what the other changes did
    # How to make it in Slurm. These are printed, never run.
    commands: tuple[str, ...] = field(default=(), compare=False)
    slurm_conf: tuple[str, ...] = field(default=(), compare=False)

    @classmethod
    def of(cls, name: str, *steps: Step, **more: Any) -> "Change":
        return cls(name, steps, **more)


def apply(changes: Iterable[Change], workload: Workload, cluster: Cluster) -> World:
    for change in _in_order(changes):
        for step in change.steps:
            workload, cluster = step(workload, cluster)
    return workload, cluster


def lines(changes: Iterable[Change]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The commands and the lines of slurm.conf for them all, in the order that they are applied."""
    ordered = _in_order(changes)
    commands = dict.fromkeys(line for change in ordered for line in change.commands)
    conf = {line.partition("=")[0]: line for change in ordered for line in change.slurm_conf}
    return tuple(commands), tuple(conf.values())


def _in_order(changes: Iterable[Change]) -> list[Change]:
    return sorted(changes, key=lambda change: (change.last, change.name))


def configure(**settings: Any) -> Step:
    """Set fields of the cluster."""
    return lambda workload, cluster: (workload, replace(cluster, **settings))


def ignore_host_resources(workload: Workload, cluster: Cluster) -> World:
    """No job takes the CPUs or memory of GPUs that it does not hold."""
    plenty = np.full(len(cluster.nodes), np.inf)
    return workload, replace(cluster, nodes=replace(cluster.nodes, cpus=plenty, mem_mib=plenty))


def restore_nodes(workload: Workload, cluster: Cluster) -> World:
    return workload, replace(cluster, outages=Spells.of())


def merging(into: int) -> Change:
    """Jobs keep the limits of the pool they were sent to."""

    def step(workload: Workload, cluster: Cluster) -> World:
        nodes = replace(cluster.nodes, pool=np.full(len(cluster.nodes), into))
        return replace(workload, pool=np.full(len(workload), into)), replace(cluster, nodes=nodes)

    return Change.of("pool_walls", step)


def remove_jobs(rows: Mask) -> Step:
    return lambda workload, cluster: (workload.take(~rows[workload.origin]), cluster)


def shorten(share: Floats) -> Step:
    """Take from each recorded job the given share of its run time."""
    return lambda jobs, cluster: (replace(jobs, run_s=jobs.run_s * (1 - share[jobs.origin])), cluster)


def shrink(gpus: Floats) -> Step:
    """Give each recorded job only these GPUs, and CPUs and memory in proportion."""

    def step(workload: Workload, cluster: Cluster) -> World:
        kept = gpus[workload.origin] / workload.gpus
        smaller = {name: getattr(workload, name) * kept for name in ("gpus", "cpus", "mem_mib")}
        return replace(workload, **smaller), cluster

    return step


def speed_up(factor: float) -> Step:
    """Faster GPUs. Users are taken to cut their time limits to match."""
    return lambda workload, cluster: (
        replace(workload, run_s=workload.run_s / factor, limit_s=workload.limit_s / factor),
        cluster,
    )


def grow(growth: float) -> Step:
    """That share more jobs, or fewer if negative.

    The new jobs are copies of recorded ones, sent by new users up to three days away. That keeps bursts and
    the time of day, without making every burst coincide with its copy.
    """

    def step(workload: Workload, cluster: Cluster) -> World:
        # Taking every nth job by size makes the GPU-hours grow by the same share as the count.
        by_size = np.argsort(workload.gpus * workload.run_s, kind="stable")
        due = np.floor(np.arange(len(workload) + 1) * abs(growth) + 0.5).astype(np.int64)
        chosen = np.sort(np.repeat(by_size, np.diff(due)))
        if growth < 0 or not len(chosen):
            return workload.take(np.delete(np.arange(len(workload)), chosen)), cluster
        copies = workload.take(chosen)
        groups = 1 + int(max(workload.user.max(), workload.account.max(), workload.qos.max()))
        generation = 1 + np.arange(len(chosen)) - np.searchsorted(chosen, chosen)
        user = copies.user + groups * generation
        days = np.random.default_rng(0).choice([-3, -2, -1, 1, 2, 3], user.max() + 1)[user]
        first, span = workload.queued_s.min(), max(float(np.ptp(workload.queued_s)), 1)
        shift = first + (copies.queued_s + days * _DAY_S - first) % span - copies.queued_s
        times = {"queued_s": copies.queued_s + shift, "give_up_s": copies.give_up_s + shift}
        return workload.joined(replace(copies, **times, user=user)), cluster

    return step


def resize(pool: int, gpus: float) -> Step:
    """The pool holds this many GPUs at all times. New nodes are like its commonest, but in every partition.

    They never fail, and share in no maintenance.
    """

    def step(workload: Workload, cluster: Cluster) -> World:
        nodes, own = cluster.nodes, cluster.nodes.pool == pool
        before = np.cumsum(nodes.gpus * own) - nodes.gpus
        kept = replace(nodes, gpus=np.where(own, np.clip(gpus - before, 0, nodes.gpus), nodes.gpus))
        size, missing = cluster.node_size(pool), max(gpus - nodes.gpus[own].sum(), 0)
        like = np.flatnonzero(own & (nodes.gpus == size))[:1]
        spec = {"cpus": nodes.cpus[like], "mem_mib": nodes.mem_mib[like]} if len(like) else {}
        added = Nodes.of(np.minimum(missing - np.arange(0, missing, size), size), pool=pool, **spec)
        absences = cluster.absences.take(~own[cluster.absences.node])
        return workload, replace(cluster, nodes=kept.joined(added), absences=absences)

    return step


# Changes to the scheduler's settings, each with the lines that make it in Slurm


def replacing(
    name: str, site: SitePolicy, old: Iterable[Limit], new: Iterable[Limit] = (), **more: Any
) -> Change:
    """Some limits in place of others. Slurm clears one that is set to -1."""
    gone, added = dict.fromkeys(old), tuple(limit for limit in new if limit.level < math.inf)

    def step(workload: Workload, cluster: Cluster) -> World:
        kept = (limit for limit in cluster.limits if limit not in gone)
        return workload, replace(cluster, limits=(*kept, *added))

    levels = {limit.setter: -1 for limit in gone} | {limit.setter: math.floor(limit.level) for limit in added}
    commands = tuple(f"{setter}={level}" for setter, level in levels.items() if setter)
    conf = []
    if added and site.scheduler:
        enforced, counted = (site.settings.text(f"AccountingStorage{key}") for key in ("Enforce", "TRES"))
        if not re.search("limits|safe|all", enforced):
            conf.append(f"AccountingStorageEnforce={enforced},limits".replace("=,", "="))
        if "gres/gpu" not in counted.split(","):
            conf.append(f"AccountingStorageTRES={counted},gres/gpu".replace("=,", "="))
    return Change(name, (step,), commands=commands, slurm_conf=tuple(conf), **more)


def lifting(site: SitePolicy, limits: Iterable[Limit]) -> Change:
    """The limits on users."""
    return replacing("user_limits", site, (limit for limit in limits if limit.kind == "user"))


def setting_quota(site: SitePolicy, limits: Iterable[Limit], account: str, gpus: float | None) -> Change:
    same = "account", account, "gpus", None
    old = (each for each in limits if (each.kind, each.name, each.unit, each.each) == same)
    new = site.limit("account", account, site.under(account), "gpus", gpus or math.inf)
    return replacing(f"quota {account} {gpus}", site, old, [new], last=True)


def capping_users(site: SitePolicy, limits: Iterable[Limit], pool: int, gpus: float) -> Change:
    """The command overwrites any GrpTRES that a user has. sacctmgr takes no cluster as its only condition."""
    whom = {"account": ",".join(sorted({role.account for role in site.roles if role.account}))}
    whom = whom if whom["account"] else {"name": ",".join(site.names("user"))}
    setter = site.settings.setter("user", "GrpTRES=gres/gpu", **whom) * any(whom.values())
    cap = replace(site.limit("user", None, site.having(pool=pool), "gpus", gpus), setter=setter)
    old = (each for each in limits if each.unit == "gpus" and each.setter.startswith("sacctmgr modify user"))
    return replacing(f"user cap {gpus}", site, old, [cap], last=True)


def switching(policy: Policy) -> Change:
    """To a textbook policy. A site that runs it already keeps its own settings."""

    def step(workload: Workload, cluster: Cluster) -> World:
        if cluster.policy == policy and not cluster.priority:
            return workload, cluster
        max_age_s = Thresholds.max_age_days[0] * 86400
        return workload, replace(cluster, policy=policy, priority=None, max_age_s=max_age_s)

    return Change.of(f"policy {policy}", step)


def turning_on(site: SitePolicy, policy: Policy) -> Change:
    """Backfill, or backfill and fair share. An exported priority keeps its other factors."""
    if not (priority := site.scheduler.get("priority")):
        return switching(policy)
    conf = ["SchedulerType=sched/backfill"] * (site.scheduler["policy"] == "fifo")
    if policy == "fairshare" and not priority.share_weight:
        weight = round(max(2 * priority.age_weight, 1000))
        priority = replace(priority, share_weight=weight, step=priority.step + weight)
        conf += ["PriorityType=priority/multifactor", f"PriorityWeightFairshare={weight}"]
    return Change.of(f"turn on {policy}", configure(policy=policy, priority=priority), slurm_conf=tuple(conf))


def ordering(site: SitePolicy, tiers: Mapping[str, int], numbered: Mapping[int, int]) -> Change:
    """A higher tier of QOS goes first. Within a tier each keeps the points that it has."""
    settings, priority = site.settings, site.scheduler.get("priority")
    names = sorted({*(row["name"] for row in settings.of_kind("qos")), *site.names("qos")})
    today = {name: settings.amount("Priority", "qos", name) for name in names}
    each = settings.amount("PriorityWeightQOS") / (max(today.values()) or 1)
    step = priority.step if priority else _UNOPPOSED_WEIGHT
    points = {name: round(today[name] * each + tiers.get(name, 0) * step) for name in names}
    return Change.of(
        f"tiers {sorted(tiers.items())}",
        configure(tiers=numbered),
        commands=tuple(f"{settings.setter('qos', 'Priority', name=name)}={points[name]}" for name in names),
        slurm_conf=("PriorityType=priority/multifactor", f"PriorityWeightQOS={max(points.values())}"),
    )


def yielding(site: SitePolicy, victims: Iterable[str]) -> Change | None:
    """Every other QOS may preempt these, whose jobs are requeued. None if that would preempt nothing."""
    victims = sorted(victims)
    others = [name for name in site.names("qos") if name not in victims]
    if not (rules := site.preemption("qos", [(a, b, "REQUEUE") for a in others for b in victims])):
        return None
    commands = tuple(site.settings.setter("qos", f"Preempt={','.join(victims)}", name=q) for q in others)
    step = configure(preemption=rules, preemptible=frozenset())
    conf = "PreemptType=preempt/qos", "PreemptMode=REQUEUE"
    return Change.of(f"preempt {victims}", step, commands=commands, slurm_conf=conf)


def preempting(site: SitePolicy, on: bool, best_effort: Iterable[str]) -> Change | None:
    """Turned on, it follows the exported lists or tiers, or else takes from best-effort work."""
    if not on:
        step = configure(preemption=None, preemptible=frozenset())
        return Change.of("no preemption", step, slurm_conf=("PreemptType=preempt/none", "PreemptMode=OFF"))
    if site.scheduler.get("preemption"):
        return Change.of("preemption as it is")
    if not (rules := site.dormant):
        return yielding(site, best_effort)
    kind = "qos" if rules.kind == "qos" else "partition_prio"
    conf = f"PreemptType=preempt/{kind}", "PreemptMode=REQUEUE"
    return Change.of("preemption", configure(preemption=rules), slurm_conf=conf)


def limiting_time(site: SitePolicy, minutes: int) -> Change:
    """A QOS whose limit is shorter keeps it."""
    walls = {name: site.settings.amount("MaxWall", "qos", name, unset=math.inf) for name in site.names("qos")}
    longer = (name for name, wall_s in walls.items() if wall_s > 60 * minutes)
    commands = tuple(f"{site.settings.setter('qos', 'MaxWall', name=name)}={minutes}" for name in longer)
    return Change.of(f"time limit {minutes}", configure(longest_s=60 * minutes), commands=commands)


IN_ONE_RACK = Change.of("one rack", configure(one_rack=True))
