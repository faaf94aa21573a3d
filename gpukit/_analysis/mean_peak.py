"""What sizing on the mean, or on the peak, would have come to."""

from dataclasses import dataclass

from gpukit import _words as words
from gpukit._analysis.spans import levels_sql
from gpukit._analysis.window import no_history
from gpukit._scope import Scope


@dataclass(frozen=True)
class MeanPeak:
    """Demand is the GPUs wanted: those that would have been held had every job started at once."""

    days: float
    mean_gpus: float
    peak_gpus: float  # reached 1% of the time, since one burst of submissions is no peak to size on
    highest_gpus: float
    capacity_gpus: float | None  # mean installed
    above_mean_share: float  # of the time: a fleet sized on the mean would queue
    idle_at_peak_share: float | None  # of a fleet sized on the peak
    above_capacity_share: float | None
    jobs_per_day: float | None
    busiest_day_jobs: int | None
    longest_job_s: float | None

    @property
    def reading(self) -> str:
        return (
            f"A fleet sized on the mean would queue {words.share(self.above_mean_share)} of the time, and "
            f"one sized on the peak would stand {words.share(self.idle_at_peak_share)} idle."
        )


def mean_peak(scope: Scope) -> MeanPeak:
    data = scope.frame(f"""{levels_sql(scope, ("wanted",), by_pool=False)},
overall as (select sum(seconds) as total_s, sum(wanted * seconds) / sum(seconds) as mean_gpus from levels),
peak as (
    select max(wanted) as peak_gpus
    from (select wanted, sum(seconds) over (order by wanted desc) as above_s from levels), overall
    where above_s > total_s / 100
),
daily as (
    select date_trunc('day', to_timestamp(quarter * 900)) as day, sum(jobs) as jobs,
        max(longest_s) as longest_s
    from (
        select epoch_us(least(queued_at, started_at)) // 900000000 as quarter, count(*) as jobs,
            max(epoch_us(held_until) - epoch_us(started_at)) / 1e6 as longest_s
        from work join covered using (cluster, pool)
        where least(queued_at, started_at) between since and until
        group by all
    ) group by all
)
select total_s / 86400 as days, mean_gpus, peak_gpus, max(wanted) as highest_gpus,
    sum(installed * seconds) / sum(seconds) filter (installed is not null) as capacity_gpus,
    sum(seconds * (wanted > mean_gpus + 1e-6)::int) / total_s as above_mean_share,
    1 - sum(least(wanted, peak_gpus) * seconds) / nullif(peak_gpus * total_s, 0) as idle_at_peak_share,
    sum(seconds * (wanted > installed)::int) / total_s as above_capacity_share,
    (select sum(jobs) from daily) * 86400 / greatest(total_s, 86400) as jobs_per_day,
    (select max(jobs)::bigint from daily) as busiest_day_jobs,
    (select max(longest_s) from daily) as longest_job_s
from levels, overall, peak group by total_s, mean_gpus, peak_gpus""")
    if data.is_empty():
        raise no_history(scope)
    return MeanPeak(**data.row(0, named=True))
