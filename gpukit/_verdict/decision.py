"""Remedies replayed singly and together: which to apply, whether they are enough, and what to buy if not."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gpukit import _text as words
from gpukit._replay.changes import Change
from gpukit._replay.model import Forecast, Model
from gpukit._replay.sizing import Size, Sweep
from gpukit._thresholds import Thresholds
from gpukit._verdict.cause import cause_named
from gpukit._verdict.pool import Pool
from gpukit._verdict.queue import Fix, Waited, find_fixes, split_waiting
from gpukit._verdict.result import Effect, Excludes, GpusNeeded, Plan, Remedy

Situation = Literal[
    "met",  # the record meets the target
    "barely met",  # but not once it is shaken
    "fixable",  # remedies short of buying reach it
    "perhaps fixable",  # under some policies or shakings only
    "last class",  # only the class that is always served last misses it
    "unexplained",  # only jobs that nothing explains stand in the way
    "grown",  # the pool has since grown to a size that may do
    "short",
    "untested",  # no replay can be trusted
]
Fixes = tuple[Fix, ...]


@dataclass(frozen=True)
class Decision:
    """A pool's fixes, and what to do with them. Every panel and plan reads the verdict's own."""

    pool: Pool
    model: Model
    waiting: Mapping[str, Waited]
    fixes: Fixes
    situation: Situation = "untested"
    reported: Fixes = ()  # those whose findings are worth reading
    chosen: Fixes = ()  # the best that can be done short of buying
    main: Fix | None = None
    assumed: Fixes = ()  # what `size` counts on
    size: Size | None = None
    spared: str | None = None  # a QOS that is left out of the score, as if it were declared best-effort

    def changes(self, fixes: Iterable[Fix]) -> list[Change]:
        changes = [fix.change for fix in fixes]
        if self.spared:
            changes.append(Change.of("spare a class", unscored=self.model.history.having("qos", self.spared)))
        return changes

    def forecast(self, fixes: Iterable[Fix] = (), gpus: float | None = None) -> Forecast:
        return self.model.forecast(self.changes(fixes), gpus)

    def prepare(self, options: Iterable[Fixes], doing: str, gpus: float | None = None) -> None:
        self.model.prepare(((self.changes(fixes), gpus) for fixes in options), doing)

    def size_with(self, fixes: Iterable[Fix] = ()) -> Size | None:
        return Sweep(self.model, self.changes(fixes)).size() if self.model.gpus else None

    def gain(self, fix: Fix) -> float:
        forecast = self.forecast([fix])
        return 0 if forecast.starves else forecast.strict_share - self.forecast().strict_share

    def helps(self, fix: Fix) -> bool:
        return self.gain(fix) >= self.pool.thresholds.noise_share

    def plans(self) -> tuple[Plan | None, Plan | None, Plan | None]:
        """What to do, the next best thing, and what could be given up."""
        size, gpus = self.size, self.model.gpus
        if self.pool.target_met:
            return None, None, self._plan((), size.high) if size and size.high < gpus else None
        fixing = self._plan(self.chosen)
        buying = self._plan(self.assumed, size.high) if size and size.high > gpus else None
        if self.situation == "short":
            # A new limit is the site's to choose, so the purchase that does without it stands beside it.
            plain = tuple(fix for fix in self.assumed if not fix.rivals)
            dearer = self.size_with(plain) if plain != self.assumed else None
            return buying, self._plan(plain, dearer.high) if dearer else fixing, None
        if self.situation == "grown":
            return None, buying, None
        chosen = {fix.cause for fix in self.chosen}
        others = [fix for fix in self.fixes if chosen and fix.cause not in chosen and self.helps(fix)]
        return fixing, buying or self._plan(sorted(others, key=self.gain)[-1:]), None

    def remedies(self) -> tuple[Remedy, ...]:
        """Each alone, beside adding nodes alone."""
        model, size = self.model, self.size
        if not model.trust.tested or not model.gpus:
            return ()
        fixes = by_cause(filter(self.helps, self.fixes), self.reported, self.chosen, self.assumed)
        remedies = [self._remedy(fix) for fix in fixes.values() if not self.forecast([fix]).starves]
        # Nobody should buy for a burst, or for a class that may be meant to wait.
        if not self.spared and not (self.main and self.main.excludes):
            nodes = math.ceil(self.pool.thresholds.compared_growth_share * model.gpus / model.node_size)
            more = size.high if size and size.high > model.gpus else model.gpus + nodes * model.node_size
            remedies.append(self._resizing(more))
        return tuple(sorted(remedies, key=lambda remedy: -remedy.on_time_share))

    def gpus_needed(self) -> GpusNeeded | None:
        if (size := self.size) is None or not self.model.trust.tested:
            return None
        used = None
        if (added := size.high - self.model.gpus) > 0:
            sweep, period = Sweep(self.model, self.changes(self.assumed)), np.array(self.pool.hours.period_s)
            used = float(sweep.added_gpus_held(size.high, added, period)[0][0]) / added
        assumes = tuple(fix.cause for fix in self.assumed)
        return GpusNeeded(math.ceil(size.low), math.ceil(size.high), assumes, size.on_time_share, used)

    def _plan(self, fixes: Sequence[Fix], gpus: float | None = None) -> Plan | None:
        model, steps = self.model, (*([self._resizing(gpus)] if gpus else []), *map(self._remedy, fixes))
        if not steps:
            return None
        return Plan(
            words.listing((step.action for step in steps), len(steps)),
            steps,
            gpus or model.gpus,
            self.forecast(fixes, gpus).share,
            self._excludes(fixes),
            *model.lines(self.changes(fixes)),
            effects=tuple(Effect(*row) for row in model.effects(self.changes(fixes), gpus).iter_rows()),
        )

    def _remedy(self, fix: Fix) -> Remedy:
        pool, share, excludes = self.pool, self.forecast([fix]).share, self._excludes([fix])
        lines = self.model.lines([fix.change])
        return Remedy(fix.cause, pool.cluster, pool.name, fix.order, share, fix.settings, excludes, *lines)

    def _resizing(self, gpus: float) -> Remedy:
        pool, added, share = self.pool, gpus - self.model.gpus, self.forecast((), gpus).share
        action = f"{'add' if added > 0 else 'give up'} {words.count(abs(added), 'GPU')}"
        total = gpus if gpus % 1 else int(gpus)
        return Remedy("capacity", pool.cluster, pool.name, action, share, {"gpus": total}, self._excludes(()))

    def _excludes(self, fixes: Sequence[Fix]) -> Excludes:
        excluded = self.model.history.best_effort_classes
        if self.spared:
            excluded = excluded | {"qos": sorted({*excluded.get("qos", ()), self.spared})}
        return {**excluded, **{key: names for fix in fixes for key, names in fix.excludes.items()}}


def decide_on(pool: Pool, model: Model) -> Decision:
    waiting = split_waiting(pool, model)
    start = Decision(pool, model, waiting, find_fixes(pool, model, waiting))
    if model.trust.tested and not pool.target_met:
        start.prepare(((fix,) for fix in start.fixes), "Replaying each remedy")
    start = replace(start, reported=tuple(fix for fix in start.fixes if _is_substantial(start, fix)))
    if pool.target_met:
        sure, size = start.forecast().surely(model.target), start.size_with() if model.trust.used else None
        return replace(start, situation="met" if sure else "barely met", size=size)
    decision = _short_of_buying(start)
    # Giving up on a burst is no better than giving up on a class that was always meant to wait.
    gives_up = decision.situation != "fixable" or any(fix.excludes for fix in decision.chosen)
    if gives_up and (qos := last_class(model)):
        spared = _short_of_buying(replace(start, spared=qos))
        if spared.situation in ("fixable", "perhaps fixable"):
            needed = tuple(fix for fix in start.reported if fix.cause in by_cause(spared.chosen))
            return replace(spared, situation="last class", reported=needed)
    return _sized(decision)


def by_cause(*groups: Iterable[Fix]) -> dict[str, Fix]:
    """One fix for each cause: the last version given."""
    return {fix.cause: fix for fixes in groups for fix in fixes}


def last_class(model: Model) -> str | None:
    """The QOS that goes before no other and is late most, unless the site says what is best-effort."""
    history, tiers = model.history, model.calibration.tiers
    names, qos = history.groups("qos", model.scored), history.asked.qos
    late = {number: model.late[qos == number].sum() for number in names if not tiers.get(number)}
    if history.site.target.best_effort is not None or history.best_effort.any() or not late:
        return None
    last = max(late, key=late.__getitem__)
    few_others = (model.scored & (qos != last)).sum() < history.site.thresholds.min_jobs
    return None if few_others or names[last].casefold() in ("normal", "default") else names[last]


def _is_substantial(decision: Decision, fix: Fix) -> bool:
    """A fault that wastes much, explains much of the waiting, or makes many jobs late."""
    pool, limits, waited = decision.pool, decision.pool.thresholds, decision.waiting.get(fix.cause)
    if not fix.direct or fix.excludes:
        return False
    if pool.is_costly(fix.finding):
        return True
    if pool.target_met:
        return False
    if waited and waited.share >= limits.waiting_floor_share:
        return True
    floor = max(limits.waiting_floor_share * (1 - decision.forecast().strict_share), limits.comfort_share)
    return decision.model.trust.tested and decision.gain(fix) >= floor


def _short_of_buying(decision: Decision) -> Decision:
    model, limits, reported = decision.model, decision.pool.thresholds, decision.reported
    bursts = tuple(fix for fix in decision.fixes if fix.excludes)
    if not model.trust.tested:
        met = decision.spared and decision.forecast().strict_share >= model.target
        return replace(decision, situation="fixable" if met else "untested", reported=reported + bursts)
    minor = tuple(fix for fix in decision.fixes if fix not in reported + bursts and decision.gain(fix) > 0)
    # The plainest set that will do: the faults, then giving up on a burst, then every small gain.
    tried: list[Fixes] = []
    for fixes in dict.fromkeys([reported, reported + bursts, reported + minor, reported + bursts + minor]):
        tried.append(_harmless(decision, fixes))
        if decision.forecast(tried[-1]).surely():
            tried = tried[-1:]
            break

    def may_do(fixes: Fixes) -> bool:
        forecast = decision.forecast(fixes)
        estimated = any(fix.direct and cause_named(fix.cause).estimated for fix in fixes)
        goal = forecast.goal if model.out_of_reach else model.target
        return forecast.perhaps(goal - limits.marginal_share * estimated)

    if (chosen := next(filter(may_do, tried), None)) is None:
        best = max(tried, key=lambda fixes: decision.forecast(fixes).strict_share)
        helps = decision.forecast(best).strict_share >= decision.forecast().strict_share + limits.noise_share
        return replace(decision, situation="short", chosen=best if helps else ())
    chosen = _leanest(decision, chosen, keep=reported if set(chosen) & set(minor) else ())
    forecast, main = decision.forecast(chosen), _main(decision, chosen)
    situation: Situation = "fixable" if forecast.surely(model.target) else "perhaps fixable"
    if model.out_of_reach and not (chosen and forecast.perhaps(model.target)):
        situation = "unexplained"
    # A finding is reported in the version that the plan uses.
    named = (fix for fix in chosen if fix is main or fix.excludes or fix.cause in by_cause(reported))
    reported = tuple(by_cause(reported, named).values())
    return replace(decision, situation=situation, reported=reported, chosen=chosen, main=main)


def _without(fixes: Sequence[Fix], left_out: Fix) -> Fixes:
    return tuple(fix for fix in fixes if fix is not left_out)


def _harmless(decision: Decision, fixes: Fixes) -> Fixes:
    """Without those that starve the largest jobs, or that the others do better without."""
    options = [fixes, *(_without(fixes, fix) for fix in fixes)]
    decision.prepare(options, "Replaying remedies together")

    def merit(some: Fixes) -> tuple[bool, float]:
        forecast, head_start = decision.forecast(some), decision.pool.thresholds.noise_share * (some is fixes)
        return not forecast.starves, forecast.strict_share + head_start

    best = max(options, key=merit)
    return fixes if best is fixes and merit(fixes)[0] else _harmless(decision, max(options[1:], key=merit))


def _leanest(decision: Decision, fixes: Fixes, gpus: float | None = None, keep: Fixes = ()) -> Fixes:
    """Without the steps that add nothing needed, and each in its mildest form that does as well."""
    limits, whole = decision.pool.thresholds, decision.forecast(fixes, gpus)
    floor = min(whole.strict_share - limits.noise_share / 2, whole.goal[0] + limits.comfort_share)

    def does_as_well(some: Fixes) -> bool:
        forecast = decision.forecast(some, gpus)
        as_sure = all(forecast.surely(goal) >= whole.surely(goal) for goal in (None, decision.model.target))
        return forecast.strict_share >= floor and as_sure and not forecast.starves

    for fix in sorted(fixes, key=lambda fix: (fix.direct and not fix.excludes, fix.finding.gpu_hours or 0)):
        rest = _without(fixes, fix)
        options = [*([] if fix in keep else [rest]), *((*rest, milder) for milder in fix.milder)]
        fixes = next(filter(does_as_well, options), fixes)
    return fixes


def _main(decision: Decision, chosen: Fixes) -> Fix | None:
    """The remedy whose absence loses most. A fault comes before mere room to do better."""

    def weight(fix: Fix) -> tuple[bool, float]:
        is_fault = fix.cause in by_cause(decision.reported) or bool(fix.excludes)
        return is_fault, -decision.forecast(_without(chosen, fix)).strict_share

    return max(chosen, key=weight, default=None)


def _cheaper(decision: Decision, assumed: Fixes, size: Size) -> tuple[Fixes, Size]:
    """With a new limit as well, if that saves a good part of the purchase."""
    model = decision.model
    saved = math.ceil(Thresholds.imposed_saving_share * (size.high - model.gpus) / model.node_size)
    fewer = size.high - saved * model.node_size
    limits = (replace(rival, rivals=fix.rivals) for fix in decision.fixes for rival in fix.rivals)
    options = [(*assumed, limit) for limit in limits if fewer > model.gpus]
    decision.prepare(options, "Trying limits in place of GPUs", fewer)
    forecasts = {some: decision.forecast(some, fewer) for some in options}
    fit = [some for some, forecast in forecasts.items() if forecast.surely() and not forecast.starves]
    best = max(fit, key=lambda some: forecasts[some].share, default=None)
    again = decision.size_with(best) if best else None
    return (best, again) if best and again and again.high < size.high else (assumed, size)


def _sized(decision: Decision) -> Decision:
    """A size counts on changes of configuration only: a hoped-for speed-up must not hide a purchase."""
    model, reported = decision.model, decision.reported
    if decision.situation in ("untested", "unexplained"):
        return decision
    if decision.situation != "short":
        assumed = tuple(fix for fix in decision.chosen if fix.is_configuration)
        gives_up = any(fix.excludes for fix in assumed)
        return decision if gives_up else replace(decision, assumed=assumed, size=decision.size_with(assumed))
    # A limit that hardly binds on a full pool may be all that binds on a larger one.
    faults = (fix for fix in decision.fixes if fix.is_configuration and fix.direct)
    assumed = tuple(fix for fix in faults if fix in reported or fix.excludes or fix.at_any_size)
    if (size := decision.size_with(assumed)) is None:
        return decision
    if (lean := _leanest(decision, assumed, size.high)) != assumed and (again := decision.size_with(lean)):
        assumed, size = (lean, again) if again.high <= size.high else (assumed, size)
    assumed, size = _cheaper(decision, assumed, size)
    decision = replace(decision, reported=tuple(by_cause(reported, assumed).values()), assumed=assumed)
    if size.low <= model.gpus and decision.pool.hours.growth_gpu_hours > 0:
        return replace(decision, situation="grown", size=size)
    # Today's size can pass the sweep only by starving large jobs, which has been refused.
    least = model.gpus + model.node_size
    high = max(size.high, least)
    return replace(decision, size=Size(max(size.low, least), high, decision.forecast(assumed, high).share))
