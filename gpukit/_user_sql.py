"""SQL that a user wrote."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import polars as pl

from gpukit._errors import GpukitError
from gpukit._scope import Scope
from gpukit._store.frames import fetch
from gpukit._store.schema import public_relations


def read(scope: Scope, query: str) -> pl.DataFrame:
    with scope.database.reading() as connection, _explained():
        if scope.selection.given():
            _shadow_with_selection(scope, connection)
        return fetch(connection, query)


def _shadow_with_selection(scope: Scope, connection: duckdb.DuckDBPyConnection) -> None:
    """Views in a catalogue of their own come first in the search path; stored views still see every row."""
    ((catalogue,),) = connection.execute("select current_database()").fetchall()
    stored = '"' + catalogue.replace('"', '""') + '".main'
    for name, condition in [(name, scope.where(name)) for name in public_relations()]:
        condition = re.sub(
            r"'[^']*'|\b(from|join) (?=[a-z_])", lambda m: f"{m[0]}{stored}." if m[1] else m[0], condition
        )
        connection.execute(f"create or replace temp view {name} as from {stored}.{name} where {condition}")


def write(scope: Scope, statement: str) -> pl.DataFrame:
    with scope.database.writing() as connection, _explained():
        return fetch(connection, statement)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, pl.exceptions.PolarsError) as error:
        if "read-only" in str(error):
            raise GpukitError(
                "This runs SQL read-only. To keep a view or table of your own, use `gpukit sql --write` "
                "or `fleet.execute`."
            ) from None
        raise GpukitError(str(error)) from None
