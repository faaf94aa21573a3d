"""Answers that are kept while the database file is unchanged, and the record of the queries behind them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import wraps
from threading import Condition, Lock
from typing import TYPE_CHECKING, Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import polars as pl
from cachetools import LRUCache, cached

from gpukit._site import Site
from gpukit._store.connection import literal, one_column
from gpukit._store.database import Database, let_go
from gpukit._store.sites import saved, sites_by_cluster

if TYPE_CHECKING:
    from gpukit._measures.scope import Scope

T = TypeVar("T")
Rest = ParamSpec("Rest")

_KEPT_BYTES = 32 * 2**20
_COLUMNS = "select table_name, list(column_name) from duckdb_columns() where not internal group by all"


class Query(NamedTuple):
    sql: str
    frames: Mapping[str, pl.DataFrame]  # its extra tables


class Stored(NamedTuple):
    zone: str
    sites: dict[str, Site]
    assumptions: dict[str, Any]
    columns: dict[str, list[str]]  # of each table and view


_recorded: ContextVar[list[Query]] = ContextVar("recorded")


@contextmanager
def recording() -> Iterator[list[Query]]:
    """The queries that any scope runs on this thread within the block, but outside any inner one."""
    queries: list[Query] = []
    token = _recorded.set(queries)
    try:
        yield queries
    finally:
        _recorded.reset(token)


def record(*queries: Query) -> None:
    _recorded.get([]).extend(queries)


@cached(LRUCache(8), key=Database.version, lock=Lock())
def stored(database: Database) -> Stored:
    with database.reading() as connection:
        (zone,) = one_column(connection, "select current_setting('TimeZone')")
        plain = dict.fromkeys(one_column(connection, "select cluster from clusters"), Site())
        columns = dict(connection.execute(_COLUMNS).fetchall())
        return Stored(zone, plain | sites_by_cluster(connection), saved(connection, "assumptions"), columns)


def run(database: Database, zone: str | None, sql: str, **frames: pl.DataFrame) -> pl.DataFrame:
    """A connection has one cluster's zone. Where zones differ, days must be those of the selected one."""
    with database.reading() as connection, ExitStack() as afterwards:
        if zone not in (None, usual := stored(database).zone):
            connection.execute(f"set TimeZone = {literal(zone)}")
            afterwards.callback(connection.execute, f"set TimeZone = {literal(usual)}")
        return database.query(sql, **frames)


# Controls, rules and neighbouring panels ask the same questions, so each is put to the file once.
kept_frame = cached(
    LRUCache(_KEPT_BYTES, lambda frame: frame.estimated_size() + _KEPT_BYTES // 1000),
    key=lambda database, *query: (database.version(), *query),
    lock=Lock(),
)(run)


def version(scope: "Scope") -> tuple[object, ...]:
    """What an answer depends on: the file as it is now, the selection and the assumptions."""
    return *scope.database.version(), scope.selection, repr(scope.assumed)


def remembered(question: Callable[Concatenate["Scope", Rest], T]) -> Callable[Concatenate["Scope", Rest], T]:
    """Keeps the last few answers, and their queries. Arguments after the scope must not affect the answer."""

    # With a condition, panels that ask at the same time wait for one answer.
    @cached(LRUCache(maxsize=3), key=lambda scope, _: version(scope), condition=Condition())
    def cached_answer(scope: "Scope", work_out: Callable[[], T]) -> tuple[T, list[Query]]:
        with recording() as queries:
            return work_out(), queries

    @wraps(question)
    def ask(scope: "Scope", /, *args: Rest.args, **keywords: Rest.kwargs) -> T:
        let_go()
        answer, queries = cached_answer(scope, lambda: question(scope, *args, **keywords))
        record(*queries)
        return answer

    return ask
