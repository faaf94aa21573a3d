"""However the logs arrive, the derived tables hold what the raw rows say."""

import gzip
import re

import pytest
from polars.testing import assert_frame_equal

import gpukit
from gpukit._store import schema
from gpukit._store.ingest import run
from tests.smi_logs import HEADER, smi_log, smi_rows

TICKS = 6 * 360  # six hours
EARLY = """JobID|User|Partition|State|Submit|Start|End|NodeList|AllocTRES
1|ada|gpu|COMPLETED|2026-03-02T00:00:00|2026-03-02T00:10:05|2026-03-02T01:20:05|a|gres/gpu=2
2|bo|gpu|RUNNING|2026-03-02T00:30:00|2026-03-02T01:30:05|Unknown|a,b|gres/gpu=4
"""
LATE = """JobID|User|Partition|State|Submit|Start|End|NodeList|AllocTRES
2|bo|gpu|COMPLETED|2026-03-02T00:30:00|2026-03-02T01:30:05|2026-03-02T04:45:05|a,b|gres/gpu=4
3|ada|gpu|COMPLETED|2026-03-02T00:00:00|2026-03-02T00:01:05|2026-03-02T00:04:05|b|gres/gpu=2
"""
DERIVED = re.findall(r"^create or replace table (\w+)", schema.script("derived/*"), re.MULTILINE)
RAW_USAGE = """
select job_id, avg(util_pct) / 100 as busy_share, max(mem_used_mib) as peak_mem_mib
from jobs join job_hosts using (job_id) join gpu_samples using (host)
where ts >= started_at and ts < held_until group by all order by all"""


def assert_exact(fleet, at_once):
    for table in DERIVED:
        rows = f"select columns(lambda name: name != 'log_order') from {table} order by all"
        assert_frame_equal(fleet.sql(rows), at_once.sql(rows))
    stored = fleet.sql("select job_id, busy_share, peak_mem_mib from job_usage order by all")
    assert_frame_equal(stored, fleet.sql(RAW_USAGE))
    assert stored.height == 3
    assert fleet.sql("select sum(samples) from _gpu_days").item() == 4 * TICKS


@pytest.fixture(scope="module")
def at_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    whole = {"a.csv": smi_log(0, TICKS), "b.csv": smi_log(0, TICKS, salt=9), "1.txt": EARLY, "2.txt": LATE}
    for name, text in whole.items():
        (folder / name).write_text(text)
    fleet = gpukit.connect(folder / "whole.duckdb")
    assert fleet.ingest(folder).ok
    return fleet


@pytest.mark.slow
def test_after_growth_rotation_and_a_late_job_export(ingest_text, at_once, tmp_path):
    ingest_text(smi_log(0, 700)[:-17], "a.csv")
    ingest_text(EARLY, "1.txt")
    ingest_text(smi_log(0, TICKS, salt=9), "b.csv")
    (tmp_path / "logs" / "a.csv.1.gz").write_bytes(gzip.compress(smi_log(0, 1300).encode()))
    ingest_text(HEADER + smi_rows(1300, 1500), "a.csv").ingest(tmp_path / "logs")
    ingest_text(LATE, "2.txt")
    assert_exact(ingest_text(HEADER + smi_rows(1300, TICKS), "a.csv"), at_once)


def test_after_an_ingest_that_was_cut_off(ingest_text, at_once, monkeypatch, capsys):
    def cut_off(connection):
        raise KeyboardInterrupt

    ingest_text(EARLY, "1.txt")
    fleet = ingest_text(smi_log(0, 700), "a.csv")
    monkeypatch.setattr(run, "refresh", cut_off)
    for name, text in {"a.csv": smi_log(0, TICKS), "b.csv": smi_log(0, TICKS, salt=9), "2.txt": LATE}.items():
        with pytest.raises(KeyboardInterrupt):
            ingest_text(text, name)
    assert_exact(gpukit.connect(fleet.path), at_once)
    assert "was cut off" in capsys.readouterr().err
