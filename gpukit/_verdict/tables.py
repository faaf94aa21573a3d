"""A verdict's workings as frames."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from gpukit._verdict.from_jobs import Workings
from gpukit._verdict.queue_causes.scheduling import POLICY_NAMES
from gpukit._verdict.result import Verdict
from gpukit._verdict.sizing import Curve
from gpukit._verdict.study import Trial
from gpukit._verdict.wording import capital, cause_name, obstacle_name

RECORDED = "Recorded"
_CURVE_POINTS = 16


def trust(workings: Workings) -> pl.DataFrame:
    graded = workings.expectation.trust
    rows = [
        (RECORDED, *graded.recorded, None, None),
        *(
            (capital(POLICY_NAMES[fit.policy]), *fit.figures, fit.correlation, fit.grade)
            for fit in graded.fits
        ),
    ]
    figures = dict.fromkeys([*graded.recorded._fields, "weekly_correlation"], pl.Float64)
    return pl.DataFrame(rows, {"policy": pl.String, **figures, "grade": pl.String}, orient="row")


def weekly_shares(workings: Workings) -> pl.DataFrame:
    study = workings.inquiry.study
    replays = {
        capital(POLICY_NAMES[fit.policy]): study.outcome(Trial(fit.policy))
        for fit in workings.expectation.trust.fits
    }
    weeks, jobs = study.weeks, study.weekly_jobs
    return pl.concat(
        pl.DataFrame({"week": weeks, "policy": name, "on_time_share": outcome.weekly_share, "jobs": jobs})
        for name, outcome in {RECORDED: study.recorded, **replays}.items()
    ).with_columns(pl.col("week").cast(pl.Date))


def waiting(workings: Workings) -> pl.DataFrame:
    split = workings.inquiry.waiting
    rows = [
        (obstacle_name(cause), part.share, part.share * split.hours) for cause, part in split.parts.items()
    ]
    schema = {"cause": pl.String, "waiting_share": pl.Float64, "waiting_h": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row").sort("waiting_share", descending=True)


def pools(verdict: Verdict) -> pl.DataFrame:
    names = ("cluster", "pool", "gpus", "enough", "cause", "on_time_share", "allocated_share", "trust")
    return pl.DataFrame({name: [getattr(pool, name) for pool in verdict.pools] for name in names})


def findings(verdict: Verdict) -> pl.DataFrame:
    rows = [(cause_name(f.cause), f.pool, f.gpu_hours, f.summary, f.advice) for f in verdict.findings]
    schema = {
        "cause": pl.String,
        "pool": pl.String,
        "gpu_hours": pl.Float64,
        "summary": pl.String,
        "advice": pl.String,
    }
    return pl.DataFrame(rows, schema, orient="row")


def remedies(workings: Workings, verdict: Verdict) -> pl.DataFrame:
    """Each alone, all that are short of buying together, and the purchase with the remedies it assumes."""
    cure, sizing = workings.cure, workings.sizing
    rows = [
        (capital(remedy.action), "Buy" if remedy.cause == "capacity" else "Fix", remedy.on_time_share)
        for remedy in verdict.remedies
    ]
    if cure and len(cure.suspects) > 1:
        rows.append(("All the fixes together", "Fix", cure.together[0]))
    if sizing and sizing.assumes and sizing.low and sizing.low > (best := sizing.curves[0]).gpus:
        action = f"Add {sizing.low - best.gpus:,.0f} GPUs, and reconfigure"
        rows.append((action, "Buy", max(curve.share_at(sizing.low) for curve in sizing.curves)))
    schema = {"remedy": pl.String, "kind": pl.String, "on_time_share": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row").sort(
        "on_time_share", descending=True, maintain_order=True
    )


def curves(named: Mapping[str, Curve], marks: list[float]) -> pl.DataFrame:
    """All on the same sizes, which reach a little past the `marks` and include them."""
    any_curve = next(iter(named.values()))
    node_size = any_curve.expectation.study.node_size
    marked = (np.array([any_curve.gpus, *marks]) - any_curve.gpus) / node_size
    nodes = any_curve.gpus / node_size
    margin = max(0.15 * nodes, 2) if marks else nodes / 2
    ends = max(marked.min() - margin, min(1 - np.floor(nodes), 0)), marked.max() + margin
    added = (
        np.unique(np.concatenate([np.linspace(*ends, _CURVE_POINTS), marked]).round()).astype(int).tolist()
    )
    rows = []
    for name, curve in named.items():
        rows += [(name, curve.size(n), n, share) for n, share in curve.shares(added).items()]
    return pl.DataFrame(rows, ["scenario", "gpus", "added_nodes", "on_time_share"], orient="row")
