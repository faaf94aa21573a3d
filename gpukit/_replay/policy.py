"""A site's policy in the terms of the replay, and the exported settings that it comes from."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from gpukit._replay.world import Limit, Preemption

# Settings that only describe, or that decide at submission and so have already shaped the record.
_NO_EFFECT = re.compile(
    r"(?i)Allo(w|c).*|Deny.*|Def.*|Total.*|(Max|Grp)Submit.*|Max(Wall|Time|Nodes|TRESPer(Job|Node)|MemPer.*)"
    r"|Min(Nodes|TRESPerJob)|Nodes|NodeSets|TRES|QOS|RawUsage|Hidden|RootOnly|DisableRootJobs|JobDefaults|Purge.*"
    r"|ClusterName|SLURM_VERSION|GresTypes|AccountingStorageTRES|PrivateData|EnforcePartLimits|JobSubmitPlugins"
    r"|Select.*|KillWait|OverTimeLimit|SchedulerTimeSlice|sched_interval|bf_(continue|resolution)|namespaceSel.*"
    r"|Preempt(Type|Mode|ExemptTime)?|GraceTime|JobRequeue|Fairshare|FairShareDampeningFactor"
)
_DEFAULTS = re.compile(r"(?i)off|up|cluster|never|topology/(none|default|flat)|(no)?(Deny|Enforce)OnLimit")


class Role(NamedTuple):
    """What a policy can tell jobs apart by."""

    pool: int
    user: str | None
    account: str | None
    qos: str | None
    queue: str | None
    gpu_model: str | None


@dataclass(frozen=True)
class SitePolicy:
    settings: "Settings"
    roles: tuple[Role, ...]
    accounts: tuple[tuple[str, ...], ...]  # by role: the accounts that it counts towards, from the top down
    limits: tuple[Limit, ...] = ()
    tiers: Mapping[str, int] = field(default_factory=dict)  # by QOS; higher goes first
    # Fields of `Cluster`, where the order of the queue was exported too.
    scheduler: Mapping[str, Any] = field(default_factory=dict)
    dormant: Preemption | None = None  # who would preempt whom, were it turned on
    not_modelled: tuple[str, ...] = ()

    def having(self, **values: object) -> tuple[int, ...]:
        """The roles with these values."""
        wanted = values.items()
        return tuple(i for i, role in enumerate(self.roles) if all(getattr(role, k) == v for k, v in wanted))

    def under(self, account: str) -> tuple[int, ...]:
        """The roles of an account, and of those below it."""
        return tuple(role for role, path in enumerate(self.accounts) if account in path)

    def binding_in(self, pool: int, limits: Iterable[Limit]) -> list[Limit]:
        own = set(self.having(pool=pool))
        return [limit for limit in limits if not own.isdisjoint(limit.roles)]

    def names(self, kind: str) -> list[str]:
        """Of the users, accounts or QOS that have jobs."""
        if kind == "account":
            return sorted({name for path in self.accounts for name in path})
        return sorted({getattr(role, kind) for role in self.roles} - {None, ""})

    def limit(self, kind: str, name: str | None, roles: Sequence[int], unit: str, level: float) -> Limit:
        """One on an account, a QOS or a user, or with no name on each user."""
        owner = f"{'QOS' if kind == 'qos' else kind} {name}" if name else "each user"
        # Slurm has several kinds of limit on each user, and only an export says which one is in force.
        setting = "GrpJobs" if unit == "jobs" else "GrpTRES=gres/gpu"
        setter = self.settings.setter(kind, setting, name=name) if name else ""
        return Limit(tuple(roles), unit, level, "user" if kind == "user" else None, kind, name, owner, setter)

    def preemption(self, kind: str, pairs: Sequence[tuple[str, str, str]]) -> Preemption | None:
        """From each QOS or partition with one that it may preempt, and how. None if no job could be."""
        amount, modes = self.settings.amount, {victim.casefold(): mode for _, victim, mode in pairs}
        own = [((role.qos if kind == "qos" else role.queue) or "").casefold() for role in self.roles]
        worth = "Priority" if kind == "qos" else "PriorityTier"
        grades = sorted(set(own), key=lambda name: (amount(worth, kind, name), name))
        listed = {(name.casefold(), victim.casefold()) for name, victim, _ in pairs}
        allowed = np.array([[(a, b) in listed and (b, a) not in listed for b in grades] for a in grades])
        requeues, usual_s = amount("JobRequeue", unset=1), amount("PreemptExemptTime")
        rules = Preemption(
            grade=np.array([grades.index(name) for name in own]),
            allowed=allowed,
            cancelled=np.array([not requeues or "CANCEL" in modes.get(name, "") for name in own]),
            grace_s=np.array([amount("GraceTime", kind, name) for name in own]),
            exempt_s=np.array([amount("PreemptExemptTime", "qos", r.qos, unset=usual_s) for r in self.roles]),
            kind=kind,
        )
        return rules if allowed.any() else None


class Settings:
    """Rows of `policy_settings`. It notes which were asked for, so that the rest can be named."""

    def __init__(self, rows: Iterable[Mapping[str, Any]], slurm: bool) -> None:
        self.slurm = slurm
        self.rows: dict[tuple[str, ...], list[Mapping[str, Any]]] = defaultdict(list)
        self.asked: dict[tuple[str, ...], set[tuple[str, str | None]]] = defaultdict(set)
        for row in rows:
            self.rows[thing_key(row["kind"], row["name"], row["user_name"], row["queue"])].append(row)
        self.as_of: datetime | None = max((rows[0]["as_of"] for rows in self.rows.values()), default=None)

    def find(self, setting: str, *thing: str | None, resource: str | None = None) -> list[Mapping[str, Any]]:
        """`thing` is a kind, a name, a user and a queue, as far as it has them; by default the scheduler."""
        key, wanted = thing_key(*thing or ["scheduler"]), (setting.casefold(), resource)
        self.asked[key].add(wanted)
        rows = self.rows.get(key, ())
        return [row for row in rows if (row["setting"].casefold(), row["resource"]) == wanted]

    def text(self, setting: str, *thing: str | None) -> str:
        return next((row["value"] for row in self.find(setting, *thing)), "")

    def amount(
        self, setting: str, *thing: str | None, resource: str | None = None, unset: float = 0
    ) -> float:
        """For a resource that is set by model alone, the largest."""
        rows = [row for row in self.find(setting, *thing, resource=resource) if row["amount"] is not None]
        plain = [row for row in rows if not row["gpu_model"]]
        return float(max((row["amount"] for row in plain or rows), default=unset))

    def has(self, *thing: str | None) -> bool:
        return thing_key(*thing) in self.rows

    def accounts(self, role: Role) -> tuple[str, ...]:
        """From the top down. A job finds its quota by its LocalQueue in Kueue, and its queue in Volcano."""
        name = self.text("clusterQueue", "local_queue", role.account, None, role.queue)
        if not name and not self.has("association", role.account) and self.has("association", role.queue):
            name = role.queue or ""
        path = [role.account] if name and role.account and name != role.account else []
        name = name or role.account or ""
        while name and name not in path:
            path.insert(0, name)
            name = self.text("ParentName", "association", name)
        return tuple(path if path[:1] == ["root"] or not self.has("association", "root") else ["root", *path])

    def association(self, role: Role) -> tuple[str | None, ...]:
        """The user's own, which may be bound to a partition."""
        bound = self.has("association", role.account, role.user, role.queue)
        return "association", role.account, role.user or "?", role.queue if bound else None

    def of_kind(self, kind: str) -> list[Mapping[str, Any]]:
        """A row for each QOS, partition or association."""
        return [rows[0] for key, rows in self.rows.items() if key[0] == kind]

    def setter(self, entity: str, setting: str, **where: str | None) -> str:
        """The command that sets it, but for `=value`. It is printed, never run."""
        where["cluster"] = None if entity == "qos" else self.text("ClusterName")
        conditions = " ".join(shlex.quote(f"{key}={value}") for key, value in where.items() if value)
        return f"sacctmgr modify {entity} where {conditions} set {shlex.quote(setting)}"

    def unused(self) -> Iterator[str]:
        """What is set on the scheduler, or on anything that the jobs use, and was never asked for."""
        for key, asked in self.asked.items():
            for row in self.rows.get(key, ()):
                name, resource = row["setting"], row["resource"]
                idle = _NO_EFFECT.fullmatch(name) or _DEFAULTS.fullmatch(row["value"] or "")
                off = row["amount"] == 0 and not resource
                if (name.casefold(), resource) not in asked and not idle and not off:
                    yield f"{name} ({resource})" if resource else name


def thing_key(*names: str | None) -> tuple[str, ...]:
    return tuple((name or "").casefold() for name in (*names, None, None, None)[:4])
