"""The verdict on a pool whose jobs were replayed: its headline, its evidence and its confidence."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gpukit import _text as words
from gpukit._replay.changes import IN_ONE_RACK
from gpukit._replay.history import as_dates
from gpukit._replay.model import Model
from gpukit._replay.trust import Trust
from gpukit._replay.waiting import names_hosts
from gpukit._replay.world import POLICY_NAMES
from gpukit._thresholds import Thresholds
from gpukit._verdict.cause import Finding, causes, costliest_first
from gpukit._verdict.causes.capacity import shortage
from gpukit._verdict.decision import Decision, last_class
from gpukit._verdict.pool import Pool
from gpukit._verdict.presenter import buy_nothing, no, perhaps, promise, yes
from gpukit._verdict.queue import Fix, QueueCause
from gpukit._verdict.result import Enough, Headline, Plan, Verdict

Answer = tuple[Enough, str, Headline]  # with the cause


def judge(decision: Decision) -> Verdict:
    pool, model, (plan, runner_up, spare) = decision.pool, decision.model, decision.plans()
    findings, evidence = [fix.finding for fix in decision.reported], [*pool.record(), *_best_effort(model)]
    if pool.target_met:
        enough, cause, headline = _met(decision, pool.costliest_waste(findings), spare)
    else:
        enough, cause, headline = _missed(decision, plan, findings)
        evidence += _lateness(pool, model)
    if enough == "no":
        findings.append(shortage(decision.waiting["capacity"], headline.action))
    return pool.verdict(
        enough,
        cause,
        headline,
        trust=model.trust.grade,
        confidence=confidence(model.trust, measured=bool(pool.target_met)),
        gpus_needed=decision.gpus_needed(),
        plan=plan,
        runner_up=runner_up,
        spare=spare,
        evidence=(*evidence, *_policy(model), *_caveats(decision)),
        findings=findings,
        remedies=decision.remedies(),
        waiting_shares={name: waited.share for name, waited in decision.waiting.items() if waited.share},
        warnings=[*_contradictions(model), *_suspected_quotas(decision)],
        missing={each.name: each.missing_log(model) for each in causes(QueueCause)},
    )


def _met(decision: Decision, waste: Finding | None, spare: Plan | None) -> Answer:
    pool, history = decision.pool, decision.model.history
    lost = f", but {words.share(waste.share)} of the GPU time is lost. {waste.summary}" if waste else "."
    gpus, cause, reason = pool.hours.gpus, waste.cause if waste else "none", _service(pool) + lost
    if decision.situation == "barely met":
        action = f"Buy nothing yet, and look again in a month. {waste.advice if waste else ''}".strip()
        return "marginal", cause, Headline(perhaps(gpus, ": many weeks miss the target"), reason, action)
    action = buy_nothing(waste)
    if spare and gpus:
        late = {name: history.late[history.covered(n)] for n, name in enumerate(history.pools)}
        short = [name for name, own in late.items() if own.sum() > (1 - pool.site.target.share) * len(own)]
        use = f"lent to {words.listing(short, 3)}" if short else "lent, retired or not renewed"
        action += f" {words.count(spare.gpus, 'GPU')} would start {promise(spare)}, so"
        action += f" {words.number(gpus - spare.gpus)} could be {use}."
    return "yes", cause, Headline(yes(gpus), reason, action)


def _missed(decision: Decision, plan: Plan | None, findings: Sequence[Finding]) -> Answer:
    pool, main, size = decision.pool, decision.main, decision.size
    gpus, service, first = pool.hours.gpus, _service(pool), _do(main, plan)
    match decision.situation:
        case "short":
            return "no", "capacity", _short(decision, plan)
        case "untested":
            return _untested(decision, costliest_first([*findings, *pool.telemetry.findings]))
        case "last class":
            qos, others = decision.spared or "", words.share(decision.forecast().share)
            said = Headline(
                perhaps(gpus, f", if QOS {qos} is meant to wait"),
                f"{service}. QOS {qos} waits most; of the other jobs, {others} start on time.",
                f"{first}Buy nothing yet. {_declare(qos)}",
            )
            return "marginal", main.cause if main else "none", said
        case "unexplained":
            said = Headline(
                "Unknown: jobs wait for something that the logs do not show.",
                f"{service}. {words.share(decision.model.unexplained_share)} are late for no reason on "
                f"record, and more GPUs would not help them.{f' {main.finding.summary}' if main else ''}",
                f"{first}Buy nothing. Find out what holds those jobs: look for reservations, licences and "
                "holds, and export the jobs with Eligible and Reason.",
            )
            return "unknown", main.cause if main else "unknown", said
        case "grown":
            said = Headline(
                perhaps(gpus, ", now that the pool has grown"),
                f"{service}, but the pool was smaller for part of that time.",
                "Judge the weeks since it grew, with --since, before buying more.",
            )
            return "marginal", "capacity", said
    if not (main and plan):
        enough = f" {words.count(size.high, 'GPU')} would be sure to do." if size else ""
        swing = perhaps(gpus, ": the miss is within the swing from week to week")
        said = Headline(swing, f"{service}.", f"Measure for another month before buying.{enough}")
        return "marginal", "capacity", said
    sure = decision.situation == "fixable"
    condition = ", apart from a burst of work" if main.excludes else ", once a cheaper cause is fixed"
    action = first + ("Buy nothing." if sure or main.excludes else "Measure again before buying.")
    said = Headline((yes if sure else perhaps)(gpus, condition), f"{service}. {main.finding.summary}", action)
    return "yes" if sure else "marginal", main.cause, said


def _short(decision: Decision, plan: Plan | None) -> Headline:
    pool, model, size = decision.pool, decision.model, decision.size
    rest = "and no fix short of buying would change that"
    if decision.chosen:
        best = _short_of(decision.forecast(decision.chosen).share, model.target)
        rest = f"and the fixes short of buying reach {best} together"
    reason = f"{_service(pool)}, {rest}."
    if not (size and plan):
        action = "No size reaches the target. Review it, and the scheduler's limits, before buying."
        return Headline(no(pool.hours.gpus), reason, action)
    added, others = size.high - model.gpus, [step.action for step in plan.steps[1:]]
    nodes = f" ({words.count(round(added / model.node_size), 'node')})" if model.node_size > 1 else ""
    action = f"Add {words.count(added, 'GPU')}{nodes}{f', and {words.listing(others)}' if others else ''}. "
    meets = plan.on_time_share >= model.target
    action += f"That would start {'' if meets or model.out_of_reach else 'at least '}{promise(plan)}"
    action += "; no size helps the jobs that nothing explains." if model.out_of_reach else "."
    if pool.full_and_steady:
        months = words.span(*pool.thresholds.lead_time_months)
        action += f" Demand is steady, so order now: delivery takes {months} months."
    else:
        action += " Compare buying them with renting for the peaks."
    needs = "the target needs" if meets else "the queue needs"
    return Headline(no(pool.hours.gpus, f": {needs} {words.span(size.low, size.high)}"), reason, action)


def _untested(decision: Decision, findings: Sequence[Finding]) -> Answer:
    pool, size, top = decision.pool, _to_get_a_size(decision), next(iter(findings), None)
    waste = sum(finding.gpu_hours or 0 for finding in pool.telemetry.findings)
    useful = ((pool.hours.allocated_gpu_hours or 0) - waste) / (pool.hours.available_gpu_hours or math.inf)
    if useful > pool.thresholds.full_allocated_share:
        reason = f"{_service(pool)}, and jobs put {words.share(useful)} of the GPU time to use."
        action = f"Plan for more GPUs, but order none on this alone. {size}"
        return "no", "capacity", Headline(no(pool.hours.gpus), reason, action)
    said = Headline(
        "Unknown: jobs wait, but the record does not show that GPUs are short.",
        f"{_service(pool)}. {top.summary if top else 'The replay cannot reproduce those waits.'}",
        f"Buy nothing yet. {top.advice + ' ' if top else ''}{size}",
    )
    return "unknown", top.cause if top else "unknown", said


def _to_get_a_size(decision: Decision) -> str:
    model = decision.model
    site, sized = model.history.policy, decision.pool.hours.capacity_basis != "inferred"
    stated = site.scheduler or site.limits
    known = {
        "declare the pool's size and its changes under [[capacity]] in gpukit.toml": sized,
        "ingest the outages from sacctmgr show event": model.history.machines.outages_logged,
        "export jobs with NodeList, Eligible and Reason": names_hosts(model.history, model.pool),
        "export the policy with gpukit pull, or declare any limits in gpukit.toml": stated,
    }
    steps = [step for step, done in known.items() if not done][:2]
    steps.append("choose a period with no reservation or change of policy (--since, --until)")
    if model.trust.overfull:
        steps = ["correct [[capacity]] in gpukit.toml, which is below what jobs held"]
    elif model.trust.grade == "untestable":
        steps = ["find out why the jobs that never ran were held, since hardly any other job waited"]
    return f"To get a size, {words.listing(steps)}."


def _service(pool: Pool) -> str:
    """How jobs fared against the target."""
    assert pool.waits is not None
    waits, target = pool.waits, pool.site.target
    within, goal = f"start within {words.duration(target.wait_s)}", words.share(target.share)
    jobs = "the jobs that are not best-effort" if waits.best_effort_jobs else "jobs"
    if pool.target_met:
        return f"{words.share(waits.on_time_share)} of {jobs} {within}, which meets the {goal} target"
    if (waits.on_time_share or 0) >= target.share:
        few = f"Counting jobs that never ran, {_short_of(waits.strict_on_time_share, target.share)}"
    else:
        few = f"Only {_short_of(waits.on_time_share, target.share)} of {jobs}"
    return f"{few} {within}, against a target of {goal}"


def _short_of(share: float | None, target: float) -> str:
    """A share that misses the target must not be rounded up to it."""
    if share is None or share >= target or words.share(share) != words.share(target):
        return words.share(share)
    return words.share(math.floor(share * 1000) / 1000, 1)


def _do(fix: Fix | None, plan: Plan | None) -> str:
    """The main advice, any other steps, and what they bring."""
    if not (fix and plan):
        return ""
    others = [step.action for step in plan.steps if step.cause != fix.cause]
    also = f" Also {words.listing(others, len(others))}." if others else ""
    return f"{fix.finding.advice}{also} That would start {promise(plan)}. "


def _declare(qos: str) -> str:
    line = f"best_effort = [{json.dumps(qos, ensure_ascii=False)}]"
    return f"If it is meant to wait, add {line} under [target] in gpukit.toml; if not, add best_effort = []."


def confidence(trust: Trust, measured: bool = False) -> str:
    best = trust.best
    match = (
        f"A replay under {POLICY_NAMES[best.policy]} starts {words.share(best.figures.on_time_share)} of "
        f"jobs on time with a mean wait of {words.duration(best.figures.mean_wait_s)}; the record has "
        f"{words.share(trust.recorded.on_time_share)} and {words.duration(trust.recorded.mean_wait_s)}."
    )
    if best.grade == "amber" and best.group_gap > Thresholds.comfort_share:
        match += f" It is furthest off for {best.worst_group}: {words.points(best.group_gap, signed=False)}."
    said = {
        "green": f"High (green). {match}",
        "amber": f"Moderate (amber), so read sizes as a range. {match}",
        "red": f"Low (red): no policy reproduces the record, so nothing is predicted. {match}",
        "untestable": "Low. Hardly any job waited, so a replay cannot be tested.",
    }[trust.grade]
    if trust.overfull:
        said = "Low (red). Jobs held far more GPUs than the stated capacity, so no replay can be trusted."
    return f"The answer is measured. For other sizes: {words.lower(said)}" if measured else said


def _best_effort(model: Model) -> Iterator[str]:
    history = model.history
    if (rows := history.best_effort & history.selected & history.ran_in(model.pool)).any():
        names = (name for names in history.best_effort_classes.values() for name in names)
        why = "" if history.site.target.best_effort else ", which the policy lets others preempt"
        yield (
            f"The target does not cover {words.count(int(rows.sum()), 'best-effort job')} "
            f"({words.listing(names)}{why}): {words.share((~history.late[rows]).mean())} "
            f"started on time, and their mean wait was {words.duration(history.wait_s[rows].mean())}."
        )


def _policy(model: Model) -> Iterator[str]:
    """What the replay left out, the work that preemption cost, and the jobs that span racks."""
    history, policy = model.history, model.history.policy
    if policy.not_modelled:
        yield f"Read from the exported policy, and not modelled: {words.listing(policy.not_modelled, 100)}."
    own = history.selected & history.ran_in(model.pool)
    cut = own & history.having("state", "preempted")
    if cut.any() and policy.scheduler and not history.checkpoints:
        ended, hours = words.count(cut.sum(), "attempt"), round(history.gpu_hours[cut].sum())
        lost = words.count(hours, "GPU-hour")
        yield f"Preemption ended {ended} after {lost}; a job with no checkpoints loses that work."
    if (spanning := own & history.machines.spans_racks).any():
        share = words.share(spanning.sum() / (own & (history.machines.host_counts > 1)).sum())
        said = f"{share} of the jobs on several nodes spanned racks or switches."
        if model.trust.tested:
            cost = words.points(model.share([IN_ONE_RACK]) - model.share())
            said += f" Keeping each within one would change the on-time share by {cost}."
        yield said


def _contradictions(model: Model) -> Iterator[str]:
    """Where the record does not bear out the export, which shows only the present."""
    history, broken = model.history, model.calibration.broken
    said = [
        f"{words.share(broken[limit])} of the starts passed its limit of {limit}, which is therefore left out"
        for limit in history.policy.binding_in(model.pool, broken)
    ]
    if scheduler := history.policy.scheduler:
        unlisted = (limit for limit in model.limits if limit.basis == "reason")
        said += [f"jobs waited at a limit of about {limit}, which is replayed too" for limit in unlisted]
        preempted = (history.covered(model.pool) & history.having("state", "preempted")).sum()
        if preempted and not scheduler["preemption"]:
            said.append(f"it allows no preemption, which ended {words.count(preempted, 'job')}")
    if model.rejected:
        replayed = words.share(model.rejected.figures.on_time_share)
        recorded = words.share(model.trust.recorded.on_time_share)
        instead = ", so an inferred policy is used" * model.trust.tested
        said.append(f"its replay has {replayed} on time against {recorded}{instead}")
    if said:
        day = words.day(history.policy.settings.as_of, history.site.timezone)
        yield (
            f"The record contradicts the policy exported on {day}: {'; '.join(said)}. If the policy changed, "
            "judge the time since then, with --since."
        )


def _suspected_quotas(decision: Decision) -> Iterator[str]:
    """A quota that a full pool hides would keep its group off the GPUs that are bought."""
    model = decision.model
    for quota in model.calibration.suspected[model.pool] if decision.situation == "short" else ():
        yield (
            f"Before buying, check whether there is a quota of {quota}: jobs often waited at that level, and "
            "the pool was too full to tell why. If there is, raise it, or the added GPUs will help less."
        )


def _lateness(pool: Pool, model: Model) -> Iterator[str]:
    """When it came, from whom, whether the last weeks differ, and what nothing explains."""
    history, late, limits = model.history, model.late, pool.thresholds
    days, counts = np.unique(history.day[late], return_counts=True)
    worst = np.argsort(-counts, kind="stable")[:2]
    named = map(words.day, as_dates(np.sort(days[worst])))
    said = f"{words.share(counts[worst].sum() / late.sum())} of the late jobs came on {words.listing(named)}"
    for user in history.costliest("user_name", late.astype(float), limit=1):
        said += f", and {words.share(history.having('user_name', user)[late].mean())} from user {user}"
    yield f"{said}."
    started = model.scored & history.started  # as in the recorded share
    recent = history.day > history.day[started].max(initial=0) - limits.recent_days
    if pool.hours.days >= 2 * limits.recent_days and (started & ~recent).any():
        now, before = ((~history.late[started & part]).mean() for part in (recent, ~recent))
        change = "much as" if abs(now - before) < limits.green_gap_share else f"against {words.share(before)}"
        yield f"In the last {limits.recent_days} days {words.share(now)} were on time, {change} before."
    if model.unexplained_share >= limits.noise_share:
        reasons = history.costliest("reason", (late & model.calibration.held).astype(float), limit=2)
        yield (
            f"About {words.share(model.unexplained_share)} of jobs wait past the target although they have "
            "room. They stay late under every remedy and size."
            + (f" Their commonest Reason is {words.listing(reasons, conjunction='or')}." if reasons else "")
        )


def _caveats(decision: Decision) -> Iterator[str]:
    model, size = decision.model, decision.size
    if not model.trust.tested or decision.pool.target_met:
        return
    for fix in decision.fixes:
        if model.forecast([fix.change]).starves:
            yield f"One fix gets no credit, as it would starve the largest jobs: {fix.order}."
    if not size or size.high <= model.gpus:
        return
    gap = model.trust.best.figures.on_time_share - model.trust.recorded.on_time_share
    if gap > decision.pool.thresholds.comfort_share:
        yield (
            f"The replay is {words.points(gap, signed=False)} kinder than the record. Every promise counts "
            "those jobs as still late, so the outcome may well be better."
        )
    if decision.situation != "short":
        yield "The size needed counts on no fix to machines or jobs: it is what to buy if those fail."
    elif model.calibration.tiers and (qos := last_class(model)):
        less = replace(decision, spared=qos).size_with(decision.assumed)
        if less:
            yield (
                f"The size serves QOS {qos} too, which is always served last; the other jobs need "
                f"{words.count(less.high, 'GPU')}. {_declare(qos)}"
            )
