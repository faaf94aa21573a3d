"""Creating a database, migrating an older one, and storing the SQL files' comments in it."""

import re
import zlib
from functools import cache
from pathlib import Path
from string import Template

import duckdb
from duckdb import DuckDBPyConnection as Connection

from gpukit._errors import GpukitError
from gpukit._store.connection import literal
from gpukit._store.tables import SQL, TABLES_SQL, declare_live_views, mark_records_stale
from gpukit._thresholds import Thresholds

# MIGRATIONS[n] takes the tables of tables.sql from format n + 1 to the next. Append; never edit.
MIGRATIONS = [
    """
    alter table _job_records add column priority double;
    alter table _node_records add column gpu_share double;
    create table _policy_records (
        source_id integer, line bigint, cluster varchar, named_cluster varchar, ts timestamptz,
        export varchar, kind varchar, name varchar, user_name varchar, queue varchar, setting varchar,
        value varchar, amount double, resource varchar, gpu_model varchar, hosts varchar[],
        started_at timestamptz, ended_at timestamptz
    )"""
]

COMMON_COLUMNS = {
    "cluster": "The cluster.",
    "pool": "The GPUs behind one or more queues.",
    "host": "The machine.",
    "ts": "When it was measured; NULL if the log has no clock.",
    "job_id": "The scheduler's id, one per array task.",
    "attempt": "Counts a job's runs from 1.",
    "name": "The job's name.",
    "user_name": "Who submitted the job.",
    "account": "The account or project charged.",
    "submitted_at": "When the job was submitted or requeued.",
    "started_at": "NULL for a job that never ran.",
    "gpu": "The device within its host; a MIG slice is card/instance.",
    "gpu_uuid": "The card's UUID.",
    "gpu_model": "As the log names it.",
    "since_boot": "True for a first report, which averages since boot.",
    "as_of": "When it was exported.",
    "source_id": "Its file, in sources.",
    "line": "Its line there; for JSON, the item's number.",
}
_RELATION = re.compile(
    r"((?:^--.*\n)*)^create or replace (table|view) ([a-z]\w*)(.*(?:\n(?!create |--).*)*)", re.M
)


def format_version() -> int:
    return len(MIGRATIONS) + 1


@cache
def script(pattern: str) -> str:
    """Files under `sql`, in which `$name` stands for that constant of `Thresholds`."""
    text = "\n".join(file.read_text(encoding="utf-8") for file in sorted(SQL.glob(f"{pattern}.sql")))
    return Template(text).safe_substitute(vars(Thresholds))


def relations(name: str = r"[a-z]\w*") -> list[str]:
    """The derived tables and views; by default, the public ones."""
    return re.findall(rf"^create or replace (?:table|view) ({name})", script("derived/*"), re.MULTILINE)


def _edition() -> dict[str, str]:
    return {"format_version": str(format_version()), "derived": str(zlib.crc32(script("derived/*").encode()))}


def read_meta(connection: Connection, path: Path) -> dict[str, str]:
    """The rows of `_meta`; none in an empty file. Refuses another program's database, or a newer gpukit's."""
    try:
        meta = dict(connection.execute("select key, value from _meta").fetchall())
    except (duckdb.CatalogException, duckdb.BinderException):
        meta = {}
    version = meta.get("format_version") or ""
    if not version.isdecimal() and connection.execute("show tables").fetchall():
        raise GpukitError(
            f"{path} is not a gpukit database, so it was left as it is. Name another with --db."
        )
    if int(version or 0) > format_version():
        raise GpukitError(
            f"{path} was written by a newer gpukit (format {version}; this one reads up to "
            f"{format_version()}), so it was left as it is. Upgrade gpukit, or name another file with --db."
        )
    return meta


def write_meta(connection: Connection, key: str, value: object) -> None:
    connection.execute(f"delete from _meta where key = {literal(key)}")
    connection.execute(f"insert into _meta values {literal((key, str(value)))}")


def is_current(meta: dict[str, str]) -> bool:
    return _edition().items() <= meta.items()


def upgrade(connection: Connection, meta: dict[str, str]) -> None:
    """Migrate the stored tables and recreate the derived ones, which the next refresh fills."""
    if "format_version" in meta:
        for migration in MIGRATIONS[int(meta["format_version"]) - 1 :]:
            connection.execute(migration)
    else:
        connection.execute(TABLES_SQL)
    names = relations(r"\w+")
    _make_room(connection, ours=meta.get("relations", "").split(), wanted=names)
    declare_live_views(connection)
    connection.execute(script("derived/*"))
    _store_comments(connection)
    connection.execute("insert into _stale select distinct table_name, host, first_at, last_at from _extents")
    if meta:
        mark_records_stale(connection)
    for key, value in (_edition() | {"relations": " ".join(names)}).items():
        write_meta(connection, key, value)


def _make_room(connection: Connection, ours: list[str], wanted: list[str]) -> None:
    """Drop what was derived before. A user's own table that has a name now needed is renamed, not lost."""
    listing = "select table_name, table_type from information_schema.tables where table_schema = 'main'"
    for name, table_type in connection.execute(listing).fetchall():
        kind = "view" if table_type == "VIEW" else "table"
        if name in ours:
            connection.execute(f"drop {kind} {name}")
        elif name.lower() in wanted:
            connection.execute(f"alter {kind} {name} rename to {name}_of_user")


def _store_comments(connection: Connection) -> None:
    """A comment above a `create` describes the relation, and one that ends a line, the columns there."""
    listing = "select table_name, list(column_name) from duckdb_columns() where not internal group by 1"
    columns, comments = dict(connection.execute(listing).fetchall()), {}
    for above, kind, relation, body in _RELATION.findall(script("derived/*")):
        comments[f"{kind} {relation}"] = " ".join(above.replace("--", "").split())
        described = dict(COMMON_COLUMNS)
        for code, comment in re.findall(r"^(.*?\S.*?) -- (.*)$", body, re.MULTILINE):
            described |= dict.fromkeys(re.findall(r"\w+", code.rpartition(" as ")[2]), comment)
        comments |= {f'column {relation}."{c}"': described[c] for c in columns[relation] if c in described}
    connection.execute(";".join(f"comment on {what} is {literal(text)}" for what, text in comments.items()))
