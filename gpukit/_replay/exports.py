"""The site's policy, read from its exports and its site file: the limits, and the order of the queue."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from gpukit._measures.scope import Scope
from gpukit._replay.policy import Role, Settings, SitePolicy, thing_key
from gpukit._replay.world import SIZES, Limit, Preemption, Priority, Tree
from gpukit._site import PoolSettings
from gpukit._store.connection import literal
from gpukit._thresholds import Thresholds

_SLURM_LOGS = "('sacct', 'sacct-json', 'jobs-table')"  # formats that may have come from Slurm
# Settings of a QOS: whom each counts apart, and its names for running jobs and for GPUs.
_QOS_LIMITS = (
    (None, "GrpJobs", "GrpTRES"),
    ("user", "MaxJobsPerUser", "MaxTRESPerUser"),
    ("account", "MaxJobsPerAccount", "MaxTRESPerAccount"),
)
_FACTORS = (
    ("QOS", "qos", "Priority"),
    ("Partition", "partition", "PriorityJobFactor"),
    ("Assoc", "association", "Priority"),
)


def load_policy(scope: Scope, cluster: str, pools: Sequence[str], roles: Sequence[Role]) -> SitePolicy:
    own = f"where cluster = {literal(cluster)}"
    exported, slurm = scope.frame(
        f"select exists (from _policy_records), exists (from _sources where format in {_SLURM_LOGS})"
    ).row(0)
    settings = Settings(scope.frame(f"from policy_settings {own}").to_dicts() if exported else (), slurm)
    policy = SitePolicy(settings, tuple(roles), tuple(map(settings.accounts, roles)))
    limits = [*_slurm_limits(policy), *_kubernetes_limits(policy)]
    if settings.text("SchedulerType") or settings.text("PriorityType"):
        totals = scope.frame(f"select count(*), sum(cpus) from nodes {own}").row(0)
        policy = _with_scheduler(policy, scope.frame(f"from _preemption {own}"), *totals)
    elif not settings.of_kind("partition") and not any(
        settings.find("UsageFactor", "qos", r.qos) for r in roles
    ):
        # Kubernetes serves priority classes in strict order. In Slurm a QOS has only the weight it is given.
        values = {role.qos: settings.amount("Priority", "qos", role.qos) for role in roles if role.qos}
        ranks = sorted(set(values.values()))
        policy = replace(policy, tiers={qos: ranks.index(v) for qos, v in values.items() if len(ranks) > 1})
    notes = [*sorted(set(settings.unused())), *_approximations(scope, policy, own)]
    policy = replace(policy, limits=tuple(limits), not_modelled=tuple(notes))
    for index, pool in enumerate(pools):
        policy = _with_declared(policy, index, scope.site_of(cluster).pools.get(pool, PoolSettings()))
    return policy


def _approximations(scope: Scope, policy: SitePolicy, own: str) -> Iterator[str]:
    """What was read, and is followed only in part."""
    settings = policy.settings
    flags = [settings.text("PriorityFlags"), *(settings.text("Flags", "qos", r.qos) for r in policy.roles)]
    followed = re.compile("(?i)|NO_FAIR_TREE|NO_NORMAL.*|OverPartQOS|DenyOnLimit|NoDecay|Partition.*")
    for flag in sorted({flag for each in flags for flag in each.split(",") if not followed.fullmatch(flag)}):
        yield f"the flag {flag}"
    if policy.tiers:
        yield "preemption between priority classes, which stays as recorded"
    if settings.as_of and scope.frame(f"select count(distinct pool) from jobs {own}").item() > 1:
        yield "use of other pools, which counts towards limits and fair share"


def _slurm_limits(policy: SitePolicy) -> Iterator[Limit]:
    settings, covered = policy.settings, defaultdict[Limit, list[int]](list)
    enforced = settings.text("AccountingStorageEnforce")
    if settings.text("SchedulerType") and not re.search("limits|safe|all", enforced):
        return
    for index, role in enumerate(policy.roles):
        for limit in _limits_on(settings, role, policy.accounts[index]):
            covered[limit].append(index)
    yield from (replace(limit, roles=tuple(roles)) for limit, roles in covered.items())


def _limits_on(settings: Settings, role: Role, accounts: Sequence[str]) -> Iterator[Limit]:
    """Grp limits bind at every level. Of the others, the first that is set wins."""

    def found(setting: str, thing: Sequence[str | None], each: str | None) -> list[Limit]:
        _, name, user, queue = (*thing, None, None)[:4]
        entity = "qos" if thing[0] == "qos" else "user" if user else "account"
        where = {"name": user, "account": name, "partition": queue} if user else {"name": name}
        owner = f"{'QOS' if entity == 'qos' else entity} {where['name']}"
        owner = f"each {each} in {owner}" if each and not user else owner
        unit, limits = "gpus" if "TRES" in setting else "jobs", []
        for row in settings.find(setting, *thing, resource="gpu" if unit == "gpus" else None):
            model = row["gpu_model"]
            if row["amount"] is not None and (model or "") in (role.gpu_model or "").casefold():
                spelled = f"{setting}=gres/gpu{f':{model}' if model else ''}" if unit == "gpus" else setting
                setter = settings.setter(entity, spelled, **where)
                about = each or entity, where["name"], owner, setter, "exported"
                limits.append(Limit((), unit, row["amount"], each, *about))  # type: ignore[arg-type]
        return limits

    order = [settings.text("QoS", "partition", role.queue), role.qos]
    overrides = "overpartqos" in settings.text("Flags", "qos", role.qos).casefold()
    classes = [("qos", qos) for qos in dict.fromkeys(order[:: -1 if overrides else 1]) if qos]
    user = settings.association(role)
    for each, *names in _QOS_LIMITS:
        for setting in names:
            options = [found(setting, thing, each) for thing in classes]
            if setting == "MaxJobsPerUser":
                inherited = [user, *(("association", name) for name in reversed(accounts))]
                options += [found("MaxJobs", thing, "user") for thing in inherited]
            if each is None:
                options += [found(setting, ("association", name), None) for name in accounts]
                options.append(found(setting, user, "user"))
            yield from next(filter(None, options), []) if each else (one for some in options for one in some)


def _kubernetes_limits(policy: SitePolicy) -> Iterator[Limit]:
    """A ClusterQueue may borrow up to its limit, and a cohort holds the sum of its members' quotas."""
    settings = policy.settings

    def total(setting: str, *thing: str | None, unset: float = np.inf) -> float:
        return sum([row["amount"] for row in settings.find(setting, *thing, resource="gpu")] or [unset])

    pooled = Counter[str]()
    for row in settings.of_kind("association"):
        own = settings.find("nominalQuota", "association", row["name"], resource="gpu")
        for name in settings.accounts(Role(0, None, row["name"], None, None, None)):
            pooled[name] += sum(each["amount"] for each in own if not row["user_name"])
    for name in dict.fromkeys(name for path in policy.accounts for name in path):
        thing = "association", name
        borrowed = total("borrowingLimit", *thing) if settings.text("ParentName", *thing) else 0
        has_quota = pooled[name] or total("nominalQuota", *thing) == 0
        hard = (total("hard", "namespace", name, None, r["queue"]) for r in settings.of_kind("namespace"))
        level = min(pooled[name] + borrowed if has_quota else np.inf, total("capability", *thing), *hard)
        if level < np.inf:
            yield Limit(policy.under(name), "gpus", level, name=name, owner=name, basis="exported")


def _with_declared(policy: SitePolicy, pool: int, declared: PoolSettings) -> SitePolicy:
    users = {"jobs": declared.max_jobs_per_user, "gpus": declared.max_gpus_per_user}
    own = policy.having(pool=pool)
    limits = [policy.limit("user", None, own, unit, level) for unit, level in users.items() if level]
    for name, gpus in declared.quotas.items():
        roles = [role for role in policy.under(name) if policy.roles[role].pool == pool]
        limits += [policy.limit("account", name, roles, "gpus", gpus)] * bool(roles)
    tiers = {qos: len(declared.tiers) - place for place, qos in enumerate(declared.tiers)}
    limits = [replace(limit, basis="declared") for limit in limits]
    return replace(policy, limits=(*policy.limits, *limits), tiers=tiers or policy.tiers)


def _with_scheduler(policy: SitePolicy, pairs: pl.DataFrame, nodes: int, cpus: float | None) -> SitePolicy:
    settings, priority = policy.settings, _priority(policy, nodes, cpus)
    backfills = "builtin" not in settings.text("SchedulerType")
    tested = settings.amount("bf_max_job_test", unset=500)

    def rules(listed: pl.DataFrame, kind: str) -> Preemption | None:
        return policy.preemption(kind, listed.select("name", "victim", "mode").rows())

    on, kind = pairs.filter("is_on"), "qos" if "qos" in pairs["kind"] else "partition"
    scheduler = {
        "policy": "fifo" if not backfills else "fairshare" if priority.share_weight else "backfill",
        "priority": priority,
        "max_age_s": settings.amount("PriorityMaxAge") or 7 * 86400,
        "reservations": int(min(tested, Thresholds.site_reservations)),
        "depth": int(min(tested, settings.amount("bf_max_job_user") or tested)),
        "backfill_every_s": max(settings.amount("bf_interval", unset=30), 1),
        "window_s": settings.amount("bf_window", unset=1440) * 60,
        "requeue_s": settings.amount("requeue_delay", unset=settings.amount("cred_expire", unset=120)) + 1,
        "preemption": rules(on, on["kind"][0]) if len(on) else None,
    }
    return replace(policy, scheduler=scheduler, dormant=rules(pairs.filter(kind=kind), kind))


def _priority(policy: SitePolicy, nodes: int, cpus: float | None) -> Priority:
    settings, flags = policy.settings, policy.settings.text("PriorityFlags").upper()
    multifactor = "basic" not in settings.text("PriorityType")

    def weight(name: str, resource: str | None = None) -> float:
        return settings.amount(f"PriorityWeight{name}", resource=resource) * multifactor

    def scale(name: str, flag: str, most: float) -> float:
        """The points for each unit of a factor, which is a share of the highest of its kind."""
        return 1 if re.search(f"NO_NORMAL_(ALL|{flag})", flags) else 1 / most if most else 0

    factors = []
    for name, kind, setting in _FACTORS:
        rows = (row for key, rows in settings.rows.items() if key[0] == kind for row in rows)
        most = max((row["amount"] or 0 for row in rows if row["setting"] == setting), default=0)
        factors.append((setting, weight(name) * scale(name, name[:5].upper().removesuffix("I"), most)))
    size = weight("JobSize") / 2 * (-1 if settings.amount("PriorityFavorSmall") else 1)
    points, billing, tiers = np.zeros((len(policy.roles), len(SIZES))), [], []
    points[:, SIZES.index("node")] = size / (nodes or np.inf)
    points[:, SIZES.index("cpu")] = size / (cpus or np.inf)
    for row, role in zip(points, policy.roles, strict=True):
        partition = "partition", role.queue
        things = ("qos", role.qos), partition, settings.association(role)
        row[0] = sum(
            each * settings.amount(name, *thing) for (name, each), thing in zip(factors, things, strict=True)
        )
        row[1:] += [
            weight("TRES", name) * scale("TRES", "TRES", settings.amount("TRES", *partition, resource=name))
            for name in SIZES[1:]
        ]
        rates = [settings.amount("TRESBillingWeights", *partition, resource=name) for name in SIZES]
        rates = rates if any(rates) else [name == "cpu" for name in SIZES]
        billing.append(np.multiply(rates, settings.amount("UsageFactor", "qos", role.qos, unset=1)))
        tiers.append(settings.amount("PriorityTier", *partition))
    rest = sum(map(weight, ("Age", "FairShare", "JobSize"))) + sum(weight("TRES", name) for name in SIZES)
    step = float(np.ceil(points[:, 0].max() + rest + 1))
    # A partition's tier outweighs the tiers that a what-if may give each QOS, too.
    points[:, 0] += np.unique(tiers, return_inverse=True)[1] * step * 100
    half_life_s = settings.amount("PriorityDecayHalfLife", unset=7 * 86400) or 1e9
    period_s = settings.amount("PriorityCalcPeriod") or 300
    return Priority(
        points,
        np.array(billing),
        *_tree(policy),
        step=step,
        age_weight=weight("Age"),
        share_weight=weight("FairShare"),
        half_life_s=half_life_s,
        period_s=max(period_s, min(half_life_s, 7 * 86400) / Thresholds.rankings_per_half_life),
        classic="NO_FAIR_TREE" in flags,
    )


def _tree(policy: SitePolicy) -> tuple[Any, Tree]:
    """Each role's association. Those with no job here are merged, under the nearest account that has one."""
    settings = policy.settings

    def path(role: Role) -> tuple[tuple[str, float], ...]:
        """Names and shares from the root down. An association with Fairshare=parent is its parent."""
        things = [("association", name) for name in settings.accounts(role) if name != "root"]
        return tuple(
            ("/".join(thing_key(*thing)), settings.amount("Fairshare", *thing, unset=1))
            for thing in (*things, settings.association(role))
            if settings.text("Fairshare", *thing).casefold() != "parent"
        )

    paths = {role[1:3]: path(role) for role in policy.roles}
    active = {each[:depth] for each in paths.values() for depth in range(len(each) + 1)}
    asked = {key: set(names) for key, names in settings.asked.items()}  # idle users' settings do not matter
    rows = settings.of_kind("association")
    listed = (Role(0, row["user_name"], row["name"], None, row["queue"], None) for row in rows)
    everyone = ({role[1:3]: path(role) for role in listed if role.user} | paths).values()
    settings.asked = defaultdict(set, asked)
    users, totals = Counter[tuple[Any, ...]](), Counter[tuple[Any, ...]]()
    for member in {each[:depth] for each in everyone for depth in range(1, len(each) + 1)}:
        totals[member[:-1]] += member[-1][1]  # type: ignore[assignment]
    for each in everyone:
        kept = [each[:depth] for depth in range(len(each) + 1) if each[:depth] in active]
        users.update(kept if each in active else [*kept, (*kept[-1], ("", 1))])
    members = sorted(users, key=lambda member: (len(member), member))
    number = {member: place for place, member in enumerate(members)}
    shares = [np.prod([own / (totals[m[:at]] or 1) for at, (_, own) in enumerate(m)]) for m in members]
    tree = Tree(
        parent=np.array([number[member[:-1]] if member else -1 for member in members]),
        share=np.maximum(shares, 1e-9),
        users=np.array([users[member] for member in members], float),
    )
    return np.array([number[paths[role[1:3]]] for role in policy.roles]), tree
