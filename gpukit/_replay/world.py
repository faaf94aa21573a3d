"""What a replay takes: a workload and a cluster, as arrays. Times are seconds."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from gpukit import _text as words

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

# firstfit starts whatever fits and reserves nothing, as Kubernetes does.
Policy = Literal["fifo", "backfill", "fairshare", "firstfit", "site"]
POLICIES: tuple[Policy, ...] = get_args(Policy)[:-1]  # those that need no export
POLICY_NAMES: dict[Policy, str] = {
    "fifo": "first come, first served",
    "backfill": "backfill",
    "fairshare": "backfill with fair share",
    "firstfit": "first fit",
    "site": "the site's own policy",
}
Placement = Literal["packed", "spread", "anywhere"]
# The columns of a workload that put a job in a group.
GROUPS = ("user", "account", "qos")
# What a job's priority and its bill are in proportion to; the first counts once for any job.
SIZES = ("job", "gpu", "cpu", "mem", "node")


@dataclass(frozen=True)
class Columns:
    """Arrays of one length."""

    unknown: ClassVar[dict[str, float]] = {}  # what stands for an unknown value, where that is not 0

    @classmethod
    def of(cls, first: Any = (), *rest: Any, **given: Any) -> Self:
        """From a sequence, and further sequences or single values. What is not given is unknown."""
        kinds = {each.name: np.int64 if each.type is Ints else float for each in fields(cls)}
        given |= zip(kinds, (first, *rest), strict=False)
        values = {"origin": range(len(first)), **cls.unknown, **given}
        arrays = {name: np.asarray(values.get(name, 0), kind) for name, kind in kinds.items()}
        return cls(**{name: np.broadcast_to(array, len(first)) for name, array in arrays.items()})

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def take(self, rows: Ints | Mask) -> Self:
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self)})

    def joined(self, other: Self) -> Self:
        names = [f.name for f in fields(self)]
        return replace(self, **{n: np.concatenate([getattr(self, n), getattr(other, n)]) for n in names})


@dataclass(frozen=True)
class Workload(Columns):
    """Jobs. Those queued at the same moment keep this order."""

    queued_s: Floats
    run_s: Floats
    gpus: Floats
    limit_s: Floats  # NaN if unknown: backfill then knows the run time
    nodes: Ints  # 0 if unknown: as few as will hold it
    cpus: Floats  # over all its nodes, as is the memory
    mem_mib: Floats
    give_up_s: Floats  # when it leaves the queue if it has not started
    user: Ints  # its groups, numbered in one series; -1 for no account or QOS
    account: Ints
    qos: Ints
    role: Ints  # jobs that no policy tells apart but by size have the same
    pool: Ints
    origin: Ints  # its row in the record, or that of the job it copies

    unknown: ClassVar = {"limit_s": np.nan, "give_up_s": np.inf, "account": -1, "qos": -1}


@dataclass(frozen=True)
class Nodes(Columns):
    gpus: Floats
    cpus: Floats
    mem_mib: Floats
    pool: Ints
    rack: Ints

    unknown: ClassVar = {"cpus": np.inf, "mem_mib": np.inf, "rack": -1}


@dataclass(frozen=True)
class Spells(Columns):
    """Stretches in which part of a node is out of the jobs' reach. They may overlap."""

    node: Ints
    start_s: Floats
    end_s: Floats
    gpus: Floats
    cpus: Floats
    mem_mib: Floats

    def next_start_s(self, node: Ints, at_s: Floats) -> Floats:
        """The start of each given node's first spell that has not ended at the matching time."""
        start_s = np.full(len(node), np.inf)
        for start, end in set(zip(self.start_s, self.end_s, strict=True)):
            own = np.isin(node, self.node[(self.start_s == start) & (self.end_s == end)]) & (at_s < end)
            start_s[own] = np.minimum(start_s[own], start)
        return start_s


@dataclass(frozen=True)
class Limit:
    """What the jobs of some roles may run at once: all together, or those of `each` user or account."""

    roles: tuple[int, ...] = field(repr=False)
    unit: str  # jobs or gpus
    level: float
    each: str | None = None
    kind: str = "account"  # whom it holds back: a user, an account or a qos
    name: str | None = None  # of what it is set on
    owner: str = ""  # "account nlp", "each user in QOS high"
    setter: str = ""  # Slurm's command for it, but for `=level`
    basis: Literal["exported", "declared", "reason", "level"] = "level"

    def __str__(self) -> str:
        amount = words.count(self.level, "job" if self.unit == "jobs" else "GPU")
        return f"{amount} for {self.owner}".replace(" for each ", " per ", 1)

    def tallies(self, jobs: Workload) -> Ints:
        """For each job, a number that it shares with those it is counted with; -1 if it is not counted."""
        return np.where(np.isin(jobs.role, self.roles), getattr(jobs, self.each) if self.each else 0, -1)


@dataclass(frozen=True)
class Tree(Columns):
    """Associations, level by level from the root, with siblings side by side."""

    parent: Ints
    share: Floats  # of the whole cluster
    users: Floats  # at or below it


@dataclass(frozen=True)
class Priority:
    """Slurm's multifactor priority. Tables have a row for each role, and a column for each of `SIZES`."""

    points: Floats
    billing: Floats
    association: Ints  # by role
    tree: Tree
    step: float  # the points that outweigh all the factors together
    age_weight: float = 0
    share_weight: float = 0
    half_life_s: float = 7 * 86400
    period_s: float = 300
    classic: bool = False  # in place of Fair Tree


@dataclass(frozen=True)
class Preemption:
    """Who may preempt whom. Arrays have an entry for each role."""

    grade: Ints  # its QOS or partition, numbered from the first to be preempted
    allowed: Mask  # by two grades: whether the first may preempt the second
    cancelled: Mask  # else it is requeued
    grace_s: Floats
    exempt_s: Floats
    kind: str = "qos"  # or partition


@dataclass(frozen=True)
class Cluster:
    """Every node there ever was, what keeps jobs off them, and how the scheduler behaves."""

    nodes: Nodes
    absences: Spells = field(default_factory=Spells.of)  # not yet installed, or retired
    outages: Spells = field(default_factory=Spells.of)
    maintenance: Spells = field(default_factory=Spells.of)  # announced, so no job may run into it
    neighbours: Spells = field(default_factory=Spells.of)  # CPU jobs on GPU nodes, as recorded
    barred: Mapping[int, tuple[int, ...]] = field(default_factory=dict)  # by role: nodes that it cannot use
    one_rack: bool = False  # whether a job must stay within a rack, if one could hold it
    limits: tuple[Limit, ...] = ()
    longest_s: float = np.inf  # a longer job runs in parts, and queues for each
    tiers: Mapping[int, int] = field(default_factory=dict)  # by QOS; higher goes first, and the default is 0
    priority: Priority | None = None  # as exported; without it, the policy's own order
    preemption: Preemption | None = None
    checkpoint_s: float = np.inf  # how often a job saves its work; 0 for one that is suspended and resumed
    requeue_s: float = 121  # Slurm holds a requeued job until its credential has expired
    preemptible: frozenset[int] = frozenset()  # QOS that yield at once, and so are left out of the replay
    policy: Policy = "backfill"
    placement: Placement = "packed"
    reservations: int = 1  # the waiting jobs that backfill keeps nodes for: one is EASY, Slurm plans for more
    depth: int = 100  # the like jobs that backfill looks past
    backfill_every_s: float = 0  # between its rounds, jobs start in strict order
    window_s: float = np.inf  # how far ahead it plans
    max_age_s: float = np.inf  # the wait at which the age factor is full
    latency_s: float = 0  # from the decision to the start; the GPUs are held meanwhile

    def node_size(self, pool: int) -> float:
        """The GPUs in the pool's commonest node."""
        sizes, counts = np.unique(self.nodes.gpus[self.nodes.pool == pool], return_counts=True)
        return float(sizes[::-1][counts[::-1].argmax()]) if len(sizes) else 1.0
