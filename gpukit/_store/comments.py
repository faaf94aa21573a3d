"""The comments in the schema's SQL, stored where any DuckDB client shows them."""

import re
from collections import defaultdict

from duckdb import DuckDBPyConnection as Connection

from gpukit._store.quoting import literal

COMMON_COLUMNS = {
    "cluster": "The cluster.",
    "pool": "The set of GPUs behind one or more queues.",
    "host": "The machine.",
    "ts": "When it was measured; NULL if the log has no clock.",
    "job_id": "The scheduler's id, one per array task.",
    "attempt": "Counts a job's runs from 1.",
    "user_name": "Who submitted the job.",
    "account": "The account or project that was charged.",
    "gpu": "The device within its host; a MIG slice is card/instance.",
    "gpu_uuid": "The card's lasting identity.",
    "gpu_model": "The kind of GPU, as the log names it.",
    "since_boot": "True for a first report, which averages the time since boot.",
    "source_id": "The file it came from, in sources.",
    "line": "Its line in that file; for JSON, the item's number.",
}
_RELATION = re.compile(
    r"((?:^--.*\n)*)^create or replace (table|view) ([a-z]\w*)(.*(?:\n(?!create |--).*)*)", re.M
)


def store_comments(connection: Connection, script: str) -> None:
    """A comment above a `create` describes the relation, and one after a column describes the column."""
    columns = defaultdict(list)
    for relation, column in connection.execute(
        "select table_name, column_name from duckdb_columns() where schema_name = 'main' and not internal"
    ).fetchall():
        columns[relation].append(column)
    statements = []
    for above, kind, relation, body in _RELATION.findall(script):
        statements.append(
            f"comment on {kind} {relation} is {literal(' '.join(above.replace('--', '').split()))}"
        )
        described = COMMON_COLUMNS | _column_comments(body, columns[relation])
        statements += [
            f'comment on column {relation}."{column}" is {literal(described[column])}'
            for column in columns[relation]
            if column in described
        ]
    if statements:
        connection.execute(";".join(statements))


def _column_comments(body: str, columns: list[str]) -> dict[str, str]:
    found = {}
    for code, comment in re.findall(r"^(.*?\S.*?) -- (.*)$", body, re.MULTILINE):
        words = re.findall(r"\w+", code)
        if name := next((word for word in words[-1:] + words[:1] if word in columns), None):
            found[name] = comment
    return found
