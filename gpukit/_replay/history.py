"""The job record of pools that could lend each other GPUs, as arrays, with the run times that it lacks."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from gpukit._measures.catalogue import catalogue
from gpukit._measures.scope import Scope
from gpukit._measures.waits import best_effort_sql
from gpukit._replay.exports import load_policy
from gpukit._replay.machines import Machines, in_pools, load_machines
from gpukit._replay.policy import Role, SitePolicy
from gpukit._replay.world import GROUPS, Floats, Ints, Mask, Workload
from gpukit._site import Site
from gpukit._store.connection import literal
from gpukit._thresholds import Thresholds

# Later jobs still compete with those selected, for as long as these may be waiting.
_LOOK_AHEAD = "interval 7 days"
_LABELS = pl.col("user_name", "account", "qos", "state", "reason", "queue")
_NAME_COLUMNS = dict(zip(GROUPS, ("user_name", "account", "qos"), strict=True))


@dataclass(frozen=True)
class History:
    """Row for row, `jobs`, `asked` and the arrays describe every GPU job, whether or not it ran."""

    cluster: str
    pools: tuple[str, ...]
    site: Site
    jobs: pl.DataFrame  # job_id, attempt, priority, requested_gpus and the labels
    asked: Workload  # a job that never ran has an estimated run time
    start_s: Floats  # NaN if it never ran
    waited_until_s: Floats
    selected: Mask  # by the filters, the pool's aside
    best_effort: Mask
    day: Ints  # when it was submitted in the site's zone, in days since 1970
    machines: Machines
    policy: SitePolicy

    @cached_property
    def started(self) -> Mask:
        return ~np.isnan(self.start_s)

    @cached_property
    def end_s(self) -> Floats:
        return self.start_s + self.asked.run_s

    @cached_property
    def wait_s(self) -> Floats:
        """So far, for a job that never ran."""
        return self.waited_until_s - self.asked.queued_s

    @cached_property
    def gpu_hours(self) -> Floats:
        """Of the work asked for. A job whose run time cannot be estimated adds nothing."""
        return np.nan_to_num(self.asked.gpus * self.asked.run_s / 3600)

    @cached_property
    def late(self) -> Mask:
        return self.wait_s > self.site.target.wait_s

    @property
    def start_margin_s(self) -> float:
        """GPUs that were free for less than this were on their way from one job to the next."""
        return 2 * self.machines.cluster.latency_s + 1

    @cached_property
    def week(self) -> Ints:
        """The Monday before `day`."""
        return self.day - (self.day + 3) % 7

    @cached_property
    def resumed(self) -> Mask:
        """Attempts that follow a preemption. Under an exported policy the replay makes its own."""
        return self._attempts["resumed"].to_numpy()

    @cached_property
    def _attempts(self) -> pl.DataFrame:
        """With each attempt, the work of its whole job: if it restarts from nothing, and if it carries on."""
        rules, asked = self.policy.scheduler.get("preemption"), self.asked
        if rules is None:
            return pl.DataFrame({"resumed": np.zeros(len(asked), bool)})
        yields = rules.allowed.any(axis=0)[rules.grade[asked.role]]
        cut = self.having("state", "preempted", "requeued") & yields
        ran_s, finished = pl.col("ran_s"), (~pl.col("cut") & pl.col("started")).last()
        # A job that was preempted for good is taken to have had as long to go as a job usually runs.
        usual_s = ran_s.filter(~pl.col("cut") & pl.col("started")).mean().fill_null(0)
        attempts = self.jobs.select(
            "job_id", "attempt", cut=cut, started=self.started, ran_s=np.where(self.started, asked.run_s, 0)
        )
        attempts = attempts.with_row_index().sort("job_id", "attempt")
        attempts = attempts.with_columns(resumed=pl.col("cut").shift(fill_value=False).over("job_id"))
        chain = (~pl.col("resumed")).cum_sum()
        whole = {"finished": finished, "last_s": ran_s.last(), "longest_s": ran_s.max(), "sum_s": ran_s.sum()}
        by_chain = {name: figure.over("chain") for name, figure in whole.items()}
        return attempts.with_columns(chain=chain, usual_s=usual_s).with_columns(**by_chain).sort("index")

    @cached_property
    def checkpoints(self) -> bool:
        """Whether preempted jobs carry on. One that restarts cannot finish sooner than it was cut off."""
        if not self.resumed.any():
            return False
        chains = self._attempts.filter("resumed", "finished").unique("chain")
        sooner = (chains["last_s"] < Thresholds.resumed_run_share * chains["longest_s"]).sum()
        return bool(sooner > Thresholds.checkpointing_share * len(chains))

    @cached_property
    def whole_jobs(self) -> Workload:
        """As `asked`, but a preempted attempt has all of its job's work."""
        if "cut" not in (jobs := self._attempts).columns:
            return self.asked
        work_s = jobs["sum_s" if self.checkpoints else "longest_s"].to_numpy()
        guess_s = np.fmax(np.fmin(work_s + jobs["usual_s"].to_numpy(), self.asked.limit_s), work_s)
        work_s = np.where(jobs["finished"], work_s, guess_s)
        return replace(self.asked, run_s=np.where(jobs["cut"], work_s, self.asked.run_s))

    def expected_run_s(self) -> Floats:
        """Of whole jobs. One still running uses as much of its limit as the finished ones that got as far.

        On more GPUs it would start sooner, and what the export cut off would fall within the record.
        """
        jobs, running = self.whole_jobs, self.having("state", "running")
        run_s, limited = jobs.run_s.copy(), ~np.isnan(jobs.limit_s)
        unit_s = np.where(limited, jobs.limit_s, 1)
        for alike in (limited, ~limited) if running.any() else ():
            used = np.sort((jobs.run_s / unit_s)[alike & self.started & ~running])
            means = np.cumsum(used[::-1])[::-1] / np.arange(len(used), 0, -1)
            rows = np.flatnonzero(alike & running)
            expected = np.append(means, 0)[np.searchsorted(used, run_s[rows] / unit_s[rows])]
            run_s[rows] = np.maximum(run_s[rows], np.fmin(expected * unit_s[rows], jobs.limit_s[rows]))
        return run_s

    @cached_property
    def best_effort_classes(self) -> dict[str, list[str]]:
        """The `qos`, and failing that the `queues`, whose jobs the target does not cover."""
        jobs = self.jobs.select("qos", queues="queue", spared=self.best_effort)
        by_qos = pl.col("spared").all().over("qos") & pl.col("qos").is_not_null()
        found = {"qos": jobs.filter(by_qos), "queues": jobs.filter("spared", ~by_qos)}
        return {key: sorted(rows[key].drop_nulls().unique()) for key, rows in found.items() if len(rows)}

    def covered(self, pool: int) -> Mask:
        """The pool's selected jobs that the target is about."""
        return self.selected & ~self.best_effort & (self.asked.pool == pool)

    def ran_in(self, pool: int) -> Mask:
        """The pool's jobs that started, whether or not they are selected."""
        return self.started & (self.asked.pool == pool)

    def having(self, column: str, *values: str) -> Mask:
        return self.jobs[column].is_in(values).fill_null(False).to_numpy()

    def groups(self, kind: str, rows: Mask) -> dict[int, str]:
        """The number and name of each user, account or QOS among the rows."""
        numbers, firsts = np.unique(getattr(self.asked, kind)[rows], return_index=True)
        names = self.jobs[_NAME_COLUMNS[kind]].gather(np.flatnonzero(rows)[firsts])
        return {n: name for n, name in zip(numbers.tolist(), names, strict=True) if name is not None}

    def by_qos(self, values: Mapping[str, int]) -> dict[int, int]:
        """By the number of each QOS, in place of its name."""
        names = self.groups("qos", self.asked.qos >= 0) if values else {}
        return {number: values[name] for number, name in names.items() if name in values}

    def costliest(self, column: str, hours: Floats, limit: int | None = 20) -> tuple[str, ...]:
        """The values of a column of `jobs` that have the most `hours`. Rounding keeps ties in one order."""
        rows = self.jobs.select(name=column, hours=pl.Series(hours)).filter(pl.col("hours") > 0)
        totals = rows.drop_nulls("name").group_by("name").agg(pl.sum("hours").round(9))
        return tuple(totals.sort("hours", "name", descending=[True, False])["name"][:limit])

    def with_cluster(self, **settings: Any) -> "History":
        cluster = replace(self.machines.cluster, **settings)
        return replace(self, machines=replace(self.machines, cluster=cluster))


def as_dates(days: Ints) -> list[date]:
    return days.astype("datetime64[D]").tolist()


def siblings(scope: Scope, cluster: str, pool: str, basis: str = "jobs") -> tuple[str, ...]:
    """The pool and those that could lend it GPUs: of the same model, not for inference, and on record."""
    models = scope.frame(f"""select pool, gpu_model from pools where cluster = {literal(cluster)}
    and workload is distinct from 'inference'
    and (cluster, pool) in (select cluster, pool from _coverage where basis = {literal(basis)})
    and (cluster, pool) in (select cluster, pool from capacity where gpus > 0)""")
    known = catalogue(scope.site_of(cluster).catalogue)

    def cards(model: str | None) -> set[str | None]:
        """What a model's name may mean. Pools that name none are taken to be alike."""
        if model is None:
            return {None}
        return {model.casefold(), *([card] if (card := known.matches(model)) else known.candidates(model))}

    meant = {name: cards(model) for name, model in models.iter_rows()}
    return tuple(sorted({pool, *(other for other in meant if meant[other] & meant.get(pool, set()))}))


def load_history(scope: Scope, cluster: str, pools: tuple[str, ...]) -> History:
    scope = scope.narrow(cluster=cluster)
    until, job = scope.selection.until, "using (cluster, job_id, attempt)"
    sql = f"""select job_id, attempt, user_name, account, qos, state, reason, priority,
    split_part(queue, ',', 1) as queue, requested_gpus, gpus, gpu_model, pool_index,
    epoch(least(queued_at, started_at)) as queued_s,
    epoch(started_at) as start_s,
    coalesce(epoch(held_until) - start_s, estimated_run_s) as run_s,
    coalesce(start_s, queued_s + censored_wait_s) as waited_until_s,
    case when start_s is null and state != 'pending' then waited_until_s else 'infinity' end as give_up_s,
    nullif(time_limit_s, 0) as limit_s,
    coalesce(node_count, len(hosts), 0) as nodes, coalesce(cpus, 0) as cpus, coalesce(mem_mib, 0) as mem_mib,
    coalesce(({scope.narrow(pool=None).where("jobs")})
        and coalesce(queue_wait_s, censored_wait_s) is not null, false) as selected,
    {best_effort_sql(scope)} as best_effort,
    coalesce(submitted_at, queued_at, started_at) as submitted,
    case when start_s is not null then hosts end as hosts
from jobs join numbered using (pool) join (select cluster, job_id, attempt, hosts from _jobs) {job}
left join (select cluster, job_id, attempt, estimated_run_s from _never_run) {job}
where {in_pools(cluster, pools)} and gpus > 0 and waited_until_s is not null
    {f"and queued_s < epoch({literal(until)} + {_LOOK_AHEAD})" if until else ""}
order by log_order, job_id, attempt"""
    rows = scope.frame(sql, numbered=pl.DataFrame({"pool": pools, "pool_index": range(len(pools))}))
    traits = "pool_index", "user_name", "account", "qos", "queue", "gpu_model"
    key = rows.select(traits).hash_rows()
    roles = rows.select(*traits, key=key).filter(key.is_first_distinct()).sort(traits)
    role = key.replace_strict(roles["key"], range(len(roles))).to_numpy()
    policy = load_policy(scope, cluster, pools, [Role(*each) for each in roles.select(traits).iter_rows()])
    asked = Workload.of(
        rows["queued_s"],
        rows["run_s"].clip(0),
        **rows["gpus", "limit_s", "nodes", "cpus", "mem_mib", "give_up_s"].to_dict(),
        **{kind: numbers[role] for kind, numbers in _number_groups(roles)},
        pool=rows["pool_index"],
        role=role,
    )
    start_s = rows["start_s"].to_numpy()
    day = rows["submitted"].dt.convert_time_zone(scope.timezone).dt.date().cast(pl.Int64)
    return History(
        cluster=cluster,
        pools=pools,
        site=scope.site_of(cluster),
        jobs=rows.select("job_id", "attempt", "priority", "requested_gpus", _LABELS.cast(pl.Categorical)),
        asked=asked,
        start_s=start_s,
        waited_until_s=rows["waited_until_s"].to_numpy(),
        selected=rows["selected"].to_numpy(),
        best_effort=rows["best_effort"].to_numpy(),
        day=day.to_numpy(),
        machines=load_machines(scope, cluster, pools, asked, start_s, rows["hosts"], policy),
        policy=policy,
    )


def _number_groups(rows: pl.DataFrame) -> Iterable[tuple[str, Ints]]:
    """A name in two pools is two groups. Jobs that name no user count as one user's."""
    first = 0
    for kind, column in _NAME_COLUMNS.items():
        number = pl.struct("pool_index", column).rank("dense").cast(pl.Int64) - 1 + first
        known = pl.col(column).is_not_null() | (kind == "user")
        numbers = rows.select(pl.when(known).then(number).otherwise(-1)).to_series().to_numpy()
        first = max(first, int(numbers.max(initial=-1)) + 1)
        yield kind, numbers
