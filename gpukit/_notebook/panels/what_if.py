"""Panels that replay the history: the verdict's remedies, and the user's own what-ifs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from gpukit import _text as words
from gpukit._checks import check_count, given
from gpukit._measures.scope import Scope
from gpukit._notebook import marks, theme
from gpukit._notebook.chart import Chart
from gpukit._notebook.panels import (
    Assumed,
    Choice,
    Figure,
    Number,
    Several,
    Slider,
    Stat,
    Table,
    Toggle,
    panel,
)
from gpukit._notebook.panels.verdict import ON_TIME, ONE_OF_SEVERAL, effects_table, losers
from gpukit._notebook.widgets.controls import Control
from gpukit._notebook.widgets.worker import first_answer
from gpukit._planning.answer import applicable
from gpukit._planning.pool import promised
from gpukit._replay.calibration import by_row
from gpukit._replay.sizing import Size
from gpukit._replay.world import POLICIES, POLICY_NAMES, Floats
from gpukit._verdict.presenter import promise
from gpukit._verdict.result import Verdict
from gpukit._verdict.what_if import Scenario, WhatIf, scenario

_EXPECTED = (
    "The expected share is the recorded one, moved by what the change does to the replay, under the least "
    "favourable policy that fits."
)
_TODAY = "As configured today"
_AS_TODAY = "as today"
_THESE = " for these jobs"  # where a promise leaves some out
_STARTS = {"the cluster as it is": "today", "the verdict's plan": "plan", "the size for the target": "size"}
_CURVE_POINTS = 14


def _today(scope: Scope) -> Scenario:
    return scenario(scope, WhatIf()).as_configured


@panel("remedies", computed="the causes, and the replay of the jobs under each one's remedy")
def remedies(scope: Scope) -> Figure:
    """The on-time share to expect from each remedy, ranked beside adding nodes."""
    today = _today(scope)
    verdict, in_pool = today.verdict, today.decision.pool.in_pool
    steps = {step.action: (step.on_time_share, step.cause == "capacity") for step in verdict.remedies}
    for plan in filter(None, (verdict.plan, verdict.runner_up)):
        steps[plan.action] = plan.on_time_share, plan.gpus > today.model.gpus
    rows = [(words.capital(name), "Buy" if buys else "Fix", share) for name, (share, buys) in steps.items()]
    rows.sort(key=lambda row: -row[2])
    rows.append(("Change nothing", "Recorded", today.on_time_share()))
    ranked = pl.DataFrame(rows, ["remedy", "kind", "on_time_share"], orient="row")
    finding = {
        "yes": f"The target can be met{in_pool} without buying",
        "marginal": f"The target may be met{in_pool} without buying",
        "no": f"No fix short of buying reaches the target{in_pool}",
        "unknown": f"Unexplained waits put the target out of reach{in_pool}",
    }[verdict.enough]
    finding = f"The target is met{in_pool} with no change" if verdict.target_met else finding
    palette = {"Fix": theme.BLUE, "Buy": theme.ORANGE, "Recorded": theme.GREY}
    # In a column of their own, the values stay clear of the target's line.
    shares = marks.bars(ranked.with_columns(end=1.0), "remedy", "on_time_share", ON_TIME, ".1%", palette)
    subtitle = "Jobs expected on time, with the history replayed under each remedy"
    chart = (shares + marks.upright(today.model.target, "Target")).titled(finding, subtitle)
    notes = [_EXPECTED]
    if today.decision.spared:
        notes.append(f"Today there are {promised(today, today.on_time_share())}.")
    notes += [f"{words.capital(step.action)}: {promise(step)}." for step in verdict.remedies if step.excludes]
    return Figure(verdict.headline.action, chart, ranked[:-1], notes=notes)


def _remedies(scope: Scope) -> Several | None:
    ranked = {words.capital(fix.order): cause for cause, fix in _today(scope).remedies.items()}
    return Several("Add remedies", ranked) if ranked else None


def _added_nodes(scope: Scope) -> Slider:
    model = _today(scope).model
    nodes = math.ceil(model.gpus / model.node_size)
    label = "Add GPUs" if model.node_size == 1 else f"Add nodes of {words.count(model.node_size, 'GPU')}"
    return Slider(label, -(nodes // 2), max(nodes, 4), 0, format="+,.0f")


def _policy(scope: Scope) -> Choice:
    present = _today(scope).model.trust.fits[0].policy
    others = {words.capital(POLICY_NAMES[policy]): policy for policy in POLICIES if policy != present}
    return Choice("Policy", {f"As today: {POLICY_NAMES[present]}": present} | others)


def _offered(option: str, control: Control, remedy: str = "") -> Callable[[Scope], Control | None]:
    """Only where it can do something, and is not already one of the verdict's remedies."""

    def fit(scope: Scope) -> Control | None:
        today = _today(scope)
        return control if option in today.options and remedy not in today.remedies else None

    return fit


def _lift_limits(scope: Scope) -> Control | None:
    offer = _offered("lift_limits", Toggle("Lift the per-user limits"), "user_limits")
    return offer(scope) if any(limit.kind == "user" for limit in _today(scope).model.limits) else None


def _quota_account(scope: Scope) -> Choice | None:
    """Those that have a quota come first."""
    model = _today(scope).model
    names = model.history.policy.names("account")
    quotas = {
        limit.name: f"{limit.name} (now {words.count(limit.level, 'GPU')})"
        for limit in model.limits
        if (limit.kind, limit.unit, limit.each) == ("account", "gpus", None) and limit.name in names
    }
    labelled = {quotas.get(name, name): name for name in sorted(names, key=lambda name: name not in quotas)}
    return Choice("Quota for account", labelled) if names else None


def _first_qos(scope: Scope) -> Choice | None:
    names = _today(scope).model.history.policy.names("qos")
    return Choice("QOS to serve first", names, blank=_AS_TODAY) if len(names) > 1 else None


@panel(
    "what_if",
    compare=False,
    computed="the replay of the jobs under the chosen changes",
    aliases={"sizing": {"start": "size"}},
    start=Choice("Start from", _STARTS),
    remedies=_remedies,
    added_nodes=_added_nodes,
    growth=Slider("Growth in jobs", -0.5, 1, 0, step=0.05, format="+.0%"),
    speedup=Slider("Speed-up (x)", 0.5, 4, 1, step=0.1, format=".1f"),
    target=Assumed("target.share"),
    policy=_policy,
    quota_account=_quota_account,
    quota_gpus=_offered("quotas", Number("Quota (GPUs)", placeholder=_AS_TODAY)),
    user_gpus=Number("Cap on each user (GPUs)", placeholder=_AS_TODAY),
    first_qos=_first_qos,
    time_limit_hours=Number("Time limit (hours)", placeholder=_AS_TODAY),
    preemption=_offered("preemption", Choice("Preemption", {"on": True, "off": False}, blank=_AS_TODAY)),
    checkpoint_minutes=_offered("checkpoint_minutes", Number("Checkpoint every (min)", placeholder="never")),
    lift_limits=_lift_limits,
    merge_pools=_offered("merge_pools", Toggle("Merge with the pools of the same GPU"), "pool_walls"),
    one_rack=_offered("one_rack", Toggle("Keep each job in one rack")),
)
def what_if(scope: Scope, start: str, added_nodes: int, nodes: int | None = None, **changes: Any) -> Figure:
    """The history replayed with other nodes, jobs, GPUs or settings, or the verdict's remedies.

    It shows the change's lines for Slurm, and who gains and who loses. `nodes` sets the pool's size.
    """
    today, what = _today(scope), _scenario(scope, start, **changes)
    model, decision, verdict = what.model, what.decision, what.verdict
    nodes = math.ceil(_starting_gpus(what, start) / model.node_size) if nodes is None else nodes
    gpus = what.size_with(nodes + added_nodes)
    # Today's size stands for the pool as it was, so that changing nothing gives the record.
    resized = None if gpus == model.gpus else gpus
    share = what.on_time_share(resized)
    finding = f"{words.count(gpus, 'GPU')}{decision.pool.in_pool} would start {promised(what, share)}"
    first_answer(finding)  # from one replay; the rest takes dozens
    size = what.size()
    whose = _THESE if decision.spared else decision.pool.in_pool
    recorded = f"{words.share(today.on_time_share(), 1)} recorded{whose}"
    changed = {"What if": what} if set(what.sweep.changes) != set(today.sweep.changes) else {}
    data = _curves(changed | {_TODAY: today}, size, gpus, verdict.plan.gpus if verdict.plan else gpus)
    effects = what.effects(resized).filter(ONE_OF_SEVERAL) if changed or resized else None
    meets, orders = share >= model.target, words.listing((fix.order for fix in what.fixes), len(what.fixes))
    said = (
        f"That {'meets' if meets else 'misses'} the target of {words.share(model.target)}.",
        _size_sentence(what, size),
        orders and f"Both assume that you {orders}.",
        "" if effects is None else losers(effects),
        _against_plan(verdict, gpus, share),
    )
    needed = words.span(size.low, size.high) if size else "Out of reach"
    stats = [Stat("On time", words.share(share, 1), recorded, "good" if meets else "bad")]
    stats += _waits(today, what, resized, share)
    stats.append(Stat("GPUs for the target", needed, f"{words.number(model.gpus)} on hand"))
    drawn = "The history on each size. Dashed: the target. Shaded: the size for it, from best to worst case."
    chart = _chart(data, what, resized, size).titled(finding, drawn)
    tables = [] if effects is None else [*_lines_table(what), effects_table(effects)]
    notes = [_EXPECTED, *_notes(what, effects is not None)]
    return Figure(" ".join(filter(None, said)), chart, data, stats=stats, tables=tables, notes=notes)


def _scenario(scope: Scope, start: str, remedies: Sequence[str] = (), **changes: Any) -> Scenario:
    policy, first = changes.pop("policy", None), changes.pop("first_qos", None)
    account, gpus = changes.pop("quota_account", ""), changes.pop("quota_gpus", None)
    check_count(**given(quota_gpus=gpus))
    wanted = WhatIf(quotas=given(**{account: gpus}), tiers=[first] if first else [], **changes)
    what = scenario(scope, wanted, policy=policy)
    if start == "plan" and (plan := what.verdict.plan):
        remedies = [*remedies, *(step.cause for step in plan.steps)]
    ticked = (fix for cause, fix in what.remedies.items() if cause in remedies)
    return replace(what, fixes=tuple(dict.fromkeys([*what.fixes * (start == "size"), *ticked])))


def _starting_gpus(what: Scenario, start: str) -> float:
    verdict, today = what.verdict, what.model.gpus
    if start == "plan" and verdict.plan:
        return verdict.plan.gpus
    # Where the verdict gives no size, nothing suggests giving GPUs up.
    size = what.size() if start == "size" else None
    return size.high if size and (verdict.gpus_needed or size.high > today) else today


def _against_plan(verdict: Verdict, gpus: float, share: float) -> str:
    if (plan := verdict.plan) is None:
        return f"The verdict says: {words.lower(verdict.headline.action)}"
    promised_too = "" if (gpus, share) == (plan.gpus, plan.on_time_share) else f", for {promise(plan)}"
    return f"The verdict's plan is to {plan.action}{promised_too}."


def _lines_table(what: Scenario) -> list[Table]:
    commands, conf = what.model.lines(what.sweep.changes)
    rows = [("slurm.conf", line) for line in conf] + [("a shell", line) for line in commands]
    title = "For a Slurm administrator: the changes that a line can make"
    return [Table(pl.DataFrame(rows, ["where", "command"], orient="row"), title)] if rows else []


def _waits(today: Scenario, what: Scenario, gpus: float | None, share: float) -> Iterator[Stat]:
    """Each recorded figure, moved by what the change does to it in the replay."""
    model, limit_s = today.model, today.model.history.site.target.wait_s
    replays = model.waits(today.sweep.changes), model.waits(what.sweep.changes, gpus)
    before, after = (by_row(model.history, jobs, wait_s) for (jobs, _), wait_s in replays)
    unscored = [change.unscored for change in what.sweep.changes if change.unscored is not None]
    rows = model.scored & model.history.started & ~np.any(unscored, axis=0)
    for label, measure in (("Mean wait", np.mean), ("95th percentile wait", _p95)):
        recorded, was, now = (
            measure(wait_s[rows & np.isfinite(wait_s)]) for wait_s in (model.history.wait_s, before, after)
        )
        # Growing from next to nothing, a ratio would blow up the replay's error.
        expected = recorded * now / was if now < was else recorded + now - was
        text = words.duration(expected)
        # The share is the more cautious figure, and counts the jobs that nothing helps.
        if measure is _p95 and now != was and (expected <= limit_s) != (share >= 0.95):
            text = f"{'under' if share >= 0.95 else 'over'} {words.duration(limit_s)}"
        yield Stat(label, text, f"{words.duration(recorded)} recorded{_THESE * bool(unscored)}")


def _p95(wait_s: Floats) -> float:
    return float(np.quantile(wait_s, 0.95)) if len(wait_s) else math.nan


def _notes(what: Scenario, changed: bool) -> tuple[str, ...]:
    notes = {
        "Waits move likewise, under the closest policy. They leave out jobs too large for the pool.": True,
        "The pool changed size. Today's stands for that history; others stay fixed.": not what.model.constant,
        "The top of the range holds under every policy that fits and in most resampled weeks, and serves the "
        "jobs that gave up waiting. Sizes hold no margin for growth.": True,
        "A group's change is the replay's own, with no margin. Its wait includes lost work.": changed,
        "A job over the time limit runs in parts, and queues for each.": what.what_if.time_limit_hours,
        "Growth adds copies of recorded jobs from new users.": what.what_if.growth > 0,
        "A speed-up shortens every job alike.": what.what_if.speedup != 1,
    }
    return applicable(notes)


def _size_sentence(what: Scenario, size: Size | None) -> str:
    gpus = what.model.gpus
    if size is None:
        return f"However many GPUs are added, the share stops near {words.share(what.sweep.ceiling.share)}."
    held = "" if what.model.constant else ", if held throughout"
    on_hand = f"the {words.count(gpus, 'GPU')} on hand"
    least, most = size.low - gpus, size.high - gpus
    more = f"{words.span(least, most) if least > 0 else f'up to {words.number(most)}'} more than {on_hand}"
    if size.on_time_share < what.model.target:
        enough = f"no more than {on_hand}" if size.high <= gpus else more
        return f"Unexplained waits put the target out of reach. The other jobs need {enough}."
    reach = f"{words.capital(on_hand)} would reach the target{held}."
    return reach if size.high <= gpus else f"The target takes {more}."


def _curves(named: Mapping[str, Scenario], size: Size | None, *also: float) -> pl.DataFrame:
    """All on the same sizes, which include those that are marked and reach a little past them."""
    model = next(iter(named.values())).model
    sizes = np.array([model.gpus, *also, *((size.low, size.high) if size else ())])
    marked, nodes = (sizes - model.gpus) / model.node_size, model.gpus / model.node_size
    margin = max(0.15 * nodes, 2)
    least = max(marked.min() - margin, min(1 - nodes // 1, 0))
    steps = np.linspace(least, marked.max() + margin, _CURVE_POINTS)
    added = sorted({round(each) for each in (*steps, *marked)})
    rows = [
        (name, what.sweep.gpus(nodes), nodes, forecast.share if nodes else what.on_time_share())
        for name, what in named.items()
        for nodes, forecast in what.sweep.forecasts(added).items()
    ]
    return pl.DataFrame(rows, ["scenario", "gpus", "added_nodes", "on_time_share"], orient="row")


def _chart(curves: pl.DataFrame, what: Scenario, chosen: float | None, needed: Size | None) -> Chart:
    palette = {"What if": theme.BLUE, _TODAY: theme.GREY if "What if" in curves["scenario"] else theme.BLUE}
    ticks, scale = {"format": ",d", "tickMinStep": 1}, {"zero": False, "nice": False}
    x = marks.amount("gpus", "Size of the pool (GPUs)", axis=ticks, scale=scale)
    y, color = marks.amount("on_time_share", ON_TIME), marks.colors(curves["scenario"], palette)
    chart = marks.line(marks.plot(curves), x, y, color=color) + marks.threshold(what.model.target)
    chart += marks.upright(what.model.gpus, "Today", y=theme.HEIGHT - 6)
    chart += marks.upright(chosen, words.count(chosen, "GPU"), y=theme.HEIGHT - 21) if chosen else None
    return marks.band((needed.low, needed.high), "x") + chart if needed else chart
