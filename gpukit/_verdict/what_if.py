"""Users' own what-ifs: the history replayed job by job, and the share and size to expect."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import polars as pl

from gpukit import _recipes
from gpukit import _text as words
from gpukit._checks import check_choice, check_count, check_non_negative, check_positive, check_share, given
from gpukit._errors import MissingDataError, UsageError
from gpukit._measures.scope import Scope
from gpukit._measures.waits import wait_summary
from gpukit._replay import changes
from gpukit._replay.calibration import Calibration, calibrate, schedulers
from gpukit._replay.changes import Change
from gpukit._replay.history import History, load_history, siblings
from gpukit._replay.model import Model
from gpukit._replay.outcomes import replayed_attempts
from gpukit._replay.sizing import Size, Sweep
from gpukit._replay.world import POLICY_NAMES, Limit, Policy
from gpukit._verdict.decision import Decision, Fixes, by_cause
from gpukit._verdict.fleet import assess, decide
from gpukit._verdict.queue import Fix
from gpukit._verdict.result import Verdict

_MOST_GROWTH = 10
_MOST_GPUS = 1_000_000


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    growth: float = 0  # 0.2 is a fifth more jobs
    speedup: float = 1
    merge_pools: bool = False
    lift_limits: bool = False
    quotas: Mapping[str, float | None] = field(default_factory=dict, hash=False)  # None lifts one
    user_gpus: float | None = None  # a cap on every user
    tiers: Sequence[str] = field(default=(), hash=False)  # QOS, first served first
    preemption: bool | None = None
    checkpoint_minutes: float | None = None  # how often a preempted job had saved its work
    time_limit_hours: float | None = None  # a longer job runs in parts, and queues for each
    one_rack: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.quotas, Mapping) or isinstance(self.tiers, str):
            raise UsageError('Give `quotas` as {"account": GPUs or None}, and `tiers` as a list of QOS.')
        if self.preemption not in (None, True, False):
            raise UsageError(f"`preemption` must be True or False, not {self.preemption!r}.")
        levels = {f"quotas[{name!r}]": gpus for name, gpus in self.quotas.items()}
        check_count(**given(user_gpus=self.user_gpus, **levels))
        check_positive(speedup=self.speedup, **given(time_limit_hours=self.time_limit_hours))
        check_non_negative(**given(checkpoint_minutes=self.checkpoint_minutes))
        if not isinstance(self.growth, int | float) or not -1 < self.growth <= _MOST_GROWTH:
            raise UsageError(
                f"`growth` must be a share above -1 and at most {_MOST_GROWTH}, such as 0.2 for a fifth more "
                f"jobs, not {self.growth!r}."
            )

    def check_against(self, histories: Sequence[History]) -> None:
        """A change that could do nothing is refused, so that it is not taken for one that does not help."""
        for kind, names in (("account", self.quotas), ("qos", self.tiers)):
            known = {name for history in histories for name in history.policy.names(kind)}
            for name in names:
                check_choice(kind, name, known)
        possible = {option for history in histories for option in options(history)}
        for option, lack in _LACKS.items():
            if getattr(self, option) and option not in possible:
                raise UsageError(f"`{option}` would change nothing: {lack}.")

    def changes(self, history: History, pool: int, limits: Sequence[Limit]) -> Iterator[Change | None]:
        site = history.policy
        if self.growth:
            yield Change.of(f"growth {self.growth}", changes.grow(self.growth), last=True)
        if self.speedup != 1:
            yield Change.of(f"speedup {self.speedup}", changes.speed_up(self.speedup))
        if self.merge_pools:
            yield changes.merging(pool)
        if self.lift_limits:
            yield changes.lifting(site, limits)
        for name, gpus in self.quotas.items():
            yield changes.setting_quota(site, limits, name, gpus)
        if self.user_gpus:
            yield changes.capping_users(site, limits, pool, self.user_gpus)
        if self.tiers:
            tiers = {qos: len(self.tiers) - place for place, qos in enumerate(self.tiers)}
            yield changes.ordering(site, tiers, history.by_qos(tiers))
        if self.preemption is not None:
            yield changes.preempting(site, self.preemption, history.best_effort_classes.get("qos", ()))
        if (minutes := self.checkpoint_minutes) is not None:
            yield Change.of(f"checkpoints {minutes}", changes.configure(checkpoint_s=60 * minutes))
        if self.time_limit_hours:
            yield changes.limiting_time(site, math.ceil(60 * self.time_limit_hours))
        if self.one_rack:
            yield changes.IN_ONE_RACK


_LACKS = {
    "merge_pools": "there is no pool to merge with, which takes another of the same cluster and GPU model",
    "preemption": "the policy lets no QOS or partition preempt another. Name one under [target] best_effort",
    "checkpoint_minutes": "no job can be preempted",
    "one_rack": "no node has a rack. Ingest the output of scontrol show topology",
}


def options(history: History) -> set[str]:
    """The fields of a what-if that can do something here."""
    site = history.policy
    preempts = changes.preempting(site, True, history.best_effort_classes.get("qos", ())) is not None
    lacking = {
        "merge_pools": len(history.pools) < 2,
        "quotas": not site.names("account"),
        "tiers": len(site.names("qos")) < 2,
        "preemption": not preempts,
        "checkpoint_minutes": not preempts,
        "one_rack": history.machines.cluster.nodes.rack.max(initial=-1) < 0,
    }
    return {name for name in WhatIf.__annotations__ if not lacking.get(name)}


def replay_history(
    scope: Scope, policy: Policy, what_if: WhatIf, gpus: int | None = None, nodes: int | None = None
) -> pl.DataFrame:
    """A row for each replayed attempt of each selected GPU job that ran; null times if it never fits."""
    check_choice("policy", policy, POLICY_NAMES)
    pools = _calibrated(scope)
    what_if.check_against([calibration.history for calibration, _ in pools])
    size, frames = _size(pools, gpus, nodes), []
    for calibration, pool in pools:
        world = _world(calibration if policy == "site" else calibration.without_export(), pool, policy)
        history, limits = calibration.history, world[1].limits
        world = world if size is None else changes.resize(pool, size)(*world)
        world = changes.apply(filter(None, what_if.changes(history, pool, limits)), *world)
        frames.append(replayed_attempts(history, world, pool))
    return pl.concat(frames)


def _world(calibration: Calibration, pool: int, policy: Policy) -> changes.World:
    """The jobs that ran, on the machines of the closest scheduler, in the order that is asked for."""
    history, site = calibration.history, calibration.history.policy
    if policy == "site" and not (site.scheduler or site.limits or site.tiers):
        raise MissingDataError(
            f"Cluster {history.cluster} has no policy on record. Export it, or declare quotas and tiers "
            "under [pools] in gpukit.toml.",
            "gpukit pull",
        )
    fitted = schedulers(calibration, pool, history.selected & history.ran_in(pool))
    cluster = replace(next(iter(fitted.values())), preemptible=frozenset())
    if policy == "site":
        cluster = replace(cluster, limits=(*cluster.limits, *calibration.broken))
    else:
        cluster = replace(cluster, policy=policy, max_age_s=fitted.get(policy, cluster).max_age_s)
    return history.whole_jobs.take(history.started & ~history.resumed), cluster


def _calibrated(scope: Scope) -> list[tuple[Calibration, int]]:
    calibration = cache(lambda cluster, pools: calibrate(load_history(scope, cluster, pools)))
    with scope.database.reading():
        ran = f"gpus > 0 and queue_wait_s is not null and {scope.where('jobs')}"
        names = scope.frame(f"select distinct cluster, pool from jobs where {ran} order by all").rows()
        if not names:
            wait_summary(scope)  # says which log is missing, if one is
            raise MissingDataError("No selected GPU job has started, so there is nothing to replay.")
        groups = [(cluster, pool, siblings(scope, cluster, pool)) for cluster, pool in names]
        return [(calibration(cluster, pools), pools.index(pool)) for cluster, pool, pools in groups]


def _size(pools: list[tuple[Calibration, int]], gpus: int | None, nodes: int | None) -> float | None:
    if not (size := given(gpus=gpus, nodes=nodes)):
        return None
    if len(size) > 1:
        raise UsageError("Give `gpus` or `nodes`, not both.")
    if len(pools) > 1:
        names = words.listing(calibration.history.pools[pool] for calibration, pool in pools)
        raise UsageError(
            f"A size is for one pool, and this selection has {names}. Choose with where(pool=...)."
        )
    check_count(**size)
    ((calibration, pool),) = pools
    machines = calibration.history.machines
    if nodes and not machines.node_size_known:
        raise UsageError(
            "The size of a node is unknown. Give `gpus`, or declare gpus_per_node in gpukit.toml."
        )
    own, kept = machines.cluster.nodes.gpus[machines.cluster.nodes.pool == pool], int(nodes or 0)
    new_nodes = max(kept - len(own), 0)
    return _replayable_size(gpus or own[:kept].sum() + new_nodes * machines.cluster.node_size(pool))


def _replayable_size(size: float) -> float:
    if size > _MOST_GPUS:
        pool = f"A pool of {words.count(size, 'GPU')}"
        raise UsageError(f"{pool} is more than the {_MOST_GPUS:,} that can be replayed.")
    return size


@dataclass(frozen=True)
class Scenario:
    """A what-if on the verdict's own model of a pool, so that the same question gets the same number."""

    verdict: Verdict  # of the pool
    decision: Decision
    what_if: WhatIf = field(default_factory=WhatIf)
    policy: Policy | None = None
    fixes: Fixes = ()  # of the verdict's remedies

    @property
    def model(self) -> Model:
        return self.decision.model

    def under(self, what_if: WhatIf, policy: Policy | None = None) -> "Scenario":
        """With the remedies that the verdict's size assumes."""
        decision, verdict = self.decision, self.verdict
        if not self.model.trust.tested or not self.model.gpus:
            raise MissingDataError(f"Nothing can be predicted for pool {verdict.pool}. {verdict.confidence}")
        what_if.check_against([self.model.history])
        # Where the verdict gives no size, its plan's settings still hold: nobody should buy for a burst.
        chosen = tuple(fix for fix in decision.chosen if fix.is_configuration)
        return Scenario(verdict, decision, what_if, policy, decision.assumed if decision.size else chosen)

    @property
    def as_configured(self) -> "Scenario":
        return replace(self, fixes=())

    @property
    def remedies(self) -> dict[str, Fix]:
        """By cause: each remedy that the verdict ranks or plans, in the version that it names."""
        planned = self.decision.chosen + self.decision.assumed
        fixes = by_cause(self.decision.fixes, self.decision.reported, planned)
        named = [remedy.cause for remedy in self.verdict.remedies] + [fix.cause for fix in planned]
        return {cause: fixes[cause] for cause in named if cause in fixes}

    @property
    def sweep(self) -> Sweep:
        model, fixes = self.model, self.fixes
        own = [*self.what_if.changes(model.history, model.pool, model.limits)]
        if self.policy and self.policy not in ("site", model.trust.best.policy):
            own.append(changes.switching(self.policy))
            fixes = tuple(fix for fix in fixes if "policy" not in fix.settings)
        return Sweep(model, {*self.decision.changes(fixes), *filter(None, own)})

    @property
    def options(self) -> set[str]:
        return options(self.model.history)

    def effects(self, gpus: float | None = None) -> pl.DataFrame:
        return self.model.effects(self.sweep.changes, gpus)

    def size_with(self, nodes: int) -> float:
        """Today's pool, grown or cut to that many nodes."""
        check_count(nodes=nodes)
        return _replayable_size(self.sweep.gpus(nodes - math.ceil(self.model.gpus / self.model.node_size)))

    def on_time_share(self, gpus: float | None = None) -> float:
        """By default on the GPUs as recorded, so that with nothing changed it is the recorded share."""
        return self.model.share(self.sweep.changes, gpus)

    def jobs(self, gpus: float | None = None) -> pl.DataFrame:
        """As `replay_history` gives them."""
        model = self.model
        return replayed_attempts(model.history, model.world(self.sweep.changes, gpus), model.pool)

    def size(self, target: float | None = None) -> Size | None:
        """None if no size reaches the target, which by default is the site's."""
        decision, own = self.decision, target in (None, self.model.target)
        if own and decision.size and set(self.sweep.changes) == set(decision.changes(decision.assumed)):
            return decision.size
        check_share(**given(target=target))
        return self.sweep.size(None if own else target)


def replayed(scope: Scope) -> Iterator[Scenario]:
    """The selected pools that have a job history to replay, the worst first, with nothing changed."""
    verdict, decisions = assess(scope)
    for pool in verdict.pools:
        own = (each for each in decisions if (each.pool.cluster, each.pool.name) == (pool.cluster, pool.pool))
        yield from (Scenario(pool, decision) for decision in own)


def replayable(scope: Scope) -> Scenario:
    if worst := next(replayed(scope), None):
        return worst
    verdict = decide(scope)
    reason = verdict.headline.reason if verdict.pools else ""
    raise MissingDataError(
        f"A replay takes a history of GPU jobs, a week or longer. {reason}".strip(),
        _recipes.JOBS if any(check.needs == _recipes.JOBS for check in verdict.not_checked) else None,
    )


def scenario(scope: Scope, what_if: WhatIf, *, policy: Policy | None = None) -> Scenario:
    return replayable(scope).under(what_if, policy)
