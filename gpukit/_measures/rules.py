"""The field's rules of thumb, each with its value here and its outcome."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from gpukit import _recipes
from gpukit import _text as words
from gpukit._errors import MissingDataError
from gpukit._measures.allocation import weighted_mean
from gpukit._measures.bands import WORKLOADS, bands, latency
from gpukit._measures.demand import levels
from gpukit._measures.headroom import Headroom, expansion_alarm, headroom
from gpukit._measures.scope import Scope
from gpukit._measures.spans import coverage, queued_pools
from gpukit._measures.usage import communication_share, read_share, slower_jobs
from gpukit._measures.waits import wait_summary, wait_trend, waits
from gpukit._site import Site
from gpukit._thresholds import Band, Thresholds

_COLUMNS = ("rule", "says", "value", "outcome", "meaning", "needs")
_MOST_POOLS = 6

# A QOS is urgent if its name has one of these words, and none of the next.
_URGENT = re.compile(r"\b((high(est)?)(prio(rity)?)?|urgent|critical|premium|prod(uction)?)\b|^prio(rity)?$")
_NOT_URGENT = re.compile(r"\b(no[nt]?|pre|low(est)?|high (mem(ory)?|cpu|throughput))\b")


class Reading(NamedTuple):
    """What a rule makes of the data, or why it could not be checked."""

    value: str | None
    meaning: str
    warns: bool | None = None  # None if the rule sets no limit
    needs: str | None = None
    checked: bool = True

    @property
    def outcome(self) -> str:
        if not self.checked:
            return "not checked"
        return "note" if self.warns is None else "warning" if self.warns else "ok"


Check = Callable[[Scope], Iterable[Reading]]


def rules(scope: Scope) -> pl.DataFrame:
    """A row per reading. `outcome` is ok, warning, note (the rule sets no limit) or not checked.

    Clusters whose settings differ are read one by one, so a check may take `scope.site` for all it sees.
    """
    with scope.database.reading():
        parts = {"": scope}
        if scope.agreed(lambda site: (site.thresholds, site.target)) is None:
            parts = {cluster: scope.narrow(cluster=cluster) for cluster in scope.sites}
        rows = [
            (rule, says, _of(cluster, reading.value), reading.outcome, reading.meaning, reading.needs)
            for cluster, part in parts.items()
            for rule, says, check in _rules(part)
            for reading in _read(check, part)
        ]
    return pl.DataFrame(rows, dict.fromkeys(_COLUMNS, pl.String), orient="row")


def _of(whose: str, value: str | None) -> str | None:
    return ": ".join(filter(None, (whose, value))) or None


def _read(check: Check, scope: Scope) -> list[Reading]:
    """A check that lacks its log is not checked, never passed."""
    try:
        return list(check(scope))
    except MissingDataError as missing:
        return [Reading(None, missing.message, needs=missing.needs, checked=False)]


def _rules(scope: Scope) -> list[tuple[str, str, Check]]:
    limits = scope.site.thresholds
    training, inference, mixed = (span(getattr(limits, f"{name}_band_pct")) for name in WORKLOADS)
    band = f"Training {training} busy with prompt starts; inference {inference} with stable P99; "
    full = f"Over {words.share(limits.alarm_allocated_share)} allocated for {limits.alarm_days} days"
    most = words.share(limits.communication_share)
    return [
        ("Reference band", f"{band}mixed {mixed} with priority jobs first", _bands),
        ("Headroom", "GPUs x availability x days, less demand, stays above zero", _headroom),
        ("Mean and peak", "Sizing on the mean queues; sizing on the peak idles", _mean_peak),
        ("Expansion alarm", f"{full}, with a mean wait over {limits.alarm_wait_hours:g} h", _alarms),
        ("Growing waits", "Waits that grow from minutes to hours are a sign of shortage", _growing_waits),
        ("Slower jobs", "A job that runs slower than a month ago is a sign of shortage", _slower_jobs),
        ("Inference timeouts", "Timeouts with no change of code are a sign of shortage", _timeouts),
        ("Mean wait", "The mean wait stays within the target", _mean_wait),
        ("Storage reads", "Reads leave bandwidth to spare", _storage),
        ("Communication", f"Over {most} of step time is a problem", _communication),
    ]


def _several_pools(scope: Scope) -> list[tuple[str, str]]:
    """The cluster and name of each pool with a queue, unless only one pool is on record."""
    pools = coverage(scope).unique(["cluster", "pool"], maintain_order=True)
    return pools.filter(serving=False).select("cluster", "pool").rows() if len(pools) > 1 else []


def _by_pool(whole: Callable[[], Reading], pools: list[tuple[str, Reading]]) -> list[Reading]:
    """One pool's spare GPUs would hide another's shortage. Of many, only the worrying ones are listed."""
    readings = [each._replace(value=_of(pool, each.value)) for pool, each in pools if each.checked]
    if len(readings) <= _MOST_POOLS:
        return readings or [whole()]
    total, worrying = whole(), [reading for reading in readings if reading.warns]
    more = f" {len(worrying)} of {len(readings)} pools warn on their own."
    return [total._replace(value=_of("all pools", total.value), meaning=total.meaning + more), *worrying]


def span(band: Band) -> str:
    return f"{words.span(*band)}%"


def _bands(scope: Scope) -> Iterator[Reading]:
    for pool in bands(scope).data.iter_rows(named=True):
        assumed = " (assumed)" if pool["assumed"] else ""
        band = span((pool["low_pct"], pool["high_pct"]))
        yield Reading(
            f"{pool['pool']}: {words.percent(pool['busy_pct'])} busy",
            f"{pool['position'].capitalize()} the {band} band for {pool['workload']}{assumed}."
            + aside(scope, pool),
            warns=pool["position"] != "inside",
        )
        yield condition(scope, pool)


def aside(scope: Scope, pool: dict[str, Any]) -> str:
    """What other rules say of a row of `bands`."""
    limits = scope.site_of(pool["cluster"]).thresholds
    busy, remarks = pool["busy_pct"], []
    if busy > limits.overload_pct:
        remarks.append(f" Above {limits.overload_pct:g}% is a warning of overload.")
    other, whose = {
        "training": (limits.large_model_band_pct, "Large-model clusters commonly sit at {}."),
        "inference": (limits.inference_steady_band_pct, "Another source allows {} in steady hours."),
    }.get(pool["workload"], ((0, 0), ""))
    if pool["position"] == "above" and other[0] <= busy <= other[1]:
        remarks.append(f" {whose.format(span(other))}")
    return "".join(remarks)


def condition(scope: Scope, pool: dict[str, Any]) -> Reading:
    """A band means little unless its pool also serves its users."""
    subject, check = {
        "training": ("start times", _starts_in_time),
        "inference": ("P99 latency", _latency_is_stable),
        "mixed": ("priority jobs", _priority_goes_first),
    }[pool["workload"]]
    (reading,) = _read(lambda own: [check(own)], scope.narrow(cluster=pool["cluster"], pool=pool["pool"]))
    return reading._replace(value=f"{pool['pool']}: {reading.value or subject}")


def _starts_in_time(scope: Scope) -> Reading:
    waited, target = wait_summary(scope), scope.site.target
    met = (waited.strict_on_time_share or 0) >= target.share
    return Reading(
        f"{words.share(waited.on_time_share)} of jobs start within {words.duration(target.wait_s)}",
        f"The target of {words.share(target.share)} is {'met' if met else 'missed'}.{waited.never_started}",
        warns=not met,
    )


def _latency_is_stable(scope: Scope) -> Reading:
    worst = latency(scope).data.row(0, named=True)
    if worst["stable"] is None:
        raise MissingDataError("There are too few latency samples to judge.", _recipes.LATENCY)
    target = scope.site.thresholds.latency_p99_ms
    over = f" It is over {words.number(target)} ms {words.share(worst['over_target_share'])} of the time."
    return Reading(
        f"P99 is {words.number(worst['rest_p99_ms'])} ms at rest, {words.number(worst['load_p99_ms'])} ms "
        "under load",
        f"Latency is {'stable' if worst['stable'] else 'not stable'}.{over if target else ''}",
        warns=not worst["stable"],
    )


def _is_urgent(qos: str | None, site: Site) -> bool:
    name = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", qos or "")).lower()
    is_best_effort = qos in (site.target.best_effort or ())
    return bool(_URGENT.search(name)) and not (_NOT_URGENT.search(name) or is_best_effort)


def _priority_goes_first(scope: Scope) -> Reading:
    classes = waits(scope, "qos").data.filter(pl.col("jobs") > 0)
    is_urgent = pl.Series([_is_urgent(qos, scope.site) for qos in classes["qos"]], dtype=pl.Boolean)
    if is_urgent.n_unique() < 2:
        raise MissingDataError("This needs an urgent QOS, such as 'high', and another.", _recipes.JOBS)
    urgent, others = (
        classes.filter(rows).select(weighted_mean("mean_wait_s", "jobs")).item()
        for rows in (is_urgent, ~is_urgent)
    )
    first = urgent <= max(others, Thresholds.prompt_wait_s)
    return Reading(
        f"priority jobs wait {words.duration(urgent)}, others {words.duration(others)}",
        f"Priority jobs are {'' if first else 'not '}served first.",
        warns=not first,
    )


def _headroom(scope: Scope) -> list[Reading]:
    def read(room: Headroom) -> Reading:
        return Reading(
            room.range,
            f"{room.reading} Availability is {'measured' if room.measured else 'assumed'}.",
            warns=room.short_lately or (None if room.uncertain else room.high_gpu_days <= 0),
        )

    total = headroom(scope)
    pools = total.by_pool() if _several_pools(scope) else []
    return _by_pool(lambda: read(total), [(pool, read(room)) for pool, room in pools])


def _mean_peak(scope: Scope) -> Iterator[Reading]:
    wanted = levels(queued_pools(scope))
    yield Reading(f"mean {words.number(wanted.mean)}, peak {words.count(wanted.peak, 'GPU')}", wanted.reading)


def _alarms(scope: Scope) -> list[Reading]:
    pools = _several_pools(scope)
    own = [(pool, _read(partial(_alarm, cluster=cluster, pool=pool), scope)[0]) for cluster, pool in pools]
    return _by_pool(lambda: next(_alarm(scope)), own)


def _alarm(scope: Scope, **pool: str) -> Iterator[Reading]:
    alarm, limits = expansion_alarm(scope, **pool), scope.site.thresholds
    months = words.span(*limits.lead_time_months)
    margin = words.share(limits.margin_share)
    plan = f" Delivery takes {months} months, so plan a quarter ahead, with a {margin} margin."
    yield Reading(alarm.latest, alarm.reading + (plan if alarm.days_rung else ""), warns=alarm.days_rung > 0)


def _growing_waits(scope: Scope) -> Iterator[Reading]:
    days, earlier_s, recent_s = wait_trend(scope)
    yield Reading(
        f"from {words.duration(earlier_s)} to {words.duration(recent_s)}",
        f"The mean wait in the first and last {round(days)} days of the latest quarter on record.",
        warns=recent_s >= max(Thresholds.growing_wait_s, earlier_s * scope.site.thresholds.wait_growth),
    )


def _slower_jobs(scope: Scope) -> Iterator[Reading]:
    repeated = slower_jobs(scope).data
    slower, meaning = repeated.filter("slower"), "Repeated jobs take as long as they did."
    if len(slower):
        earlier, recent = map(words.duration, slower.select("earlier_run_s", "recent_run_s").row(0))
        meaning = f"{slower['name'][0]} went from {earlier} to {recent}. Ask whether its work changed."
    count = f"{len(slower)} of {words.count(len(repeated), 'repeated job')} slower"
    yield Reading(count, meaning, warns=len(slower) > 0)


def _timeouts(scope: Scope) -> Iterator[Reading]:
    services = latency(scope).data.drop_nulls(["earlier_timeout_share", "recent_timeout_share"])
    if services.is_empty():
        raise MissingDataError("No timeouts are recorded.", f"{_recipes.LATENCY} --map timeout_share=SHARE")
    rise = pl.col("recent_timeout_share") - pl.col("earlier_timeout_share")
    worst = services.sort(rise).row(-1, named=True)
    earlier, recent = worst["earlier_timeout_share"], worst["recent_timeout_share"]
    growing = recent >= max(Thresholds.timeout_floor_share, earlier * scope.site.thresholds.wait_growth)
    yield Reading(
        f"{worst['service'] or worst['pool']}: from {words.share(earlier, 2)} to {words.share(recent, 2)}",
        "Timeouts are growing. Ask whether the code changed." if growing else "Timeouts are not growing.",
        warns=growing,
    )


def _mean_wait(scope: Scope) -> Iterator[Reading]:
    waited, target_s = wait_summary(scope), scope.site.target.wait_s
    if waited.mean_wait_s is None:
        raise MissingDataError(f"No job has started. {waited.censored}")
    long = waited.mean_wait_s > target_s
    yield Reading(
        words.duration(waited.mean_wait_s),
        f"{'Over' if long else 'Within'} the {words.duration(target_s)} target.{waited.never_started}",
        warns=long,
    )


def _storage(scope: Scope) -> Iterator[Reading]:
    used = read_share(scope)
    ceiling = "the site's ceiling" if used.declared else "each host's highest recorded rate"
    yield Reading(
        f"{'' if used.declared else 'at most '}{words.share(used.share)}",
        f"The mean, against {ceiling}; {words.share(used.highest_share)} on {used.highest}. A mean "
        "hides bursts, and iostat does not see network file systems.",
    )


def _communication(scope: Scope) -> Iterator[Reading]:
    spent = communication_share(scope)
    yield Reading(
        words.share(spent.share),
        f"The highest is {words.share(spent.highest_share)}, in {spent.highest or 'an unnamed run'}.",
        warns=spent.highest_share > scope.site.thresholds.communication_share,
    )
