"""Looks for every telemetry cause, adds up what each one costs, and sorts them into the four checks."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import polars as pl

from gpukit import _text as words
from gpukit._errors import MissingDataError
from gpukit._measures.cache import remembered
from gpukit._measures.scope import Scope
from gpukit._measures.usage import communication_share, read_share, waterfall
from gpukit._measures.waits import waits
from gpukit._thresholds import Thresholds
from gpukit._verdict.cause import Finding, NotChecked, cause_named, causes, costliest_first
from gpukit._verdict.signs import Sign, signs_in_records, signs_in_samples
from gpukit._verdict.stalls import mean, ranked, working
from gpukit._verdict.telemetry import DEVICE, JOB, SLICE, Explanation, Telemetry, TelemetryCause, pools

Outcome = Literal["abnormal", "normal", "partly checked", "not checked"]


@dataclass(frozen=True)
class Examination:
    findings: tuple[Finding, ...] = ()  # most costly first; no GPU-hour is in two of them
    not_checked: tuple[NotChecked, ...] = ()
    signs: tuple[Sign, ...] = ()
    checked: frozenset[str] = frozenset()  # the causes that were looked for in at least one pool

    def of_pool(self, cluster: str, pool: str) -> "Examination":
        def own(items: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(item for item in items if (item.cluster, item.pool) == (cluster, pool))

        return Examination(own(self.findings), own(self.not_checked), own(self.signs))


@remembered
def examine(scope: Scope) -> Examination:
    """Every telemetry cause and sign. Each pool is judged by its own cluster's thresholds."""
    findings: list[Finding] = []
    not_checked: list[NotChecked] = []
    checked: set[str] = set()
    with scope.database.reading():  # and no longer, since an ingest may be waiting
        signs = list(signs_in_records(scope))
    for pool in pools(scope):
        possible = []
        for cause in causes(TelemetryCause):
            applies = cause.in_inference or not pool.is_inference
            if applies and (log := cause.missing_log(pool)):
                not_checked.append(NotChecked(cause.name, log.needs, log.why, pool.cluster, pool.name))
            elif pool.rows.height:
                checked.add(cause.name)
                possible += [cause] * applies
        if pool.rows.height:
            findings += _findings(pool, possible)
            signs += signs_in_samples(pool)
    signs.sort(key=lambda sign: (-(sign.gpu_hours or 0), sign.kind, sign.pool))
    return Examination(costliest_first(findings), tuple(not_checked), tuple(signs), frozenset(checked))


def _findings(pool: Telemetry, possible: list[TelemetryCause]) -> Iterator[Finding]:
    """The rows that one cause explains are hidden from later ones, so each GPU-hour is counted once."""
    rest = pool
    for cause in possible:
        rows = cause.find(rest).with_columns(lost_hours=pl.col("gpu_hours") * pl.col("lost_share"))
        if rows["lost_hours"].sum() > cause.floor_share * pool.examined_hours:
            yield _finding(cause, pool, rows, cause.explain(rest, rows))
            rest = replace(rest, rows=rest.rows.join(rows, on="row", how="anti", maintain_order="left"))


def _finding(cause: TelemetryCause, pool: Telemetry, rows: pl.DataFrame, said: Explanation) -> Finding:
    lost = float(rows["lost_hours"].sum())
    hours = lost if pool.has("started_at") else None
    share = lost / pool.examined_hours
    base = "allocated" if pool.has("attribution") else "sampled"
    cost = f"{words.share(share)} of the {base} GPU time examined"
    if hours is not None:
        cost = f"{'about ' * cause.estimated}{words.count(hours, 'GPU-hour')}, {cost}"
    by_job = _by_job(pool, rows)
    savings = {(job, attempt): saved for job, attempt, saved in by_job.select(*JOB, "saved").iter_rows()}
    if pool.hostless_jobs:
        # With no host lists, assume that every job loses the same part of its time.
        working_hours = float(pool.rows.filter(working)["gpu_hours"].sum())
        savings = dict.fromkeys(pool.hostless_jobs, lost / working_hours)
    named = by_job.filter(pl.col("certain_hours") > 0)
    # Name only the GPUs at fault, not those that waited for them.
    at_fault = rows.filter("culprit") if "culprit" in rows.columns else rows
    own = rows.drop_nulls("job_id").group_by(JOB).agg(pl.sum("lost_hours"))
    return Finding(
        cause=cause.name,
        cluster=pool.cluster,
        pool=pool.name,
        gpu_hours=hours,
        share=share,
        summary=f"{said.summary}: {cost}.",
        evidence=(*said.evidence, *_extent(rows, named)),
        advice=said.advice,
        jobs=ranked(named, "job_id", by="certain_hours"),
        users=ranked(named, "user_name", by="certain_hours"),
        hosts=ranked(at_fault, "host"),
        devices=ranked(at_fault, DEVICE),
        savings=savings,
        own_hours={(job, attempt): lost for job, attempt, lost in own.iter_rows() if cause.of_owner},
    )


def _by_job(pool: Telemetry, rows: pl.DataFrame) -> pl.DataFrame:
    """A shared node's loss is spread over its jobs. They are named only if all its GPUs are affected."""
    every = pool.rows.select("row", *JOB, *SLICE, "user_name", "attribution", "seconds", "gpu_hours")
    every = every.join(rows.select("row", "lost_hours"), on="row", how="left")
    lost = pl.col("lost_hours")
    own = every.drop_nulls("job_id").select(*JOB, "user_name", "gpu_hours", lost, certain_hours=lost)
    hours = pl.col("seconds") * pl.col("gpus") / 3600
    slices = every.filter(attribution="ambiguous").group_by(SLICE)
    shared = slices.agg(pl.mean("seconds"), part=lost.sum() / pl.sum("gpu_hours"), everyone=~lost.has_nulls())
    spread = hours * pl.col("part")
    shared = shared.join(pool.sharers, on=SLICE).select(
        *JOB, "user_name", gpu_hours=hours, lost_hours=spread, certain_hours=spread * pl.col("everyone")
    )
    saved = (lost.sum() / pl.sum("gpu_hours")).fill_nan(0).clip(0, Thresholds.max_saved_share)
    jobs = pl.concat([own, shared]).group_by(*JOB, "user_name").agg(pl.sum("certain_hours"), saved=saved)
    return jobs.filter(pl.col("saved") > 0)


def _extent(rows: pl.DataFrame, named: pl.DataFrame) -> Iterator[str]:
    if named.height:
        users = named["user_name"].drop_nulls().n_unique()
        owners = f" of {words.count(users, 'user')}" * bool(users)
        yield f"It affects {words.count(named['job_id'].n_unique(), 'job')}{owners}."
    shared = rows.select(mean(pl.col("attribution") == "ambiguous", "lost_hours")).item()
    if shared and shared >= 0.01:  # less would read as "<1%"
        unknown = "where the logs do not say which job held which GPU"
        yield f"{words.share(shared)} of it is on shared nodes, {unknown}."


class Check(NamedTuple):
    name: str
    outcome: Outcome
    reading: str
    gpu_hours: float | None = None
    needs: tuple[str, ...] = ()


def four_checks(scope: Scope, examination: Examination) -> list[Check]:
    """In the order in which to make them: queue, cards, storage, network."""
    readings = {"Cards": _busy_share, "Storage": _read_share, "Network": _communication_share}
    return [_queue(scope), *(_check(name, read, scope, examination) for name, read in readings.items())]


def _queue(scope: Scope) -> Check:
    """As in the verdict, each pool is held to its cluster's target, and the worst one counts."""
    try:
        pools = waits(scope, by="pool").data.drop_nulls("strict_on_time_share")
    except MissingDataError as error:
        return Check("Queue", "not checked", error.message, needs=tuple(filter(None, [error.needs])))
    if pools.is_empty():
        return Check("Queue", "not checked", "The jobs have no waiting times.")
    targets = pl.Series(scope.site_of(cluster).target.share for cluster in pools["cluster"])
    worst = pools.sort(pl.col("strict_on_time_share") - targets, maintain_order=True).row(0, named=True)
    target, strict = scope.site_of(worst["cluster"]).target, worst["strict_on_time_share"]
    jobs = "the jobs that are not best-effort" if target.best_effort else "jobs"
    pool = f"{worst['cluster']}/" * (pools["cluster"].n_unique() > 1) + str(worst["pool"])
    reading = (
        f"{words.share(worst['on_time_share'])} of {jobs}{f' in {pool}, the worst pool,' * (len(pools) > 1)} "
        f"started within {words.duration(target.wait_s)}, against a target of {words.share(target.share)}. "
        f"The mean wait was {words.duration(worst['mean_wait_s'])}."
    )
    if worst["pending_jobs"] or worst["abandoned_jobs"]:
        reading += f" Counting the late jobs that never ran, {words.share(strict)} were on time."
    return Check("Queue", "normal" if strict >= target.share else "abnormal", reading)


def _check(name: str, read: Callable[[Scope], str], scope: Scope, examination: Examination) -> Check:
    own = {cause.name for cause in causes(TelemetryCause) if cause.check == name}
    found = [finding for finding in examination.findings if finding.cause in own]
    missing = [entry for entry in examination.not_checked if entry.cause in own]
    needs = tuple(dict.fromkeys(entry.needs for entry in missing))
    ran = own & examination.checked
    outcome: Outcome
    if found:
        titles = dict.fromkeys(cause_named(finding.cause).title for finding in found)
        outcome, remark = "abnormal", f"Found: {words.listing(map(words.lower, titles))}."
    elif missing:
        outcome, remark = "partly checked" if ran else "not checked", missing[0].why
    elif ran:
        outcome, remark = "normal", "Nothing here slowed the GPUs."
    else:
        outcome, remark = "not checked", "No GPU is on record."
    with suppress(MissingDataError):
        remark = f"{read(scope)} {remark}".strip()
    return Check(name, outcome, remark, sum(finding.gpu_hours or 0 for finding in found) or None, needs)


def _busy_share(scope: Scope) -> str:
    kept = waterfall(scope).steps.filter(step="busy")["kept_share"].item()
    return "" if kept is None else f"Allocated GPUs were {words.share(kept)} busy."


def _read_share(scope: Scope) -> str:
    reads = read_share(scope)
    ceiling = "the declared bandwidth" if reads.declared else "each host's highest rate"
    return f"Reads averaged {words.share(reads.share)} of {ceiling}."


def _communication_share(scope: Scope) -> str:
    return f"Logged runs spent {words.share(communication_share(scope).share)} of their time communicating."
