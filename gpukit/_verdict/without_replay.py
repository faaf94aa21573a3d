"""Verdicts that no replay backs: too little history, samples of the queue or the GPUs, and inference."""

from typing import Any

from gpukit import _recipes
from gpukit import _text as words
from gpukit._measures.bands import bands, latency
from gpukit._measures.demand import DemandFit, demand_fit
from gpukit._measures.scope import optional
from gpukit._replay.history import siblings
from gpukit._store.connection import literal
from gpukit._verdict.cause import Finding, MissingLog, causes
from gpukit._verdict.causes import capacity, pool_walls
from gpukit._verdict.pool import Pool
from gpukit._verdict.presenter import buy_nothing, no, perhaps, yes
from gpukit._verdict.queue import QueueCause
from gpukit._verdict.result import Enough, Headline, Verdict

_NO_REPLAY = "Without a history of jobs nothing can be replayed"
_NO_LATENCY = MissingLog("No inference latency is recorded.", _recipes.LATENCY)
_INGEST_JOBS = "Ingest the scheduler's job history before buying: it gives the cause and the size."


def judge(pool: Pool) -> Verdict | None:
    """None for a pool whose jobs can be replayed."""
    scope, cluster = pool.scope, literal(pool.cluster)

    def exists(rows: str) -> bool:
        return scope.frame(f"select exists (from {rows})").item()

    hidden = f"select seen_by from hidden_records where records = 'jobs' and cluster = {cluster}"
    for seen_by in scope.frame(hidden)["seen_by"] if exists("_policy_records") else ():
        whose = seen_by or "whoever exported it"
        said = Headline(
            "Unknown: Slurm's PrivateData hid other users' jobs.",
            f"This is only the history of {whose}, and cannot speak for the cluster.",
            "Have a Slurm operator run gpukit pull.",
        )
        return pool.verdict("unknown", "unknown", said, target_met=None, confidence="None.")
    serving = f"latency_samples where {scope.where('latency_samples')}"
    if pool.workload == "inference" or (pool.workload is None and exists(serving)):
        return _inference(pool)
    if pool.hours.basis == "pool_samples":
        pools = siblings(scope, pool.cluster, pool.name, "pool_samples")
        return _from_queue_samples(pool, demand_fit(scope.whole_pools().narrow(pool=pools)))
    has_jobs = exists(f"jobs where gpus is distinct from 0 and {scope.where('jobs', time=False)}")
    return _thin_history(pool) if has_jobs else _from_gpu_samples(pool)


def no_jobs(why: str = "There is no job history.", *checked: QueueCause) -> dict[str, MissingLog]:
    return {cause.name: MissingLog(why) for cause in causes(QueueCause) if cause not in checked}


def _cause(waste: Finding | None, otherwise: str) -> str:
    return waste.cause if waste else otherwise


def _too_little(pool: Pool, reason: str, action: str, **more: Any) -> Verdict:
    return pool.verdict(
        "unknown",
        _cause(pool.costliest_waste(), "unknown"),
        Headline("Unknown: the record is too thin to judge.", reason, action),
        confidence="None: nothing is concluded from this record.",
        evidence=tuple(pool.record()),
        missing=no_jobs(reason),
        **more,
    )


def _thin_history(pool: Pool) -> Verdict | None:
    """None if the pool's jobs are enough to judge it by."""
    limits, waits = pool.thresholds, pool.waits
    total, unknown, submitted, started = pool.scope.frame(
        "select count(*), count(*) - count(gpus), count(queued_at), count(started_at) from jobs "
        f"where gpus is distinct from 0 and {pool.scope.where('jobs')}"
    ).row(0)
    if unknown > limits.unknown_gpus_share * total:
        return _too_little(
            pool,
            f"The history does not say how many GPUs {words.share(unknown / total)} of the jobs had.",
            "Export the jobs with AllocTRES or, if they held whole nodes, ingest with --gpus-per-node N.",
        )
    if total and not (submitted and started):
        reason = "The history has no submit times or no start times, so waits are unknown."
        return _too_little(pool, reason, "Export the jobs with Submit, Eligible and Start.", target_met=None)
    jobs = waits.jobs if waits else 0
    if jobs < limits.min_jobs or pool.hours.days < limits.min_days or pool.hours.basis != "jobs":
        return _too_little(
            pool,
            f"The record holds {words.count(jobs, 'started GPU job')} over "
            f"{words.duration(pool.hours.days * 86400)}; a verdict needs at least "
            f"{words.count(limits.min_jobs, 'job')} and {words.count(limits.min_days, 'day')}.",
            "Widen the filters, or export a longer history: three months is best.",
        )
    return None


def _from_queue_samples(pool: Pool, fit: DemandFit | None) -> Verdict:
    limits, target = pool.thresholds, pool.site.target.share
    if fit is None or pool.name not in fit.apart:
        reason = "The samples do not tell both the pool's size and the GPUs that were waited for."
        return _too_little(pool, reason, _INGEST_JOBS)
    if pool.hours.days < limits.min_days:
        covered, least = words.duration(pool.hours.days * 86400), words.count(limits.min_days, "day")
        return _too_little(pool, f"The samples cover {covered}; a verdict needs {least}.", _INGEST_JOBS)
    fits, fix = fit.apart[pool.name] >= target, pool.costliest_waste()
    walls = [_walls(pool, fit)] if fit.idle_gpu_hours[pool.name] and not fits else []
    shared = bool(walls) and fit.together >= target
    reason = _demand_fits(pool, fit)
    enough: Enough
    if fits or shared:
        fix = walls[0] if shared else fix
        answer = yes(None, ", once the pools share them") if shared else yes(pool.hours.gpus)
        enough, cause = "yes", _cause(fix, "none")
    elif (pool.hours.allocated_share or 0) > limits.full_allocated_share:
        enough, cause, answer = "no", capacity.CAUSE.name, no(pool.hours.gpus)
    else:
        enough, cause = "unknown", _cause(fix, "unknown")
        answer = "Unknown: jobs wait, but the pool is not full."
    return pool.verdict(
        enough,
        cause,
        Headline(answer, reason, buy_nothing(fix) if enough == "yes" else _INGEST_JOBS),
        confidence=f"Moderate. The answer rests on samples of the queue. {_NO_REPLAY}, and no size is given: "
        "a backlog counts again in every sample.",
        evidence=(f"{pool.heading}: {words.lower(reason)}", *pool.record()),
        findings=walls,
        missing=no_jobs("There is no job history.", pool_walls.CAUSE, capacity.CAUSE),
    )


def _demand_fits(pool: Pool, fit: DemandFit) -> str:
    own = f"Running and waiting jobs fit in {pool.name} {words.share(fit.apart[pool.name])} of the time"
    pooled = f"in the {len(fit.apart)} pools taken as one, {words.share(fit.together)}"
    return f"{own}; {pooled}." if len(fit.apart) > 1 else f"{own}."


def _walls(pool: Pool, fit: DemandFit) -> Finding:
    summary = f"Jobs queue in {pool.name} while other pools' GPUs sit idle."
    advice = pool_walls.advice(pool.name, [name for name in fit.lenders if name != pool.name])
    hours, evidence = fit.idle_gpu_hours[pool.name], [_demand_fits(pool, fit)]
    return pool.finding(pool_walls.CAUSE.name, hours, summary, evidence, advice)


def _band(pool: Pool) -> tuple[float | None, bool, str]:
    """The busy share, whether it is above its reference band, and a sentence on it."""
    if not (result := optional(bands, pool.scope)):
        return None, False, ""
    band = result.data.row(0, named=True)
    usual = f"the {band['workload']} band of {words.span(band['low_pct'], band['high_pct'])}%"
    sentence = f"The GPUs are {words.percent(band['busy_pct'])} busy, {band['position']} {usual}."
    return band["busy_pct"], band["position"] == "above", sentence


def _from_gpu_samples(pool: Pool) -> Verdict:
    waste, (busy_pct, _, band) = pool.costliest_waste(), _band(pool)
    busy = "Samples" if busy_pct is None else f"The GPUs are {words.percent(busy_pct)} busy, but samples"
    return pool.verdict(
        "unknown",
        _cause(waste, "none" if band else "unknown"),
        Headline(
            "Unknown: there is no record of who waits for GPUs.",
            f"{busy} alone cannot show a queue.{f' {waste.summary}' if waste else ''}",
            f"{f'{waste.advice} Then ingest' if waste else 'Ingest'} the scheduler's job history.",
        ),
        confidence=f"{_NO_REPLAY}, and an idle GPU is not known to be wasted.",
        evidence=(band,) if band else (),
        missing=no_jobs(),
    )


def _inference(pool: Pool) -> Verdict:
    """Pods start at once even on a saturated pool, so waits say nothing here."""
    (busy_pct, above, band), measured = _band(pool), optional(latency, pool.scope)
    services = measured.data.drop_nulls("stable").to_dicts() if measured else []
    overload_pct, short = pool.thresholds.overload_pct, capacity.CAUSE.name
    waste = pool.costliest_waste()
    overloaded = (busy_pct or 0) > overload_pct
    evidence = ([band] if band else []) + [
        f"P99 of {each['service'] or 'the service'} is {words.number(each['rest_p99_ms'])} ms at rest "
        f"and {words.number(each['load_p99_ms'])} ms under load."
        for each in services
    ]
    enough: Enough
    if not services:
        enough, cause = "unknown", _cause(waste, "none" if band and not overloaded else "unknown")
    elif all(each["stable"] for each in services):
        enough, cause = ("marginal", short) if overloaded else ("yes", _cause(waste, "none"))
    else:
        enough, cause = ("no", short) if above and not waste else ("unknown", _cause(waste, "unknown"))
    said = _by_latency(pool, enough, band, waste)
    if not services:
        said = Headline(
            "Unknown: an inference pool is judged by its latency, and none is recorded.",
            band or "Pods start at once even when the GPUs are saturated.",
            "Ingest the services' P99 latency.",
        )
    shortage = Finding(short, pool.cluster, pool.name, None, said.reason, tuple(evidence), said.action)
    warning = f"Pool {pool.name} is over {words.percent(overload_pct)} busy: a sign of overload."
    return pool.verdict(
        enough,
        cause,
        said,
        confidence="Judged by the busy share and by latency, with no replay, so no size is given.",
        target_met=None,
        evidence=tuple(evidence),
        findings=[shortage] if enough == "no" else [],
        missing={} if services else {short: _NO_LATENCY},
        warnings=[warning] if overloaded else [],
    )


def _by_latency(pool: Pool, enough: Enough, band: str, waste: Finding | None) -> Headline:
    gpus, top = pool.hours.gpus, words.percent(pool.thresholds.inference_band_pct[1])
    answer, action = {
        "yes": (yes(gpus), buy_nothing(waste) if waste else "Buy nothing now, and keep watching P99."),
        "marginal": (perhaps(gpus, ", with no room to spare"), "Add replicas before traffic grows."),
        "no": (no(gpus, " for the traffic"), f"Add replicas until the pool is at most {top} busy."),
        "unknown": (
            "Unknown: latency suffers, but nothing shows that GPUs are short.",
            waste.advice if waste else "Look at peak hours, batching and load balancing before buying.",
        ),
    }[enough]
    holds = "holds" if enough in ("yes", "marginal") else "does not hold"
    return Headline(answer, f"P99 latency {holds} under load. {band}".strip(), action)
