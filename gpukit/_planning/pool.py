"""The pools that plans are made for: their GPU model, their telemetry, and their verdict.

Planning sizes nothing itself. With nothing changed, a size is the verdict's; under growth or on faster cards
it comes from the verdict's own model, with the same remedies.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from gpukit import _recipes
from gpukit import _text as words
from gpukit._errors import MissingDataError, UsageError
from gpukit._measures.catalogue import Catalogue, Gpu, card_name, catalogue
from gpukit._measures.sampled import rollup_sql
from gpukit._measures.scope import Scope
from gpukit._replay.sizing import Size
from gpukit._site import CatalogueEntries
from gpukit._thresholds import Thresholds
from gpukit._verdict.fleet import decide
from gpukit._verdict.presenter import promise, remedy_names
from gpukit._verdict.result import Headline, Plan, Verdict
from gpukit._verdict.what_if import Scenario, WhatIf, replayable, replayed

_NO_MODEL = "The logs do not name this pool's GPU. Declare gpu_model under [[capacity]] in gpukit.toml."


class UnknownCardError(UsageError):
    """A question about a pool whose GPU the catalogue cannot name."""


@dataclass(frozen=True)
class Card:
    """A GPU model as the logs or the user name it, with its catalogue entry or the reason it has none."""

    name: str
    gpu: Gpu | None
    problem: str = ""
    on_hand: bool = True

    @classmethod
    def named(cls, name: str, cards: Catalogue) -> "Card":
        try:
            gpu = cards.gpu(name)
        except UsageError as error:
            return cls(name, None, str(error))
        return cls(gpu.id, gpu)

    @property
    def label(self) -> str:
        return self.gpu.label if self.gpu else self.name

    def known(self) -> Gpu:
        if self.gpu is None:
            raise UnknownCardError(self.problem)
        return self.gpu


class Activity(NamedTuple):
    """Means over the sampled time. Activity is of the time in which the GPUs were busy."""

    power_w: float | None
    stalled_share: float | None  # of the allocated time, with no kernel running
    dram_share: float | None
    tensor_share: float | None


@dataclass(frozen=True)
class Pool:
    scope: Scope  # the selected period, and all of the pool
    selection: Scope  # which the verdict is about
    cluster: str
    name: str
    workload: str | None
    card: Card
    cards: Catalogue  # with the additions of the pool's own cluster
    notes: tuple[str, ...] = ()

    @property
    def thresholds(self) -> Thresholds:
        return self.scope.site_of(self.cluster).thresholds

    @cached_property
    def telemetry(self) -> Activity:
        means = self.scope.frame(f"""with slices as (
    select *, coalesce(sampled_s, samples) as seconds, seconds * gpu_share as weight
    from ({rollup_sql(self.scope, "_gpu_slices")})
)
select _weighted(power_w, seconds),
    1 - _weighted(busy_pct, if(attribution is null, 0, weight)) / 100,
    _weighted(dram_active_pct / nullif(busy_pct, 0), weight * busy_pct),
    _weighted(tensor_active_pct / nullif(busy_pct, 0), weight * busy_pct)
from slices""")
        return Activity(*means.row(0))

    @cached_property
    def verdict(self) -> Verdict:
        """The pool's part of the selection's verdict. There is none if it has no jobs or samples."""
        own = (v for v in decide(self.selection).pools if (v.cluster, v.pool) == (self.cluster, self.name))
        unknown = Verdict(enough="unknown", cause="unknown", confidence="", headline=Headline("", "", ""))
        return next(own, unknown)

    def added_by(self, plan: Plan | None) -> float:
        return plan.gpus - (self.verdict.gpus or 0) if plan else 0

    def replay(self, **change: Any) -> Scenario:
        """The history under a `growth` or a `speedup`, with the remedies that a size counts on."""
        key = self.cluster, self.name
        own = (each for each in replayed(self.selection) if (each.verdict.cluster, each.verdict.pool) == key)
        return (next(own, None) or replayable(self.scope)).under(WhatIf(**change))


def size_of(replay: Scenario) -> Size | None:
    """With nothing changed it is the verdict's size, even where the verdict declines to give one."""
    return replay.decision.size if replay.what_if == WhatIf() else replay.size()


def under_growth(growth: float) -> str:
    more = "more" if growth > 0 else "fewer"
    return f"With {abs(growth):.0%} {more} jobs" if growth else "At today's demand"


def promised(replay: Scenario, share: float) -> str:
    """As the verdict words a share, with the jobs that it leaves out."""
    spared = replay.decision.spared
    apart = {kind: names for fix in replay.fixes for kind, names in fix.excludes.items()}
    return promise(Plan("", (), 0, share, apart | ({"qos": [spared]} if spared else {})))


def replay_notes(replay: Scenario) -> list[str]:
    pool, fixed = replay.decision.pool, remedy_names(tuple(fix.cause for fix in replay.fixes))
    period = words.period(pool.hours.since, pool.hours.until, pool.scope.timezone)
    notes = [f"Shares and sizes come from the verdict's replay of {period}."]
    assumed = f"The sizes assume that you also {fixed}. The shares on today's GPUs do not."
    return notes + [assumed] * bool(fixed)


def planned_pool(scope: Scope) -> Pool:
    """The one selected pool; among several, the one that the verdict finds worst off."""
    pools = gpu_pools(scope)
    if not pools:
        if scope.selection.given() and gpu_pools(scope.unfiltered()):
            raise MissingDataError("No GPU pool matches these filters. Widen them.")
        raise MissingDataError("There is no history of GPU jobs yet.", _recipes.JOBS)
    if len(pools) == 1:
        return pools[0]
    ranks = {(pool.cluster, pool.pool): rank for rank, pool in enumerate(decide(scope).pools)}
    worst = min(pools, key=lambda pool: ranks.get((pool.cluster, pool.name), len(ranks)))
    note = f"This is for pool {worst.name}, the worst off of {len(pools)}. Filter by pool for another."
    return replace(worst, notes=(note,))


def gpu_pools(scope: Scope) -> list[Pool]:
    """The selected pools that hold GPUs, the largest first."""
    whole = scope.whole_pools()
    rows = scope.frame(f"""select cluster, pool, workload, spellings
from pools
left join (
    select cluster, pool, list(gpu_model order by gpu_model) as spellings from _pool_models group by all
) using (cluster, pool)
left join (select cluster, pool, gpus from capacity where until is null) using (cluster, pool)
where {scope.all_jobs().narrow(host=None).where("pools")} and (gpus > 0 or spellings is not null
    or (cluster, pool) in (select cluster, pool from _gpu_slices))
order by gpus desc nulls last, cluster, pool""").rows()
    pools = []
    for cluster, name, workload, spellings in rows:
        cards = cluster_cards(scope, cluster)
        card = _card([model for model in spellings or () if model], cards)
        own = whole.narrow(cluster=cluster, pool=name)
        pools.append(Pool(own, scope, cluster, name, workload, card, cards))
    return pools


def _card(spellings: list[str], cards: Catalogue) -> Card:
    """A scheduler may name only the family (`a100`). The driver's name then says which card it is."""
    names = list(dict.fromkeys(map(card_name, spellings)))
    if not names:
        return Card("GPU", None, _NO_MODEL)
    known = sorted({card for name in names if (card := cards.matches(name))})
    others = [name for name in names if not cards.matches(name)]
    if len(known) == 1 and all(known[0] in cards.candidates(name) for name in others):
        return Card.named(known[0], cards)
    if len(names) == 1:
        return Card.named(names[0], cards)
    way_out = "If they are one model, list them in `names` under [catalogue.gpus.ID] in gpukit.toml."
    return Card("GPU", None, f"The pool's GPUs go by several names: {', '.join(names)}. {way_out}")


def card_on_hand(scope: Scope) -> Card | None:
    """The largest selected pool's GPU that the catalogue knows."""
    return next((pool.card for pool in gpu_pools(scope) if pool.card.gpu), None)


def cluster_cards(scope: Scope, cluster: str) -> Catalogue:
    return catalogue(scope.site_of(cluster).catalogue)


def selected_cards(scope: Scope) -> Catalogue:
    """The catalogue with the additions of every selected cluster, for questions about no pool."""
    sites = [site.catalogue for site in reversed(scope.sites.values())]
    reference = next((site.reference_gpu for site in reversed(sites) if site.reference_gpu), None)
    gpus = {name: gpu for site in sites for name, gpu in site.gpus.items()}
    models = {name: model for site in sites for name, model in site.models.items()}
    return catalogue(CatalogueEntries(reference_gpu=reference, gpus=gpus, models=models))
