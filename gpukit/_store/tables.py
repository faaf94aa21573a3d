"""The tables that readers fill, as `tables.sql` declares them."""

import re
from pathlib import Path

import polars as pl

SQL = Path(__file__).with_name("sql")
TABLES_SQL = (SQL / "tables.sql").read_text(encoding="utf-8")

# What tells one series of samples from another.
SERIES_KEYS = {
    "gpu_samples": ("host", "gpu"),
    "gpu_processes": ("host", "gpu", "gpu_uuid", "pid", "job_id"),
    "gpu_events": ("host", "gpu", "kind"),
    "disk_samples": ("host", "device"),
    "cpu_samples": ("host", "cpu"),
    "net_samples": ("host", "interface"),
    "train_steps": ("run", "step"),
    "latency_samples": ("pool", "service"),
    "pool_samples": ("pool", "queue"),
}
RECORD_TABLES = ("job_records", "node_records", "node_events")

_TYPES: dict[str, pl.DataType] = {
    "varchar": pl.String(),
    "varchar[]": pl.List(pl.String),
    "integer": pl.Int32(),
    "bigint": pl.Int64(),
    "double": pl.Float64(),
    "boolean": pl.Boolean(),
    "timestamptz": pl.Datetime("us", "UTC"),
}


def _columns(table: str) -> dict[str, pl.DataType]:
    body = re.sub(r"--.*", "", TABLES_SQL).partition(f"create table _{table} (")[2].partition(");")[0]
    return {name: _TYPES[kind] for name, kind, *_ in map(str.split, body.split(","))}


COLUMNS = {table: _columns(table) for table in re.findall(r"^create table _(\w+)", TABLES_SQL, re.MULTILINE)}
COLUMNS["gpu_samples"] |= COLUMNS["gpu_devices"] | COLUMNS["gpu_measures"]
del COLUMNS["gpu_samples"]["device"]
DEVICE_LABELS = [name for name in COLUMNS["gpu_devices"] if name != "device"]
