"""A database and a selection: what every analysis takes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

import polars as pl

from gpukit._errors import MissingDataError, UsageError, suggest
from gpukit._measures.cache import Query, kept_frame, record, run, stored
from gpukit._measures.catalogue import catalogue
from gpukit._measures.selection import JOB_FILTERS, Selection, Spelling, size_sql
from gpukit._site import Site
from gpukit._store.connection import literal
from gpukit._store.database import Database
from gpukit._store.sites import assuming
from gpukit._text import to_moment

T = TypeVar("T")
When = str | date | datetime | None
Names = str | int | Iterable[str | int] | None

_STATES = (
    "pending running completed failed cancelled timeout out_of_memory node_fail preempted requeued unknown"
)


class Result(NamedTuple):
    """A frame, and SQL that gives it again in any DuckDB client."""

    data: pl.DataFrame
    sql: str


@dataclass(frozen=True)
class Scope:
    database: Database
    selection: Selection = field(default_factory=Selection)
    assumed: Mapping[str, Any] | None = field(default=None, hash=False)  # a view's; None for the saved ones

    def narrow(self, **filters: When | Names) -> "Scope":
        """This scope with the named filters replaced; None clears one."""
        changes: dict[str, Any] = {}
        for name, value in filters.items():
            if name in ("since", "until"):
                changes[name] = None if value is None else to_moment(value, self.timezone, name)
            else:
                several = isinstance(value, Iterable) and not isinstance(value, str)
                names = tuple(map(str, value if several else () if value in (None, "") else [value]))  # type: ignore[arg-type]
                changes[name] = tuple(map(str.lower, names)) if name == "state" else names
        selection = replace(self.selection, **changes)
        if selection.since and selection.until and selection.since >= selection.until:
            raise UsageError("`since` must be earlier than `until`, which is not itself included.")
        return replace(self, selection=selection)

    def unfiltered(self) -> "Scope":
        return replace(self, selection=Selection())

    def all_jobs(self) -> "Scope":
        """The same GPUs, with everyone's jobs."""
        return self.narrow(**dict.fromkeys(JOB_FILTERS))

    def whole_pools(self) -> "Scope":
        """The same pools, with all their GPUs and everyone's jobs."""
        return self.all_jobs().narrow(host=None, gpu_model=None)

    def check_names(self) -> None:
        """A mistyped name would select nothing, and look like an idle site."""
        for size in self.selection.size:
            size_sql(size)
        sources = {"cluster": "clusters", "pool": "pools", "account": "jobs", "qos": "jobs", "state": None}
        for name, relation in sources.items():
            if chosen := getattr(self.selection, name):
                listing = f"select distinct {name} from {relation} where {name} not null"
                known = self.lookup(listing)[name].to_list() if relation else _STATES.split()
                if known and (stray := next((value for value in chosen if value not in known), None)):
                    raise UsageError(f"There is no {name} {stray!r}. {suggest(stray, known)}")

    @cached_property
    def assumptions(self) -> Mapping[str, Any]:
        """Settings that replace those of the site files, by dotted keys such as "target.wait_minutes"."""
        return stored(self.database).assumptions if self.assumed is None else self.assumed

    @cached_property
    def _sites(self) -> dict[str, Site]:
        return {name: assuming(site, self.assumptions) for name, site in stored(self.database).sites.items()}

    @cached_property
    def host_spellings(self) -> tuple[str, ...]:
        """The selected hosts, as any log names them. Queries filter far quicker by these than by a join."""
        if not (hosts := self.selection.host):
            return ()
        short = ", ".join(f"short_host({literal(host)})" for host in hosts)
        spelled = self.lookup(f"select host from hosts where short_name in ({short})")["host"]
        return tuple(sorted({*hosts, *spelled}))

    @cached_property
    def gpu_spellings(self) -> list[Spelling]:
        """Schedulers and drivers spell a model differently. Its longest spelling names it."""
        pools = self.lookup(
            "select cluster, pool, list(gpu_model order by gpu_model), bool_and(only_model) "
            "from _pool_models group by all order by all"
        )
        found = [
            Spelling(cluster, pool, text, card)
            for cluster, pool, texts, alike in pools.iter_rows()
            for text, card in catalogue(self.site_of(cluster).catalogue).identify(texts, alike).items()
        ]
        names = {each.model: each.text for each in sorted(found, key=lambda each: len(each.text))}
        return [each._replace(model=names[each.model]) for each in found]

    def site_of(self, cluster: str) -> Site:
        return self._sites.get(cluster) or assuming(Site(), self.assumptions)

    @cached_property
    def sites(self) -> dict[str, Site]:
        """Each selected cluster's settings, in order of name. One with no site file has the defaults."""
        clusters = self.selection.cluster
        if not clusters and len(self._sites) > 1 and (self.selection.pool or self.selection.host):
            relation = "hosts" if self.selection.host else "pools"
            chosen = self.lookup(f"select cluster from {relation} where {self.where(relation)}")
            clusters = tuple(chosen["cluster"])
        return {cluster: self.site_of(cluster) for cluster in sorted({*clusters} or self._sites)}

    @property
    def site(self) -> Site:
        """The settings of a scope of one cluster. If there may be several, use `agreed` or `by_cluster`."""
        plain = assuming(Site(), self.assumptions)
        return next((site for site in self.sites.values() if site != plain), plain)

    def agreed(self, setting: Callable[[Site], T]) -> T | None:
        """A setting's value if the selected clusters share it, else None."""
        value = setting(self.site)
        return value if all(setting(site) == value for site in self.sites.values()) else None

    def by_cluster(self, setting: Callable[[Site], float | None]) -> str:
        """SQL for a setting's value in the `cluster` of each row."""
        values = {cluster: f"{literal(setting(site))}::double" for cluster, site in self.sites.items()}
        if len({*values.values()}) < 2:
            return f"{literal(setting(self.site))}::double"
        cases = " ".join(f"when {literal(cluster)} then {value}" for cluster, value in values.items())
        return f"case cluster {cases} end"

    def threshold(self, name: str, end: int | None = None) -> str:
        """As `by_cluster`, for a threshold, or for one `end` of a range."""
        value = attrgetter(f"thresholds.{name}")
        return self.by_cluster(value if end is None else lambda site: value(site)[end])

    @property
    def timezone(self) -> str:
        """The selected clusters' zone; where they differ, the database's."""
        return self.agreed(lambda site: site.timezone) or self.rollup_zone.key

    @property
    def calendar_step_s(self) -> int:
        """A step of UTC that lies within one local hour. The calendar is slow, so it is asked once a step."""
        offsets = (datetime(2025, month, 1, tzinfo=ZoneInfo(self.timezone)).utcoffset() for month in (1, 7))
        return 900 if any(offset.seconds % 3600 for offset in offsets if offset) else 3600

    @property
    def rollup_zone(self) -> ZoneInfo:
        """The database's zone, in which the stored hours and days are cut."""
        return ZoneInfo(stored(self.database).zone)

    def lookup(self, sql: str) -> pl.DataFrame:
        """A small question on the way to a query, which is no part of a panel's SQL."""
        return kept_frame(self.database, None, sql)

    def frame(self, sql: str, **frames: pl.DataFrame) -> pl.DataFrame:
        """Run SQL as it stands, with `frames` as extra tables. Filters apply only through `where`."""
        record(Query(sql, frames))
        if frames:
            return run(self.database, self.timezone, sql, **frames)
        return kept_frame(self.database, self.timezone, sql).clone()

    def query(self, sql: str, if_empty: "Callable[[Scope], MissingDataError] | None" = None) -> Result:
        """`if_empty` makes the error for no rows."""
        data = self.frame(sql)
        if if_empty and data.is_empty():
            raise if_empty(self)
        return Result(data, sql)

    def where(self, relation: str, *, time: bool = True) -> str:
        """The selection as a SQL condition on `relation`, which the query must not alias.

        Jobs are selected by submission, other rows by `ts` or `hour`. Pass `time=False` to clip intervals
        yourself. A filter that the relation has no way to answer is left out.
        """
        selection = replace(self.selection, host=self.host_spellings)
        selection = selection if time else replace(selection, since=None, until=None)
        columns = stored(self.database).columns[relation]
        spellings = self.gpu_spellings if selection.gpu_model else []
        return " and ".join(selection.conditions(relation, columns, spellings)) or "true"


def optional(measure: Callable[[Scope], T], scope: Scope) -> T | None:
    """None if the logs that the measure needs are missing."""
    try:
        with scope.database.reading():
            return measure(scope)
    except MissingDataError:
        return None
