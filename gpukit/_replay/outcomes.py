"""What became of each job in a replay, and who gains and who loses by a change."""

import numpy as np
import polars as pl

from gpukit._replay.changes import World
from gpukit._replay.history import History
from gpukit._replay.simulate import Outcome, attempts
from gpukit._replay.world import GROUPS, Floats, Ints


def _own_jobs(history: History, world: World, pool: int) -> Ints:
    """The workload's rows that are the pool's selected jobs that ran. A job comes before its copies."""
    workload, cluster = world
    first = np.full(len(history.asked), -1)
    first[workload.origin[::-1]] = np.arange(len(workload))[::-1]
    rows = first[history.selected & history.ran_in(pool) & (first >= 0)]
    return rows[~np.isin(workload.qos[rows], list(cluster.preemptible))]


def replayed_attempts(history: History, world: World, pool: int) -> pl.DataFrame:
    """Beside the record. A job that never fits has one, with null times."""

    def moment(column: str) -> pl.Expr:
        micros = (pl.col(column) * 1e6).round().cast(pl.Int64)
        return micros.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(history.site.timezone or "UTC")

    job, made = _own_jobs(history, world, pool), pl.from_numpy(attempts(*world, pool))
    row, later = world[0].origin[job], pl.int_range(pl.len()).over("job")
    jobs = history.jobs[row].with_columns(
        job=pl.Series(job, dtype=made["job"].dtype),
        gpus=history.asked.gpus[row],
        first_queued=history.asked.queued_s[row],
        recorded_wait_s=history.wait_s[row],
    )
    return jobs.join(made, on="job", how="left", maintain_order="left_right").select(
        cluster=pl.lit(history.cluster),
        pool=pl.lit(history.pools[pool]),
        job_id="job_id",
        attempt=(pl.col("attempt") + later).cast(jobs["attempt"].dtype),
        user_name=pl.col("user_name").cast(pl.String),
        gpus="gpus",
        started_at=moment("start"),
        ended_at=moment("end"),
        queue_wait_s=(pl.col("start") - pl.when(later > 0).then("queued").otherwise("first_queued")).round(6),
        recorded_wait_s=pl.when(later == 0).then("recorded_wait_s"),
        preempted="preempted",
        lost_gpu_hours=pl.col("lost") * pl.col("gpus") / 3600,
    )


def by_role(history: History, world: World, outcome: Outcome, pool: int) -> Floats:
    """Four rows of sums: the jobs, those on time, their delay, and the GPU-hours that they lost."""
    jobs, own = world[0], _own_jobs(history, world, pool)
    wait_s, delay_s, lost_s = (values[own] for values in outcome)
    delay_s = np.minimum(delay_s, np.ptp(history.waited_until_s))  # for a job that never starts
    sums = None, wait_s <= history.site.target.wait_s, delay_s, lost_s * jobs.gpus[own] / 3600
    return np.array([np.bincount(jobs.role[own], each, len(history.policy.roles)) for each in sums])


def effects(history: History, before: Floats, after: Floats, pool: int) -> pl.DataFrame:
    """For each account, QOS and user: the record, and how far the replay moves, the most time first.

    A change is scaled down where the replay has more to cure, or more to spoil, than the record.
    """
    own = history.selected & history.ran_in(pool)
    role, roles = history.asked.role[own], history.policy.roles
    recorded = (np.bincount(role, w, len(roles)) for w in (None, ~history.late[own], history.wait_s[own]))
    names = pl.DataFrame({kind: [getattr(r, kind) for r in roles] for kind in GROUPS}).cast(pl.String)
    sums = pl.DataFrame(np.vstack([*recorded, *before, *after]).T)
    jobs, on_time, wait_s, old, old_on_time, old_s, old_lost, new, new_on_time, new_s, new_lost = (
        pl.sum(name) for name in sums.columns
    )
    share, mean_s, old_share, old_mean_s = on_time / jobs, wait_s / jobs, old_on_time / old, old_s / old
    gain, longer_s = new_on_time / new - old_share, new_s / new - old_mean_s

    def at_most(part: pl.Expr, whole: pl.Expr) -> pl.Expr:
        return pl.when(part < whole).then(part / whole).otherwise(1)

    room = pl.when(gain > 0).then(at_most(1 - share, 1 - old_share)).otherwise(at_most(share, old_share))
    scale = pl.when(longer_s < 0).then(at_most(mean_s, old_mean_s)).otherwise(1)
    return (
        names.hstack(sums)
        .unpivot(list(GROUPS), index=sums.columns, variable_name="kind", value_name="name")
        .group_by("kind", "name")
        .agg(
            jobs=jobs.cast(pl.Int64),
            on_time_share=share,
            mean_wait_s=mean_s,
            on_time_change=gain * room,
            mean_wait_change_s=longer_s * scale,
            lost_gpu_hours_change=new_lost - old_lost,
        )
        .drop_nulls()
        .drop_nans()
        .with_columns(pl.selectors.float().round(6))
        .sort(-(pl.col("mean_wait_change_s") * pl.col("jobs")).abs(), "kind", "name")
    )
