"""Model FLOPs utilization: from a model's shape and throughput, or over a logged training run."""

import math
from dataclasses import dataclass
from typing import Any

import polars as pl

from gpukit import _recipes
from gpukit import _text as words
from gpukit._checks import check_choice, check_count, check_positive, given
from gpukit._errors import MissingDataError, UsageError, suggest
from gpukit._measures.catalogue import Catalogue, Gpu, catalogue
from gpukit._measures.scope import Scope
from gpukit._planning.answer import Answer
from gpukit._planning.pool import cluster_cards, gpu_pools
from gpukit._site import ModelEntry
from gpukit._store.connection import literal
from gpukit._thresholds import Thresholds

# FLOPs per token, as multiples of the parameters and of layers x heads x head_dim x seq_len.
RECOMPUTE = {"none": (6, 12), "selective": (6, 24), "full": (8, 16)}
_Job = dict[str, Any]
_POINTS = 200
BAND_WORDS = {
    "fault": "so low that something is wrong",
    "low": "below the usual band",
    "good": "inside the usual band",
    "excellent": "above the usual band",
}


@dataclass(frozen=True, kw_only=True)
class Mfu(Answer):
    mfu_pct: float
    hfu_pct: float
    attainable_mfu_pct: float | None  # over the best measured matrix product instead of the peak
    tflops_per_gpu: float
    band: str


def mfu(
    params: float | None = None,
    layers: int | None = None,
    heads: int | None = None,
    head_dim: int | None = None,
    seq_len: int | None = None,
    tokens_per_s: float | None = None,
    gpus: int = 1,
    gpu: str | Gpu | None = None,
    precision: str = "bf16",
    recompute: str = "none",
    *,
    model: str | dict[str, Any] | ModelEntry | None = None,
) -> Mfu:
    """The share of the dense peak that training uses. `tokens_per_s` is the whole job's.

    `model` replaces the first four arguments. `recompute` is none, selective or full.
    """
    check_positive(tokens_per_s=tokens_per_s)
    check_count(gpus=gpus)
    if gpu is None or tokens_per_s is None:
        raise UsageError("`gpu` is missing. Give a catalogue id, or the name that nvidia-smi prints.")
    card = catalogue().gpu(gpu)
    peak = card.peak(precision)
    shape = given(params=params, layers=layers, heads=heads, head_dim=head_dim)
    per_token = _flops_per_token(model, seq_len, recompute, **shape)
    model_tflops, hardware_tflops = (flops * tokens_per_s / gpus / 1e12 for flops in per_token)
    mfu_pct, hfu_pct = 100 * model_tflops / peak, 100 * hardware_tflops / peak
    if hfu_pct > 100:
        name, value = ("MFU", mfu_pct) if mfu_pct > 100 else ("HFU", hfu_pct)
        raise UsageError(
            f"An {name} of {value:,.1f}% is impossible: it is above 100% of the {card.id}'s "
            f"{precision} peak. Check `tokens_per_s` (the whole job's), `gpus`, `precision`, "
            "`recompute`, and that `params` counts only the active experts."
        )
    attainable = card.attainable_tflops if precision in ("fp16", "bf16") else None
    return Mfu(
        mfu_pct=mfu_pct,
        hfu_pct=hfu_pct,
        attainable_mfu_pct=100 * model_tflops / attainable if attainable else None,
        tflops_per_gpu=model_tflops,
        band=mfu_band(mfu_pct, Thresholds()),
        summary=f"MFU is {mfu_pct:.1f}% and HFU {hfu_pct:.1f}% of the {card.label}'s dense {precision} peak "
        f"of {peak:,g} TFLOPS.",
        assumptions=(
            "Attention is counted in full, as in the PaLM paper; tools that halve it report less.",
            "The same job has a lower MFU on a newer GPU or at a lower precision, though it runs faster.",
            *card.caveats,
        ),
    )


def _flops_per_token(model: Any, seq_len: Any, recompute: str, **stated: Any) -> list[float]:
    """The model's own, and with what is recomputed. What is `stated` of its shape beats the catalogue."""
    shape: dict[str, Any] = dict.fromkeys(("params", "layers", "heads", "head_dim"))
    if model is not None:
        known = catalogue().model(model)
        shape |= {"params": known.active_params or known.params, "layers": known.layers}
        shape |= {"heads": known.heads, "head_dim": known.head_dim or known.hidden // known.heads}
    shape |= stated
    check_positive(params=(params := shape.pop("params")))
    check_count(**shape, seq_len=seq_len)
    check_choice("recompute", recompute, RECOMPUTE)
    attention = math.prod(shape.values(), start=float(seq_len))
    return [a * float(params) + b * attention for a, b in (RECOMPUTE["none"], RECOMPUTE[recompute])]


def mfu_band(mfu_pct: float, thresholds: Thresholds) -> str:
    """One of fault, low, good and excellent."""
    low, high = thresholds.mfu_good_pct
    if mfu_pct < thresholds.mfu_fault_pct:
        return "fault"
    return "low" if mfu_pct < low else "good" if mfu_pct <= high else "excellent"


@dataclass(frozen=True, kw_only=True)
class Training(Answer):
    good_pct: tuple[float, float]  # of the run's cluster
    mfu_pct: float  # the median step
    hfu_pct: float | None
    band: str
    busy_pct: float | None
    sm_active_pct: float | None
    baseline_mfu_pct: float
    change_share: float  # against the baseline
    slower: bool  # by more than the cluster's threshold
    over_time: pl.DataFrame  # step, ts, mfu_pct, hfu_pct, busy_pct, sm_active_pct


@dataclass(frozen=True)
class _Setup:
    """What the user says of the run."""

    model: Any = None
    seq_len: int | None = None
    gpus: int | None = None
    gpu: str | None = None
    precision: str = "bf16"
    recompute: str = "none"


def runs(scope: Scope) -> list[str]:
    """The selected runs, the latest first."""
    return scope.frame(
        f"select run from train_steps where {scope.where('train_steps')} and run is not null "
        "group by run order by max(ts) desc nulls last, run"
    )["run"].to_list()


def training(scope: Scope, run: str | None = None, *, baseline: str | None = None, **stated: Any) -> Training:
    setup = _Setup(**stated)
    check_count(**given(gpus=setup.gpus))
    if not (known := runs(scope)):
        raise MissingDataError("No training log is selected, so MFU over time is unknown.", _recipes.TRAINING)
    run = run or known[0]
    steps, cluster, notes = _read(scope, run, setup)
    levels = steps.select(pl.median("mfu_pct", "hfu_pct"), pl.mean("busy_pct", "sm_active_pct"))
    level, values = levels.row(0, named=True), steps["mfu_pct"].drop_nulls()
    if baseline and baseline != run:
        other, *_ = _read(scope.unfiltered().narrow(cluster=scope.selection.cluster), baseline, setup)
        before, now = _median(other["mfu_pct"]), _median(values)
        against = f"Against {baseline}"
    else:
        part = max(round(Thresholds.mfu_baseline_share * len(values)), 1)
        before, now = _median(values.head(part)), _median(values.tail(part))
        against = "From its first fifth to its last"
    limits = scope.site_of(cluster).thresholds
    band = mfu_band(level["mfu_pct"], limits)
    busy = f", with its GPUs {words.percent(level['busy_pct'])} busy" if level["busy_pct"] is not None else ""
    return Training(
        **level,
        band=band,
        good_pct=limits.mfu_good_pct,
        slower=now / before - 1 < -limits.slowdown_share,
        baseline_mfu_pct=before,
        change_share=now / before - 1,
        over_time=steps,
        summary=f"{run} runs at an MFU of {words.percent(level['mfu_pct'])}, {BAND_WORDS[band]}{busy}. "
        f"{against}, MFU goes from {words.percent(before, 1)} to {words.percent(now, 1)}.",
        assumptions=notes,
    )


def _median(values: pl.Series) -> float:
    return float(values.median())  # type: ignore[arg-type]


def _read(scope: Scope, run: str, setup: _Setup) -> tuple[pl.DataFrame, str, tuple[str, str]]:
    """The run's steps, its cluster, and notes on how the figures are known."""
    rows = f"train_steps where run = {literal(run)} and {scope.where('train_steps')}"
    measures = ("tokens_per_s", "tokens_per_gpu_s", "samples_per_s", "tflops_per_gpu", "mfu_pct", "gpus")
    # Medians keep start-up and checkpoint steps from dragging a stretch down.
    logged = scope.frame(f"""select max(cluster) as cluster, max(step) as step, max(ts) as ts,
    {", ".join(f"median({name}) as {name}" for name in measures)}
from (select *, ntile({_POINTS}) over (order by ts, step) as stretch from {rows})
group by stretch order by stretch""")
    if logged.is_empty():
        raise UsageError(f"There is no run {run!r} in the selection. {suggest(run, runs(scope))}")
    job = _job(scope, rows)
    cluster = job["cluster"] if job else logged["cluster"][-1]
    mfu, hfu, note = _utilization(scope, cluster_cards(scope, cluster), logged, job, setup)
    steps = logged.select("step", "ts", mfu_pct=pl.when(mfu > 0).then(mfu), hfu_pct=hfu)
    if not steps["mfu_pct"].count():
        raise UsageError(f"The log of {run} shows no progress, so it has no MFU.")
    highest = _median(steps["hfu_pct" if steps["hfu_pct"].count() else "mfu_pct"])
    if highest > 100:
        raise UsageError(
            f"{run} would use {highest:,.0f}% of the GPUs' peak, and an MFU above 100% is impossible. "
            "Check `gpu`, `gpus`, `precision`, `model` and `seq_len`."
        )
    steps, sampled = _beside_samples(scope, steps, job)
    return steps, cluster, (note, sampled)


def _job(scope: Scope, rows: str) -> _Job | None:
    """The job that the log names, or whose id is in the run's name and that ran at the time."""
    found = scope.frame(f"""with logged as (
    select cluster, any_value(job_id) as named, regexp_extract_all(any_value(run), '[0-9]+') as numbers,
        median(ts) as ts
    from {rows} group by cluster
)
select cluster, job_id, attempt, pool, gpus from jobs join logged using (cluster)
where started_at is not null and (job_id = named or list_contains(numbers, job_id))
    and coalesce(ts between started_at and held_until, job_id = named)
order by started_at desc limit 1""")
    return found.row(0, named=True) if found.height else None


def _utilization(
    scope: Scope, cards: Catalogue, logged: pl.DataFrame, job: _Job | None, setup: _Setup
) -> tuple[pl.Expr, pl.Expr, str]:
    """MFU, HFU and how they are known: from the model's shape if given, else from the framework."""
    unknown = pl.lit(None, pl.Float64)
    if setup.model is None and logged["mfu_pct"].count():
        return pl.col("mfu_pct"), unknown, "MFU is as the framework reports it. Name the model to check it."
    if setup.model is None and not logged["tflops_per_gpu"].count():
        raise UsageError("This log gives neither MFU nor TFLOPS. Give `model` and `seq_len`.")
    card = cards.gpu(setup.gpu) if setup.gpu else _card(scope, job)
    peak = card.peak(setup.precision)
    over = f"over the {card.label}'s dense {setup.precision} peak of {peak:,g} TFLOPS"
    if setup.model is None:
        note = f"MFU is the logged TFLOPS, which may count recomputation, {over}. Name the model to check it."
        return 100 * pl.col("tflops_per_gpu") / peak, unknown, note
    per_token = _flops_per_token(cards.model(setup.model), setup.seq_len, setup.recompute)
    gpus = pl.coalesce(pl.lit(setup.gpus, pl.Float64), "gpus", pl.lit(job and job["gpus"], pl.Float64))
    whole = pl.coalesce("tokens_per_s", pl.col("samples_per_s") * setup.seq_len)
    tokens = pl.coalesce("tokens_per_gpu_s", whole / gpus)
    if not logged.select(tokens.count()).item():
        lacks = "its number of GPUs: give `gpus`" if logged.select(whole.count()).item() else "its throughput"
        raise UsageError(f"This run's log does not give {lacks}.")
    mfu, hfu = (100 * tokens * flops / 1e12 / peak for flops in per_token)
    return mfu, hfu, f"MFU is the model's FLOPs as the PaLM paper counts them, {over}."


def _card(scope: Scope, job: _Job | None) -> Gpu:
    pools = gpu_pools(scope.narrow(cluster=job["cluster"], pool=job["pool"]) if job else scope)
    cards = {pool.card.name: pool.card for pool in pools if job or pool.workload != "inference"}
    if len(cards) != 1:
        raise UsageError("The logs do not say which GPU this run used. Name it as `gpu`.")
    return next(iter(cards.values())).known()


def _beside_samples(scope: Scope, steps: pl.DataFrame, job: _Job | None) -> tuple[pl.DataFrame, str]:
    """The steps with the busy share and SM activity of their time, and a note on where those come from."""
    steps = steps.with_columns(point=pl.int_range(pl.len()))
    if job:
        held = " and ".join(f"{key} = {literal(job[key])}" for key in ("cluster", "job_id", "attempt"))
        whose = f"the GPUs of job {job['job_id']}"
    else:
        held, whose = scope.where("_gpu_slices", time=False), "all selected GPUs: the log names no known job"
    activity = scope.frame(
        f"""select point, _weighted(busy_pct, sampled_s) as busy_pct,
    _weighted(sm_active_pct, sampled_s) as sm_active_pct
from points join (from _gpu_slices where {held}) on ts > started_at and ts <= ended_at group by point""",
        points=steps.select("point", "ts"),
    )
    note = f"Busy share and SM activity are hourly means of {whose}."
    if activity.is_empty():
        note = "No GPU samples cover this run, so busy share and SM activity are unknown."
    return steps.join(activity, on="point", how="left", maintain_order="left").drop("point"), note
