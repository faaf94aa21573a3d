"""SQL that a user wrote."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date

import duckdb
import polars as pl

from gpukit._errors import GpukitError
from gpukit._measures.scope import Scope
from gpukit._store.connection import fetch, one_row
from gpukit._store.schema import relations

_ADVICE = "Cast that column to varchar."


class ReadOnlyError(GpukitError):
    """The SQL would change the database."""


def read(scope: Scope, query: str) -> pl.DataFrame:
    with scope.database.reading() as connection, _explained():
        if scope.selection.given() or scope.assumed:
            _shadow_with_selection(scope, connection)
        return _showable(fetch(connection, query))


def _shadow_with_selection(scope: Scope, connection: duckdb.DuckDBPyConnection) -> None:
    """Views in a catalogue of their own come first in the search path; stored views still see every row."""
    (catalogue,) = one_row(connection, "select current_database()")
    stored = '"' + catalogue.replace('"', '""') + '".main'
    conditions = {name: _on_stored(scope.where(name), stored) for name in relations()}
    wait_s = scope.by_cluster(lambda site: site.target.wait_s)
    share = scope.by_cluster(lambda site: site.target.share)
    assumed = {
        "jobs": f"queue_wait_s <= {wait_s} as on_time, {wait_s} as on_time_within_s",
        "clusters": f"{wait_s} as target_wait_s, {share} as target_share",
    }

    def show(name: str, rows: str) -> None:
        connection.execute(f"create or replace temp view {name} as {rows} where {conditions[name]}")

    for name in conditions:
        show(name, f"select * {f'replace ({assumed[name]})' if name in assumed else ''} from {stored}.{name}")
    # These two have no time or pool to select by, so they are worked out from the selected jobs.
    definitions = "select sql from duckdb_views() where not temporary"
    (by_user,) = one_row(connection, f"{definitions} and view_name = 'user_usage'")
    connection.execute(by_user.replace("CREATE VIEW", "create or replace temp view", 1))
    show("job_hosts", f"from {stored}.job_hosts semi join jobs using (cluster, job_id, attempt)")


def _on_stored(condition: str, stored: str) -> str:
    return re.sub(
        r"'[^']*'|\b(from|join) (?=[a-z_])", lambda m: f"{m[0]}{stored}." if m[1] else m[0], condition
    )


def write(scope: Scope, statement: str) -> pl.DataFrame:
    with scope.database.writing() as connection, _explained():
        return _showable(fetch(connection, statement))


def _showable(frame: pl.DataFrame) -> pl.DataFrame:
    """DuckDB holds values that Polars takes in, and then fails on when they are printed."""
    for column in frame:
        if isinstance(column.dtype, pl.BaseExtension):
            raise GpukitError(f"The type of {column.name!r} has no counterpart in Python. {_ADVICE}")
        if column.dtype in (pl.Date, pl.Datetime):
            # A day is left at each end for the site's zone.
            bounds = pl.Series([date(1, 1, 2), date(9999, 12, 31)]).cast(column.dtype, strict=False)
            low, high = bounds.to_physical()
            if low is not None and not column.to_physical().is_between(low, high).all():
                raise GpukitError(f"{column.name!r} holds a time that is infinite or out of range. {_ADVICE}")
    return frame


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, pl.exceptions.PolarsError) as error:
        if "read-only" in str(error):
            raise ReadOnlyError(
                "This runs SQL read-only. To keep a view or table of your own, use `gpukit sql --write` "
                "or `fleet.execute`."
            ) from None
        raise GpukitError(str(error)) from None
    except pl.exceptions.PanicException:
        raise GpukitError(f"The result has a type with no counterpart in Python. {_ADVICE}") from None
