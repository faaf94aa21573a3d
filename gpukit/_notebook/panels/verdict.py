"""Panels on the verdict: the answer, its findings, why jobs waited, and how far the replay is trusted."""

from dataclasses import replace

import polars as pl

from gpukit import _text as words
from gpukit._errors import GpukitError
from gpukit._measures.scope import Scope
from gpukit._notebook import marks, theme
from gpukit._notebook.chart import Chart
from gpukit._notebook.panels import Figure, Table, panel
from gpukit._notebook.panels.choice import options_table
from gpukit._notebook.widgets.figure import TABLES
from gpukit._planning.choice import FIX_NOT_COSTED, as_frame, choice
from gpukit._planning.pool import planned_pool
from gpukit._planning.prices import price_list
from gpukit._replay.model import Model
from gpukit._replay.trust import Fit, weekly_shares
from gpukit._replay.world import POLICY_NAMES
from gpukit._verdict.cause import cause_named
from gpukit._verdict.fleet import decide
from gpukit._verdict.from_jobs import confidence
from gpukit._verdict.presenter import as_html, obstacle
from gpukit._verdict.result import Verdict
from gpukit._verdict.what_if import replayable

ON_TIME = "Jobs on time (%)"
# A site's only account or QOS is everyone, for whom the promise speaks.
ONE_OF_SEVERAL = pl.len().over("kind") > 1
_MOST_BARS = 10


@panel("verdict", computed="the causes, the replays, and the answer", aliases={"summary": {"brief": True}})
def verdict(scope: Scope, brief: bool = False, headline: bool = True, prices: dict | None = None) -> Figure:
    """Enough GPUs or not, why, and what to do. `brief` gives the plan's cost in place of the evidence."""
    decided = decide(scope)
    names = ("cluster", "pool", "gpus", "enough", "cause", "on_time_share", "allocated_share", "trust")
    data = pl.DataFrame({name: [getattr(pool, name) for pool in decided.pools] for name in names})
    if not brief:
        return replace(_in_full(decided, headline), data=data)
    try:
        said, tables = _costed_plan(scope, decided, prices)
    except GpukitError as error:
        said, tables = f"The plan is not costed. {error}", []
    grade = decided.confidence.partition(". ")[0].rstrip(".")
    rated = f" Confidence: {grade}." if decided.trust != "untestable" else ""
    html = as_html(decided, headline=headline, detail=False)
    return Figure(f"{said}{rated}".strip(), data=data, html=html, tables=tables)


def _in_full(decided: Verdict, headline: bool) -> Figure:
    """The text has room for a few of those who gain and lose. Here a table of them all takes that place."""
    plan = (decided.pools or [decided])[0].plan
    if not (plan and plan.effects and len(effects := pl.DataFrame(plan.effects).filter(ONE_OF_SEVERAL))):
        return Figure("", html=as_html(decided, headline=headline))
    html = as_html(decided, headline=headline, for_table=losers(effects) + TABLES)
    return Figure("", html=html, tables=[effects_table(effects)] if TABLES in html else [])


def effects_table(effects: pl.DataFrame) -> Table:
    shown = effects.select(
        pl.col("kind").replace("qos", "QOS"),
        "name",
        "jobs",
        "on_time_share",
        (100 * pl.col("on_time_change")).round(1).alias("Change (points)"),
        "mean_wait_s",
        change_in_wait_s="mean_wait_change_s",
        change_in_lost_gpu_hours="lost_gpu_hours_change",
    )
    unchanged = [] if effects["lost_gpu_hours_change"].abs().sum() else ["change_in_lost_gpu_hours"]
    return Table(shown, "Who gains and who loses: the record, and the change", limit=8, hide=unchanged)


def losers(effects: pl.DataFrame) -> str:
    """The table's first page may hold only those who gain."""
    worse_off = effects.filter(pl.col("mean_wait_change_s") >= 1)
    if worse_off.is_empty():
        return "Nobody waits longer on average." if effects.height else ""
    kind, name, longer_s = worse_off["kind", "name", "mean_wait_change_s"].row(0)
    who = f"{kind.replace('qos', 'QOS')} {name}"
    return f"The most time is lost by {who}, whose mean wait rises by {words.duration(longer_s)}."


def _costed_plan(scope: Scope, decided: Verdict, prices: dict | None) -> tuple[str, list[Table]]:
    """Of the worst pool: what to do, the next best thing, and what each brings and costs."""
    worst, *others = decided.pools or [decided]
    if not (worst.plan or worst.runner_up or worst.spare):
        return "", []
    pool, money = planned_pool(scope), price_list(scope, prices)
    chosen, needed = choice(pool, money), worst.gpus_needed
    roles = {
        "Recommended": chosen.recommended,
        "Could do" if worst.spare else "Runner-up": chosen.runner_up,
        "Today": None if chosen.recommended is chosen.keep else chosen.keep,
    }
    roles = {role: option for role, option in roles.items() if option}
    plans = as_frame(filter(None, roles.values())).with_columns(plan=pl.Series(list(roles)))
    said = [chosen.advice, *chosen.warnings, *[FIX_NOT_COSTED] * ("fix" in plans["option"])]
    if worst.plan and needed and needed.high < (worst.gpus or 0):
        said.append(f"After the fix, {words.count(needed.high, 'GPU')} would do.")
    if planned := [other.pool for other in others if other.plan]:
        said.append(f"This is for pool {worst.pool}. Filter by pool for {words.listing(planned, 3)}.")
    return " ".join(filter(None, said)), [options_table(plans, money, pool.name)]


@panel("findings", under="verdict", computed="the causes, and the GPU-hours at stake in each")
def findings(scope: Scope) -> Figure:
    """Every cause that was found, by the GPU-hours at stake, with its advice."""
    decided = decide(scope)
    rows = [(cause_named(f.cause).title, f.pool, f.gpu_hours, f.summary, f.advice) for f in decided.findings]
    schema = {"cause": str, "pool": str, "gpu_hours": float, "summary": str, "advice": str}
    found = pl.DataFrame(rows, schema, orient="row")
    several = len(decided.pools) > 1
    unchecked = dict.fromkeys(
        words.lower(cause_named(check.cause).title) + f" in {check.pool}" * bool(several and check.pool)
        for check in decided.not_checked
    )
    notes = [f"Not checked, for want of a log: {words.listing(unchecked, 99)}."] if unchecked else []
    if found.is_empty():
        return Figure("No cause was found in the logs at hand.", title="Findings", data=found, notes=notes)
    top, timed = decided.findings[0], found.drop_nulls("gpu_hours")
    if any(not cause_named(finding.cause).wastes for finding in decided.findings):
        notes.append("At stake is GPU time lost; where a cause keeps jobs waiting, it is work held up.")
    chart = None
    if len(timed) > 1:
        name = pl.format("{} ({})", "cause", "pool") if several else "cause"
        named = timed.head(_MOST_BARS).select("gpu_hours", cause=name)
        chart = marks.bars(named, "cause", "gpu_hours", "GPU-hours at stake", ",.0f")
        chart = chart.titled(f"{found['cause'][0]}: {words.count(top.gpu_hours, 'GPU-hour')} at stake")
    said, title = f"{top.summary} {top.advice}" if len(found) == 1 else "", "" if chart else "Findings"
    tables = [Table(found if several else found.drop("pool"))]
    return Figure(said, chart, found, title=title, tables=tables, notes=notes)


@panel("waiting", under="trust", computed="what stood in each waiting job's way at each moment")
def waiting(scope: Scope) -> Figure:
    """The recorded waiting, split by what stood in each job's way."""
    judged = replayable(scope)
    model, in_pool, shares = judged.model, judged.decision.pool.in_pool, judged.verdict.waiting_shares
    hours = float(model.history.wait_s[model.history.covered(model.pool)].sum()) / 3600
    rows = [(obstacle(cause), share, share * hours) for cause, share in shares.items()]
    schema = {"cause": str, "waiting_share": float, "waiting_h": float}
    split = pl.DataFrame(rows, schema, orient="row").sort("waiting_share", descending=True)
    if split.is_empty():
        return Figure(f"Jobs{in_pool} hardly waited at all.", title="Why jobs waited", data=split)
    cause, share, _ = split.row(0)
    kinds = {obstacle("capacity"): "A full pool", obstacle("unexplained"): "Unexplained"}
    shown = split.with_columns(kind=pl.col("cause").replace_strict(kinds, default="Has a cheaper fix"))
    palette = {"A full pool": theme.ORANGE, "Has a cheaper fix": theme.BLUE, "Unexplained": theme.GREY}
    chart = marks.bars(shown, "cause", "waiting_share", "Share of the hours that jobs waited", ".0%", palette)
    chart = chart.titled(
        f"{cause}: {words.share(share)} of the waiting{in_pool}",
        "At each moment, what kept each waiting job from starting. An idle GPU explains only one job's wait.",
    )
    waited, unexplained = words.count(round(hours), "hour"), words.share(shares.get("unexplained", 0))
    said = f"Jobs waited {waited} in all. {unexplained} of that is unexplained: "
    said += "the job had room, and no log says why."
    note = "A full pool is not yet a shortage: waste, or a backlog left by a fault, also fills it."
    return Figure(said, chart, split, notes=[f"{note} The replayed remedies settle that."])


@panel("trust", computed="the replay of the jobs under each policy, set against the recorded waits")
def trust(scope: Scope) -> Figure:
    """The replay under each policy against the recorded waits, with its grade."""
    decision = replayable(scope).decision
    model, in_pool = decision.model, decision.pool.in_pool
    history, graded = model.history, model.trust
    fits = {words.capital(POLICY_NAMES[fit.policy]): fit for fit in graded.fits}
    figures = dict.fromkeys([*graded.recorded._fields, "weekly_correlation"], pl.Float64)
    grades = [(name, *f.figures, f.correlation, f.grade, _role(model, f)) for name, f in fits.items()]
    schema = {"policy": pl.String, **figures, "grade": pl.String, "use": pl.String}
    table = pl.DataFrame([("Recorded", *graded.recorded, None, None, None), *grades], schema, orient="row")
    rows, waits = history.covered(model.pool) & history.started, {name: f.wait_s for name, f in fits.items()}
    weeks = pl.concat(
        pl.DataFrame(
            list(weekly_shares(history, wait_s, rows)), ["week", "jobs", "on_time_share"], orient="col"
        ).with_columns(pl.col("week").cast(pl.Date), policy=pl.lit(name))
        for name, wait_s in {"Recorded": history.wait_s, **waits}.items()
    ).filter(pl.col("jobs") >= pl.median("jobs") / 20)  # a few early submissions make no week
    finding = {
        "red": f"No replay reproduces the record{in_pool}",
        "untestable": f"There is too little queueing{in_pool} to test a replay on",
    }.get(graded.grade)
    chart = _weekly_chart(weeks, decision.pool.scope.timezone).titled(
        finding or f"The record{in_pool} is closest to {POLICY_NAMES[graded.fits[0].policy]}: {graded.grade}",
        "Jobs on time by week of submission, as recorded and as replayed",
    )
    said = f"Confidence: {confidence(graded)}"
    return Figure(said, chart, table, tables=[Table(table)], notes=_assumptions(model))


def _role(model: Model, fit: Fit) -> str:
    if any(fit is used for used in model.trust.used):
        return "predictions rest on it"
    if fit.contradicted:
        return "ruled out: jobs overtook older ones"
    return "does not fit" if fit.grade == "red" else "ruled out job by job"


def _assumptions(model: Model) -> list[str]:
    limits, cluster = model.history.site.thresholds, model.trust.fits[0].cluster
    names = model.history.groups("qos", model.history.asked.pool == model.pool)
    tiers = [names[qos] for qos in sorted(cluster.tiers, key=lambda qos: -cluster.tiers[qos]) if qos in names]
    placed = f"{cluster.placement} on nodes of {words.count(model.node_size, 'GPU')}"
    settings = [
        "jobs run on any GPUs" if cluster.placement == "anywhere" else f"jobs are {placed}",
        f"the scheduler takes {words.duration(cluster.latency_s)} to start one",
        *(f"there is a limit of {x}{' (inferred)' * (x.basis in ('reason', 'level'))}" for x in model.limits),
        *([f"QOS are served in the order {', '.join(tiers)}"] if tiers else []),
    ]
    grades = {
        "Green": (limits.green_gap_share, limits.green_wait_ratio, limits.green_correlation),
        "Amber": (limits.amber_gap_share, limits.amber_wait_ratio, limits.amber_correlation),
    }
    return [
        *(
            f"{name}: the share within {words.points(share, signed=False)}, the mean and p95 within "
            f"{ratio:g}x, and a weekly correlation of at least {correlation:g}."
            for name, (share, ratio, correlation) in grades.items()
        ),
        "Green must also hold for each large account and QOS.",
        *["Settings were chosen on alternate weeks, and must fit the others too."] * model.trust.held_out,
        f"In the replay {words.listing(settings, len(settings))}.",
    ]


def _weekly_chart(weeks: pl.DataFrame, zone: str) -> Chart:
    """The first series is the record, and the second the best replay."""
    names = weeks["policy"].unique(maintain_order=True).to_list()
    color = marks.colors(weeks["policy"], dict(zip(names, (theme.INK, *theme.CATEGORIES), strict=False)))
    leading = {"condition": {"test": {"field": "policy", "oneOf": names[:2]}, "value": 1}, "value": 0.5}
    x, y = marks.times("week", zone, step="week"), marks.amount("on_time_share", ON_TIME)
    return marks.line(marks.over_time(weeks, "week", zone, ["policy"]), x, y, color=color, opacity=leading)
