"""The same logs through other tools, each as a process of its own: peers.py NAME LOG OUTPUT."""

import csv
import sqlite3
import sys
from pathlib import Path


def duckdb_clean_csv(log: str, output: str) -> None:
    import duckdb

    with duckdb.connect(output) as connection:
        connection.execute("create table samples as from read_csv(?)", [log])


def pandas_pyarrow(log: str, output: str) -> None:
    import duckdb
    import pandas

    samples = pandas.read_csv(log, engine="pyarrow", dtype_backend="pyarrow")
    samples["timestamp"] = pandas.to_datetime(samples["timestamp"], format="%Y/%m/%d %H:%M:%S.%f")
    for name in (name for name in samples.columns if "[" in name):
        samples[name] = samples[name].str.strip(" %MiBW").astype("double[pyarrow]")
    with duckdb.connect(output) as connection:
        connection.from_df(samples).create("samples")


def slurm2sql_sqlite(log: str, output: str) -> None:
    import slurm2sql

    with Path(log).open(encoding="utf-8") as lines:
        rows = csv.DictReader(lines, delimiter="|", quoting=csv.QUOTE_NONE)
        slurm2sql.slurm2sql(sqlite3.connect(output), csv_input=rows)


def jc_iostat(log: str, output: str) -> None:
    import jc

    with Path(log).open(encoding="utf-8") as lines:
        # It cannot read the time stamps of -t.
        rows = jc.parse("iostat_s", (line for line in lines if not line[0].isdigit()), quiet=True)
        Path(output).write_text(str(sum(1 for _ in rows)), encoding="utf-8")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
